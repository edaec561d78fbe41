"""The bilinear operator: ridge on the parts and the outer products of their leading principal components."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from repdiag.diagnostics import ridge
from repdiag.diagnostics.folds import Fold
from repdiag.diagnostics.learners import Learner, Model

MOST_PRODUCTS = 256
FEW_COMPONENTS = 4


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


class Bilinear(Learner):
    """A setting is a number of components and a penalty.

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

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Model:
        size, penalty = divmod(setting, len(self.penalties))
        x, y = self.rows.read(train)
        products = Products(x, self.rows.widths, self.components[size])
        return BilinearMap(
            products, ridge.row_fit((products(x), y), products.widths, self.penalties[penalty])
        )
