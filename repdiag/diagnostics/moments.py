"""The sums that ridge regression needs, gathered from rows and merged without losing precision."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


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
    return Moments(len(x), x_mean, y_mean, x.T @ x, x.T @ y, float(np.vdot(y, y)))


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
