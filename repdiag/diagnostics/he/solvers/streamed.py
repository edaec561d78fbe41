"""Ridge from the moments of each block of groups, which one pass over the rows gathers."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from repdiag.diagnostics.he.cross_validation import FOLDS, Fold, FoldPlan
from repdiag.diagnostics.he.learner import Predicted
from repdiag.diagnostics.he.ridge import Path, System, part_columns, part_scale
from repdiag.diagnostics.he.solvers.in_memory import Ridge
from repdiag.diagnostics.linalg import LARGE, matmul, solver
from repdiag.diagnostics.rows import Rows, batches, middle, side_by_side
from repdiag.diagnostics.threads import each

_TALL = 16  # rows for each column, beyond which a pass over the rows costs more than a decomposition


class Moments(NamedTuple):
    """Some rows' sums of products, from which ridge regression can be fitted and scored without the rows.

    x is the parts, and y the whole, each less a centre that all sets share. x ends in a column of ones, so
    the last rows of `xx` and `xy` hold the plain sums and the count. Sets are only ever added, never
    subtracted from a total, so a wild row spoils no set that lacks it.
    """

    xx: np.ndarray
    xy: np.ndarray
    yy: float


def _total(sets: Iterable[Moments]) -> Moments:
    sums: list[Any] = [0, 0, 0]
    for moments in sets:
        for field, values in enumerate(moments):
            sums[field] += values
    return Moments(*sums)


class Streamed(Ridge):
    """Sets up each system by adding the moments of its training set's blocks.

    Args:
        sums: The blocks' moments, if they are known. If empty, rows are read whenever they are needed.
    """

    def __init__(self, rows: Rows, plan: FoldPlan, seed: int, sums: dict[int, Moments] | None = None) -> None:
        super().__init__(rows, plan, seed)
        fitting, width = rows.index(plan.fitting), sum(rows.widths)
        self._x_centre, self._y_centre = middle(rows.parts, fitting), middle([rows.whole], fitting)
        self._ones = np.broadcast_to(1.0, (len(rows.group), 1))
        self._part_columns = part_columns(rows.widths)
        # Moments take as long to add as some hundreds of rows to multiply, and as much room as `width` do.
        self._fewest_at_once = width if width > LARGE else 0
        self.sums = self._gather_blocks() if sums is None else sums

    def searches(self) -> bool:
        return super().searches() and len(self.rows.group) <= _TALL * sum(self.rows.widths)

    def without(self, part: int) -> "Streamed":
        kept = np.append(np.repeat(np.arange(len(self.rows.widths)) != part, self.rows.widths), True)
        sums = {block: Moments(xx[kept][:, kept], xy[kept], yy) for block, (xx, xy, yy) in self.sums.items()}
        return Streamed(self.rows.without(part), self.plan, self.seed, sums)

    def system(self, train: np.ndarray) -> System:
        xx, xy, _ = self._moments(train)
        gram, x_offset, scale = self._scaled_gram(xx)
        target = np.outer(-x_offset, xy[-1])
        target += xy[:-1]
        target *= scale[:, None]
        x_mean, y_mean = self._x_centre + x_offset, self._y_centre + xy[-1] / xx[-1, -1]

        def design(index: np.ndarray) -> np.ndarray:
            x = self.rows.x(index)
            x -= x_mean
            x *= scale
            return x

        def as_target(values: np.ndarray) -> np.ndarray:
            return matmul(design(self.rows.index(train)).T, values)

        return System(
            gram, target, x_mean, y_mean, design, lambda solution: solution * scale[:, None], as_target
        )

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        path = Path(self.system(train), self.penalties)
        basis = self._with_bias(path.system.weights(path.basis), path.system)
        errors = []
        for mask in validation:
            xx, xy, yy = self._about_mean(mask, path.system)
            errors.append(path.errors(matmul(matmul(basis.T, xx), basis), matmul(basis.T, xy), yy))
        return np.array(errors)

    def totals(self, fold: Fold, setting: int) -> np.ndarray:
        """From the moments, if the fold has one fit. That spares a pass over the rows."""
        if len(fold.fits) != 1 or self.searches():
            return super().totals(fold, setting)
        system = self.system(fold.fits[0].train)
        weights = self._with_bias(system.arrays(self.penalties[setting])["weights"], system)
        xx, xy, yy = self._about_mean(fold.fits[0].scored, system)
        return np.array([max(0.0, yy + np.vdot(weights, matmul(xx, weights) - 2 * xy)), yy])

    def predictions(self, fold: Fold, setting: int) -> Iterator[Predicted]:
        """Fits that each leave out one small group are made together, since they differ in few rows.

        A prediction is design (gram + λ)⁻¹ XᵀY. Only the first two factors are worked out for each fit.
        """
        index = self.rows.index(fold.scored)
        if len(fold.fits) < 2 or max(len(index), sum(self.rows.widths)) > LARGE:
            yield from super().predictions(fold, setting)
            return
        shared = self._moments(np.all([split.train for split in fold.fits], axis=0))
        x, y = self._read(index)
        group = self.rows.group[index]
        solved, counts = np.empty_like(x), np.empty((len(x), 1))
        for split in fold.fits:
            own = split.scored[group]
            others = x[~own]
            xx = shared.xx + others.T @ others
            gram, x_offset, scale = self._scaled_gram(xx)
            design = (x[own, :-1] - x_offset) * scale
            slopes = solver(gram, self.penalties[setting], np.float64)(design.T).T * scale
            counts[own] = xx[-1, -1]
            solved[own, :-1] = slopes
            solved[own, -1] = 1 / xx[-1, -1] - slopes @ x_offset
        is_fitted_on = group[:, None] != group
        predicted = solved @ shared.xy + (solved @ x.T * is_fitted_on) @ y
        mean = (shared.xy[-1] + is_fitted_on.astype(float) @ y) / counts
        yield index, predicted + self._y_centre, mean + self._y_centre

    def _scaled_gram(self, xx: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The products of the standardised columns, their means less the centre, and their scales."""
        count = xx[-1, -1]
        offset = xx[-1, :-1] / count
        mean, scale = offset + self._x_centre, np.empty_like(offset)
        for own in self._part_columns:
            mean_square = xx[own, own].trace() / count
            scale[own] = part_scale(mean_square - offset[own] @ offset[own], mean[own], mean_square)
        gram = -count * offset[:, None] * offset
        gram += xx[:-1, :-1]
        gram *= scale
        gram *= scale[:, None]
        return gram, offset, scale

    def _with_bias(self, weights: np.ndarray, system: System) -> np.ndarray:
        """Weights for parts that are centred as in `system`, as weights for the x of `Moments`."""
        return np.vstack([weights, (self._x_centre - system.x_mean) @ weights])

    def _about_mean(self, mask: np.ndarray, system: System) -> Moments:
        """The moments of the groups in `mask`, with y centred as in `system`."""
        xx, xy, yy = self._moments(mask)
        shift = system.y_mean - self._y_centre
        return Moments(xx, xy - xx[:, -1:] * shift, yy + (xx[-1, -1] * shift - 2 * xy[-1]) @ shift)

    def _moments(self, mask: np.ndarray) -> Moments:
        """Of the groups in `mask`: from the blocks' sums where it holds whole blocks, and else from rows."""
        block = self.plan.block
        is_inside = np.bincount(block, ~mask) == 0
        sets = [moments for number, moments in self.sums.items() if is_inside[number]]
        rest = mask & ~is_inside[block] if self.sums else mask
        if rest.any():
            sets.append(self._gather(self.rows.index(rest)))
        return sets[0] if len(sets) == 1 else _total(sets)

    def _gather_blocks(self) -> dict[int, Moments]:
        sums: dict[int, Moments] = {}
        block_of_row, columns = self.plan.block[self.rows.group], self.rows.columns
        # A stretch of the file is several batches long, so that each block gets about a full one.
        stretches = batches(
            np.arange(len(block_of_row)), max(1, columns // FOLDS), FOLDS * self._fewest_at_once
        )
        for stretch in stretches:
            blocks = np.unique(block_of_row[stretch]).tolist()
            pieces = [stretch[block_of_row[stretch] == block] for block in blocks]
            for block, moments in zip(blocks, each(self._gather, pieces, columns), strict=True):
                sums[block] = _total([sums[block], moments]) if block in sums else moments
        return sums

    def _gather(self, index: np.ndarray) -> Moments:
        """The moments of the rows at `index`, read a batch at a time."""
        pieces = map(self._read, batches(index, self.rows.columns, self._fewest_at_once))
        return _total(Moments(matmul(x.T, x), matmul(x.T, y), np.vdot(y, y)) for x, y in pieces)

    def _read(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The x and y of `Moments`."""
        x = side_by_side([*self.rows.parts, self._ones], index)
        x[:, :-1] -= self._x_centre
        return x, self.rows.whole[index] - self._y_centre
