"""The MLP operator: a linear one, plus a small network that learns what that leaves over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh

from repdiag.diagnostics.he.operators.fit import Array, Fit
from repdiag.diagnostics.he.operators.linear import Linear
from repdiag.diagnostics.he.operators.network import Network, sigmoid
from repdiag.diagnostics.he.ridge import Pair, standardize
from repdiag.diagnostics.linalg import LARGE, matmul

MOST_OUTPUTS = 64  # the network predicts the residuals' leading principal components
_ROWS_FOR_COMPONENTS = 2048


@dataclass(frozen=True, eq=False)
class Correction:
    """A trained network, from the parts to a linear fit's residuals, in the codes' own units."""

    first: Array
    first_bias: Array
    second: Array
    second_bias: Array

    @classmethod
    def train(cls, train: Pair, validation: Pair, widths: Sequence[int], seed: int) -> Self:
        """Each of `train` and `validation` holds the parts side by side, and the residuals."""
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
        return cls(first, first_bias - x_mean @ first, second @ back, second_bias @ back)

    @property
    def is_zero(self) -> bool:
        """Whether training found nothing better than the output that it began with."""
        return not (self.second.any() or self.second_bias.any())

    def __call__(self, x: Array) -> Array:
        before = x @ self.first + self.first_bias
        return (before * sigmoid(before)) @ self.second + self.second_bias


@dataclass(frozen=True, eq=False)
class MLP:
    """The sum of a network's correction and a linear fit to what the network does not explain."""

    correction: Correction
    linear: Fit
    y_mean: Array

    @classmethod
    def fit(
        cls, x: np.ndarray, y: np.ndarray, widths: Sequence[int], correction: Correction, penalty: float
    ) -> Self:
        return cls(correction, Linear.fit(x, y - correction(x), widths, penalty), y.mean(axis=0))

    def predict(self, x: Array) -> Array:
        return self.linear.predict(x) + self.correction(x)

    def arrays(self) -> dict[str, Array]:
        return self.linear.arrays() | vars(self.correction)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], widths: Sequence[int]) -> Self:
        """Only scoring needs the wholes' own mean, so it is not saved, and the linear fit's stands in."""
        correction = Correction(*(arrays[name] for name in ("first", "first_bias", "second", "second_bias")))
        return cls(correction, Linear.from_arrays(arrays, widths), arrays["y_mean"])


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
