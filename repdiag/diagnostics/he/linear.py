"""The linear operator, with every penalty tried from one eigendecomposition for each training set."""

import numpy as np

from repdiag.diagnostics.he import ridge
from repdiag.diagnostics.he.cross_validation import FOLDS, Fit, Fold, Learner
from repdiag.diagnostics.he.ridge import Moments, gather, merge
from repdiag.diagnostics.linalg import LARGE
from repdiag.diagnostics.rows import Rows, batches
from repdiag.diagnostics.threads import each


class Linear(Learner):
    """Ridge on rows held in memory: the dual form, for parts with more columns than there are rows."""

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        sets = [self.rows.read(mask) for mask in validation]
        return ridge.row_errors(self.rows.read(train), sets, self.rows.widths, self.penalties)

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        return ridge.row_fit(self.rows.read(train), self.rows.widths, self.penalties[setting])


class StreamedLinear(Learner):
    """Ridge from the moments of each block of groups, which one pass over the rows gathers.

    sums: those moments, if they are known. A block that they lack is read whenever it is needed.
    """

    def __init__(
        self, rows: Rows, penalties: np.ndarray, block: np.ndarray, sums: dict[int, Moments] | None = None
    ) -> None:
        super().__init__(rows, penalties, seed=0)
        self.block, self.sizes = block, np.bincount(block)
        # Moments take as long to merge as some hundreds of rows to multiply, and as much room as `width` do.
        self.fewest = width if (width := sum(rows.widths)) > LARGE else 0
        self.sums = self._gather_blocks() if sums is None else sums
        self.known = np.isin(np.arange(len(self.sizes)), list(self.sums))

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        sets = [self.moments(mask) for mask in validation]
        return ridge.primal_errors(self.moments(train), sets, self.rows.widths, self.penalties)

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        return ridge.primal_fit(self.moments(train), self.rows.widths, self.penalties[setting])

    def without(self, part: int) -> "StreamedLinear":
        columns = np.repeat(np.arange(len(self.rows.widths)) != part, self.rows.widths)
        sums = {b: moments.keep(columns) for b, moments in self.sums.items()}
        return StreamedLinear(self.rows.without(part), self.penalties, self.block, sums)

    def total_error(self, model: Fit, mask: np.ndarray) -> np.ndarray:
        if isinstance(model, ridge.Ridge) and self._whole_blocks(mask).any():
            return np.array(model.error(self.moments(mask)))
        return super().total_error(model, mask)

    def _gather_blocks(self) -> dict[int, Moments]:
        sums: dict[int, Moments] = {}
        columns = self.rows.columns
        # A stretch of the file is several batches long, so that each block gets about a full one.
        for stretch in batches(
            np.arange(len(self.rows.group)), max(1, columns // FOLDS), FOLDS * self.fewest
        ):
            block = self.block[self.rows.group[stretch]]
            pieces = [
                piece
                for b in np.unique(block)
                for piece in batches(stretch[block == b], columns, self.fewest)
            ]
            gathered = each(lambda piece: gather(*self.rows.take(piece)), pieces, columns)
            for piece, new in zip(pieces, gathered, strict=True):
                b = int(self.block[self.rows.group[piece[0]]])
                sums[b] = merge([sums[b], new]) if b in sums else new
        return sums

    def _whole_blocks(self, mask: np.ndarray) -> np.ndarray:
        return (np.bincount(self.block[mask], minlength=len(self.sizes)) == self.sizes) & self.known

    def moments(self, mask: np.ndarray) -> Moments:
        complete = self._whole_blocks(mask)
        sets = [self.sums[b] for b in np.flatnonzero(complete).tolist()]
        rest = mask & ~complete[self.block]
        if rest.any():
            for count, index in enumerate(batches(self.rows.index(rest), self.rows.columns, self.fewest)):
                sets = [merge(sets)] if count else sets
                sets.append(gather(*self.rows.take(index)))
        return merge(sets)
