"""What a run stores of a model's answers: a record for its rows, and the accuracies that they add up to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike, to_numpy
from repdiag.core.codes import Codes
from repdiag.core.columns import named_columns
from repdiag.core.errors import InputError
from repdiag.diagnostics.estimates import named_answers, part_values
from repdiag.diagnostics.forecast import Forecast
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.heldout import adapted_answers
from repdiag.runs.evaluation import Answers, Combination, Evaluation, finding

# One row's answer: a value for each of its columns. None is a row without an answer.
Answer = tuple[Any, ...] | None


def accuracy_evaluation(codes: Codes) -> Evaluation:
    """The accuracy overall and in each combination, if the codes know which rows are right."""
    if codes.correct is None:
        return Evaluation()
    correct, heldout = pd.Series(codes.correct), codes.heldout
    shares = {"exact": correct.mean() if correct[~heldout].notna().any() else np.nan}
    if heldout.any():
        shares |= {"heldout_exact": correct[heldout].mean(), "seen_exact": correct[~heldout].mean()}

    groups = read_groups(codes.groups, len(codes), None)
    is_seen = np.bincount(groups.of_row, ~heldout) > 0
    ids = groups.labels(np.ones(len(groups), bool))
    combinations = []
    for group, exact in correct.groupby(groups.of_row).mean().dropna().items():
        own_ids = ids[group] if groups.has_parts else (ids[group],)
        combinations.append(
            Combination(ids=own_ids, status="seen" if is_seen[group] else "heldout", exact=exact)
        )
    outcomes = {name: float(share) for name, share in shares.items() if not np.isnan(share)}
    return Evaluation(outcomes, combinations=combinations) + finding("scored_rows")


def answers_record(codes: Codes, forecast: Forecast | None) -> Answers:
    """The record of the answers that the codes carry, with the adapted ones if `forecast` has any."""
    values = part_values(codes)
    answers = named_answers(codes, values)
    if answers is None:
        return row_answers(len(codes), correct=codes.correct)
    adapted = None
    if forecast is not None and forecast.adaptation is not None and forecast.accuracy is not None:
        adapted = answers.astype(object)  # rows that are known to be trained keep the model's
        adapted[codes.heldout] = adapted_answers(forecast)[answers.columns].to_numpy(object)
    return row_answers(len(codes), answers=answers, truth=values, correct=codes.correct, adapted=adapted)


def row_answers(
    count: int,
    *,
    answers: ArrayLike | None = None,
    truth: ArrayLike | None = None,
    correct: ArrayLike | None = None,
    adapted: ArrayLike | None = None,
) -> Answers:
    """The record of what a model answered for each of `count` rows of codes.

    Any argument may be left out, and any row's entry may be None or NaN.

    Args:
        count: The number of rows.
        answers: The model's answers: [count] values, or a [count, k] array or table.
        truth: The true answers, in the same form. Tables are matched by the names of their columns.
        correct: [count] booleans. By default, whether a row's answer equals its truth in every column.
        adapted: The answers after adaptation, in the form of `answers`.

    Example:
        >>> from repdiag.runs.answers import row_answers
        >>> record = row_answers(2, answers=[("red", "car"), ("red", "hat")], truth=[("red", "car")] * 2)
        >>> record.model, record.correct
        (['red, car', 'red, hat'], [True, False])
    """
    # A model may name only some of the factors, so the columns that count are those that it answers.
    columns = [name for name, _ in named_columns(answers) or named_columns(adapted)]
    true_rows = _read_rows(truth, "truth", count, columns)
    model_rows = _read_rows(answers, "answers", count, columns)
    adapted_rows = _read_rows(adapted, "adapted", count, columns)
    return Answers(
        true=list(map(_text, true_rows)),
        model=list(map(_text, model_rows)),
        correct=_matches(model_rows, true_rows, "answers") if correct is None else _flags(correct, count),
        adapted=list(map(_text, adapted_rows)),
        adapted_correct=_matches(adapted_rows, true_rows, "adapted"),
    )


def _read_rows(values: ArrayLike | None, name: str, count: int, columns: Sequence[Any] = ()) -> list[Answer]:
    """Each row's answer. Of a table with named columns, `columns` are taken, in that order."""
    if values is None:
        return []
    table = dict(named_columns(values))
    if table:
        missing = [column for column in columns if column not in table]
        if missing:
            raise InputError(f"{name} has no column {missing[0]!r}, which the answers have. Add it.")
        by_column = [_entries(table[column], f"{name}[{column!r}]", count) for column in columns or table]
        values = list(zip(*by_column, strict=True))

    rows: list[Answer] = []
    for entry in _entries(values, name, count):
        cells = tuple(map(_plain, entry)) if isinstance(entry, list | tuple) else (entry,)
        if any(isinstance(cell, list | tuple) for cell in cells):
            raise InputError(f"{name} must have a value, or a flat list of values, for each row.")
        rows.append(None if any(map(pd.isna, cells)) else cells)
    return rows


def _entries(values: ArrayLike, name: str, count: int) -> list[Any]:
    """An entry for each row, in Python's own types."""
    if not isinstance(values, list | tuple):
        values = np.atleast_1d(to_numpy(values, name, objects=True)).tolist()
    if len(values) != count:
        raise InputError(f"{name} has {len(values)} rows, but the codes have {count}. Give one for each row.")
    return list(map(_plain, values))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _flags(correct: ArrayLike, count: int) -> list[bool | None]:
    rows = _read_rows(correct, "correct", count)
    for row in rows:
        if row not in (None, (True,), (False,)):
            raise InputError(f"correct must be one true or false for each row, but holds {_text(row)!r:.60}.")
    return [None if row is None else bool(row[0]) for row in rows]


def _matches(given: list[Answer], truth: list[Answer], name: str) -> list[bool | None]:
    """Whether each answer is the true one: the same values, or values that print alike, as 7 and "7" do."""
    widths = {len(row) for row in given if row is not None}
    true_widths = {len(row) for row in truth if row is not None}
    if len(widths) == len(true_widths) == 1 and widths != true_widths:
        raise InputError(
            f"{name} has {widths.pop()} values in each row, but truth has {true_widths.pop()}. "
            "Give them in the same form: classes, not logits."
        )
    matches = []
    for answer, true in zip(given, truth, strict=False):  # either may be empty
        is_known = answer is not None and true is not None
        matches.append((answer == true or _text(answer) == _text(true)) if is_known else None)
    return matches


def _text(row: Answer) -> str | None:
    return None if row is None else ", ".join(map(_cell_text, row))


def _cell_text(cell: Any) -> str:
    """A class reads the same after pandas has made 7.0 of 7, or float32 has made 0.30000001 of 0.3."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.7g}"
    return cell.decode("utf-8", "backslashreplace") if isinstance(cell, bytes) else str(cell)
