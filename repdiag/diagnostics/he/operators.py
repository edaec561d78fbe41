"""The four operators, each as a learner that cross-validation can tune and fit."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from repdiag.core.errors import InputError
from repdiag.diagnostics.he import ridge
from repdiag.diagnostics.he.cross_validation import Fit, Fold, FoldPlan, Learner, Tuning
from repdiag.diagnostics.he.linear import Linear
from repdiag.diagnostics.he.mlp import CorrectedMap, Correction
from repdiag.diagnostics.he.ridge import PENALTIES
from repdiag.diagnostics.he.wide import Map, Solution, Wide, is_wide, linear_learner
from repdiag.diagnostics.linalg import eigh, matmul
from repdiag.diagnostics.rows import Rows, side_by_side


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
                values, vectors = eigh(matmul(part.T, part))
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

    Each fit then solves its own linear map for what the network does not explain. For wide codes, those
    maps come from the products that the penalty was chosen with.
    """

    def __init__(self, rows: Rows, penalties: np.ndarray, seed: int) -> None:
        super().__init__(rows, penalties, seed)
        self.corrections: dict[Fold, Correction] = {}
        self.wide: Wide | None = None

    def tune(self, plan: FoldPlan, refits: bool) -> Tuning:
        if not is_wide(self.rows, plan):
            return super().tune(plan, refits)
        linear = linear_learner(self.rows, self.penalties, self.seed, plan)
        self.wide = linear if isinstance(linear, Wide) else None
        return linear.tune(plan, refits)

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        if fold not in self.corrections:
            self.corrections[fold] = self._correction(setting, fold)
        correction, penalty = self.corrections[fold], self.penalties[setting]
        if self.wide is None:
            x, y = self.rows.read(train)
            linear = ridge.row_fit((x, y - correction(x)), self.rows.widths, penalty)
            return CorrectedMap(correction, linear, y.mean(axis=0))
        system = rest = self.wide.system(train)
        if not correction.is_zero:
            rest = system.less(correction(side_by_side(self.rows.parts, self.rows.index(train))))
        return CorrectedMap(correction, Solution(rest, penalty), system.y_mean)

    def predictor(self, model: Fit, rows: int) -> Map:
        if self.wide is None:
            return super().predictor(model, rows)
        assert isinstance(model, CorrectedMap)
        linear = self.wide.predictor(model.linear, rows)
        if model.correction.is_zero:
            return linear
        return lambda index: linear(index) + model.correction(side_by_side(self.rows.parts, index))

    def _correction(self, setting: int, fold: Fold) -> Correction:
        pool = np.all([fit.train for fit in fold.fits], axis=0)
        held = np.zeros_like(pool)
        for split in fold.inner[: max(1, len(fold.inner) // 2)]:
            if held.sum() < VALIDATION_SHARE * pool.sum() - 1 or not held.any():
                held |= split.scored
        linear = self.wide or Linear(self.rows, self.penalties, self.seed)
        sets = [self.rows.index(mask) for mask in (pool & ~held, held)]
        predict = linear.predictor(linear.fit(pool & ~held, setting, fold), sum(map(len, sets)))
        train, validation = (
            (side_by_side(self.rows.parts, i), self.rows.whole[i] - predict(i)) for i in sets
        )
        return Correction(train, validation, self.rows.widths, self.seed)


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
    if operator == "linear":
        return linear_learner(rows, PENALTIES * count, seed, plan)
    return OPERATORS[operator](rows, PENALTIES * count, seed)
