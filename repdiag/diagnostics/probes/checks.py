"""Reasons to refuse a probe's rows, or to doubt its score."""

import numpy as np

from repdiag.core.errors import InputError
from repdiag.diagnostics.probes.inputs import ProbeData

_MUCH_UNSCORED = 0.1


def fair_test(data: ProbeData, test: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The `test` rows whose group the other rows lack and whose class they have, and notes on the rest."""
    if not test.any() or len(np.unique(data.groups[~test])) < 2 or len(np.unique(data.y[~test])) < 2:
        raise InputError(
            f"test marks {test.sum()} of {len(test)} rows. Some must be scored, and the others must hold "
            "two groups and two values of labels to fit on."
        )
    seen = test & np.isin(data.groups, data.groups[~test])
    unknown = test & ~np.isin(data.y, data.y[~test]) & (data.classes is not None)
    notes = []
    for rows, reason in (
        (seen, "a group that other rows have too"),
        (unknown, "a class that no other row has"),
    ):
        if rows.any():
            notes.append(f"{rows.sum()} of {test.sum()} test rows have {reason}, and are not scored.")
    scored = test & ~seen & ~unknown
    if not scored.any():
        raise InputError(" ".join(["No test row can be scored.", *notes]))
    if data.classes is None and np.ptp(data.y[scored]) == 0:
        raise InputError("labels is the same in all the test rows, so R² is undefined there. Mark more rows.")
    return scored, notes


def check_scored(data: ProbeData, scored: np.ndarray) -> list[str]:
    """Raise if the rows left to score cannot tell a probe from a constant; warn if many are missing."""
    values, units = len(np.unique(data.y[scored])), len(np.unique(data.groups[scored]))
    if data.classes is None:
        needed, fix = "part", "pass [n] group ids to score unseen parts"
        covered = f"{units} of {len(data.names)} groups"
    else:
        needed, fix = "class", "use finer groups, or target='numbers' if the labels are quantities"
        covered = f"{values} of {len(data.classes)} classes"
    if values < 2 or units < 2:
        raise InputError(
            f"labels and groups leave little to score: {covered}, in {scored.sum()} of {len(scored)} rows, "
            f"can be held out while every {needed} stays in training. Each {needed} should occur in two or "
            f"more groups: {fix}."
        )
    lost = int((~scored).sum())
    if lost <= _MUCH_UNSCORED * len(scored):
        return []
    return [
        f"{lost} of {len(scored)} rows were not scored, because their groups hold a {needed} that training "
        f"would otherwise lack. The score covers {covered}."
    ]


def below_chance(
    metric: str, score: float, ci: tuple[float, float] | None, y: np.ndarray, predicted: np.ndarray
) -> list[str]:
    """A warning for half the hits of the same answers given at random, or twice the error of the mean."""
    chance, far_below = 0.0, score < -1
    if metric == "accuracy":
        chance = float(np.bincount(predicted, minlength=y.max() + 1)[y].mean() / len(y))
        far_below = score < chance / 2 and (ci is None or ci[1] < chance)
    if not far_below:
        return []
    return [
        f"The probe scores {score:.3g}, far below chance ({chance:.3g}), which does not show that the label "
        "is absent. It errs systematically on unseen groups, as when another factor dominates the codes and "
        "is paired with other labels in training, or when a few rows are far out."
    ]
