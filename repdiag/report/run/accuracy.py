"""How accurate a run's model is, overall and in each combination."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.codes import Codes
from repdiag.report.cells import is_missing, show, show_share
from repdiag.runs.evaluation import Answers, Evaluation, Exhibit, Heatmap, Plan, Table
from repdiag.stats.table.columns import listing

_WORST_NAMED = 3
_OUTCOMES_NAMED = 3
_BY_COMBINATION = "Accuracy by combination"
_LARGEST_GRID = (30, 14)  # rows and columns of a heat map whose numbers can still be read
_MOST_LISTED = 50


@dataclass(frozen=True)
class Accuracy:
    """Shares of right answers. Each is None where the run does not have it."""

    seen: float | None  # on the combinations that are not held out
    heldout: float | None
    estimate: float | None  # of `heldout`, made without its labels
    mended: float | None
    holds_out_combinations: bool  # and not, say, the longest inputs
    by_combination: dict[tuple[Any, ...], float]  # of the held-out combinations or, with none, of all
    part_names: tuple[str, ...]  # what the ids of a combination stand for, if it has several


def accuracy_of(evaluation: Evaluation, codes: Codes, plan: Plan) -> Accuracy:
    """The run's own outcomes where it has them, and otherwise what its rows' answers add up to."""
    answers, facts = evaluation.answers or Answers(), evaluation.facts("estimate") or {}
    has_estimate = facts.get("method") is not None and facts.get("trusted", True)

    def share(outcome: str, correct: Sequence[bool | None], rows: np.ndarray) -> float | None:
        if outcome in evaluation.outcomes:
            return _as_share(evaluation.outcomes[outcome])
        scored = [right for right, chosen in zip(correct, rows, strict=False) if chosen and right is not None]
        return fmean(scored) if scored else None

    return Accuracy(
        seen=share("seen_exact", answers.correct, ~codes.heldout),
        heldout=share("heldout_exact", answers.correct, codes.heldout),
        estimate=facts["signals"]["forecast"]["value"] if has_estimate else None,
        mended=facts["mended"] if has_estimate else None,
        holds_out_combinations=bool(codes.heldout.any()) and not plan.no_composition,
        by_combination={} if plan.no_composition else _by_combination(evaluation, answers, codes),
        part_names=codes.part_names if codes.groups.ndim == 2 else (),
    )


def _as_share(value: float | None) -> float | None:
    """A user's outcome of the same name may be on another scale, and is then not read as a share."""
    return value if value is not None and 0 <= value <= 1 else None


def _by_combination(evaluation: Evaluation, answers: Answers, codes: Codes) -> dict[tuple[Any, ...], float]:
    if evaluation.combinations:
        status = "heldout" if codes.heldout.any() or evaluation.facts("scored_rows") is None else "seen"
        return {item.ids: item.exact for item in evaluation.combinations if item.status == status}
    chosen = codes.heldout if codes.heldout.any() else ~codes.heldout
    ids = codes.groups.reshape(len(codes), -1).tolist()
    scores = defaultdict(list)
    for row, right in enumerate(answers.correct):
        if chosen[row] and right is not None:
            scores[tuple(ids[row])].append(right)
    return {combination: fmean(rights) for combination, rights in scores.items()}


def accuracy_sentence(accuracy: Accuracy, evaluation: Evaluation, plan: Plan) -> str:
    if accuracy.heldout is not None:
        heldout, seen = "of held-out inputs", "of seen ones"
        if accuracy.holds_out_combinations:
            heldout, seen = "of inputs from held-out combinations", "from seen ones"
        text = f"The model is right on {show_share(accuracy.heldout)} {heldout}"
        if accuracy.seen is not None:
            text += f", and on {show_share(accuracy.seen)} {seen}"
        return f"{text}."
    if accuracy.seen is not None:
        text = f"The model is right on {show_share(accuracy.seen)} of the inputs that were scored."
        return f"{text} None of them is held out."
    outcomes = model_outcomes(evaluation)
    if outcomes:
        return _outcomes(outcomes, plan)
    return "This run has no scored answers of the model, so it does not say how accurate that is."


def model_outcomes(evaluation: Evaluation) -> dict[str, float]:
    """The outcomes of the model itself, and not of the adapted answers."""
    return {name: value for name, value in evaluation.outcomes.items() if not name.startswith("adapted_")}


def worst_combinations(accuracy: Accuracy) -> str:
    scores = accuracy.by_combination
    noun = "combination" if accuracy.heldout is None else "held-out combination"
    if len(scores) < 2:
        return ""
    lowest = min(scores.values())
    if lowest == max(scores.values()):
        return f"Every {noun} is at {show_share(lowest)}."

    failing = sorted((ids for ids in scores if scores[ids] < 1), key=scores.__getitem__)[:_WORST_NAMED]
    named = [f"({', '.join(map(str, ids))}) at {show_share(scores[ids])}" for ids in failing]
    by = f", by {listing(accuracy.part_names)}," if len(accuracy.part_names) > 1 else ""
    verb = "are" if len(named) > 1 else "is"
    text = f"Of {len(scores):,} {noun}s, the worst{by} {verb} {listing(named)}."
    tied = sum(score == lowest for score in scores.values())
    if tied > _WORST_NAMED:
        text += f" In all, {tied:,} are at {show_share(lowest)}."
    return text


def _outcomes(outcomes: Mapping[str, float], plan: Plan) -> str:
    """A user's own outcomes: the primary ones, if they declared any. Their scale is not known."""
    names = [name for name in plan.primary or outcomes if not is_missing(outcomes.get(name))]
    figures = [f"{show(outcomes[name])} on {name}" for name in names[:_OUTCOMES_NAMED]]
    return f"The model scores {listing(figures)}." if figures else ""


def by_combination(evaluation: Evaluation, codes: Codes) -> list[Exhibit]:
    """Where rows were scored: a heat map of two parts if that can be read, or else a list."""
    if evaluation.facts("scored_rows") is None or len(evaluation.combinations) < 2:
        return []
    names = list(codes.part_names) if codes.groups.ndim == 2 else ["combination"]
    index = pd.MultiIndex.from_tuples([item.ids for item in evaluation.combinations])
    accuracy = pd.Series([item.exact for item in evaluation.combinations], index)
    heldout = pd.Series([item.status == "heldout" for item in evaluation.combinations], index)
    sizes = index.levshape
    if len(sizes) == 2 and max(sizes) <= _LARGEST_GRID[0] and min(sizes) <= _LARGEST_GRID[1]:
        across = int(sizes[1] <= sizes[0])
        table = accuracy.unstack(across)
        heatmap = Heatmap(
            _BY_COMBINATION,
            "Right answers in percent." + (" Held-out combinations are outlined." if heldout.any() else ""),
            table.to_numpy(np.float64),
            rows=list(map(str, table.index)),
            columns=list(map(str, table.columns)),
            row_title=names[1 - across],
            column_title=names[across],
            value_title="accuracy",
            marked=heldout.unstack(across, fill_value=False).to_numpy(bool).tolist(),
        )
        return [heatmap]

    rows = []
    for ids, share in accuracy.sort_values(kind="stable").head(_MOST_LISTED).items():
        rows.append({"combination": ", ".join(map(str, ids)), "accuracy": share})
        if heldout.any():
            rows[-1]["held out"] = "yes" if heldout[ids] else "no"
    caption = "The share of right answers in each combination, from the worst up."
    if len(rows) < len(accuracy):
        caption += f" Shown: {len(rows)} of {len(accuracy):,}."
    return [Table(_BY_COMBINATION, caption, rows)]
