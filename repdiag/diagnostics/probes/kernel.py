"""Logistic regression for large codes with few rows, whose weights are written as sums of training rows."""

import numpy as np

from repdiag.diagnostics.linalg import matmul, solver
from repdiag.diagnostics.probes.scaling import SharedScales
from repdiag.diagnostics.probes.softmax import dot, logistic_penalty

_CURVATURE = 0.03  # over the number of classes: a guess at the cross-entropy's, for each row
_MOST_CORRECTED = 0.2  # of the columns: beyond that, starting again is quicker


def products_for(codes: SharedScales, shared: np.ndarray, train: np.ndarray) -> np.ndarray:
    """The rows' products at the scales that `train` gives the columns, from those at the `shared` scales."""
    unlike, z = codes.unlike_in(train), codes.z
    if not unlike.any():
        return shared
    rescaled = codes.rescaled(unlike, train)
    if unlike.mean() > _MOST_CORRECTED:
        z = np.hstack([z[:, ~unlike], rescaled])
        return matmul(z, z.T)
    replaced = z[:, unlike]
    return shared + matmul(np.hstack([replaced, rescaled]), np.hstack([-replaced, rescaled]).T)


class OnRows:
    """A `Form` for the rows' `products` [n, n], of which those in the mask `train` are fitted.

    Its weights are [3, classes, training rows]: the share of each row, the logits that those shares give, and
    the bias. The logits are linear in the shares, so they are carried along and never computed afresh.
    """

    def __init__(self, products: np.ndarray, train: np.ndarray, classes: int) -> None:
        # Centring on the training rows' mean m turns a·b into a·b − (a·m − m·m / 2) − (b·m − m·m / 2).
        offset = products @ (train / train.sum()).astype(np.float32)
        offset -= offset[train].mean() / 2
        self._gram, self._scored = (products[rows].compress(train, axis=1) for rows in (train, ~train))
        for centred, rows in ((self._gram, train), (self._scored, ~train)):
            centred -= offset[train]
            centred -= offset[rows, None]

        self._classes, self._penalty = classes, logistic_penalty(classes)
        self._curvature = _CURVATURE / classes  # fixed, since another would take another Cholesky factor
        self._mean_eigenvalue = float(self._gram.trace()) / len(self._gram)
        eigenvalues_are_alike = dot(self._gram, self._gram) <= 2 * len(self._gram) * self._mean_eigenvalue**2
        self._solve = None
        if not eigenvalues_are_alike:
            self._solve = solver(self._gram, self._penalty / self._curvature, np.float32)

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = np.zeros((3, self._classes, len(y)), np.float32)
        return weights, self.logits(weights)

    def logits(self, weights: np.ndarray) -> np.ndarray:
        return weights[1] + weights[2]

    def scored_logits(self, weights: np.ndarray) -> np.ndarray:
        return weights[0] @ self._scored.T + weights[2, :, :1]

    def penalty(self, weights: np.ndarray, other: np.ndarray) -> float:
        return self._penalty * dot(weights[0], other[1])

    def gradient(self, weights: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """The shares act through their logits alone."""
        return np.array([np.zeros_like(residual), residual + self._penalty * weights[0], residual])

    def newton_step(self, gradient: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        step = np.empty_like(gradient)
        if self._solve is None:
            step[0] = gradient[1] / (self._curvature * self._mean_eigenvalue + self._penalty)
            step[1] = step[0] @ self._gram
        else:  # shares @ (curvature × gram + penalty) = gradient, which gives the logits without a product
            step[0] = self._solve(gradient[1].T).T / self._curvature
            step[1] = (gradient[1] - self._penalty * step[0]) / self._curvature
        step[2] = gradient[2].mean(axis=1, keepdims=True) / self._curvature
        return step
