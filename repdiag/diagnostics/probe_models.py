"""The models behind the probes. Each sees only the training rows, for its scaling too."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

KINDS = ("linear", "mlp")
RIDGE_PENALTIES = np.logspace(-6, 3, 10)  # for each training row
_INNER_FOLDS = 3

Predictor = Callable[[np.ndarray], np.ndarray]


def fit_classifier(x: np.ndarray, y: np.ndarray, classes: int, kind: str, seed: int) -> Predictor:
    """Fit x [n, d] to y [n] in range(classes). The predictor gives probabilities [m, classes]."""
    scaled = _scaler(x)
    present, index = np.unique(y, return_inverse=True)
    model: Predictor
    if len(present) == 1:
        model = lambda new: np.ones((len(new), 1))  # noqa: E731
    elif kind == "linear":
        model = _logistic(scaled(x), index, len(present))
    else:
        model = _network(scaled(x), index, seed).predict_proba

    def predict(new: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(new), classes))
        probabilities[:, present] = model(scaled(new))
        return probabilities

    return predict


def fit_regressor(x: np.ndarray, y: np.ndarray, groups: np.ndarray, kind: str, seed: int) -> Predictor:
    """Fit x [n, d] to the numbers y [n]. `groups` [n] shapes the folds that choose the ridge penalty."""
    scaled = _scaler(x)
    z = scaled(x)
    if kind == "mlp":
        mean, spread = y.mean(), y.std()
        network = _network(z, (y - mean) / (spread or 1.0), seed)
        return lambda new: mean + spread * network.predict(scaled(new))
    fold = np.unique(groups, return_inverse=True)[1] % _INNER_FOLDS
    errors = np.zeros(len(RIDGE_PENALTIES))
    for held in (fold == k for k in range(fold.max() + 1)):
        errors += ((_ridge(z[~held], y[~held])(z[held]) - y[held, None]) ** 2).sum(axis=0)
    path, best = _ridge(z, y), errors.argmin()
    return lambda new: path(scaled(new))[:, best]


def _scaler(x: np.ndarray) -> Predictor:
    mean, spread = x.mean(axis=0, dtype=np.float64), x.std(axis=0, dtype=np.float64)
    spread[x.min(axis=0) == x.max(axis=0)] = np.inf  # a constant column's computed spread is rounding error
    return lambda new: (new - mean) / spread


def _principal_axes(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nonzero eigenvalues [r] of z'z and their eigenvectors [d, r], from the smaller Gram matrix."""
    wide = z.shape[1] > len(z)
    values, vectors = np.linalg.eigh(z @ z.T if wide else z.T @ z)
    kept = values > values[-1] * 1e-12
    values, vectors = values[kept], vectors[:, kept]
    return values, z.T @ vectors / np.sqrt(values) if wide else vectors


def _ridge(z: np.ndarray, y: np.ndarray) -> Predictor:
    """Ridge with a free intercept. The predictor gives one column for each of RIDGE_PENALTIES."""
    centre, mean = z.mean(axis=0), y.mean()
    z = z - centre
    values, axes = _principal_axes(z)
    weights = axes @ (((y - mean) @ z @ axes)[:, None] / (values[:, None] + len(z) * RIDGE_PENALTIES))
    return lambda new: mean + (new - centre) @ weights


def _logistic(z: np.ndarray, y: np.ndarray, classes: int) -> Predictor:
    """Minimise the summed cross-entropy + ½‖W‖², the objective of scikit-learn's LogisticRegression().

    It is solved along the principal axes, each rescaled by a guess at its curvature. The optimum is the
    same, but on a network's strongly correlated codes L-BFGS reaches it in a fraction of the steps.
    """
    penalty = 2.0 if classes == 2 else 1.0  # two softmax columns each carry half of the binary weight
    values, axes = _principal_axes(z)
    curvature = 0.1 / classes
    step = 1 / np.sqrt(curvature * values + penalty)
    axes, bias = axes * step, 1 / np.sqrt(curvature * len(z))
    shrink = np.append(penalty * step**2, 0.0)

    def design(rows: np.ndarray) -> np.ndarray:
        return np.vstack([axes.T @ rows.T, np.full(len(rows), bias)])

    features, truth = design(z), (y, np.arange(len(y)))

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(classes, -1)
        logits = weights @ features
        logits -= logits.max(axis=0)
        residual = np.exp(logits)
        total = residual.sum(axis=0)
        residual /= total
        residual[truth] -= 1
        pull = weights * shrink
        loss = np.log(total).sum() - logits[truth].sum() + np.vdot(pull, weights) / 2
        return loss, (residual @ features.T + pull).ravel()

    start = np.zeros(classes * len(features))
    options = {"maxiter": 2000, "maxcor": 5, "gtol": 2e-3, "ftol": 0.0}
    solution = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    return lambda new: scipy.special.softmax(solution.reshape(classes, -1) @ design(new), axis=0).T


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
