"""Large codes, standardised once for all the folds of a probe.

A column keeps the scale that all rows give it, unless a fold's training rows give it quite another. So its
penalty is within a fifth of the exact one, and a wild scored row still changes nothing else.
"""

import numpy as np

from repdiag.diagnostics.probes.models import scaler

_SAME_VARIANCE = 0.2
_COLUMNS_IN_CACHE = 128


class Standardized:
    """The codes x [n, d], and `z`: the same in float32, with mean 0 and variance 1 over all rows."""

    def __init__(self, x: np.ndarray) -> None:
        self._x = x
        self._row_sums = x.sum(axis=1, dtype=np.float64)
        self._spread = np.empty(x.shape[1])
        self.z = np.empty(x.shape, np.float32)
        for start in range(0, x.shape[1], _COLUMNS_IN_CACHE):
            columns = slice(start, start + _COLUMNS_IN_CACHE)
            centred = x[:, columns].astype(np.float64)
            centred -= centred[0].copy()  # a constant column becomes exactly 0
            centred -= centred.mean(axis=0)
            spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(x))
            self._spread[columns] = spread
            np.multiply(centred, 1 / np.where(spread > 0, spread, np.inf), out=self.z[:, columns])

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
