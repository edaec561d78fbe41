"""What a probe is given, and the reasons to refuse its rows or to doubt its score."""

from dataclasses import dataclass

import numpy as np

from repdiag.core.arrays import ArrayLike, as_matrix, as_numbers, require_same_order, same_rows
from repdiag.core.columns import as_column, as_heldout, is_categorical
from repdiag.core.errors import InputError, require_choice
from repdiag.diagnostics.groups import read_groups

TARGETS = ("auto", "classes", "numbers")
_FEW_VALUES = 20
_MUCH_UNSCORED = 0.1


@dataclass(frozen=True)
class ProbeData:
    """A probe's checked input.

    Attributes:
        x: [n, d] codes.
        y: [n] floats, or indices into `classes`.
        classes: The distinct labels, or None if they are numbers.
        groups: [n] indices into `names`, which holds the groups' ids.
        parts: [groups, k] indices of each group's parts, if the ids came with a column for each.
        test: [n] booleans, if only those rows are to be scored.
    """

    x: np.ndarray
    y: np.ndarray
    classes: np.ndarray | None
    groups: np.ndarray
    names: list[object]
    parts: np.ndarray | None
    test: np.ndarray | None
    warnings: tuple[str, ...]


def read(
    codes: ArrayLike, labels: ArrayLike, groups: ArrayLike | None, target: str, test: ArrayLike | None = None
) -> ProbeData:
    """The arguments of `probe`, checked."""
    require_choice("target", target, TARGETS)
    x, given = as_matrix(codes, "codes"), as_column(labels, "labels")
    rows = same_rows({"codes": x, "labels": given})
    groups = "rows" if groups is None else groups
    grouping = read_groups(groups, rows, None, "codes")
    parts = grouping.ids if grouping.has_parts else None
    if target == "auto" and is_categorical(labels):
        target = "classes"
    values, y = np.unique(given, return_inverse=True)
    numeric = target == "numbers" or (target == "auto" and given.dtype.kind == "f")
    if len(values) == 1:
        raise InputError(
            f"labels has a single {'value' if numeric else 'class'}, {values[0].item()!r}, in all {rows} "
            "rows. A probe needs at least two."
        )
    mask = None if test is None else as_heldout(test, "test", groups, rows)
    require_same_order(codes=codes, labels=labels, groups=groups, test=test)
    notes = _target_warnings(values, rows) if target == "auto" else []
    if (x.min(axis=0) == x.max(axis=0)).all():
        notes.append(f"codes is the same in all {rows} rows, so no probe can read anything from it.")
    else:
        grouping = grouping.joining_copies([x])
    if numeric:
        y = as_numbers(given, "labels").astype(np.float64)
    classes = None if numeric else values
    return ProbeData(x, y, classes, grouping.of_row, grouping.labels(), parts, mask, tuple(notes))


def _target_warnings(values: np.ndarray, rows: int) -> list[str]:
    count = len(values)
    if values.dtype.kind == "f" and count <= _FEW_VALUES and (values == np.rint(values)).all():
        return [
            f"labels are floats, so they were taken as numbers, but they hold only {count} whole values. "
            "Pass target='classes' if they name classes, or target='numbers' to confirm."
        ]
    if values.dtype.kind in "iu" and count > max(_FEW_VALUES, rows / 5):
        return [
            f"labels are integers, so were taken as classes, but hold {count} values in {rows} rows. "
            "Pass target='numbers' if they are quantities, or target='classes' to confirm."
        ]
    return []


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
