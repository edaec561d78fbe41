"""Ridge, the MLP and class probabilities. Each sees only the training rows, for its scaling too."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from repdiag.diagnostics.linalg import matmul
from repdiag.diagnostics.probes.principal_axes import OnAxes, along, axes_of, principal_axes
from repdiag.diagnostics.probes.scaling import scaler
from repdiag.diagnostics.probes.softmax import TOLERANCE, fit, softmax

KINDS = ("linear", "mlp")
RIDGE_PENALTIES = np.logspace(-6, 3, 10)  # for each training row

Predictor = Callable[[np.ndarray], np.ndarray]


def fit_classifier(x: np.ndarray, y: np.ndarray, classes: int, kind: str, seed: int) -> Predictor:
    """Fit x [n, d] to y [n] in range(classes). The predictor gives probabilities [m, classes]."""
    scaled = scaler(x)
    present, index = np.unique(y, return_inverse=True)
    if len(present) == 1:
        return lambda new: np.tile(np.arange(classes) == present, (len(new), 1)).astype(float)
    z = scaled(x)
    model = _logistic(z, index, len(present)) if kind == "linear" else _network(z, index, seed).predict_proba

    def predict(new: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(new), classes))
        probabilities[:, present] = model(scaled(new))
        return probabilities

    return predict


def fit_regressor(x: np.ndarray, y: np.ndarray, groups: np.ndarray, kind: str, seed: int) -> Predictor:
    """Fit x [n, d] to the numbers y [n].

    The ridge penalty is chosen by leaving out each of `groups` [n]; rows with a negative group stay in.
    """
    scaled = scaler(x)
    z = scaled(x)
    if kind == "mlp":
        mean, spread = y.mean(), y.std()
        network = _network(z, (y - mean) / (spread or 1.0), seed)
        return lambda new: mean + spread * network.predict(scaled(new))
    ridge = _ridge(z, y, groups)
    return lambda new: ridge(scaled(new))


def _ridge(z: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Predictor:
    """Ridge on centred z with a free intercept, at the penalty with the least leave-one-group-out error."""
    values, axes = principal_axes(z)
    projected, mean = matmul(z, axes), y.mean()
    design = np.column_stack([projected, np.ones(len(z))])
    target = (y - mean) @ design
    by_size = [(rows, design[rows]) for rows in _groups_by_size(groups)]

    def error(penalty: float) -> float:
        shrink = 1 / np.append(values + penalty, len(z))
        residual = (y - mean) - design @ (shrink * target)
        return sum(_left_out_error(own * np.sqrt(shrink), residual[rows, None]) for rows, own in by_size)

    penalty = min(len(z) * RIDGE_PENALTIES, key=error)
    weights = axes @ (target[:-1] / (values + penalty))
    return lambda new: mean + new @ weights


def _groups_by_size(groups: np.ndarray) -> list[np.ndarray]:
    """For each size of group, the row numbers [groups, size]. Rows with a negative group are in none."""
    order = np.argsort(groups, kind="stable")
    order = order[groups[order] >= 0]
    sizes = np.bincount(groups[order])[groups[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]


def _left_out_error(root: np.ndarray, residual: np.ndarray) -> float:
    """The squared error on groups of one size had each been left out, exactly and without refitting.

    A group's block of the hat matrix is H = root root', and its left-out residual is (I − H)⁻¹ residual.
    root: [groups, size, rank]; residual: [groups, size, 1].
    """
    _, size, rank = root.shape
    turned = root.swapaxes(1, 2)
    if size <= rank:
        left_out = np.linalg.solve(np.eye(size) - root @ turned, residual)
    else:  # the same by Woodbury's identity, with a smaller system
        left_out = residual + root @ np.linalg.solve(np.eye(rank) - turned @ root, turned @ residual)
    return float((left_out**2).sum())


def _logistic(z: np.ndarray, y: np.ndarray, classes: int) -> Predictor:
    """The probabilities of scikit-learn's LogisticRegression(), fitted until it has converged."""
    axes = axes_of(z)
    form = OnAxes(along(axes, z), np.ones(len(z), bool), classes)
    weights = fit(form, y, TOLERANCE)
    return lambda new: softmax(weights.astype(np.float64) @ along(axes, new).T).T


def _network(z: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """One hidden layer of 64 ReLUs: a classifier for integer y, else a regressor."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    model = MLPRegressor if y.dtype.kind == "f" else MLPClassifier
    network = model(
        hidden_layer_sizes=(64,), alpha=0.1, learning_rate_init=0.01, max_iter=200, random_state=seed % 2**32
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the epoch budget is part of the definition
        return network.fit(z, y)
