"""Which columns of a table are the other settings, that a comparison must hold fixed."""

import numpy as np
import pandas as pd

from repdiag.stats.ols import Unanswerable
from repdiag.stats.table.columns import as_text, listing

_RECURRING = 0.5  # a setting's typical value is in this share of the units, or at both levels this often
_TOLD_APART = 0.95  # of the runs: a few may have been made twice


def other_settings(rows: pd.DataFrame, unit: pd.Series, level: pd.Series) -> list[str]:
    """The columns of `rows` that tell apart the runs of one unit at one level, of which there are two.

    A setting's values recur from unit to unit. So can those of a result, such as "passed", or of a name for
    the level. But beside the settings they tell no further runs apart, and so they are passed over.

    Raises Unanswerable if it matters whether a column is a setting or a result, and the table does not say.
    """
    without_settings = _count([unit, level])
    if without_settings == len(rows):
        return []
    candidates: dict[str, pd.Series] = {}
    share_matched: dict[str, float] = {}
    for name, column in rows.items():
        values = as_text(column) if column.dtype == object else column
        numbers = pd.Series(pd.factorize(values)[0], rows.index)
        if _count([unit, level, numbers]) == without_settings:
            continue
        share_of_units = unit.groupby(numbers).transform("nunique").mean() / unit.nunique()
        share_matched[str(name)] = is_matched(unit, level, [numbers]).mean()
        recurs = share_of_units >= _RECURRING and share_of_units * unit.nunique() > 1
        if recurs or share_matched[str(name)] >= _RECURRING:
            candidates[str(name)] = numbers

    told_apart = _count([unit, level, *candidates.values()])
    for name in sorted(candidates, key=share_matched.__getitem__):
        others = [numbers for other, numbers in candidates.items() if other != name]
        if _count([unit, level, *others]) == told_apart:
            del candidates[name]

    # A planned grid has as many runs in a cell with every unit. A result would vary by chance.
    cell_sizes = rows.groupby([unit, level, *candidates.values()]).size().unstack(0, fill_value=0)
    is_planned = (cell_sizes.nunique(axis=1) == 1).all()
    if candidates and told_apart < _TOLD_APART * len(rows) and not is_planned:
        raise Unanswerable(
            f"The runs differ in {listing(candidates)}, and the table does not show whether that was set or "
            "measured. Name the other settings as controls, or give an empty list if there are none."
        )
    return list(candidates)


def is_matched(unit: pd.Series, level: pd.Series, settings: list[pd.Series]) -> pd.Series:
    """For each run, whether its unit has a run with the same settings at the other level."""
    return level.groupby([unit, *settings], observed=True).transform("nunique") == 2


def _count(columns: list[pd.Series]) -> int:
    """The number of distinct combinations of the columns' values."""
    return int((~pd.DataFrame(np.column_stack(columns)).duplicated()).sum())
