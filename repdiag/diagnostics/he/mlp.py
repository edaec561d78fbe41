"""The MLP operator: a small network that learns what the linear fit leaves over."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from repdiag.diagnostics.he import ridge
from repdiag.diagnostics.he.cross_validation import Fit
from repdiag.diagnostics.linalg import LARGE, matmul

HIDDEN = 64
BATCH = 64
LEARNING_RATE = 1e-2
MOST_STEPS = 2000
CHECK_EVERY = 25
PATIENCE = 6  # checks
MOST_OUTPUTS = 64  # the network predicts the residuals' leading principal components


class Network:
    """One hidden layer of SiLU units. At this size NumPy takes a step several times as fast as torch."""

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator, gain: float) -> None:
        self.flat = np.zeros((inputs + 1) * HIDDEN + (HIDDEN + 1) * outputs, np.float32)
        self.shapes = [(inputs, HIDDEN), (1, HIDDEN), (HIDDEN, outputs), (1, outputs)]
        self.layers = self.views(self.flat)
        self.layers[0][:] = gain * rng.standard_normal(self.shapes[0])  # the output starts at 0

    def views(self, flat: np.ndarray) -> list[np.ndarray]:
        pieces = np.split(flat, np.cumsum([rows * columns for rows, columns in self.shapes])[:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    def forward(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The output, the hidden units and their gates."""
        first, first_bias, second, second_bias = self.layers
        before = x @ first + first_bias
        gate = 0.5 + 0.5 * np.tanh(0.5 * before)
        hidden = before * gate
        return hidden @ second + second_bias, hidden, gate

    def gradient(self, x: np.ndarray, y: np.ndarray, into: list[np.ndarray]) -> None:
        """Write the gradient of half the summed squared error."""
        output, hidden, gate = self.forward(x)
        missed = output - y
        back = (missed @ self.layers[2].T) * (gate + hidden * (1 - gate))
        np.matmul(x.T, back, out=into[0])
        into[1][:] = back.sum(axis=0)
        into[2][:], into[3][:] = hidden.T @ missed, missed.sum(axis=0)

    def train(self, train: ridge.Pair, validation: ridge.Pair, rng: np.random.Generator) -> None:
        """Adam, ending with the weights that did best on `validation`, which may be the initial ones."""
        x, y, new_x, new_y = (array.astype(np.float32, copy=False) for array in (*train, *validation))
        gradient, mean, square = np.zeros((3, len(self.flat)), np.float32)
        into, best, lowest, waited = self.views(gradient), self.flat.copy(), np.vdot(new_y, new_y), 0
        rate = LEARNING_RATE
        for step, batch in enumerate(rng.integers(len(x), size=(MOST_STEPS, BATCH)), start=1):
            self.gradient(x[batch], y[batch], into)
            # The moments are kept as sums, 10 and 100 times Adam's means, and `gradient` is scratch space.
            mean *= 0.9
            mean += gradient
            square *= 0.99
            square += np.square(gradient, out=gradient)
            np.sqrt(square, out=gradient)
            gradient += 1e-5
            np.divide(mean, gradient, out=gradient)
            gradient *= rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            self.flat -= gradient
            if step % CHECK_EVERY == 0:
                loss = np.square(self.forward(new_x)[0] - new_y).sum()
                if loss < 0.995 * lowest:
                    best, lowest, waited = self.flat.copy(), loss, 0
                elif (waited := waited + 1) == PATIENCE:
                    break
                elif waited == PATIENCE // 2:
                    rate /= 2
        self.flat[:] = best


class Correction:
    """A network trained on the parts and the residuals of a ridge fit, in the codes' own units."""

    def __init__(self, train: ridge.Pair, validation: ridge.Pair, widths: list[int], seed: int) -> None:
        x, self.mean, scale = ridge.standardize(train[0], widths)
        self.scale = scale * np.sqrt(np.mean(widths))  # entries near 1, which is what Adam's step suits
        x = np.multiply(x, np.sqrt(np.mean(widths)), dtype=np.float32)
        sample = train[1][:: 1 + len(x) // 2048]
        basis = np.eye(sample.shape[1]) if sample.shape[1] <= MOST_OUTPUTS else _leading(sample)
        y, new_x, new_y = train[1] @ basis, (validation[0] - self.mean) * self.scale, validation[1] @ basis
        size = float(np.sqrt(np.mean(np.square(y)))) or 1.0
        self.back = basis.T * size
        rng = np.random.default_rng(seed)
        self.network = Network(len(scale), basis.shape[1], rng, gain=len(scale) ** -0.5)
        self.network.train((x, y / size), (new_x, new_y / size), rng)

    @property
    def is_zero(self) -> bool:
        """Whether training found nothing better than the output that it began with."""
        return not any(layer.any() for layer in self.network.layers[2:])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.network.forward((x - self.mean) * self.scale)[0] @ self.back


def _leading(matrix: np.ndarray) -> np.ndarray:
    if min(matrix.shape) <= max(LARGE // 2, MOST_OUTPUTS):
        return np.linalg.svd(matrix, full_matrices=False)[2][:MOST_OUTPUTS].T
    # The smaller Gram matrix's leading eigenvectors take a tenth of the time.
    if len(matrix) < matrix.shape[1]:
        return np.linalg.qr(matrix.T @ _leading(matrix.T))[0]
    scaled, size = np.empty(matrix.shape, np.float32), matrix.shape[1]
    np.divide(matrix, np.linalg.norm(matrix) or 1, out=scaled)
    gram = matmul(scaled.T, scaled).T  # in LAPACK's order
    vectors = eigh(gram, subset_by_index=(size - MOST_OUTPUTS, size - 1), overwrite_a=True)[1]
    return vectors[:, ::-1].astype(np.float64)


@dataclass(frozen=True, eq=False)
class CorrectedMap:
    correction: Correction
    linear: Fit
    y_mean: np.ndarray

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.linear.predict(x) + self.correction(x)

    def arrays(self) -> dict[str, np.ndarray]:
        """The network's scaling of inputs and outputs is folded into its layers."""
        fitted = self.correction
        first, first_bias, second, second_bias = fitted.network.layers
        first = fitted.scale[:, None] * first
        return self.linear.arrays() | {
            "first": first,
            "first_bias": first_bias - fitted.mean @ first,
            "second": second @ fitted.back,
            "second_bias": second_bias @ fitted.back,
        }
