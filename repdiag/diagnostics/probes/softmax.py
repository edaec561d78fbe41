"""Logistic regression on large codes, by preconditioned conjugate gradients in float32.

It minimises the objective of `models.fit_classifier`: the summed cross-entropy + penalty × ‖W‖² / 2.
A `Form` says in which coordinates the weights are written. Arrays have a row for each class.
"""

from typing import NamedTuple, Protocol

import numpy as np

from repdiag.diagnostics.probes.models import logistic_penalty

_MOST_STEPS = 1000
_MOST_TRIALS = 30  # of a step's length
_FLAT = 0.1  # of the slope where a line search starts


class Form(Protocol):
    """Coordinates for the weights. The *image* of weights is whatever gives ‖W‖² = weights · image."""

    size: int  # the number of coordinates for each class

    def curvature(self, probabilities: np.ndarray) -> float:
        """A guess at the cross-entropy's second derivative in one logit of one row."""

    def gradient(self, residual: np.ndarray) -> np.ndarray:
        """The cross-entropy's, from the probabilities less the truth, [classes, n]."""

    def newton_step(self, gradient: np.ndarray, curvature: float) -> tuple[np.ndarray, np.ndarray]:
        """The gradient divided by the Hessian that `curvature` implies, and its image."""

    def logits(self, weights: np.ndarray, image: np.ndarray) -> np.ndarray:
        """[classes, n] for the training rows, without the bias."""


class Vector(NamedTuple):
    """A point or a direction: weights [classes, size], their image, and the bias [classes, 1].

    The image is linear in the weights, so it is carried along and never computed afresh.
    """

    weights: np.ndarray
    image: np.ndarray
    bias: np.ndarray

    def plus(self, factor: float, other: "Vector") -> "Vector":
        return Vector(*(own + factor * theirs for own, theirs in zip(self, other, strict=True)))


class _Gradient(NamedTuple):
    """The gradient of the loss with respect to the weights and to the bias."""

    weights: np.ndarray
    bias: np.ndarray

    def along(self, direction: Vector) -> float:
        return dot(self.weights, direction.image) + dot(self.bias, direction.bias)


def fit_softmax(
    form: Form, y: np.ndarray, classes: int, tolerance: float, start: Vector | None = None
) -> Vector:
    """The fit to the classes y [n] of centred rows, from `start` or else from 0.

    It stops once a Newton step promises to lower the loss by less than about `tolerance` of it.
    """
    penalty, rows = logistic_penalty(classes), len(y)
    truth = np.equal.outer(np.arange(classes), y).astype(np.float32)
    if start is None:
        zeros = np.zeros((classes, form.size), np.float32)
        point, logits = Vector(zeros, zeros, np.zeros((classes, 1), np.float32)), np.zeros_like(truth)
    else:
        point, logits = start, form.logits(start.weights, start.image) + start.bias
    probabilities = _softmax(logits.copy())
    previous: tuple[_Gradient, float, Vector] | None = None
    for _ in range(_MOST_STEPS):
        residual = probabilities - truth
        gradient = _Gradient(form.gradient(residual) + penalty * point.weights, residual.sum(axis=1)[:, None])
        curvature = form.curvature(probabilities)
        uphill = Vector(*form.newton_step(gradient.weights, curvature), gradient.bias / (curvature * rows))
        promised = gradient.along(uphill)
        loss = penalty * dot(point.weights, point.image) / 2 - np.log(probabilities[y, np.arange(rows)]).sum()
        if promised <= tolerance * loss:
            break

        direction = Vector(-uphill.weights, -uphill.image, -uphill.bias)
        if previous is not None:  # Polak and Ribière's rule
            old_gradient, old_promised, old_direction = previous
            kept = max(0.0, (promised - old_gradient.along(uphill)) / old_promised)
            direction = direction.plus(kept, old_direction)
        previous = gradient, promised, direction

        change = form.logits(direction.weights, direction.image) + direction.bias
        penalty_slope = penalty * dot(point.weights, direction.image)
        penalty_curvature = penalty * dot(direction.weights, direction.image)
        length, probabilities = _line_search(
            logits, change, truth, probabilities, penalty_slope, penalty_curvature
        )
        point = point.plus(length, direction)
        logits += length * change
    return point


def _line_search(
    logits: np.ndarray,
    change: np.ndarray,
    truth: np.ndarray,
    probabilities: np.ndarray,
    penalty_slope: float,
    penalty_curvature: float,
) -> tuple[float, np.ndarray]:
    """A length near the minimum along `change`, by Newton's method in a bracket, and the probabilities there.

    The penalty's two derivatives are those at length 0.
    """
    length, low, high = 0.0, 0.0, np.inf
    slope = dot(probabilities - truth, change) + penalty_slope
    flat = -_FLAT * slope
    if flat <= 0:  # not downhill. The next direction will be the plain Newton step.
        return length, probabilities
    for _ in range(_MOST_TRIALS):
        if slope < 0:
            low = length
        else:
            high = length
        centred = change - np.einsum("ij,ij->j", probabilities, change)
        curvature = dot(probabilities * centred, centred) + penalty_curvature
        length -= slope / max(curvature, 1e-30)
        if not low < length < high:
            length = (low + high) / 2
        probabilities = _softmax(logits + length * change)
        slope = dot(probabilities - truth, change) + penalty_slope + length * penalty_curvature
        if abs(slope) <= flat:
            break
    return length, probabilities


def _softmax(logits: np.ndarray) -> np.ndarray:
    """In place."""
    logits -= logits.max(axis=0)
    np.maximum(logits, -40, out=logits)  # subnormal numbers are slow
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=0)
    return logits


def dot(a: np.ndarray, b: np.ndarray) -> float:
    """The sum of the entries' products."""
    return float(np.vdot(a, b))
