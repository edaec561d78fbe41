"""Check what a probe is given, and decide whether its labels are classes or numbers."""

from dataclasses import dataclass

import numpy as np

from repdiag.core.arrays import ArrayLike, as_matrix, as_numbers, require_same_order, same_rows
from repdiag.core.columns import as_column, as_heldout, is_categorical
from repdiag.core.errors import InputError, require_choice
from repdiag.diagnostics.groups import read_groups

TARGETS = ("auto", "classes", "numbers")
_FEW_VALUES = 20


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
