"""Accuracy in each cell of a grid of factors, and the gap between seen and held-out cells."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import scipy.special

from repdiag.core.arrays import ArrayLike
from repdiag.core.columns import as_mask
from repdiag.core.errors import warn
from repdiag.core.estimate import wilson
from repdiag.core.plots import COLOURS, Axes, bars
from repdiag.core.result import Result
from repdiag.diagnostics.factors.sides import Sides, heldout_rows
from repdiag.diagnostics.factors.split_warnings import split_warnings
from repdiag.diagnostics.factors.table import Cell, as_factors, cell_name

Interval = tuple[float, float]
_FEWEST_CELLS = 3


@dataclass(frozen=True, repr=False, eq=False)
class CellAccuracy(Result):
    """Accuracy over the rows of seen and of held-out cells, with 95% intervals.

    Attributes:
        seen, heldout: the share of right answers on each side.
        gap: `seen` − `heldout`. With no held-out row, it and `heldout` are None, and so are their intervals.
        worst, worst_cell: the lowest accuracy of any cell, and that cell.
        seen_ci, heldout_ci, gap_ci: intervals for new examples of these very cells.
        gap_ci_cells: the gap's interval for other cells like these, which is wider where cells differ.
            None with fewer than 3 cells on a side.
        factors: the factors' names.
        warnings: what is wrong with the split, as for `check_split`.

    Example:
        >>> import repdiag
        >>> groups = [("cube", "red"), ("ball", "red"), ("ball", "blue"), ("cube", "blue")]
        >>> accuracy = repdiag.cell_accuracy(groups, [1, 1, 1, 0], [("cube", "blue")])
        >>> accuracy.to_frame()["accuracy"].tolist()
        [1.0, 1.0, 0.0, 1.0]
    """

    seen: float
    seen_ci: Interval
    heldout: float | None
    heldout_ci: Interval | None
    gap: float | None
    gap_ci: Interval | None
    gap_ci_cells: Interval | None
    worst: float
    worst_cell: Cell
    factors: tuple[str, ...] = field(repr=False)
    warnings: tuple[str, ...]
    _cells: tuple[Cell, ...] = field(repr=False)
    _by_cell: pd.DataFrame = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        """One row for each cell. A cell that is on both sides has two."""
        rows, accuracy = self._by_cell["rows"], self._by_cell["accuracy"]
        intervals = pd.DataFrame(map(wilson, (rows * accuracy).round(), rows), columns=["ci_low", "ci_high"])
        return pd.concat([pd.DataFrame(self._cells, columns=self.factors), self._by_cell, intervals], axis=1)

    def _draw(self, ax: Axes) -> None:
        heldout, _, accuracy, low, high = self.to_frame().to_numpy(object)[:, -5:].T
        names, colours = [], []
        for cell, held in zip(self._cells, heldout, strict=True):
            names.append(cell_name(cell) + " (held out)" * held)
            colours.append(COLOURS[held])
        bars(ax, names, list(accuracy), list(zip(low, high, strict=True)), xlabel="accuracy", colours=colours)


def cell_accuracy(groups: ArrayLike, correct: ArrayLike, heldout: ArrayLike | None = None) -> CellAccuracy:
    """Each cell's accuracy, the worst cell and the seen-to-held-out gap, from one row for each test example.

    Every row weighs the same. Intervals are Wilson's for a share and Newcombe's for the gap.

    Args:
        groups: a DataFrame, a mapping of columns, or an [n, k] array.
        correct: [n] booleans, true where the model was right.
        heldout: [n] booleans that are true in held-out cells, or a list of those cells. The other rows are
            fresh examples of training cells. Leave it out if no cell is held out, as where some are rare.

    Returns:
        A `CellAccuracy`.

    Example:
        >>> import repdiag
        >>> groups = [("cube", "red"), ("ball", "red"), ("ball", "blue"), ("cube", "blue")] * 2
        >>> repdiag.cell_accuracy(groups, [1, 1, 1, 0, 1, 1, 1, 1], [("cube", "blue")]).gap
        0.5
    """
    table = as_factors(groups)
    right = as_mask(correct, "correct", len(table.codes))
    held = heldout_rows(table, heldout, may_be_none=True, groups=groups, correct=correct)
    sides = Sides(table, held)

    # A cell with rows on both sides is counted once for each.
    keys, key_of_row = np.unique(2 * sides.of_row + held, return_inverse=True)
    sizes, hits = np.bincount(key_of_row), np.bincount(key_of_row, right)
    is_heldout = keys % 2 == 1
    named = sides.named(keys // 2)

    seen = float(right[~held].mean())
    seen_ci = wilson(int(right[~held].sum()), int((~held).sum()))
    unseen = unseen_ci = gap = gap_ci = gap_ci_cells = None
    if held.any():
        unseen = float(right[held].mean())
        unseen_ci = wilson(int(right[held].sum()), int(held.sum()))
        gap = seen - unseen
        gap_ci = (
            gap - math.hypot(seen - seen_ci[0], unseen_ci[1] - unseen),
            gap + math.hypot(seen_ci[1] - seen, unseen - unseen_ci[0]),
        )
        gap_ci_cells = _across_cells(hits, sizes, is_heldout, gap_ci)
    accuracies = hits / sizes
    return CellAccuracy(
        seen=seen,
        seen_ci=seen_ci,
        heldout=unseen,
        heldout_ci=unseen_ci,
        gap=gap,
        gap_ci=gap_ci,
        gap_ci_cells=gap_ci_cells,
        worst=float(accuracies.min()),
        worst_cell=named[accuracies.argmin()],
        factors=table.names,
        warnings=warn(split_warnings(sides)),
        _cells=named,
        _by_cell=pd.DataFrame({"heldout": is_heldout, "rows": sizes, "accuracy": accuracies}),
    )


def _across_cells(
    hits: np.ndarray, rows: np.ndarray, heldout: np.ndarray, least: Interval
) -> Interval | None:
    """A t interval with the cell as the unit, from a jackknife of each side. It contains `least`.

    Cells tend to succeed or fail whole, so a few that all succeed say little about the next. Each side's
    variance therefore gains that of one imagined cell at either extreme, as in Agresti and Coull's interval.
    """
    fewest = min(heldout.sum(), (~heldout).sum())
    if fewest < _FEWEST_CELLS:
        return None
    gap = variance = 0.0
    for sign, side in ((1, ~heldout), (-1, heldout)):
        cells, share = side.sum(), float(hits[side].sum() / rows[side].sum())
        without = (hits[side].sum() - hits[side]) / (rows[side].sum() - rows[side])
        variance += (cells - 1) * without.var() + (share**2 + (1 - share) ** 2) / (cells + 2) ** 2
        gap += sign * share
    half = float(scipy.special.stdtrit(fewest - 1, 0.975)) * math.sqrt(variance)
    return max(-1.0, min(gap - half, least[0])), min(1.0, max(gap + half, least[1]))
