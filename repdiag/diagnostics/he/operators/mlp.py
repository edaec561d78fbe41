"""The MLP operator: a linear one, plus a small network that learns what that leaves over."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import eigh

from repdiag.diagnostics.he.cross_validation import Fold, FoldPlan, TrainTest
from repdiag.diagnostics.he.learner import Array, Arrays, Fit, Learner, Tuning
from repdiag.diagnostics.he.operators.network import Network, Pair, forward
from repdiag.diagnostics.he.ridge import predict_linear, standardize
from repdiag.diagnostics.he.solvers import choose_solver
from repdiag.diagnostics.he.solvers.in_memory import Ridge, is_large
from repdiag.diagnostics.linalg import LARGE, matmul
from repdiag.diagnostics.rows import Rows

MOST_OUTPUTS = 64  # the network predicts the residuals' leading principal components
VALIDATION_SHARE = 0.2  # of the groups, on which it stops early
_ROWS_FOR_COMPONENTS = 2048
_LAYERS = ("first", "first_bias", "second", "second_bias")  # as a saved operator names them


def predict(x: Array, arrays: Arrays, widths: Sequence[int]) -> Array:
    return predict_linear(x, arrays) + _correction(x, arrays)


def _correction(x: Array, network: Arrays) -> Array:
    return forward(x, [network[name] for name in _LAYERS])[0]


class MLP(Learner):
    """It takes the linear operator's penalty. The fits of one fold share a network.

    That is trained on the groups that none of them scores. Each fit then solves its own linear map for what
    the network does not explain.
    """

    def __init__(self, rows: Rows, plan: FoldPlan, seed: int) -> None:
        super().__init__(rows, plan, seed)
        self._linear = choose_solver(rows, plan, seed) if is_large(rows, plan) else Ridge(rows, plan, seed)
        self._networks: dict[Fold, Arrays] = {}

    def tune(self, refits: bool = False) -> Tuning:
        return self._linear.tune(refits)

    def fit(self, split: TrainTest, setting: int, fold: Fold) -> Fit:
        if fold not in self._networks:
            self._networks[fold] = self._network_for(fold, setting)
        network, rows = self._networks[fold], self.rows

        def correction(index: np.ndarray) -> np.ndarray:
            return _correction(rows.x(index), network)

        system = self._linear.system(split.train)
        y_mean = system.y_mean
        if network["second"].any() or network["second_bias"].any():  # else training found nothing
            system = system.minus(correction(rows.index(split.train)))
        linear = system.fit(self.penalties[setting], len(rows.index(split.scored)))
        return Fit(
            y_mean, lambda index: linear.predict(index) + correction(index), lambda: linear.arrays() | network
        )

    def _network_for(self, fold: Fold, setting: int) -> Arrays:
        available = np.all([fit.train for fit in fold.fits], axis=0)
        validation = np.zeros_like(available)
        for split in fold.inner[: max(1, len(fold.inner) // 2)]:
            if validation.sum() < VALIDATION_SHARE * available.sum() - 1 or not validation.any():
                validation |= split.scored
        train = available & ~validation
        linear = self._linear.fit(TrainTest(train, available), setting, fold)

        def parts_and_residuals(mask: np.ndarray) -> Pair:
            index = self.rows.index(mask)
            return self.rows.x(index), self.rows.whole[index] - linear.predict(index)

        return _train(
            parts_and_residuals(train), parts_and_residuals(validation), self.rows.widths, self.seed
        )


def _train(train: Pair, validation: Pair, widths: Sequence[int], seed: int) -> Arrays:
    """A network from the parts side by side to the residuals, in the codes' own units."""
    x, x_mean, x_scale = standardize(train[0], widths)
    to_entries = np.sqrt(np.mean(widths))  # entries near 1 are what Adam's step suits
    x = np.multiply(x, to_entries, dtype=np.float32)
    x_scale = x_scale * to_entries
    sample = train[1][:: 1 + len(x) // _ROWS_FOR_COMPONENTS]
    width = sample.shape[1]
    basis = np.eye(width) if width <= MOST_OUTPUTS else _leading_directions(sample)
    y = train[1] @ basis
    y_size = float(np.sqrt(np.mean(np.square(y)))) or 1.0
    new_x, new_y = (validation[0] - x_mean) * x_scale, validation[1] @ basis

    rng = np.random.default_rng(seed)
    network = Network(len(x_scale), basis.shape[1], rng, gain=len(x_scale) ** -0.5)
    network.train((x, y / y_size), (new_x, new_y / y_size), rng)

    # The scaling of the inputs and outputs is folded into the layers.
    first, first_bias, second, second_bias = network.layers
    first = x_scale[:, None] * first
    back = basis.T * y_size
    layers = first, first_bias - x_mean @ first, second @ back, second_bias @ back
    return dict(zip(_LAYERS, layers, strict=True))


def _leading_directions(matrix: np.ndarray) -> np.ndarray:
    """[columns, MOST_OUTPUTS] the leading right singular vectors."""
    if min(matrix.shape) <= max(LARGE // 2, MOST_OUTPUTS):
        return np.linalg.svd(matrix, full_matrices=False)[2][:MOST_OUTPUTS].T
    # The smaller Gram matrix's leading eigenvectors take a tenth of the time.
    rows, columns = matrix.shape
    if rows < columns:
        return np.linalg.qr(matrix.T @ _leading_directions(matrix.T))[0]
    scaled = np.divide(matrix, np.linalg.norm(matrix) or 1, out=np.empty(matrix.shape, np.float32))
    gram = matmul(scaled.T, scaled).T  # in LAPACK's order
    vectors = eigh(gram, subset_by_index=(columns - MOST_OUTPUTS, columns - 1), overwrite_a=True)[1]
    return vectors[:, ::-1].astype(np.float64)
