"""What cross-validation asks of an operator, and the linear and additive operators."""

from typing import Protocol

import numpy as np

from repdiag.core.errors import InputError
from repdiag.diagnostics import ridge
from repdiag.diagnostics.folds import FOLDS, Fold
from repdiag.diagnostics.moments import Moments, gather, merge
from repdiag.diagnostics.rows import Rows, batches
from repdiag.diagnostics.threads import each


class Model(Protocol):
    """A fitted operator. `x` is the parts side by side."""

    @property
    def y_mean(self) -> np.ndarray: ...

    def predict(self, x: np.ndarray) -> np.ndarray: ...


class Learner:
    """An operator with its data. `train` and the other masks are sets of groups.

    A setting is a position among the choices, such as penalties, that inner folds decide between.
    """

    def __init__(self, rows: Rows, penalties: np.ndarray, seed: int) -> None:
        self.rows, self.penalties, self.seed = rows, penalties, seed

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        """[validation sets, settings + 1] squared errors; the last column is the training mean's."""
        raise NotImplementedError

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Model:
        raise NotImplementedError

    def without(self, part: int) -> "Learner":
        return type(self)(self.rows.without(part), self.penalties, self.seed)

    def row_errors(self, model: Model, mask: np.ndarray) -> np.ndarray:
        """[2, rows in `mask`]: each row's squared error, and its squared distance from the mean."""
        pieces = []
        for index in batches(self.rows.index(mask), self.rows.columns):
            x, y = self.rows.take(index)
            missed = model.predict(x)
            missed -= y
            y -= model.y_mean
            pieces.append([np.einsum("ij,ij->i", missed, missed), np.einsum("ij,ij->i", y, y)])
        return np.concatenate(pieces, axis=1)

    def total_error(self, model: Model, mask: np.ndarray) -> np.ndarray:
        """The two sums of `row_errors`."""
        return self.row_errors(model, mask).sum(axis=1)


class Linear(Learner):
    """Ridge on rows held in memory: the dual form, for parts with more columns than there are rows."""

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        sets = [self.rows.read(mask) for mask in validation]
        return ridge.row_errors(self.rows.read(train), sets, self.rows.widths, self.penalties)

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Model:
        return ridge.row_fit(self.rows.read(train), self.rows.widths, self.penalties[setting])


class StreamedLinear(Learner):
    """Ridge from the moments of each block of groups, which one pass over the rows gathers."""

    def __init__(
        self, rows: Rows, penalties: np.ndarray, block: np.ndarray, sums: dict[int, Moments] | None = None
    ) -> None:
        super().__init__(rows, penalties, seed=0)
        self.block, self.sizes = block, np.bincount(block)
        self.sums = self._gather_blocks() if sums is None else sums

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        sets = [self._moments(mask) for mask in validation]
        return ridge.primal_errors(self._moments(train), sets, self.rows.widths, self.penalties)

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Model:
        return ridge.primal_fit(self._moments(train), self.rows.widths, self.penalties[setting])

    def without(self, part: int) -> Learner:
        columns = np.repeat(np.arange(len(self.rows.widths)) != part, self.rows.widths)
        sums = {b: moments.keep(columns) for b, moments in self.sums.items()}
        return StreamedLinear(self.rows.without(part), self.penalties, self.block, sums)

    def total_error(self, model: Model, mask: np.ndarray) -> np.ndarray:
        if isinstance(model, ridge.Ridge) and self._whole_blocks(mask).any():
            return np.array(model.error(self._moments(mask)))
        return super().total_error(model, mask)

    def _gather_blocks(self) -> dict[int, Moments]:
        sums: dict[int, Moments] = {}
        columns = self.rows.columns
        # A stretch of the file is several batches long, so that each block gets about a full one.
        for stretch in batches(np.arange(len(self.rows.group)), max(1, columns // FOLDS)):
            block = self.block[self.rows.group[stretch]]
            pieces = [piece for b in np.unique(block) for piece in batches(stretch[block == b], columns)]
            gathered = each(lambda piece: gather(*self.rows.take(piece)), pieces, columns)
            for piece, new in zip(pieces, gathered, strict=True):
                b = int(self.block[self.rows.group[piece[0]]])
                sums[b] = merge([sums[b], new]) if b in sums else new
        return sums

    def _whole_blocks(self, mask: np.ndarray) -> np.ndarray:
        return (np.bincount(self.block[mask], minlength=len(self.sizes)) == self.sizes) & (self.sizes > 0)

    def _moments(self, mask: np.ndarray) -> Moments:
        complete = self._whole_blocks(mask)
        sets = [self.sums[b] for b in np.flatnonzero(complete).tolist()]
        rest = mask & ~complete[self.block]
        if rest.any():
            for count, index in enumerate(batches(self.rows.index(rest), self.rows.columns)):
                sets = [merge(sets)] if count else sets
                sets.append(gather(*self.rows.take(index)))
        return merge(sets)


class Additive(Learner):
    """One scalar for each part, plus a bias, by least squares. It has no setting to choose."""

    def __init__(self, rows: Rows, penalties: np.ndarray, seed: int) -> None:
        if set(rows.widths) != {rows.whole.shape[1]}:
            raise InputError(
                f'operator="additive" needs parts as wide as the whole, but parts have {rows.widths} columns '
                f'and whole has {rows.whole.shape[1]}. Use operator="linear".'
            )
        super().__init__(rows, penalties, seed)

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        model = self._fit(train)
        return np.array([self.total_error(model, mask) for mask in validation])

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Model:
        return self._fit(train)

    def _fit(self, train: np.ndarray) -> "WeightedSum":
        x, y = self.rows.read(train)
        x, x_mean, scale = ridge.standardize(x, self.rows.widths)
        y_mean = y.mean(axis=0)
        design = x.reshape(len(y), -1, y.shape[1]).transpose(1, 0, 2).reshape(len(self.rows.widths), -1)
        scalars = np.linalg.lstsq(design @ design.T, design @ (y - y_mean).ravel(), rcond=1e-12)[0]
        return WeightedSum(x_mean, y_mean, scalars * scale[:: y.shape[1]])


class WeightedSum:
    def __init__(self, x_mean: np.ndarray, y_mean: np.ndarray, scalars: np.ndarray) -> None:
        self.x_mean, self.y_mean, self.scalars = x_mean, y_mean, scalars

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.scalars @ (x - self.x_mean).reshape(len(x), len(self.scalars), -1) + self.y_mean
