"""Logistic regression, by preconditioned conjugate gradients in float32.

It minimises the objective of scikit-learn's LogisticRegression(): the summed cross-entropy + ‖W‖² / 2.
Arrays have a row for each class.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

TOLERANCE = 1e-9  # the share of the loss that a step may still promise, once a fit has converged
_MOST_STEPS = 1000
_MOST_TRIALS = 30  # of a step's length
_FLAT = 0.2  # of the slope where a line search starts


class Form(Protocol):
    """One fold's codes, and the coordinates in which its weights and bias are written."""

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weights from which to fit the classes y, and their logits."""

    def logits(self, weights: np.ndarray) -> np.ndarray:
        """[classes, n] for the training rows."""

    def scored_logits(self, weights: np.ndarray) -> np.ndarray:
        """The same for the other rows."""

    def penalty(self, weights: np.ndarray, other: np.ndarray) -> float:
        """The product of two sets of weights. That of a set with itself is twice its penalty."""

    def gradient(self, weights: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """The loss's, given the probabilities less the truth."""

    def newton_step(self, gradient: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """The gradient, divided by an estimate of the Hessian."""


def logistic_penalty(classes: int) -> float:
    """scikit-learn's at C=1. Its binary model has one weight vector, and two softmax columns halve that."""
    return 2.0 if classes == 2 else 1.0


def fit(form: Form, y: np.ndarray, tolerance: float) -> np.ndarray:
    """The first weights of `descend` that promise no more than `tolerance`."""
    for weights, promise in descend(form, y):  # noqa: B007
        if promise <= tolerance:
            break
    return weights


def descend(form: Form, y: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Ever better weights for the classes y [n].

    Each comes with the share of the loss that a Newton step promises to remove, which is 0 at the optimum.
    """
    own = y * len(y) + np.arange(len(y))  # where each row's own class is, in a flattened array
    weights, logits = form.start(y)
    probabilities = softmax(logits.copy())
    loss = form.penalty(weights, weights) / 2 - np.log(probabilities.take(own)).sum()
    direction = old_gradient = np.zeros_like(weights)
    old_promise = np.inf
    for _ in range(_MOST_STEPS):
        residual = probabilities.copy()
        residual.ravel()[own] -= 1
        gradient = form.gradient(weights, residual)
        uphill = form.newton_step(gradient, probabilities)
        promise = dot(gradient, uphill)
        yield weights, promise / loss

        kept = max(0.0, (promise - dot(old_gradient, uphill)) / old_promise)  # Polak and Ribière's rule
        direction = kept * direction - uphill
        if dot(gradient, direction) >= 0:
            direction = -uphill
        old_gradient, old_promise = gradient, promise

        change = form.logits(direction)
        penalty = [form.penalty(direction, direction), 2 * form.penalty(weights, direction)]
        penalty.append(form.penalty(weights, weights))
        length, probabilities, loss = _line_search(
            logits, change, probabilities, own, dot(gradient, direction), penalty
        )
        weights = weights + length * direction
        logits += length * change


def _line_search(
    logits: np.ndarray,
    change: np.ndarray,
    first_probabilities: np.ndarray,
    own: np.ndarray,
    first_slope: float,
    penalty: list[float],
) -> tuple[float, np.ndarray, float]:
    """A length t near the minimum along `change`, with the probabilities and the loss there.

    It is found by Newton's method in a bracket. The penalty is (a t² + b t + c) / 2.
    """
    a, b, c = penalty
    length, low, high = 0.0, 0.0, np.inf
    slope, probabilities = first_slope, first_probabilities
    for _ in range(_MOST_TRIALS):
        if slope < 0:
            low = length
        else:
            high = length
        centred = change - np.einsum("ij,ij->j", probabilities, change)
        length -= slope / max(dot(probabilities * centred, centred) + a, 1e-30)
        if not low < length < high:
            length = (low + high) / 2
        probabilities = softmax(logits + length * change)
        slope = first_slope + dot(probabilities - first_probabilities, change) + a * length
        loss = (a * length**2 + b * length + c) / 2 - np.log(probabilities.take(own)).sum()
        # Where the classes lie far apart, the loss falls so steeply that any slope is small beside the first.
        if abs(slope) <= _FLAT * abs(first_slope) and abs(slope) * length <= _FLAT * loss:
            break
    return length, probabilities, loss


def softmax(logits: np.ndarray) -> np.ndarray:
    """In place."""
    logits -= logits.max(axis=0)
    np.maximum(logits, -40, out=logits)  # subnormal numbers are slow
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=0)
    return logits


def dot(a: np.ndarray, b: np.ndarray) -> float:
    """The sum of the entries' products."""
    return float(np.vdot(a, b))
