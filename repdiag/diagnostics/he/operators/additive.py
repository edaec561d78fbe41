"""The additive operator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from repdiag.diagnostics.he.operators.fit import Array
from repdiag.diagnostics.he.ridge import standardize


@dataclass(frozen=True, eq=False)
class Additive:
    """A sum of the parts, each times a scalar, plus a bias. The parts are as wide as the whole."""

    x_mean: Array
    y_mean: Array
    scalars: Array

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, widths: Sequence[int]) -> Self:
        """Least squares, in which each entry of each whole is one observation."""
        scaled, x_mean, scale = standardize(x, widths)
        y_mean = y.mean(axis=0)
        rows, width = y.shape
        design = scaled.reshape(rows, len(widths), width).transpose(1, 0, 2).reshape(len(widths), -1)
        scalars = np.linalg.lstsq(design @ design.T, design @ (y - y_mean).ravel(), rcond=1e-12)[0]
        return cls(x_mean, y_mean, scalars * scale[::width])

    def predict(self, x: Array) -> Array:
        parts = (x - self.x_mean).reshape(len(x), len(self.scalars), -1)
        return self.scalars @ parts + self.y_mean

    def arrays(self) -> dict[str, Array]:
        return {"x_mean": self.x_mean, "y_mean": self.y_mean, "scalars": self.scalars}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], widths: Sequence[int]) -> Self:
        return cls(arrays["x_mean"], arrays["y_mean"], arrays["scalars"])
