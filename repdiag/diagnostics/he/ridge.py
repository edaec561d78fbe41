"""Exact ridge regression: minimise ‖Y − XW‖² + λ‖W‖², with X and Y centred on the training rows.

X is made of parts, `widths` columns each, and each part is scaled to a mean squared norm of 1. The *primal*
form works with the products of X's columns, and the *dual* form with those of its rows.

The `*_errors` functions give [validation sets, penalties + 1] sums of squared errors from one
eigendecomposition. The last column is the error of the training mean.
"""

from collections.abc import Sequence

import numpy as np

from repdiag.diagnostics.he.moments import Moments, gather
from repdiag.diagnostics.linalg import LARGE, eigh, matmul, solver

PENALTIES = np.logspace(-8, 3, 12)  # times the number of rows
ROUNDING = 1e-26  # a variance this far below the squared mean is float64's own noise
_SINGLE_FROM = 5e-6  # of the trace: a penalty this large swamps float32's rounding of the Gram matrix

Pair = tuple[np.ndarray, np.ndarray]  # x and y of some rows


def part_scales(variance: np.ndarray, mean: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """What to multiply each column by, given the columns' variances and means. A constant part gets 0."""
    starts = np.cumsum([0, *widths[:-1]])
    spread = np.add.reduceat(variance, starts)
    varies = spread > ROUNDING * np.add.reduceat(mean * mean, starts)
    return np.repeat(np.where(varies, spread, np.inf) ** -0.5, widths)


def standardize(x: np.ndarray, widths: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centred, scaled parts, with the mean and the scales that made them."""
    mean = x.mean(axis=0)
    centred = x - mean
    variance = np.einsum("ij,ij->j", centred, centred) / len(x)
    scale = part_scales(variance, mean, widths)
    centred *= scale
    return centred, mean, scale


def scaled_gram(train: Moments, widths: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The columns' scales, and the products of the scaled columns."""
    scale = part_scales(train.xx.diagonal() / train.rows, train.x_mean, widths)
    gram = train.xx * scale
    gram *= scale[:, None]
    return scale, gram


def primal_errors(
    train: Moments, validation: Sequence[Moments], widths: Sequence[int], penalties: np.ndarray
) -> np.ndarray:
    """The errors from moments."""
    scale, gram = scaled_gram(train, widths)
    values, basis = eigh(gram)
    basis *= scale[:, None]
    path = _Path(values, matmul(basis.T, train.xy), penalties)
    errors = []
    for moments in validation:
        sums = moments.about(train.x_mean, train.y_mean)
        errors.append(path.errors(matmul(matmul(basis.T, sums.xx), basis), matmul(basis.T, sums.xy), sums.yy))
    return np.array(errors)


def dual_errors(
    train: Pair, validation: Sequence[Pair], widths: Sequence[int], penalties: np.ndarray
) -> np.ndarray:
    """The errors from the products of the rows."""
    x, x_mean, scale = standardize(train[0], widths)
    y_mean = train[1].mean(axis=0)
    values, basis = eigh(matmul(x, x.T))
    path = _Path(values, matmul(basis.T, train[1] - y_mean), penalties)
    path.shrinkage[:, values <= 1e-14 * values[-1]] = 0  # repeated rows, which should add nothing
    errors = []
    for new_x, new_y in validation:
        features = matmul(matmul((new_x - x_mean) * scale, x.T), basis)
        centred = new_y - y_mean
        total = np.vdot(centred, centred)
        errors.append(path.errors(matmul(features.T, features), matmul(features.T, centred), total))
    return np.array(errors)


def row_errors(
    train: Pair, validation: Sequence[Pair], widths: Sequence[int], penalties: np.ndarray
) -> np.ndarray:
    """The errors from rows in memory, in whichever form is smaller."""
    if sum(widths) > len(train[0]):
        return dual_errors(train, validation, widths, penalties)
    sums = [gather(x.copy(), y.copy()) for x, y in (train, *validation)]
    return primal_errors(sums[0], sums[1:], widths, penalties)


class _Path:
    """The solutions for all penalties, in the Gram matrix's eigenbasis: `target`, each row of it shrunk."""

    def __init__(self, eigenvalues: np.ndarray, target: np.ndarray, penalties: np.ndarray) -> None:
        self.target = target
        self.overlap = matmul(target, target.T)
        self.shrinkage = 1 / (np.maximum(eigenvalues, 0) + penalties[:, None])

    def errors(self, xx: np.ndarray, xy: np.ndarray, yy: float) -> np.ndarray:
        """‖Y − XW‖² = yy − 2 W·xy + W·(xx W) for each penalty, and then for W = 0. `xx` is overwritten."""
        linear = np.einsum("ij,ij->i", xy, self.target)
        xx *= self.overlap
        change = ((self.shrinkage @ xx - 2 * linear) * self.shrinkage).sum(axis=1)
        return np.maximum(yy + np.append(change, 0), 0)


def in_precision(target: np.ndarray, unknowns: int, trace: float, penalty: float) -> Pair:
    """`target` in the type to solve in, and a float64 factor that restores its size.

    The type is float32 where the system is large and well conditioned.
    """
    if unknowns <= LARGE or penalty < _SINGLE_FROM * trace:
        return target, np.ones(1)
    size = np.linalg.norm(target) or 1.0
    return np.divide(target, size, out=np.empty(target.shape, np.float32)), np.full(1, size)


def solve_ridge(gram: np.ndarray, penalty: float, target: np.ndarray) -> np.ndarray:
    """(gram + penalty I)⁻¹ target."""
    target, size = in_precision(target, len(gram), gram.trace(), penalty)
    return size * solver(gram, penalty, target.dtype)(target)
