"""The four operators, each as a learner that cross-validation can tune and fit."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from repdiag.core.errors import InputError
from repdiag.diagnostics.he import ridge
from repdiag.diagnostics.he.cross_validation import FOLDS, Fit, Fold, FoldPlan, Learner
from repdiag.diagnostics.he.mlp import CorrectedMap, Correction
from repdiag.diagnostics.he.ridge import PENALTIES, Moments, gather, merge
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

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        return ridge.primal_fit(self._moments(train), self.rows.widths, self.penalties[setting])

    def without(self, part: int) -> Learner:
        columns = np.repeat(np.arange(len(self.rows.widths)) != part, self.rows.widths)
        sums = {b: moments.keep(columns) for b, moments in self.sums.items()}
        return StreamedLinear(self.rows.without(part), self.penalties, self.block, sums)

    def total_error(self, model: Fit, mask: np.ndarray) -> np.ndarray:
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

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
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

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(vars(self))


MOST_PRODUCTS = 256
FEW_COMPONENTS = 4
VALIDATION_SHARE = 0.2  # of the groups, on which the MLP stops early


class Products:
    """Maps the parts to the parts and their products. The components come from the training rows `x`."""

    def __init__(self, x: np.ndarray, widths: Sequence[int], components: int) -> None:
        scaled, self.mean, scale = ridge.standardize(x, widths)
        self.cuts = np.cumsum(widths)[:-1]
        self.bases: list[np.ndarray] = []
        self.widths = list(widths)
        if components:
            for part, factor in zip(np.split(scaled, self.cuts, 1), np.split(scale, self.cuts), strict=True):
                values, vectors = np.linalg.eigh(part.T @ part)
                rank = max(1, int(np.count_nonzero(values > 1e-10 * values[-1])))
                self.bases.append(vectors[:, -min(components, rank) :] * factor[:, None])
            self.widths += [a.shape[1] * b.shape[1] for a, b in itertools.combinations(self.bases, 2)]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if not self.bases:
            return x
        scores = [
            p @ basis for p, basis in zip(np.split(x - self.mean, self.cuts, 1), self.bases, strict=True)
        ]
        pairs = itertools.combinations(scores, 2)
        return np.hstack([x, *((a[:, :, None] * b[:, None, :]).reshape(len(x), -1) for a, b in pairs)])


@dataclass(frozen=True, eq=False)
class BilinearMap:
    products: Products
    linear: ridge.Ridge

    @property
    def y_mean(self) -> np.ndarray:
        return self.linear.y_mean

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.linear.predict(self.products(x))

    def arrays(self) -> dict[str, np.ndarray]:
        bases = {f"basis_{k}": basis for k, basis in enumerate(self.products.bases)}
        return self.linear.arrays() | bases | {"basis_mean": self.products.mean}


class Bilinear(Learner):
    """Ridge on the parts and the outer products of their leading principal components.

    A setting is a number of components and a penalty.

    No components is one of the choices. On a small grid the products can memorise every training
    combination, and would otherwise make an exactly additive code look as if it did not compose.
    """

    @property
    def components(self) -> list[int]:
        pairs = math.comb(len(self.rows.widths), 2)
        if not pairs:
            return [0]
        most = min(max(1, math.isqrt(MOST_PRODUCTS // pairs)), max(self.rows.widths))
        return sorted({0, min(FEW_COMPONENTS, most), most})

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        (x, y), sets = self.rows.read(train), [self.rows.read(mask) for mask in validation]
        paths = []
        for components in self.components:
            products = Products(x, self.rows.widths, components)
            expanded = [(products(new_x), new_y) for new_x, new_y in sets]
            paths.append(ridge.row_errors((products(x), y), expanded, products.widths, self.penalties))
        return np.hstack([*(path[:, :-1] for path in paths), paths[0][:, -1:]])

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        size, penalty = divmod(setting, len(self.penalties))
        x, y = self.rows.read(train)
        products = Products(x, self.rows.widths, self.components[size])
        return BilinearMap(
            products, ridge.row_fit((products(x), y), products.widths, self.penalties[penalty])
        )


class Perceptron(Linear):
    """Fits that share a penalty share a network too, trained on the groups that none of them scores.

    Each fit then solves its own linear map for what the network does not explain.
    """

    def __init__(self, rows: Rows, penalties: np.ndarray, seed: int) -> None:
        super().__init__(rows, penalties, seed)
        self.corrections: dict[Fold, Correction] = {}

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        penalty = self.penalties[setting]
        if fold not in self.corrections:
            pool = np.all([fit.train for fit in fold.fits], axis=0)
            held = np.zeros_like(pool)
            for split in fold.inner[: max(1, len(fold.inner) // 2)]:
                if held.sum() < VALIDATION_SHARE * pool.sum() - 1 or not held.any():
                    held |= split.scored
            sets = self.rows.read(pool & ~held), self.rows.read(held)
            self.corrections[fold] = Correction(*sets, self.rows.widths, penalty, self.seed)
        correction = self.corrections[fold]
        x, y = self.rows.read(train)
        linear = ridge.row_fit((x, y - correction(x)), self.rows.widths, penalty)
        return CorrectedMap(correction, linear, y.mean(axis=0))


OPERATORS: dict[str, type[Learner]] = {
    "linear": Linear,
    "bilinear": Bilinear,
    "mlp": Perceptron,
    "additive": Additive,
}


def make_learner(operator: str, rows: Rows, plan: FoldPlan, seed: int) -> Learner:
    fitting = np.any([fit.train for fit in plan.fits], axis=0) | ~plan.scored
    sizes = np.bincount(rows.group)
    count = int(sizes[fitting].sum())
    if operator == "linear" and sum(rows.widths) <= min(sizes[fit.train].sum() for fit in plan.fits):
        return StreamedLinear(rows, PENALTIES * count, plan.block)
    return OPERATORS[operator](rows, PENALTIES * count, seed)
