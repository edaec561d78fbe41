"""The linear classifier for large codes with many rows, which works along the codes' principal axes.

Turning the codes changes neither the objective nor the answers. But along those axes the Hessian is nearly
diagonal, so dividing by it costs nothing, and it can follow the fit's curvature from step to step.
"""

import numpy as np

from repdiag.diagnostics.linalg import eigh, matmul
from repdiag.diagnostics.probes.models import logistic_penalty
from repdiag.diagnostics.probes.softmax import Vector, dot, fit_softmax
from repdiag.diagnostics.probes.standardized import Standardized

_LEAST_CURVATURE = 1e-6
_LEADING_SHARE = 0.2
_START_TOLERANCE = 1e-2


class PrincipalAxesClassifier:
    """Keeps one set of axes for every fold, label and control. They only speed the fit up."""

    def __init__(self, x: np.ndarray) -> None:
        self._codes = Standardized(x)
        self._shared = _turned(self._codes.z, self._codes.z)

    def scores(self, y: np.ndarray, classes: int, train: np.ndarray, tolerance: float) -> np.ndarray:
        """[classes, other rows] logits, by a fit to the classes y of the rows in the mask `train`."""
        unlike = self._codes.unlike_in(train)
        if unlike.any():
            z = np.hstack([self._codes.z[:, ~unlike], self._codes.rescaled(unlike, train)])
            turned, variances = _turned(z, z[train])
        else:
            turned, variances = self._shared
        features = turned[train]
        mean = features.mean(axis=0)
        features -= mean
        start = _on_leading_axes(features, variances, y, classes)
        fit = fit_softmax(_OnAxes(features, variances, classes), y, classes, tolerance, start)
        return fit.weights @ (turned[~train] - mean).T + fit.bias


def _on_leading_axes(features: np.ndarray, variances: np.ndarray, y: np.ndarray, classes: int) -> Vector:
    """A rough fit to start from. Its steps are cheap, and it leaves about half as many of the dear ones."""
    leading = slice(-max(1, int(_LEADING_SHARE * len(variances))), None)
    form = _OnAxes(np.ascontiguousarray(features[:, leading]), variances[leading], classes)
    fit = fit_softmax(form, y, classes, _START_TOLERANCE)
    weights = np.zeros((classes, len(variances)), np.float32)
    weights[:, leading] = fit.weights
    return Vector(weights, weights, fit.bias)


def _turned(z: np.ndarray, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows z along the principal axes of `sample`, and the variance along each, smallest first."""
    values, axes = eigh(matmul(sample.T, sample))
    return matmul(z, axes), np.maximum(values, 0) / len(sample)


class _OnAxes:
    """A weight for each axis. The axes are orthonormal, so the weights are their own image."""

    def __init__(self, features: np.ndarray, variances: np.ndarray, classes: int) -> None:
        self.size = features.shape[1]
        self._features = features
        self._scatter = len(features) * variances
        self._penalty = logistic_penalty(classes)

    def curvature(self, probabilities: np.ndarray) -> float:
        """The mean eigenvalue of the rows' Hessians, diag(p) − pp', without the one that is always 0."""
        classes, rows = probabilities.shape
        trace = 1 - dot(probabilities, probabilities) / rows
        return max(trace, _LEAST_CURVATURE) / (classes - 1)

    def gradient(self, residual: np.ndarray) -> np.ndarray:
        return residual @ self._features

    def newton_step(self, gradient: np.ndarray, curvature: float) -> tuple[np.ndarray, np.ndarray]:
        step = gradient / (curvature * self._scatter + self._penalty)
        return step, step

    def logits(self, weights: np.ndarray, image: np.ndarray) -> np.ndarray:
        return weights @ self._features.T
