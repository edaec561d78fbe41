"""Logistic regression along the codes' principal axes.

Turning the codes changes neither the objective nor the answers. But along those axes the Hessian is nearly
diagonal, apart from its corner for the few leading ones, so dividing by it costs little.
"""

import numpy as np

from repdiag.diagnostics.linalg import LARGE, eigh, matmul
from repdiag.diagnostics.probes.softmax import dot, fit, logistic_penalty

_WIDEST_CORNER = 16  # axes
_CORNERS_IN_ALL = 200  # axes: each class has its own corner, so with many classes they are narrower
_STEPS_FOR_EACH_HESSIAN = 4
_ROWS_AT_ONCE = 1024
_LEAST_CURVATURE = 1e-6
_START_SHARE = 0.2  # of the axes
_START_TOLERANCE = 0.15


def principal_axes(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nonzero eigenvalues [r] of z'z and their eigenvectors [d, r], from the smaller Gram matrix."""
    wide = z.shape[1] > len(z)
    values, vectors = eigh(matmul(z, z.T) if wide else matmul(z.T, z))
    kept = values > values[-1] * 1e-12
    values, vectors = values[kept], vectors[:, kept]
    return values, matmul(z.T, vectors) / np.sqrt(values) if wide else vectors


def axes_of(z: np.ndarray) -> np.ndarray:
    """[d, r] the principal axes of standardised rows, in float32. The leading one is last."""
    if z.shape[1] > len(z):
        return principal_axes(z.astype(np.float64, copy=False))[1].astype(np.float32)
    single = z.astype(np.float32, copy=False)  # no axis is left out, so rounding can only slow the fit
    return eigh(matmul(single.T, single))[1]


def along(axes: np.ndarray, z: np.ndarray) -> np.ndarray:
    """[n, r + 1] the rows z along the axes, and a column of ones."""
    return np.hstack([matmul(z.astype(np.float32, copy=False), axes), np.ones((len(z), 1), np.float32)])


class OnAxes:
    """A `Form` with a weight for each column of `features`. The rows in the mask `train` are fitted."""

    def __init__(self, features: np.ndarray, train: np.ndarray, classes: int) -> None:
        self._all_rows, self._train, self._classes = features, train, classes
        self._features, self._scored = features[train], features[~train]
        self._scatter = np.einsum("ij,ij->j", self._features, self._features)
        self._penalties = np.full(features.shape[1], logistic_penalty(classes), np.float32)
        self._penalties[-1] = 0  # the bias's
        self._corner = slice(-1 - min(_WIDEST_CORNER, _CORNERS_IN_ALL // classes), None)
        self._steps, self._doubt = 0, 1.0  # since the Hessians were estimated, and at that time

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Zeros. For large codes, a rough fit to the leading axes, whose cheap steps spare dear ones."""
        weights = np.zeros((self._classes, self._features.shape[1]), np.float32)
        if min(self._features.shape) <= LARGE:
            return weights, np.zeros((self._classes, len(y)), np.float32)
        leading = np.s_[:, -int(_START_SHARE * weights.shape[1]) :]
        form = OnAxes(self._all_rows[leading], self._train, self._classes)
        weights[leading] = fit(form, y, _START_TOLERANCE)
        return weights, form.logits(weights[leading])

    def logits(self, weights: np.ndarray) -> np.ndarray:
        return weights @ self._features.T

    def scored_logits(self, weights: np.ndarray) -> np.ndarray:
        return weights @ self._scored.T

    def penalty(self, weights: np.ndarray, other: np.ndarray) -> float:
        return dot(weights * self._penalties, other)

    def gradient(self, weights: np.ndarray, residual: np.ndarray) -> np.ndarray:
        return residual @ self._features + weights * self._penalties

    def newton_step(self, gradient: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        doubt = probabilities.shape[1] - dot(probabilities, probabilities)  # the sum of the curvatures
        if self._steps % _STEPS_FOR_EACH_HESSIAN == 0 or not 1 / 2 < doubt / self._doubt < 2:
            self._steps, self._doubt = 0, max(doubt, _LEAST_CURVATURE)
            self._estimate_hessians(probabilities * (1 - probabilities) + _LEAST_CURVATURE)
        self._steps += 1
        step = gradient / self._diagonals
        step[:, self._corner] = (self._inverse_corners @ gradient[:, self._corner, None])[:, :, 0]
        step -= step.sum(axis=0) / self._classes  # what all classes share changes no probability
        return step

    def _estimate_hessians(self, curvature: np.ndarray) -> None:
        """Each class's own, from the loss's second derivative in each logit, [classes, n]."""
        self._diagonals = curvature.mean(axis=1, keepdims=True) * self._scatter + self._penalties
        corners = np.diag(self._penalties[self._corner])
        for start in range(0, len(self._features), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            leading = self._features[rows, self._corner].T.copy()
            products = (leading[:, None] * leading).reshape(-1, leading.shape[1])
            corners = corners + (curvature[:, rows] @ products.T).reshape(-1, len(leading), len(leading))
        self._inverse_corners = np.linalg.inv(corners)
