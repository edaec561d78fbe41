"""The small network inside the MLP operator. At this size NumPy is several times as fast as torch."""

from collections.abc import Sequence

import numpy as np

from repdiag.diagnostics.he.learner import Array, library_of

HIDDEN = 64
BATCH = 64
LEARNING_RATE = 1e-2
MOST_STEPS = 2000
CHECK_EVERY = 25
PATIENCE = 6  # checks
_PROGRESS = 0.995  # a loss counts as lower if it is under this share of the lowest

Pair = tuple[np.ndarray, np.ndarray]  # x and y of some rows


def forward(x: Array, layers: Sequence[Array]) -> tuple[Array, Array, Array]:
    """The output, the hidden units and their gates."""
    first, first_bias, second, second_bias = layers
    before = x @ first + first_bias
    gate = 0.5 + 0.5 * library_of(x).tanh(0.5 * before)  # the sigmoid, in a form that cannot overflow
    hidden = before * gate
    return hidden @ second + second_bias, hidden, gate


class Network:
    """One hidden layer of SiLU units, whose output starts at 0.

    Attributes:
        flat: All the weights in one vector, so that a step of the optimizer is a few operations.
        layers: Views of it: the first layer's weights and bias, and the second's.
    """

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator, gain: float) -> None:
        self.shapes = [(inputs, HIDDEN), (1, HIDDEN), (HIDDEN, outputs), (1, outputs)]
        self.flat = np.zeros(sum(rows * columns for rows, columns in self.shapes), np.float32)
        self.layers = self.views(self.flat)
        self.layers[0][:] = gain * rng.standard_normal(self.shapes[0])

    def views(self, flat: np.ndarray) -> list[np.ndarray]:
        """A vector like `self.flat`, cut into layers."""
        ends = np.cumsum([rows * columns for rows, columns in self.shapes])
        pieces = np.split(flat, ends[:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    def gradient(self, x: np.ndarray, y: np.ndarray, into: list[np.ndarray]) -> None:
        """Write the gradient of half the summed squared error `into` views like `layers`."""
        output, hidden, gate = forward(x, self.layers)
        at_output = output - y
        at_hidden = (at_output @ self.layers[2].T) * (gate + hidden * (1 - gate))
        np.matmul(x.T, at_hidden, out=into[0])
        into[1][:] = at_hidden.sum(axis=0)
        into[2][:] = hidden.T @ at_output
        into[3][:] = at_output.sum(axis=0)

    def train(self, train: Pair, validation: Pair, rng: np.random.Generator) -> None:
        """Train, and end with the weights that did best on `validation`, which may be the initial ones."""
        x, y, new_x, new_y = (array.astype(np.float32, copy=False) for array in (*train, *validation))
        gradient = np.zeros_like(self.flat)
        by_layer = self.views(gradient)
        adam = _Adam(self.flat)
        best, lowest_loss = self.flat.copy(), np.vdot(new_y, new_y)
        checks_since_best = 0
        for step, batch in enumerate(rng.integers(len(x), size=(MOST_STEPS, BATCH)), start=1):
            self.gradient(x[batch], y[batch], by_layer)
            adam.step(step, gradient)
            if step % CHECK_EVERY:
                continue
            loss = np.square(forward(new_x, self.layers)[0] - new_y).sum()
            checks_since_best += 1
            if loss < _PROGRESS * lowest_loss:
                best, lowest_loss, checks_since_best = self.flat.copy(), loss, 0
            elif checks_since_best == PATIENCE // 2:
                adam.rate /= 2
            elif checks_since_best == PATIENCE:
                break
        self.flat[:] = best


class _Adam:
    """Adam with β = (0.9, 0.99). Its moments are kept as sums, 10 and 100 times the usual means."""

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights
        self.rate = LEARNING_RATE
        self.mean, self.square = np.zeros((2, len(weights)), np.float32)

    def step(self, number: int, gradient: np.ndarray) -> None:
        """Move the weights. `gradient` serves as scratch space, so that nothing is allocated."""
        self.mean *= 0.9
        self.mean += gradient
        self.square *= 0.99
        self.square += np.square(gradient, out=gradient)
        denominator = np.sqrt(self.square, out=gradient)
        denominator += 1e-5
        change = np.divide(self.mean, denominator, out=gradient)
        change *= self.rate * (1 - 0.99**number) ** 0.5 / (1 - 0.9**number)
        self.weights -= change
