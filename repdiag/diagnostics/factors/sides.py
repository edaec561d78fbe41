"""The two sides of a split: which rows are held out, and what that makes of each cell."""

import numbers
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np

from repdiag.core.arrays import ArrayLike, as_pandas, require_same_order
from repdiag.core.columns import as_heldout
from repdiag.core.errors import InputError, suggest
from repdiag.diagnostics.factors.determined import determined
from repdiag.diagnostics.factors.table import Cell, FactorTable, as_cells


class Sides:
    """A split by cell, from the mask of held-out rows. `grid` has a row for each of the c distinct cells.

    of_row: [n] each row's cell. train_rows, heldout_rows: [c] each cell's number of rows on that side.
    trained, heldout: [c] whether it has any. leaked: whether it has both.
    uncovered: the (factor, value) pairs that no trained cell has.
    """

    def __init__(self, table: FactorTable, heldout: np.ndarray) -> None:
        cells, self.of_row = table.cells()
        self.grid = FactorTable(table.names, table.levels, cells)
        self.train_rows = np.bincount(self.of_row[~heldout], minlength=len(cells))
        self.heldout_rows = np.bincount(self.of_row[heldout], minlength=len(cells))
        self.trained, self.heldout = self.train_rows > 0, self.heldout_rows > 0
        self.leaked = self.trained & self.heldout
        self.undetermined = ~determined(cells[self.trained], cells, table.sizes)
        self.uncovered: list[tuple[str, Any]] = []
        for name, levels, codes in zip(table.names, table.levels, cells.T, strict=True):
            self.uncovered += [(name, levels[code]) for code in np.setdiff1d(codes, codes[self.trained])]

    def named(self, mask: np.ndarray) -> tuple[Cell, ...]:
        """The cells that `mask` picks, in the user's own values."""
        return self.grid.named(self.grid.codes[mask])

    def listed(self, mask: np.ndarray, limit: int = 3) -> str:
        return self.grid.listed(self.grid.codes[mask], limit)


def heldout_rows(
    table: FactorTable, heldout: ArrayLike, may_be_none: bool = False, **by_row: Any
) -> np.ndarray:
    """The mask of held-out rows, from a list of cells, or from such a mask in the order of those `by_row`."""
    require_same_order(**by_row)
    if may_be_none and (heldout is None or (isinstance(heldout, Sized) and not len(heldout))):
        return np.zeros(len(table.codes), bool)
    heldout = as_pandas(heldout)
    if isinstance(heldout, Iterable) and not hasattr(heldout, "__len__"):
        heldout = list(heldout)
    if isinstance(heldout, numbers.Real) or _is_mask(heldout, len(table.codes)):
        mask = as_heldout(heldout, "heldout", by_row["groups"], len(table.codes))  # which refuses a share
        require_same_order(**by_row, heldout=heldout)
    else:
        mask = _rows_of_cells(table, as_cells(heldout, table.names, "heldout"))
    if mask.all() or not (mask.any() or may_be_none):
        raise InputError(
            f"heldout is true for {int(mask.sum())} of {len(mask)} rows. "
            "Pass the rows of both sides, with true for the held-out ones."
        )
    return mask


def _is_mask(heldout: ArrayLike, rows: int) -> bool:
    """Whether `heldout` holds single values, where a list of cells holds tuples, mappings or rows."""
    if isinstance(heldout, str | Mapping) or not isinstance(heldout, Iterable) or hasattr(heldout, "columns"):
        return False
    if getattr(heldout, "ndim", None) == 0:
        return True
    first = next(iter(heldout), ())
    if isinstance(first, str):
        return len(list(heldout)) == rows  # otherwise likelier one cell, without its list
    return not isinstance(first, Iterable) or getattr(first, "ndim", None) == 0


def _rows_of_cells(table: FactorTable, named: list[Cell]) -> np.ndarray:
    cells, cell_of_row = table.cells()
    number_of = {tuple(codes): number for number, codes in enumerate(cells.tolist())}
    chosen = []
    for cell, codes in zip(named, table.positions(named).tolist(), strict=True):
        if tuple(codes) not in number_of:
            hint = suggest(str(cell), map(str, table.named(cells)))
            raise InputError(f"heldout names {cell}, but no row of groups has that cell. {hint}")
        chosen.append(number_of[tuple(codes)])
    return np.isin(cell_of_row, chosen)
