"""Which columns of a table are the other settings, that a comparison must hold fixed."""

import numpy as np
import pandas as pd

from repdiag.core.errors import InputError
from repdiag.stats.table.columns import as_text, listing

_RECURRING = 0.5  # a setting's typical value is in this share of the units, or at both levels this often
_TOLD_APART = 0.95  # of the runs: a few may have been made twice


def other_settings(rows: pd.DataFrame, unit: np.ndarray, is_base: np.ndarray) -> list[str]:
    """The columns of `rows` that tell apart the runs of one unit at one level, of which there are two.

    A setting's values recur from unit to unit. So can those of a result, such as "passed", or of a name for
    the level. But beside the settings they tell no further runs apart, and so they are passed over.

    Raises InputError if it matters whether a column is a setting or a result, and the table does not say.
    """
    unit_and_level, n_units = _combinations(unit, is_base), _count(unit)
    if _count(unit_and_level) == len(rows):
        return []
    candidates: dict[str, np.ndarray] = {}
    likeness: dict[str, tuple[bool, float]] = {}  # to a setting. The least like one is passed over first.
    for name, column in rows.items():
        values = pd.factorize(as_text(column) if column.dtype == object else column, use_na_sentinel=False)[0]
        if _count(unit_and_level, values) == _count(unit_and_level):
            continue
        one_for_each_unit = np.unique(_combinations(unit, values), return_index=True)[1]
        units_with_value = np.bincount(values[one_for_each_unit])[values]
        share_matched = is_matched(is_base, unit, values).mean()
        recurs = units_with_value.mean() >= _RECURRING * n_units and units_with_value.mean() > 1
        if recurs or share_matched >= _RECURRING:
            candidates[str(name)] = values
            looks_planned = units_with_value.min() >= _RECURRING * n_units or share_matched >= _RECURRING
            likeness[str(name)] = looks_planned, share_matched

    told_apart = _count(unit_and_level, *candidates.values())
    for name in sorted(candidates, key=likeness.__getitem__):
        others = [values for other, values in candidates.items() if other != name]
        if _count(unit_and_level, *others) == told_apart:
            del candidates[name]

    if candidates and told_apart < _TOLD_APART * len(rows):
        # A planned grid has as many runs in a cell with every unit. A result would vary by chance.
        cell_sizes = pd.crosstab(_combinations(is_base, *candidates.values()), unit)
        if (cell_sizes.nunique(axis=1) > 1).any():
            raise InputError(
                f"The runs differ in {listing(candidates)}, and the table does not show whether that was set "
                "or measured. Name the other settings as controls, or give an empty list if there are none."
            )
    return list(candidates)


def is_matched(is_base: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """For each run, whether a run at the other level has the same values in these columns."""
    cells = _combinations(*columns)
    return np.isin(cells, np.intersect1d(cells[is_base], cells[~is_base]))


def _combinations(*columns: np.ndarray) -> np.ndarray:
    """For each row, a number from 0 up that stands for its values in these columns of such numbers."""
    numbers = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        numbers = pd.factorize(numbers * (int(column.max(initial=0)) + 1) + column)[0]
    return numbers


def _count(*columns: np.ndarray) -> int:
    return int(_combinations(*columns).max(initial=-1)) + 1
