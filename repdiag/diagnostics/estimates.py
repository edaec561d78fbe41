"""What a model's answers say without held-out labels: which parts they name, and the baseline estimates."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from repdiag.core.codes import Codes
from repdiag.core.columns import as_ids, id_position

_MOST_DEPARTING = 0.02  # of the trained combinations, in which a head may be wrong more often than right
_BY_CHANCE = 0.01


def part_values(codes: Codes) -> pd.DataFrame:
    """[n, k] each row's value of each part. It has no columns unless there are ids for two parts or more."""
    if codes.groups.ndim < 2 or codes.groups.shape[1] < 2:
        return pd.DataFrame(index=range(len(codes)))
    has_own_names = len(set(codes.part_names)) == len(codes.part_names)
    return pd.DataFrame(codes.groups, columns=list(codes.part_names) if has_own_names else None)


def named_answers(codes: Codes, values: pd.DataFrame) -> pd.DataFrame | None:
    """The model's answers as values of the parts, or None unless each of its heads names one.

    Which head names which part is read from the rows that are not held out, unless the heads have the parts'
    names and values. An answer that is no trained value gets one that no part has.

    values: [n, k] as from `part_values`.
    """
    if codes.answers is None or codes.answers.shape[1] > values.shape[1] or codes.heldout.all():
        return None
    if codes.answer_names and set(codes.answer_names) <= set(values.columns):
        declared = pd.DataFrame(codes.answers, columns=list(codes.answer_names))
        written = {part: _as_written(declared[part], values[part]) for part in declared}
        if all(column.isin(values[part]).any() for part, column in written.items()):
            return pd.DataFrame(written)

    trained = values[~codes.heldout]
    has_answer = codes.confidence != 0 if codes.confidence is not None else np.ones(len(codes), bool)
    answers: dict[Any, list[Any]] = {}
    for decisions in codes.answers.T:
        decided = pd.Series(decisions).where(has_answer)
        meanings = {}
        for part in trained.columns.difference(list(answers), sort=False):
            if (meaning := _meaning(decided[~codes.heldout], trained, part)) is not None:
                meanings[part] = meaning
        if not meanings:
            return None
        part = max(meanings, key=lambda name: meanings[name][1])
        value_of, _ = meanings[part]
        known = list(value_of.values())
        other = "another class" if isinstance(known[0], str) else max(known) + 1
        answers[part] = [value_of.get(decision, other) for decision in decided]
    return pd.DataFrame(answers)


def _as_written(answers: pd.Series, values: pd.Series) -> pd.Series:
    """A part's answers, each written as the one of its `values` that it names, if any."""
    levels = as_ids(values.unique(), "groups")
    written = {}
    for answer in answers.unique().tolist():
        if (position := id_position(levels, answer)) >= 0:
            written[answer] = levels[position].item()
        else:
            written[answer] = str(answer) if levels.dtype.kind == "U" else answer
    return answers.map(written)


def _meaning(decisions: pd.Series, rows: pd.DataFrame, part: Any) -> tuple[dict[Any, Any], float] | None:
    """The value of `part` that each decision stands for, and the share of rows that bear that out.

    Decisions name a part if each of its values has a decision of its own, whatever the other parts are.
    A head for the sentiment of "not good" follows the adjective in most combinations, but not in all.
    """
    values = rows[part]
    counts = pd.DataFrame({"value": values, "decision": decisions}).value_counts().index.to_frame()
    commonest = counts.drop_duplicates("value").set_index("value")["decision"]
    if len(commonest) < max(2, values.nunique()) or not commonest.is_unique:
        return None
    misses = values.map(commonest) != decisions
    by_combination = misses.groupby([column for _, column in rows.items()]).agg(["sum", "size"])
    departing = by_combination[2 * by_combination["sum"] > by_combination["size"]]
    # Among many combinations of few rows, chance errors make some depart
    chances = special.bdtrc(departing["sum"] - 1, departing["size"], misses.mean()) * len(by_combination)
    if len(departing) > _MOST_DEPARTING * len(by_combination) or (chances < _BY_CHANCE).any():
        return None
    return dict(zip(commonest.tolist(), commonest.index.tolist(), strict=True)), 1 - misses.mean()


def are_true(answers: pd.DataFrame, values: pd.DataFrame) -> np.ndarray:
    """[n] whether a row of `answers` has the true value in each of its columns."""
    return (answers.to_numpy(object) == values[answers.columns].to_numpy(object)).all(axis=1)


def are_untrained(rows: pd.DataFrame, trained: pd.DataFrame) -> np.ndarray:
    """[n] whether a row's combination is none of the `trained` rows'."""
    return ~pd.MultiIndex.from_frame(rows[trained.columns]).isin(pd.MultiIndex.from_frame(trained))


def average_thresholded_confidence(trained: np.ndarray, correct: np.ndarray, heldout: np.ndarray) -> float:
    """ATC (Garg and others, 2022): the share of `heldout` confidences above a threshold.

    The threshold leaves as many `trained` confidences below it as there are wrong answers among them.
    """
    ordered, wrong = np.sort(trained), int((~correct).sum())
    if wrong == len(ordered):
        return 0.0
    threshold = ordered[wrong]
    # Where confidences tie at the threshold, as they do at 1, that share of the ties counts as above it.
    passing = ((ordered <= threshold).sum() - wrong) / (ordered == threshold).sum()
    return float((heldout > threshold).mean() + passing * (heldout == threshold).mean())
