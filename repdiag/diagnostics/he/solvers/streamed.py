"""Ridge from the moments of each block of groups, which one pass over the rows gathers."""

import numpy as np

from repdiag.diagnostics.he import ridge
from repdiag.diagnostics.he.cross_validation import FOLDS, Fold
from repdiag.diagnostics.he.learner import Learner
from repdiag.diagnostics.he.moments import Moments, gather, merge
from repdiag.diagnostics.he.operators.fit import Fit
from repdiag.diagnostics.he.operators.linear import Linear
from repdiag.diagnostics.linalg import LARGE
from repdiag.diagnostics.rows import Rows, batches
from repdiag.diagnostics.threads import each


class Streamed(Learner):
    """Merges the moments of each training set's blocks, and tries every penalty from one eigendecomposition.

    Args:
        block: [groups] each group's block.
        sums: The blocks' moments, if they are known. A block that they lack is read whenever it is needed.
    """

    def __init__(
        self, rows: Rows, penalties: np.ndarray, block: np.ndarray, sums: dict[int, Moments] | None = None
    ) -> None:
        super().__init__(rows, penalties, seed=0)
        self.block = block
        self._block_sizes = np.bincount(block)
        # Moments take as long to merge as some hundreds of rows to multiply, and as much room as `width` do.
        width = sum(rows.widths)
        self._fewest_at_once = width if width > LARGE else 0
        self.sums = self._gather_blocks() if sums is None else sums
        self._has_sums = np.isin(np.arange(len(self._block_sizes)), list(self.sums))

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        sets = [self.moments(mask) for mask in validation]
        return ridge.primal_errors(self.moments(train), sets, self.rows.widths, self.penalties)

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        return Linear.fit_moments(self.moments(train), self.rows.widths, self.penalties[setting])

    def without(self, part: int) -> "Streamed":
        columns = np.repeat(np.arange(len(self.rows.widths)) != part, self.rows.widths)
        sums = {block: moments.keep(columns) for block, moments in self.sums.items()}
        return Streamed(self.rows.without(part), self.penalties, self.block, sums)

    def total_error(self, model: Fit, mask: np.ndarray) -> np.ndarray:
        if isinstance(model, Linear) and self._summed_blocks(mask).any():
            return np.array(model.errors(self.moments(mask)))
        return super().total_error(model, mask)

    def moments(self, mask: np.ndarray) -> Moments:
        """Of the groups in `mask`: from the blocks' sums where it holds whole blocks, and else from rows."""
        summed = self._summed_blocks(mask)
        sets = [self.sums[block] for block in np.flatnonzero(summed).tolist()]
        rest = mask & ~summed[self.block]
        if rest.any():
            pieces = batches(self.rows.index(rest), self.rows.columns, self._fewest_at_once)
            for number, piece in enumerate(pieces):
                if number > 0:
                    sets = [merge(sets)]  # so that few are in memory
                sets.append(gather(*self.rows.take(piece)))
        return merge(sets)

    def _summed_blocks(self, mask: np.ndarray) -> np.ndarray:
        """Which blocks lie wholly in `mask`, and have their moments at hand."""
        inside = np.bincount(self.block[mask], minlength=len(self._block_sizes))
        return (inside == self._block_sizes) & self._has_sums

    def _gather_blocks(self) -> dict[int, Moments]:
        sums: dict[int, Moments] = {}
        columns, fewest = self.rows.columns, self._fewest_at_once
        # A stretch of the file is several batches long, so that each block gets about a full one.
        for stretch in batches(np.arange(len(self.rows.group)), max(1, columns // FOLDS), FOLDS * fewest):
            block_of_row = self.block[self.rows.group[stretch]]
            blocks, pieces = [], []
            for block in np.unique(block_of_row).tolist():
                for piece in batches(stretch[block_of_row == block], columns, fewest):
                    blocks.append(block)
                    pieces.append(piece)
            gathered = each(lambda piece: gather(*self.rows.take(piece)), pieces, columns)
            for block, moments in zip(blocks, gathered, strict=True):
                sums[block] = merge([sums[block], moments]) if block in sums else moments
        return sums
