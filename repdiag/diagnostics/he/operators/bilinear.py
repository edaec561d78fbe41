"""The bilinear operator: ridge on the parts, and on the products of their leading principal components."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from repdiag.diagnostics.he import ridge
from repdiag.diagnostics.he.cross_validation import Fold, TrainTest
from repdiag.diagnostics.he.learner import Array, Arrays, Fit, Learner, library_of
from repdiag.diagnostics.linalg import eigh, matmul

MOST_PRODUCTS = 256
FEW_COMPONENTS = 4


def predict(x: Array, arrays: Arrays, widths: Sequence[int]) -> Array:
    return ridge.predict_linear(_with_products(x, arrays, widths), arrays)


def _with_products(x: Array, arrays: Arrays, widths: Sequence[int]) -> Array:
    """The parts and then their products. `arrays` has their mean and each one's basis, or no basis at all."""
    if "basis_0" not in arrays:
        return x
    centred = x - arrays["basis_mean"]
    scores = [centred[:, own] @ arrays[f"basis_{k}"] for k, own in enumerate(ridge.part_columns(widths))]
    features = [x]
    for first, second in itertools.combinations(scores, 2):
        features.append((first[:, :, None] * second[:, None, :]).reshape(len(x), -1))
    return library_of(x).hstack(features)


class Bilinear(Learner):
    """A setting is a number of principal components and a penalty.

    No components is one of the choices. On a small grid the products can memorise every training
    combination, and would otherwise make an exactly additive code look as if it did not compose.
    """

    @property
    def component_counts(self) -> list[int]:
        pairs = math.comb(len(self.rows.widths), 2)
        if not pairs:
            return [0]
        affordable = max(1, math.isqrt(MOST_PRODUCTS // pairs))
        most = min(affordable, max(self.rows.widths))
        return sorted({0, min(FEW_COMPONENTS, most), most})

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        by_count = []
        for components in self.component_counts:
            path = ridge.Path(self._system(train, components)[0], self.penalties)
            by_count.append(np.array([path.errors_of_rows(self.rows, mask) for mask in validation]))
        of_mean = by_count[0][:, -1:]
        return np.hstack([*(errors[:, :-1] for errors in by_count), of_mean])

    def fit(self, split: TrainTest, setting: int, fold: Fold) -> Fit:
        count, penalty = divmod(setting, len(self.penalties))
        system, bases = self._system(split.train, self.component_counts[count])
        linear = system.fit(self.penalties[penalty], len(self.rows.index(split.scored)))
        return linear._replace(arrays=lambda: linear.arrays() | bases)

    def _system(self, train: np.ndarray, components: int) -> tuple[ridge.System, Arrays]:
        """The equations, in which each pair's products are scaled as if they were a part, and their bases."""
        rows, fitted = self.rows, self.rows.index(train)
        bases, sizes = _bases(rows.x(fitted), rows.widths, components)
        widths = rows.widths + [first * second for first, second in itertools.combinations(sizes, 2)]

        def read(index: np.ndarray) -> np.ndarray:
            return _with_products(rows.x(index), bases, rows.widths)

        return ridge.system_of_rows(read, fitted, rows.whole[fitted], widths), bases


def _bases(x: np.ndarray, widths: Sequence[int], components: int) -> tuple[Arrays, list[int]]:
    """The parts' mean and each one's leading principal directions, and how many each has."""
    scaled, mean, scale = ridge.standardize(x, widths)
    bases, sizes = {"basis_mean": mean}, []
    for k, own in enumerate(ridge.part_columns(widths) if components else []):
        values, vectors = eigh(matmul(scaled[:, own].T, scaled[:, own]))
        rank = max(1, int(np.count_nonzero(values > 1e-10 * values[-1])))
        sizes.append(min(components, rank))
        bases[f"basis_{k}"] = vectors[:, -sizes[-1] :] * scale[own, None]
    return bases, sizes
