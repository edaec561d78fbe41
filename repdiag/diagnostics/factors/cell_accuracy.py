"""Accuracy in each cell of a grid of factors, and the gap between seen and held-out cells."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import scipy.special

from repdiag.core.arrays import ArrayLike, index_warnings
from repdiag.core.columns import as_mask
from repdiag.core.errors import warn
from repdiag.core.plots import COLOURS, bars
from repdiag.core.result import Result
from repdiag.diagnostics.factors.check_split import require_both_sides, split_warnings
from repdiag.diagnostics.factors.table import Cell, as_factors, cell_name

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Interval = tuple[float, float]
_FEWEST_CELLS = 3


@dataclass(frozen=True, repr=False, eq=False)
class CellAccuracy(Result):
    """Accuracy over the rows of seen and of held-out cells, with 95% intervals. `gap` is seen − heldout.

    seen_ci, heldout_ci, gap_ci: for new examples of these very cells.
    gap_ci_cells: for other cells like these, which is wider where cells differ. None below 3 cells a side.
    """

    seen: float
    seen_ci: Interval
    heldout: float
    heldout_ci: Interval
    gap: float
    gap_ci: Interval
    gap_ci_cells: Interval | None
    factors: tuple[str, ...] = field(repr=False)
    warnings: tuple[str, ...]
    _rows: tuple[tuple[Cell, bool, int, int], ...] = field(repr=False)

    def to_frame(self) -> "pd.DataFrame":
        """One row for each cell. A cell that is on both sides has two."""
        import pandas as pd

        rows = [(*cell, held, n, hits / n, *wilson(hits, n)) for cell, held, n, hits in self._rows]
        return pd.DataFrame(rows, columns=[*self.factors, "heldout", "rows", "accuracy", "ci_low", "ci_high"])

    def _draw(self, ax: "Axes") -> None:
        bars(
            ax,
            [cell_name(cell) + " (held out)" * held for cell, held, _, _ in self._rows],
            [hits / n for _, _, n, hits in self._rows],
            [wilson(hits, n) for _, _, n, hits in self._rows],
            xlabel="accuracy",
            colours=[COLOURS[held] for _, held, _, _ in self._rows],
        )


def cell_accuracy(factors: ArrayLike, correct: ArrayLike, heldout: ArrayLike) -> CellAccuracy:
    """Each cell's accuracy and the seen-to-held-out gap, from one row for each test example.

    factors: a DataFrame, a mapping of columns, or an [n, k] array.
    correct: [n] booleans, true where the model was right.
    heldout: [n] booleans, true in held-out cells. The other rows are fresh examples of training cells.

    Every row weighs the same. Intervals are Wilson's for a share and Newcombe's for the gap.
    """
    table = as_factors(factors)
    right, held = as_mask(correct, "correct", len(table.codes)), as_mask(heldout, "heldout", len(table.codes))
    require_both_sides(held)
    notes = index_warnings(factors=factors, correct=correct, heldout=heldout)
    cells, index = table.cells()
    keys, group = np.unique(2 * index + held, return_inverse=True)
    sizes, hits, outside = np.bincount(group), np.bincount(group, right), keys % 2 == 1
    sides = [(hits[side], sizes[side]) for side in (~outside, outside)]
    seen, unseen = (float(h.sum() / n.sum()) for h, n in sides)
    seen_ci, unseen_ci = (wilson(h.sum(), n.sum()) for h, n in sides)
    gap = seen - unseen
    gap_ci = (
        gap - math.hypot(seen - seen_ci[0], unseen_ci[1] - unseen),
        gap + math.hypot(seen_ci[1] - seen, unseen - unseen_ci[0]),
    )
    rows = zip(keys.tolist(), sizes.tolist(), hits.tolist(), strict=True)
    return CellAccuracy(
        seen=seen,
        seen_ci=seen_ci,
        heldout=unseen,
        heldout_ci=unseen_ci,
        gap=gap,
        gap_ci=gap_ci,
        gap_ci_cells=_across_cells(sides, gap, gap_ci),
        factors=table.names,
        warnings=warn(notes + split_warnings(table, held)),
        _rows=tuple((table.values(cells[key // 2]), key % 2 == 1, n, round(h)) for key, n, h in rows),
    )


def wilson(hits: float, trials: float) -> Interval:
    """The 95% score interval for a share."""
    from statsmodels.stats.proportion import proportion_confint

    low, high = proportion_confint(hits, trials, method="wilson")
    return 0.0 if hits == 0 else float(low), 1.0 if hits == trials else float(high)


def _across_cells(
    sides: list[tuple[np.ndarray, np.ndarray]], gap: float, within: Interval
) -> Interval | None:
    """A t interval with the cell as the unit, from a jackknife of each side.

    Cells tend to succeed or fail whole, so a few that all succeed say little about the next. Each side's
    variance therefore gains that of one imagined cell at either extreme, as in Agresti and Coull's interval.
    """
    fewest = min(len(sizes) for _, sizes in sides)
    if fewest < _FEWEST_CELLS:
        return None
    variance = 0.0
    for hits, sizes in sides:
        without, share = (hits.sum() - hits) / (sizes.sum() - sizes), hits.sum() / sizes.sum()
        variance += (len(sizes) - 1) * without.var() + (share**2 + (1 - share) ** 2) / (len(sizes) + 2) ** 2
    half = float(scipy.special.stdtrit(fewest - 1, 0.975)) * math.sqrt(variance)
    return max(-1.0, min(gap - half, within[0])), min(1.0, max(gap + half, within[1]))
