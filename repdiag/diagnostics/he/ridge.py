"""Exact ridge regression: minimise ‖Y − XW‖² + λ‖W‖², with X and Y centred on the training rows.

X is made of parts, `widths` columns each, and each part is scaled to a mean squared norm of 1.
The `*_errors` functions give [validation sets, penalties + 1] sums of squared errors from one
eigendecomposition. The last column is the error of the training mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from repdiag.diagnostics.linalg import LARGE, eigh, matmul, solver


class Moments(NamedTuple):
    """Sums about the rows' own means: xx is [p, p], xy is [p, d], and yy is the whole's sum of squares.

    Sets are only ever added, never subtracted from a total, so a wild row spoils no set that lacks it.
    """

    rows: int
    x_mean: np.ndarray
    y_mean: np.ndarray
    xx: np.ndarray
    xy: np.ndarray
    yy: float

    def keep(self, columns: np.ndarray) -> "Moments":
        """The moments of some of the parts' columns."""
        xx = self.xx[columns][:, columns]
        return self._replace(x_mean=self.x_mean[columns], xx=xx, xy=self.xy[columns])

    def about(self, x_mean: np.ndarray, y_mean: np.ndarray) -> "Moments":
        """The same sums about other centres."""
        dx, dy = self.x_mean - x_mean, self.y_mean - y_mean
        xx, xy = np.outer(self.rows * dx, dx), np.outer(self.rows * dx, dy)
        xx += self.xx
        xy += self.xy
        return Moments(self.rows, x_mean, y_mean, xx, xy, self.yy + self.rows * float(dy @ dy))


def gather(x: np.ndarray, y: np.ndarray) -> Moments:
    """The moments of float64 rows, which are centred in place."""
    x_mean, y_mean = x.mean(axis=0), y.mean(axis=0)
    x -= x_mean
    y -= y_mean
    return Moments(len(x), x_mean, y_mean, matmul(x.T, x), matmul(x.T, y), float(np.vdot(y, y)))


def merge(sets: Sequence[Moments]) -> Moments:
    """The moments of disjoint sets of rows together: the sums within each, plus those between their means."""
    if len(sets) == 1:
        return sets[0]
    rows = np.array([moments.rows for moments in sets], dtype=float)
    dx, dy = np.array([m.x_mean for m in sets]), np.array([m.y_mean for m in sets])
    x_mean, y_mean = rows @ dx / rows.sum(), rows @ dy / rows.sum()
    dx, dy = dx - x_mean, dy - y_mean
    weighted = dx.T * rows
    xx, xy, yy = weighted @ dx, weighted @ dy, float(rows @ (dy * dy).sum(axis=1))
    for moments in sets:
        xx += moments.xx
        xy += moments.xy
        yy += moments.yy
    return Moments(int(rows.sum()), x_mean, y_mean, xx, xy, yy)


PENALTIES = np.logspace(-8, 3, 12)  # times the number of rows
ROUNDING = 1e-26  # a variance this far below the squared mean is float64's own noise
_SINGLE_FROM = 5e-6  # of the trace: a penalty this large swamps float32's rounding of the Gram matrix

Pair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Ridge:
    """A fitted linear map, in the codes' own units."""

    x_mean: np.ndarray
    y_mean: np.ndarray
    weights: np.ndarray

    def predict(self, x: np.ndarray) -> np.ndarray:
        return matmul(x - self.x_mean, self.weights) + self.y_mean

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(vars(self))

    def error(self, moments: Moments) -> tuple[float, float]:
        """The squared errors of this map, and of its mean, on the rows behind `moments`."""
        sums = moments.about(self.x_mean, self.y_mean)
        return max(0.0, sums.yy + np.vdot(self.weights, matmul(sums.xx, self.weights) - 2 * sums.xy)), sums.yy


def part_scales(variance: np.ndarray, mean: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """What to multiply each column by. A constant part gets 0."""
    starts = np.cumsum([0, *widths[:-1]])
    spread = np.add.reduceat(variance, starts)
    varies = spread > ROUNDING * np.add.reduceat(mean * mean, starts)
    return np.repeat(np.where(varies, spread, np.inf) ** -0.5, widths)


def primal_errors(
    train: Moments, validation: Sequence[Moments], widths: Sequence[int], penalties: np.ndarray
) -> np.ndarray:
    scale, gram = scaled_gram(train, widths)
    values, basis = eigh(gram)
    basis *= scale[:, None]
    shrink = 1 / (np.maximum(values, 0) + penalties[:, None])
    target = matmul(basis.T, train.xy)
    overlap = matmul(target, target.T)
    errors = np.empty((len(validation), len(penalties) + 1))
    for row, moments in zip(errors, validation, strict=True):
        sums = moments.about(train.x_mean, train.y_mean)
        linear = np.einsum("ij,ij->i", matmul(basis.T, sums.xy), target)
        quadratic = matmul(matmul(basis.T, sums.xx), basis)
        quadratic *= overlap
        row[:] = sums.yy
        row[:-1] += ((shrink @ quadratic - 2 * linear) * shrink).sum(axis=1)
    return np.maximum(errors, 0)


def primal_fit(train: Moments, widths: Sequence[int], penalty: float) -> Ridge:
    scale, gram = scaled_gram(train, widths)
    weights = solve_ridge(gram, penalty, train.xy * scale[:, None]) * scale[:, None]
    return Ridge(train.x_mean, train.y_mean, weights)


def dual_errors(
    train: Pair, validation: Sequence[Pair], widths: Sequence[int], penalties: np.ndarray
) -> np.ndarray:
    x, x_mean, scale = standardize(train[0], widths)
    y_mean = train[1].mean(axis=0)
    values, basis = eigh(matmul(x, x.T))
    shrink = 1 / (np.maximum(values, 0) + penalties[:, None])
    shrink[:, values <= 1e-14 * values[-1]] = 0  # repeated rows: in exact arithmetic these add nothing
    target = matmul(basis.T, train[1] - y_mean)
    overlap = matmul(target, target.T)
    errors = np.empty((len(validation), len(penalties) + 1))
    for row, (new_x, new_y) in zip(errors, validation, strict=True):
        kernel, centred = matmul(matmul((new_x - x_mean) * scale, x.T), basis), new_y - y_mean
        linear = np.einsum("ij,ij->i", matmul(kernel.T, centred), target)
        row[:] = np.vdot(centred, centred)
        row[:-1] += ((shrink @ (matmul(kernel.T, kernel) * overlap) - 2 * linear) * shrink).sum(axis=1)
    return np.maximum(errors, 0)


def row_errors(
    train: Pair, validation: Sequence[Pair], widths: Sequence[int], penalties: np.ndarray
) -> np.ndarray:
    """The errors from rows in memory, in whichever form is smaller."""
    if sum(widths) > len(train[0]):
        return dual_errors(train, validation, widths, penalties)
    sums = [gather(x.copy(), y.copy()) for x, y in (train, *validation)]
    return primal_errors(sums[0], sums[1:], widths, penalties)


def row_fit(train: Pair, widths: Sequence[int], penalty: float) -> Ridge:
    """The fit from rows in memory, in whichever form is smaller."""
    (x, x_mean, scale), y_mean = standardize(train[0], widths), train[1].mean(axis=0)
    y, size = in_precision(train[1] - y_mean, min(x.shape), float(np.vdot(x, x)), penalty)
    x = x.astype(y.dtype, copy=False)
    if sum(widths) > len(x):
        weights = matmul(x.T, solver(matmul(x, x.T), penalty, y.dtype)(y))
    else:
        weights = solver(matmul(x.T, x), penalty, y.dtype)(matmul(x.T, y))
    return Ridge(x_mean, y_mean, weights * (size * scale[:, None]))


def standardize(x: np.ndarray, widths: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centred, scaled parts, with the mean and the scales that made them."""
    mean = x.mean(axis=0)
    centred = x - mean
    scale = part_scales(np.einsum("ij,ij->j", centred, centred) / len(x), mean, widths)
    centred *= scale
    return centred, mean, scale


def scaled_gram(train: Moments, widths: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    scale = part_scales(train.xx.diagonal() / train.rows, train.x_mean, widths)
    gram = train.xx * scale
    gram *= scale[:, None]
    return scale, gram


def in_precision(target: np.ndarray, unknowns: int, trace: float, penalty: float) -> Pair:
    """`target` in the type to solve in, and a float64 factor that restores its size.

    The type is float32 where the system is large and well conditioned.
    """
    if unknowns <= LARGE or penalty < _SINGLE_FROM * trace:
        return target, np.ones(1)
    size = np.linalg.norm(target) or 1.0
    return np.divide(target, size, out=np.empty(target.shape, np.float32)), np.full(1, size)


def solve_ridge(gram: np.ndarray, penalty: float, target: np.ndarray) -> np.ndarray:
    target, size = in_precision(target, len(gram), gram.trace(), penalty)
    return size * solver(gram, penalty, target.dtype)(target)
