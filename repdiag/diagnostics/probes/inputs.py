"""Check what a probe is given, and decide whether its labels are classes or numbers."""

from dataclasses import dataclass

import numpy as np

from repdiag.core.arrays import ArrayLike, as_matrix, as_numbers, same_rows
from repdiag.core.columns import as_column
from repdiag.core.errors import InputError, require_choice, require_seed
from repdiag.diagnostics.groups import Groups, read_groups

TARGETS = ("auto", "classes", "numbers")
_FEW_VALUES = 20
_MANY_REPEATS = 0.1


@dataclass(frozen=True)
class ProbeData:
    """A probe's checked input.

    x: [n, d]. y: [n] floats, or indices into `classes`. groups: [n] indices into `names`, the groups' ids.
    parts: [groups, k] indices of each group's parts, if the ids came with a column for each.
    """

    x: np.ndarray
    y: np.ndarray
    classes: np.ndarray | None
    groups: np.ndarray
    names: list[object]
    parts: np.ndarray | None
    warnings: tuple[str, ...]


def read(codes: ArrayLike, labels: ArrayLike, groups: ArrayLike | None, target: str) -> ProbeData:
    require_choice("target", target, TARGETS)
    x, given = as_matrix(codes, "codes"), as_column(labels, "labels")
    rows = same_rows({"codes": x, "labels": given})
    found = groups_of("rows" if groups is None else groups, x, "codes")
    index, names = found.of_row, found.labels(np.ones(len(found), bool))
    parts = found.ids if found.has_parts else None
    values, y = np.unique(given, return_inverse=True)
    numeric = target == "numbers" or (target == "auto" and given.dtype.kind == "f")
    if len(values) == 1:
        raise InputError(
            f"labels has a single {'value' if numeric else 'class'}, {values[0].item()!r}, in all {rows} "
            "rows. A probe needs at least two."
        )
    notes = _target_warnings(values, rows) if target == "auto" else []
    if (x.min(axis=0) == x.max(axis=0)).all():
        notes.append(f"codes is the same in all {rows} rows, so no probe can read anything from it.")
    elif groups is None:
        notes += repeated_rows(x, "codes", "the probe is scored on rows that it was trained on")
    if numeric:
        return ProbeData(
            x, as_numbers(given, "labels").astype(np.float64), None, index, names, parts, tuple(notes)
        )
    return ProbeData(x, y, values, index, names, parts, tuple(notes))


def groups_of(groups: ArrayLike, x: np.ndarray, name: str) -> Groups:
    """The groups of the rows of `x`, which the user knows as `name`."""
    if isinstance(groups, list | tuple) or getattr(groups, "ndim", 0) > 0:
        same_rows({name: x, "groups": groups})
    return read_groups(groups, len(x), None)


def repeated_rows(x: np.ndarray, name: str, consequence: str) -> list[str]:
    """A warning if enough rows are exact copies that the user should have passed groups."""
    repeats = len(x) - len({hash(row.tobytes()) for row in x})
    if repeats <= _MANY_REPEATS * len(x):
        return []
    return [
        f"{repeats} of {len(x)} rows of {name} repeat another row, so {consequence}. "
        "Pass groups with one id for all copies of an input."
    ]


def generator(seed: int) -> np.random.Generator:
    require_seed(seed)
    return np.random.default_rng(seed)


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
