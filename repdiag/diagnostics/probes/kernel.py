"""The linear classifier for large codes with few rows, whose weights are written as sums of training rows."""

import numpy as np

from repdiag.diagnostics.linalg import matmul, solver
from repdiag.diagnostics.probes.models import CURVATURE, logistic_penalty
from repdiag.diagnostics.probes.softmax import dot, fit_softmax
from repdiag.diagnostics.probes.standardized import Standardized

_MOST_CORRECTED = 0.2  # of the columns: beyond that, starting again is quicker


class KernelClassifier:
    """Keeps one matrix of the rows' products for every fold, label and control."""

    def __init__(self, x: np.ndarray) -> None:
        self._codes = Standardized(x)
        self._products = matmul(self._codes.z, self._codes.z.T)

    def scores(self, y: np.ndarray, classes: int, train: np.ndarray, tolerance: float) -> np.ndarray:
        """[classes, other rows] logits, by a fit to the classes y of the rows in the mask `train`."""
        products = self._products_for(train)
        # Centring on the training rows' mean m turns a·b into a·b − (a·m − m·m / 2) − (b·m − m·m / 2).
        offset = products @ (train / train.sum()).astype(np.float32)
        offset -= offset[train].mean() / 2

        def centred(rows: np.ndarray) -> np.ndarray:
            with_training = products[rows].compress(train, axis=1)
            with_training -= offset[train]
            with_training -= offset[rows, None]
            return with_training

        fit = fit_softmax(_OnRows(centred(train), classes), y, classes, tolerance)
        return fit.weights @ centred(~train).T + fit.bias

    def _products_for(self, train: np.ndarray) -> np.ndarray:
        """The rows' products, with the columns at the scales that `train` gives them."""
        unlike, z = self._codes.unlike_in(train), self._codes.z
        if not unlike.any():
            return self._products
        rescaled = self._codes.rescaled(unlike, train)
        if unlike.mean() > _MOST_CORRECTED:
            z = np.hstack([z[:, ~unlike], rescaled])
            return matmul(z, z.T)
        replaced = z[:, unlike]
        return self._products + matmul(np.hstack([replaced, rescaled]), np.hstack([-replaced, rescaled]).T)


class _OnRows:
    """A weight for each training row. Their image, weights @ gram, is the logits."""

    def __init__(self, gram: np.ndarray, classes: int) -> None:
        self.size = len(gram)
        self._gram = gram
        self._penalty = logistic_penalty(classes)
        self._curvature = CURVATURE / classes  # fixed, since another would take another Cholesky factor
        self._mean_eigenvalue = float(gram.trace()) / len(gram)
        eigenvalues_are_alike = dot(gram, gram) <= 2 * len(gram) * self._mean_eigenvalue**2
        self._solve = None
        if not eigenvalues_are_alike:
            self._solve = solver(gram, self._penalty / self._curvature, np.float32)

    def curvature(self, probabilities: np.ndarray) -> float:
        return self._curvature

    def gradient(self, residual: np.ndarray) -> np.ndarray:
        return residual

    def newton_step(self, gradient: np.ndarray, curvature: float) -> tuple[np.ndarray, np.ndarray]:
        if self._solve is None:
            step = gradient / (curvature * self._mean_eigenvalue + self._penalty)
            return step, step @ self._gram
        # step @ (curvature × gram + penalty) = gradient, which gives the image without a product.
        step = np.ascontiguousarray(self._solve(gradient.T).T) / curvature
        return step, (gradient - self._penalty * step) / curvature

    def logits(self, weights: np.ndarray, image: np.ndarray) -> np.ndarray:
        return image
