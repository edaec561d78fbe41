"""The linear operator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from repdiag.diagnostics.he import ridge
from repdiag.diagnostics.he.moments import Moments
from repdiag.diagnostics.he.operators.fit import Array
from repdiag.diagnostics.linalg import matmul, solver


@dataclass(frozen=True, eq=False)
class Linear:
    """Ridge regression from the parts, side by side, to the whole."""

    x_mean: Array
    y_mean: Array
    weights: Array

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, widths: Sequence[int], penalty: float) -> Self:
        """From rows in memory, in whichever of the primal and dual forms is smaller."""
        x, x_mean, scale = ridge.standardize(x, widths)
        y_mean = y.mean(axis=0)
        target, size = ridge.in_precision(y - y_mean, min(x.shape), float(np.vdot(x, x)), penalty)
        x = x.astype(target.dtype, copy=False)
        if sum(widths) > len(x):
            solve = solver(matmul(x, x.T), penalty, target.dtype)
            weights = matmul(x.T, solve(target))
        else:
            solve = solver(matmul(x.T, x), penalty, target.dtype)
            weights = solve(matmul(x.T, target))
        return cls(x_mean, y_mean, weights * (size * scale[:, None]))

    @classmethod
    def fit_moments(cls, train: Moments, widths: Sequence[int], penalty: float) -> Self:
        """The same from the rows' moments."""
        scale, gram = ridge.scaled_gram(train, widths)
        weights = ridge.solve_ridge(gram, penalty, train.xy * scale[:, None])
        return cls(train.x_mean, train.y_mean, weights * scale[:, None])

    def predict(self, x: Array) -> Array:
        centred = x - self.x_mean
        if isinstance(centred, np.ndarray):
            return matmul(centred, self.weights) + self.y_mean  # on the GPU, if one was chosen
        return centred @ self.weights + self.y_mean

    def errors(self, moments: Moments) -> tuple[float, float]:
        """The squared errors of this operator, and of its mean, on the rows behind `moments`."""
        sums = moments.about(self.x_mean, self.y_mean)
        change = np.vdot(self.weights, matmul(sums.xx, self.weights) - 2 * sums.xy)
        return max(0.0, sums.yy + change), sums.yy

    def arrays(self) -> dict[str, Array]:
        return {"x_mean": self.x_mean, "y_mean": self.y_mean, "weights": self.weights}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], widths: Sequence[int]) -> Self:
        return cls(arrays["x_mean"], arrays["y_mean"], arrays["weights"])
