"""Exact ridge regression: minimise ‖Y − XW‖² + λ‖W‖², with X and Y centred on the training rows.

X is made of parts, `widths` columns each, and each part is scaled to a mean squared norm of 1. The *primal*
form works with the products of X's columns, and the *dual* form with those of its rows.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from repdiag.diagnostics.he.learner import Array, Arrays, Fit
from repdiag.diagnostics.linalg import LARGE, eigh, matmul, solver
from repdiag.diagnostics.rows import ROUNDING, Rows

_SINGLE_FROM = 5e-6  # of the trace: a penalty this large swamps float32's rounding of the Gram matrix
_TINY = 64  # columns
_CANCELLED = 1e-7  # of a mean square: a smaller variance has too few digits left for the least penalty

Map = Callable[[np.ndarray], np.ndarray]


def part_scale(variance: float, mean: np.ndarray, mean_square: float = 0.0) -> float:
    """What to multiply a part by, given its total variance and its mean. A constant part gets 0.

    If the variance was found by subtraction, `mean_square` is what from.
    """
    return variance**-0.5 if variance > max(ROUNDING * (mean @ mean), _CANCELLED * mean_square) else 0.0


def standardize(x: np.ndarray, widths: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centred, scaled parts, with the mean and the columns' scales that made them."""
    mean = x.mean(axis=0)
    centred = x - mean
    variance = np.einsum("ij,ij->j", centred, centred) / len(x)
    scale = np.repeat([part_scale(variance[own].sum(), mean[own]) for own in part_columns(widths)], widths)
    centred *= scale
    return centred, mean, scale


def part_columns(widths: Sequence[int]) -> list[slice]:
    """Where each part is, among the parts side by side."""
    return [slice(sum(widths[:k]), sum(widths[: k + 1])) for k in range(len(widths))]


@dataclass(frozen=True, eq=False)
class System:
    """One training set's equations. The prediction for new rows is design (gram + λ)⁻¹ target + y_mean.

    Attributes:
        gram: The products of the parts' columns (primal), or of the training rows (dual).
        design: From row numbers to their design matrix.
        weights: From a solution to the operator's weights, in the codes' own units.
        as_target: From centred values for the training rows to their target, in the whole's place.
    """

    gram: np.ndarray
    target: np.ndarray
    x_mean: np.ndarray
    y_mean: np.ndarray
    design: Map
    weights: Map
    as_target: Map

    def minus(self, values: np.ndarray) -> "System":
        """The system for the whole minus `values`, which has a row for each training row."""
        mean = values.mean(axis=0)
        return replace(self, target=self.target - self.as_target(values - mean), y_mean=self.y_mean - mean)

    def fit(self, penalty: float, rows: int) -> Fit:
        """The operator at one penalty, from which about this many rows' predictions will be wanted."""
        predict = self.predictor(penalty, rows)
        return Fit(
            self.y_mean, lambda index: predict(self.design(index)) + self.y_mean, lambda: self.arrays(penalty)
        )

    def predictor(self, penalty: float, rows: int) -> Map:
        """From a design to centred predictions. It solves for whichever are fewer: `rows`, or columns."""
        solve, target, size = self._factored(penalty)
        if rows < target.shape[1]:
            return lambda design: size * matmul(solve(design.T).T, target)
        solution = solve(target)
        return lambda design: size * matmul(design.astype(solution.dtype, copy=False), solution)

    def arrays(self, penalty: float) -> Arrays:
        """The linear operator in the codes' own units."""
        solve, target, size = self._factored(penalty)
        return {"x_mean": self.x_mean, "y_mean": self.y_mean, "weights": self.weights(size * solve(target))}

    def _factored(self, penalty: float) -> tuple[Map, np.ndarray, np.ndarray]:
        """What multiplies by (gram + penalty)⁻¹, the target for it, and a factor to restore that by.

        They are in float32 where the system is large and well conditioned.
        """
        if len(self.gram) <= LARGE or penalty < _SINGLE_FROM * self.gram.trace():
            return solver(self.gram, penalty, np.float64), self.target, np.ones(1)
        size = np.linalg.norm(self.target) or 1.0
        target = np.divide(self.target, size, out=np.empty(self.target.shape, np.float32))
        return solver(self.gram, penalty, np.float32), target, np.full(1, size)


def predict_linear(x: Array, arrays: Arrays) -> Array:
    """The wholes for the parts side by side, by the `arrays` of a system."""
    return (x - arrays["x_mean"]) @ arrays["weights"] + arrays["y_mean"]


def system_of_rows(read: Map, fitted: np.ndarray, y: np.ndarray, widths: Sequence[int]) -> System:
    """The smaller form for the rows at `fitted`, whose wholes are y. `read` gives any rows' parts."""
    x, x_mean, scale = standardize(read(fitted), widths)
    y_mean = y.mean(axis=0, dtype=np.float64)
    is_dual = x.shape[1] > len(x)

    def design(index: np.ndarray) -> np.ndarray:
        scaled = (read(index) - x_mean) * scale
        return matmul(scaled, x.T) if is_dual else scaled

    def weights(solution: np.ndarray) -> np.ndarray:
        return scale[:, None] * (matmul(x.T, solution) if is_dual else solution)

    def as_target(values: np.ndarray) -> np.ndarray:
        return values if is_dual else matmul(x.T, values)

    gram = matmul(x, x.T) if is_dual else matmul(x.T, x)
    return System(gram, as_target(y - y_mean), x_mean, y_mean, design, weights, as_target)


class Path:
    """A system's solutions for all penalties, from one eigendecomposition.

    In the eigenbasis, each is the target with every row shrunk. Errors come as [penalties + 1] sums of
    squares, of which the last is the training mean's.
    """

    def __init__(self, system: System, penalties: np.ndarray) -> None:
        self.system = system
        gram = system.gram
        eigenvalues, self.basis = eigh(gram) if len(gram) > _TINY else _tiny_eigh(gram.tobytes(), len(gram))
        self._target = matmul(self.basis.T, system.target)
        self._overlap = matmul(self._target, self._target.T)
        self._shrinkage = 1 / (np.maximum(eigenvalues, 0) + penalties[:, None])

    def errors_of_rows(self, rows: Rows, mask: np.ndarray) -> np.ndarray:
        """The errors on the groups in `mask`."""
        index = rows.index(mask)
        x, y = matmul(self.system.design(index), self.basis), rows.whole[index] - self.system.y_mean
        return self.errors(matmul(x.T, x), matmul(x.T, y), np.vdot(y, y))

    def errors(self, xx: np.ndarray, xy: np.ndarray, yy: float) -> np.ndarray:
        """‖Y − XW‖² = yy − 2 W·xy + W·(xx W), from sums in the eigenbasis. `xx` is overwritten."""
        linear = np.einsum("ij,ij->i", xy, self._target)
        xx *= self._overlap
        change = ((self._shrinkage @ xx - 2 * linear) * self._shrinkage).sum(axis=1)
        return np.maximum(yy + np.append(change, 0), 0)


@functools.lru_cache(maxsize=128)
def _tiny_eigh(gram: bytes, size: int) -> tuple[np.ndarray, np.ndarray]:
    """These are remembered, because a run's sites and steps often have the same parts."""
    return eigh(np.frombuffer(gram).reshape(size, size))
