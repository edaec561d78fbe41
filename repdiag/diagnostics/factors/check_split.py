"""Check that a split tests recombination, and that its trained cells are enough to pass the test."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike
from repdiag.core.errors import InputError, warn
from repdiag.core.plots import Axes
from repdiag.core.result import Result
from repdiag.diagnostics.factors.design import Covariance
from repdiag.diagnostics.factors.determined import one_hots
from repdiag.diagnostics.factors.grid_plot import draw_split
from repdiag.diagnostics.factors.sides import Sides, heldout_rows
from repdiag.diagnostics.factors.split_warnings import split_warnings, unfair
from repdiag.diagnostics.factors.table import Cell, FactorTable, as_factors

_MOST_FOR_LEVERAGE = 20_000_000  # all values × the values outside the largest factor


@dataclass(frozen=True, repr=False, eq=False)
class Split(Result):
    """A split of rows with factor labels. A cell is a tuple of values, in the order of `factors`.

    Attributes:
        ok: no cell is leaked, and none is undetermined.
        factors: the factors' names.
        leaked: the cells with rows on both sides.
        uncovered: the (factor, value) pairs that are held out but never trained on.
        heldout: [n] booleans, true for test rows.
        train_cells, heldout_cells: the cells with rows on that side.
        warnings: each of the split's problems, in words.
        undetermined: the held-out cells that do not follow from the trained ones, even for a model that
            adds up one effect for each value. Cells with an uncovered value are among them.
        leverage: {cell: how loosely it is determined}, for the other held-out cells. At 1, a cell is known
            about as well as if it had been trained on alone. NaN if two factors have thousands of values.

    Example:
        >>> import repdiag
        >>> groups = [("cube", "red"), ("ball", "red"), ("ball", "blue"), ("cube", "blue")]
        >>> split = repdiag.check_split(groups, [("cube", "blue")])
        >>> round(split.leverage["cube", "blue"], 1)
        2.6
    """

    ok: bool
    factors: tuple[str, ...]
    leaked: tuple[Cell, ...]
    uncovered: tuple[tuple[str, Any], ...]
    heldout: np.ndarray
    train_cells: tuple[Cell, ...] = field(repr=False)
    heldout_cells: tuple[Cell, ...]
    warnings: tuple[str, ...]
    undetermined: tuple[Cell, ...]
    leverage: dict[Cell, float] = field(repr=False)
    _sides: Sides = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        """One row for each cell: its values, its rows on each side, `determined` and `leverage`."""
        sides = self._sides
        cells = sides.grid.named(sides.grid.codes)
        about = {
            "train_rows": sides.train_rows,
            "heldout_rows": sides.heldout_rows,
            "determined": ~sides.undetermined,
            "leverage": [self.leverage.get(cell, np.nan) for cell in cells],
        }
        return pd.concat([pd.DataFrame(cells, columns=list(self.factors)), pd.DataFrame(about)], axis=1)

    def _draw(self, ax: Axes) -> None:
        draw_split(ax, self._sides, self.leverage)


def check_split(groups: ArrayLike, heldout: ArrayLike) -> Split:
    """Check a split: are the held-out cells new, are their values known, and do the trained cells suffice?

    Args:
        groups: a DataFrame, a mapping of columns, or an [n, k] array, with one row for each example.
        heldout: [n] booleans that are true for test rows, or a list of the held-out cells.

    Returns:
        A `Split`. Each problem is also raised as a warning.

    Example:
        >>> import repdiag
        >>> groups = {"digit": [0, 1, 0], "colour": ["red", "blue", "blue"]}
        >>> split = repdiag.check_split(groups, [False, False, True])  # warns: colour always follows digit
        >>> split.ok, split.undetermined
        (False, ((0, 'blue'),))
    """
    table = as_factors(groups)
    return describe_split(table, heldout_rows(table, heldout, groups=groups))


def describe_split(table: FactorTable, heldout: np.ndarray, *, must_be_fair: bool = False) -> Split:
    """The `Split` for a mask of held-out rows. must_be_fair: refuse one that is no test of recombination."""
    sides = Sides(table, heldout)
    if must_be_fair and (faults := unfair(sides)):
        raise InputError(f"The grid cannot be split so. {faults[0]} check_split takes any split.")
    rows, sizes = one_hots(sides.grid.codes, table.sizes), table.sizes
    within_reach = sides.heldout & ~sides.undetermined
    leverages = np.full(within_reach.sum(), np.nan)
    if sum(sizes) * (sum(sizes) - max(sizes)) <= _MOST_FOR_LEVERAGE:
        leverages = Covariance(rows[sides.trained]).leverages(rows[within_reach])
    return Split(
        ok=not (sides.leaked | sides.undetermined).any(),
        factors=table.names,
        leaked=sides.named(sides.leaked),
        uncovered=tuple(sides.uncovered),
        heldout=heldout,
        train_cells=sides.named(sides.trained),
        heldout_cells=sides.named(sides.heldout),
        warnings=warn(split_warnings(sides)),
        undetermined=sides.named(sides.undetermined),
        leverage=dict(zip(sides.named(within_reach), leverages.tolist(), strict=True)),
        _sides=sides,
    )
