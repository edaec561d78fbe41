"""Standardise the columns of codes by a probe's training rows."""

from collections.abc import Callable

import numpy as np

_QUIET = 0.1  # of the units' root-mean-square spread
_REACH = 4  # times the farthest training row's distance from the mean
_SAME_VARIANCE = 0.2
_COLUMNS_IN_CACHE = 128


def scaler(
    x: np.ndarray, sums: np.ndarray | None = None, others: np.ndarray | tuple[()] = ()
) -> Callable[[np.ndarray], np.ndarray]:
    """Standardises by the rows `x`. A unit that is nearly dead in them is ignored where it fires.

    Where `x` is only some of the units, `sums` has each row's sum over all, and `others` the rest's spreads.
    """
    centred, mean, spread = _centred(x)
    # Among m distinct rows, an ordinary unit's spread is t times too small with a probability near t^(m − 1).
    distinct = len(np.unique(x.sum(axis=1, dtype=np.float64) if sums is None else sums))
    typical = np.sqrt(np.mean(np.append(spread, others) ** 2))
    beyond_chance = 1e-6 ** (1 / max(1, distinct - 1))
    quiet = np.flatnonzero(spread < min(_QUIET, beyond_chance) * typical)
    # Its weight is fitted to noise, which dividing a real activation by so small a spread would blow up.
    reach = _REACH * np.abs(centred[:, quiet]).max(axis=0)

    def scaled(new: np.ndarray) -> np.ndarray:
        z = new - mean
        z[:, quiet] *= np.abs(z[:, quiet]) <= reach
        z *= _inverse(spread)
        return z

    return scaled


class SharedScales:
    """Large codes x [n, d], standardised once for all the folds of a probe.

    A column keeps the scale that all rows give it, unless a fold's training rows give it quite another. So
    its penalty is within a fifth of the exact one, and a wild scored row still changes nothing else.

    Attributes:
        z: The codes in float32, with mean 0 and variance 1 over all rows.
    """

    def __init__(self, x: np.ndarray) -> None:
        self._x = x
        self._row_sums = x.sum(axis=1, dtype=np.float64)
        self._spread = np.empty(x.shape[1])
        self.z = np.empty(x.shape, np.float32)
        for start in range(0, x.shape[1], _COLUMNS_IN_CACHE):
            columns = slice(start, start + _COLUMNS_IN_CACHE)
            centred, _, self._spread[columns] = _centred(x[:, columns])
            np.multiply(centred, _inverse(self._spread[columns]), out=self.z[:, columns])

    def unlike_in(self, train: np.ndarray) -> np.ndarray:
        """[d] booleans: the columns whose variance in the rows `train` is not near 1."""
        # The sums over all rows are known, so those of the few scored rows give the training rows'.
        scored, count = self.z[~train], train.sum()
        mean = -scored.sum(axis=0) / count
        mean_square = (len(train) - np.einsum("ij,ij->j", scored, scored)) / count
        variance = mean_square - mean**2
        return (np.abs(variance - 1) > _SAME_VARIANCE) & (self._spread > 0)

    def rescaled(self, columns: np.ndarray, train: np.ndarray) -> np.ndarray:
        """All rows of those `columns`, standardised by the rows `train` alone."""
        x = self._x[:, columns]
        scale = scaler(x[train], self._row_sums[train], self._spread[~columns])
        return scale(x).astype(np.float32)


def _centred(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centred columns in float64, their means and their standard deviations."""
    centred = np.subtract(x, x[0], dtype=np.float64)  # a constant column becomes exactly 0
    offset = centred.mean(axis=0)
    centred -= offset
    return centred, x[0] + offset, np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(x))


def _inverse(spread: np.ndarray) -> np.ndarray:
    return 1 / np.where(spread > 0, spread, np.inf)
