"""The bilinear operator."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from repdiag.diagnostics.he.operators.fit import Array, library_of
from repdiag.diagnostics.he.operators.linear import Linear
from repdiag.diagnostics.he.ridge import standardize
from repdiag.diagnostics.linalg import eigh, matmul


@dataclass(frozen=True, eq=False)
class Products:
    """Appends to the parts, for each pair of them, the outer product of their principal components.

    Attributes:
        part_widths: Each part's number of columns.
        mean: [p] of the training rows.
        bases: For each part, [width, components]. Without any, nothing is appended.
    """

    part_widths: Sequence[int]
    mean: Array
    bases: list[Array]

    @classmethod
    def fit(cls, x: np.ndarray, widths: Sequence[int], components: int) -> Self:
        scaled, mean, scale = standardize(x, widths)
        if not components:
            return cls(widths, mean, [])
        bases = []
        for columns in _columns_of_parts(widths):
            part = scaled[:, columns]
            values, vectors = eigh(matmul(part.T, part))
            rank = max(1, int(np.count_nonzero(values > 1e-10 * values[-1])))
            bases.append(vectors[:, -min(components, rank) :] * scale[columns, None])
        return cls(widths, mean, bases)

    @property
    def widths(self) -> list[int]:
        """Of the parts and then of the products, each of which ridge scales as if it were a part."""
        pairs = itertools.combinations(self.bases, 2)
        return [*self.part_widths, *(first.shape[1] * second.shape[1] for first, second in pairs)]

    def __call__(self, x: Array) -> Array:
        if not self.bases:
            return x
        centred = x - self.mean
        columns = _columns_of_parts(self.part_widths)
        scores = [centred[:, own] @ basis for own, basis in zip(columns, self.bases, strict=True)]
        features = [x]
        for first, second in itertools.combinations(scores, 2):
            features.append((first[:, :, None] * second[:, None, :]).reshape(len(x), -1))
        return library_of(x).hstack(features)


@dataclass(frozen=True, eq=False)
class Bilinear:
    """Ridge regression on the parts and their products."""

    products: Products
    linear: Linear

    @classmethod
    def fit(
        cls, x: np.ndarray, y: np.ndarray, widths: Sequence[int], components: int, penalty: float
    ) -> Self:
        products = Products.fit(x, widths, components)
        return cls(products, Linear.fit(products(x), y, products.widths, penalty))

    @property
    def y_mean(self) -> Array:
        return self.linear.y_mean

    def predict(self, x: Array) -> Array:
        return self.linear.predict(self.products(x))

    def arrays(self) -> dict[str, Array]:
        bases = {f"basis_{k}": basis for k, basis in enumerate(self.products.bases)}
        return self.linear.arrays() | bases | {"basis_mean": self.products.mean}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], widths: Sequence[int]) -> Self:
        bases = [arrays[f"basis_{k}"] for k in range(len(widths))] if "basis_0" in arrays else []
        return cls(Products(widths, arrays["basis_mean"], bases), Linear.from_arrays(arrays, widths))


def _columns_of_parts(widths: Sequence[int]) -> list[slice]:
    edges = itertools.accumulate(widths, initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]
