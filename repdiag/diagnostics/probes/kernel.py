"""The linear classifier for wide codes, with one matrix of the rows' products for every fold and control.

It minimises the objective of `models.fit_classifier`, with the weights written as sums of training rows. A
column keeps the scale that all rows give it unless a fold's training rows give it quite another. So its
penalty is within a fifth of the exact one, and a wild scored row still changes nothing else.
"""

from collections.abc import Callable

import numpy as np

from repdiag.diagnostics.linalg import LARGE, matmul, solver
from repdiag.diagnostics.probes.models import CURVATURE, logistic_penalty, scaler

_MOST_ROWS = 8192
_SAME_VARIANCE = 0.2
_TOLERANCE = 1e-3  # of the loss
_MOST_STEPS = 1000
_COLUMNS_IN_CACHE = 128

Pair = tuple[np.ndarray, np.ndarray]


def suits_kernel(rows: int, columns: int) -> bool:
    return min(rows, columns) > LARGE and rows <= max(columns, min(3 * columns, _MOST_ROWS))


class KernelClassifier:
    def __init__(self, x: np.ndarray) -> None:
        self.x, self.sums = x, x.sum(axis=1, dtype=np.float64)
        self.z, self.spread = np.empty(x.shape, np.float32), np.empty(x.shape[1])
        for start in range(0, x.shape[1], _COLUMNS_IN_CACHE):
            columns = slice(start, start + _COLUMNS_IN_CACHE)
            centred = x[:, columns].astype(np.float64)
            centred -= centred[0].copy()  # a constant column becomes exactly 0
            centred -= centred.mean(axis=0)
            self.spread[columns] = spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(x))
            np.multiply(centred, 1 / np.where(spread > 0, spread, np.inf), out=self.z[:, columns])
        self.products = matmul(self.z, self.z.T)

    def classify(self, y: np.ndarray, train: np.ndarray) -> np.ndarray:
        """The classes of the rows outside the mask `train`, by a fit to the classes y [n] of those inside."""
        products = self._scaled_for(train)
        with_mean = products @ (train / train.sum()).astype(np.float32)
        with_mean -= with_mean[train].mean() / 2
        gram = products[train].compress(train, axis=1)
        gram -= with_mean[train]
        gram -= with_mean[train, None]
        present, index = np.unique(y[train], return_inverse=True)
        weights, bias = _logistic(gram, index, len(present))
        new = products[~train].compress(train, axis=1) - with_mean[train] - with_mean[~train, None]
        return present[(weights @ new.T + bias).argmax(axis=0)]

    def _scaled_for(self, train: np.ndarray) -> np.ndarray:
        rest, count = self.z[~train], train.sum()  # over all rows, each column has mean 0 and variance 1
        variance = (len(train) - np.einsum("ij,ij->j", rest, rest)) / count - (rest.sum(axis=0) / count) ** 2
        own = (np.abs(variance - 1) > _SAME_VARIANCE) & (self.spread > 0)
        if not own.any():
            return self.products
        x = self.x[:, own]
        scaled = scaler(x[train], self.sums[train], self.spread[~own])(x).astype(np.float32)
        if own.mean() > 0.2:  # starting again is quicker than correcting
            z = np.hstack([self.z[:, ~own], scaled])
            return matmul(z, z.T)
        shared = self.z[:, own]
        return self.products + matmul(np.hstack([shared, scaled]), np.hstack([-shared, scaled]).T)


def _logistic(gram: np.ndarray, y: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weight [classes, n] and the bias [classes, 1], by preconditioned conjugate gradients.

    A point is kept with its product with `gram`, so that a step costs one solve and a line search none.
    """
    penalty, curvature, count = logistic_penalty(classes), CURVATURE / classes, len(y)
    precondition = _preconditioner(gram, penalty, curvature)
    truth = np.equal.outer(np.arange(classes), y).astype(np.float32)
    weights, logits, way, effect = np.zeros((4, classes, count), np.float32)
    bias, bias_way = np.zeros((2, classes, 1), np.float32)
    probabilities, before = np.full_like(truth, 1 / classes), None
    for _ in range(_MOST_STEPS):
        residual = probabilities - truth
        gradient, bias_gradient = residual + penalty * weights, residual.sum(axis=1, keepdims=True)
        (step, moved), bias_step = precondition(gradient), bias_gradient / (curvature * count)
        size = _dot(gradient, moved) + _dot(bias_gradient, bias_step)
        loss = penalty * _dot(weights, logits) / 2 - np.log(probabilities[y, np.arange(count)]).sum()
        if size <= _TOLERANCE * loss:
            break
        keep = 0.0
        if before is not None:  # Polak and Ribière's rule
            keep = max(0.0, (size - _dot(before[0], moved) - _dot(before[1], bias_step)) / before[2])
        before = gradient, bias_gradient, size
        way, effect, bias_way = keep * way - step, keep * effect - moved, keep * bias_way - bias_step
        pull = penalty * _dot(weights, effect), penalty * _dot(way, effect)
        length, probabilities = _line_search(logits + bias, effect + bias_way, truth, probabilities, *pull)
        weights, logits, bias = weights + length * way, logits + length * effect, bias + length * bias_way
    return weights, bias


def _preconditioner(gram: np.ndarray, penalty: float, curvature: float) -> Callable[[np.ndarray], Pair]:
    """From a gradient to a step, its product with (curvature × gram + penalty)⁻¹, and to step @ gram."""
    mean = float(gram.trace()) / len(gram)
    if _dot(gram, gram) <= 2 * len(gram) * mean**2:  # the eigenvalues are alike, so their mean will do
        return lambda gradient: (step := gradient / (curvature * mean + penalty), step @ gram)
    solve = solver(gram, penalty / curvature, np.float32)
    return lambda gradient: (step := solve(gradient.T).T / curvature, (gradient - penalty * step) / curvature)


def _line_search(
    logits: np.ndarray,
    way: np.ndarray,
    truth: np.ndarray,
    probabilities: np.ndarray,
    pull: float,
    bend: float,
) -> tuple[float, np.ndarray]:
    """A length near the minimum along `way`, by Newton's method in a bracket, and the probabilities there.

    pull, bend: the penalty's first and second derivatives at length 0.
    """
    length, low, high, flat = 0.0, 0.0, np.inf, None
    for _ in range(30):
        slope = _dot(probabilities - truth, way) + pull + length * bend
        flat = 0.1 * -slope if flat is None else flat
        if abs(slope) <= flat or flat <= 0:
            break
        low, high = (length, high) if slope < 0 else (low, length)
        centred = way - (probabilities * way).sum(axis=0)
        length -= slope / max(_dot(probabilities * centred, centred) + bend, 1e-30)
        length = length if low < length < high else (low + high) / 2
        moved = logits + length * way
        probabilities = np.exp(np.maximum(moved - moved.max(axis=0), -40))  # subnormal numbers are slow
        probabilities /= probabilities.sum(axis=0)
    return length, probabilities


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.vdot(a, b))
