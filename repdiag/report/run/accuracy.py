"""How accurate a run's model is, before and after adaptation, in figures and in words."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from repdiag.core.codes import Codes
from repdiag.report.cells import is_missing, show, show_share
from repdiag.runs.evaluation import Answers, Evaluation, Plan
from repdiag.stats.table.columns import listing

_WORST_NAMED = 3
_OUTCOMES_NAMED = 3


@dataclass(frozen=True)
class Accuracy:
    """Shares of right answers. Each is None where the run does not have it."""

    seen: float | None  # on the combinations that are not held out
    heldout: float | None
    adapted_seen: float | None
    adapted_heldout: float | None
    estimate: float | None  # of `heldout`, made without its labels
    holds_out_combinations: bool  # and not, say, the longest inputs
    by_combination: dict[tuple[Any, ...], float]  # of the held-out combinations or, with none, of all
    part_names: tuple[str, ...]  # what the ids of a combination stand for, if it has several


def accuracy_of(evaluation: Evaluation, codes: Codes) -> Accuracy:
    """The run's own outcomes where it has them, and otherwise what its rows' answers add up to."""
    answers = evaluation.answers or Answers()

    def share(outcome: str, correct: Sequence[bool | None], rows: np.ndarray) -> float | None:
        if outcome in evaluation.outcomes:
            return _as_share(evaluation.outcomes[outcome])
        scored = [right for right, chosen in zip(correct, rows, strict=False) if chosen and right is not None]
        return fmean(scored) if scored else None

    return Accuracy(
        seen=share("seen_exact", answers.correct, ~codes.heldout),
        heldout=share("heldout_exact", answers.correct, codes.heldout),
        adapted_seen=share("adapted_seen_exact", answers.adapted_correct, ~codes.heldout),
        adapted_heldout=share("adapted_exact", answers.adapted_correct, codes.heldout),
        estimate=_as_share(evaluation.diagnostics.get("adapted_estimate")),
        holds_out_combinations=bool(codes.heldout.any()),
        by_combination=_by_combination(evaluation, answers, codes),
        part_names=codes.part_names if codes.groups.ndim == 2 else (),
    )


def _as_share(value: float | None) -> float | None:
    """A user's outcome of the same name may be on another scale, and is then not read as a share."""
    return value if value is not None and 0 <= value <= 1 else None


def _by_combination(evaluation: Evaluation, answers: Answers, codes: Codes) -> dict[tuple[Any, ...], float]:
    if evaluation.combinations:
        return {item.ids: item.exact for item in evaluation.combinations if item.status == "heldout"}
    chosen = codes.heldout if codes.heldout.any() else ~codes.heldout
    ids = codes.groups.reshape(len(codes), -1).tolist()
    scores = defaultdict(list)
    for row, right in enumerate(answers.correct):
        if chosen[row] and right is not None:
            scores[tuple(ids[row])].append(right)
    return {combination: fmean(rights) for combination, rights in scores.items()}


def accuracy_paragraph(accuracy: Accuracy, evaluation: Evaluation, plan: Plan) -> str:
    if accuracy.heldout is not None:
        heldout, seen = "of held-out inputs", "of seen ones"
        if accuracy.holds_out_combinations:
            heldout, seen = "of inputs from held-out combinations", "from seen ones"
        text = f"The model is right on {show_share(accuracy.heldout)} {heldout}"
        if accuracy.seen is not None:
            text += f", and on {show_share(accuracy.seen)} {seen}"
        return f"{text}. {_worst(accuracy, 'held-out combination')}".strip()
    if accuracy.seen is not None:
        text = f"The model is right on {show_share(accuracy.seen)} of the inputs that were scored."
        return f"{text} None of them is held out. {_worst(accuracy, 'combination')}".strip()
    outcomes = model_outcomes(evaluation)
    if outcomes:
        return _outcomes(outcomes, plan)
    if accuracy.estimate is not None:
        return ""
    return "This run has no scored answers of the model, so it does not say how accurate that is."


def model_outcomes(evaluation: Evaluation) -> dict[str, float]:
    """The outcomes of the model itself, and not of the adapted answers."""
    return {name: value for name, value in evaluation.outcomes.items() if not name.startswith("adapted_")}


def _worst(accuracy: Accuracy, noun: str) -> str:
    scores = accuracy.by_combination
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


def adaptation_paragraph(accuracy: Accuracy) -> str:
    sentences = []
    if accuracy.estimate is not None:
        sentences.append(
            "Without the held-out labels, repdiag.adapt estimates the model's accuracy there at "
            f"{show_share(accuracy.estimate)}."
        )
    changes = [
        _change(before, after, where)
        for before, after, where in (
            (accuracy.heldout, accuracy.adapted_heldout, "held-out"),
            (accuracy.seen, accuracy.adapted_seen, "seen"),
        )
        if after is not None
    ]
    if changes:
        sentences.append(f"With the adapted answers, read afresh from the codes, {'; '.join(changes)}.")
    return " ".join(sentences)


def _change(before: float | None, after: float, where: str) -> str:
    subject = f"accuracy on {where} combinations"
    if before is None:
        return f"{subject} is {show_share(after)}"
    if show_share(before) == show_share(after):
        return f"{subject} stays at {show_share(after)}"
    verb = "rises" if after > before else "falls"
    return f"{subject} {verb} from {show_share(before)} to {show_share(after)}"
