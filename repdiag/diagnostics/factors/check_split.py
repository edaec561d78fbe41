"""Check that a split tests recombination: new cells, made of factor values that training has seen."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from repdiag.core.arrays import ArrayLike, index_warnings
from repdiag.core.columns import as_mask
from repdiag.core.errors import InputError, some, warn
from repdiag.core.plots import COLOURS, bars
from repdiag.core.result import Result
from repdiag.diagnostics.factors.table import Cell, FactorTable, as_factors, cell_name

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Problems = tuple[tuple[Cell, ...], tuple[tuple[str, Any], ...]]


@dataclass(frozen=True, repr=False, eq=False)
class Split(Result):
    """A split of rows with factor labels. A cell is a tuple of values, in the order of `factors`.

    ok: no cell is leaked and no value is uncovered.
    leaked: the cells with rows on both sides.
    uncovered: the (factor, value) pairs that are held out but never trained on.
    heldout: [n] booleans, true for test rows.
    train_cells, heldout_cells: the cells with rows on that side.
    """

    ok: bool
    factors: tuple[str, ...]
    leaked: tuple[Cell, ...]
    uncovered: tuple[tuple[str, Any], ...]
    heldout: np.ndarray
    train_cells: tuple[Cell, ...] = field(repr=False)
    heldout_cells: tuple[Cell, ...]
    warnings: tuple[str, ...]
    _counts: dict[Cell, tuple[int, int]] = field(repr=False)

    def to_frame(self) -> "pd.DataFrame":
        """One row for each cell: its factor values, and its numbers of training and held-out rows."""
        import pandas as pd

        rows = [(*cell, *counts) for cell, counts in self._counts.items()]
        return pd.DataFrame(rows, columns=[*self.factors, "train_rows", "heldout_rows"])

    def _draw(self, ax: "Axes") -> None:
        train, heldout = np.array(list(self._counts.values())).T
        bars(ax, [cell_name(cell) for cell in self._counts], train.tolist(), xlabel="rows")
        tests = ax.barh(range(len(train)), heldout, left=train, color=COLOURS[1], hatch="//")
        ax.legend([ax.containers[-2], tests], ["training", "held out"])


def check_split(factors: ArrayLike, heldout: ArrayLike) -> Split:
    """Name the cells that are on both sides of a split, and the held-out values that training lacks.

    factors: a DataFrame, a mapping of columns, or an [n, k] array, with one row for each example.
    heldout: [n] booleans, true for test rows.
    """
    table = as_factors(factors)
    mask = as_mask(heldout, "heldout", len(table.codes))
    return describe_split(table, mask, index_warnings(factors=factors, heldout=heldout))


def problems(table: FactorTable, heldout: np.ndarray) -> Problems:
    leaked = tuple(cell for cell, counts in _count(table, heldout).items() if all(counts))
    uncovered = tuple(
        (name, levels[code])
        for name, levels, codes in zip(table.names, table.levels, table.codes.T, strict=True)
        for code in np.setdiff1d(codes[heldout], codes[~heldout])
    )
    return leaked, uncovered


def split_warnings(table: FactorTable, heldout: np.ndarray) -> list[str]:
    """A sentence for each kind of problem that the split has."""
    leaked, uncovered = problems(table, heldout)
    sentences = []
    if leaked:
        sentences.append(
            f"Cells with both training and held-out rows: {some([cell_name(cell) for cell in leaked])}. "
            "Accuracy on them does not test recombination. Move each cell to one side."
        )
    if uncovered:
        sentences.append(
            f"Values that are held out but never trained on: {some([f'{n} = {v}' for n, v in uncovered])}. "
            "Their cells test new parts, not new combinations. Score them apart."
        )
    return sentences


def require_both_sides(heldout: np.ndarray) -> None:
    if heldout.all() or not heldout.any():
        raise InputError(
            f"heldout is true for {int(heldout.sum())} of {len(heldout)} rows. "
            "Pass the rows of both sides, with true for the held-out ones."
        )


def describe_split(table: FactorTable, heldout: np.ndarray, notes: list[str]) -> Split:
    require_both_sides(heldout)
    counts = _count(table, heldout)
    leaked, uncovered = problems(table, heldout)
    return Split(
        ok=not leaked and not uncovered,
        factors=table.names,
        leaked=leaked,
        uncovered=uncovered,
        heldout=heldout,
        train_cells=tuple(cell for cell, (train, _) in counts.items() if train),
        heldout_cells=tuple(cell for cell, (_, test) in counts.items() if test),
        warnings=warn(notes + split_warnings(table, heldout)),
        _counts=counts,
    )


def _count(table: FactorTable, heldout: np.ndarray) -> dict[Cell, tuple[int, int]]:
    cells, index = table.cells()
    train, test = (np.bincount(index[side], minlength=len(cells)).tolist() for side in (~heldout, heldout))
    return {table.values(cell): (a, b) for cell, a, b in zip(cells, train, test, strict=True)}
