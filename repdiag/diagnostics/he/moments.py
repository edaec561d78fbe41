"""Sums of products, from which ridge regression can be fitted and scored without the rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from repdiag.diagnostics.linalg import matmul


class Moments(NamedTuple):
    """The sums of products of some rows, about their own means.

    Sets are only ever added, never subtracted from a total, so a wild row spoils no set that lacks it.

    Attributes:
        rows: How many there are.
        x_mean, y_mean: [p] of the parts side by side, and [d] of the whole.
        xx, xy: [p, p] and [p, d].
        yy: The whole's sum of squares.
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
        x_shift, y_shift = self.x_mean - x_mean, self.y_mean - y_mean
        xx = np.outer(self.rows * x_shift, x_shift)
        xx += self.xx
        xy = np.outer(self.rows * x_shift, y_shift)
        xy += self.xy
        yy = self.yy + self.rows * float(y_shift @ y_shift)
        return Moments(self.rows, x_mean, y_mean, xx, xy, yy)


def gather(x: np.ndarray, y: np.ndarray) -> Moments:
    """The moments of float64 rows, which are centred in place."""
    x_mean, y_mean = x.mean(axis=0), y.mean(axis=0)
    x -= x_mean
    y -= y_mean
    return Moments(len(x), x_mean, y_mean, matmul(x.T, x), matmul(x.T, y), float(np.vdot(y, y)))


def merge(sets: Sequence[Moments]) -> Moments:
    """The moments of disjoint sets of rows together: the sums between their means, plus those within each."""
    if len(sets) == 1:
        return sets[0]
    rows = np.array([moments.rows for moments in sets], dtype=float)
    x_means = np.array([moments.x_mean for moments in sets])
    y_means = np.array([moments.y_mean for moments in sets])
    x_mean, y_mean = rows @ x_means / rows.sum(), rows @ y_means / rows.sum()
    x_shifts, y_shifts = x_means - x_mean, y_means - y_mean
    weighted = x_shifts.T * rows
    xx, xy = weighted @ x_shifts, weighted @ y_shifts
    yy = float(rows @ np.square(y_shifts).sum(axis=1))
    for moments in sets:
        xx += moments.xx
        xy += moments.xy
        yy += moments.yy
    return Moments(int(rows.sum()), x_mean, y_mean, xx, xy, yy)
