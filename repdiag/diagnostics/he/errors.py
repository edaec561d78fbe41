"""HE from a learner's predictions, by row and by group, and its floor: the noise among the rows of a group.

The floor presumes that each group draws its noise afresh. If every combination has the same few wordings,
their effects cancel in each group's mean, and the floor would come out too high.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from scipy.special import fdtr

from repdiag.diagnostics.groups import Groups
from repdiag.diagnostics.he.cross_validation import Fold
from repdiag.diagnostics.he.learner import Learner, Tuning
from repdiag.diagnostics.rows import side_by_side

_SAME_IN_EVERY_GROUP = (
    "There is no floor: the combinations' means vary less than noise in their rows would make them. If each "
    "has the same set of wordings, that is no noise: make the wording a part."
)
_FLOOR_OVER_HE = 1.1  # a smaller excess passes for chance
_PAIRS = 128
_BEYOND_CHANCE = 1e-4
_LEAST_RATIO = 0.5


class Errors:
    """The squared errors of the scored rows: of the operator, and of the mean, which is their *spread*.

    Attributes:
        group_sums: [2, groups] both, summed over each group. They are 0 where it is not scored.
        error, spread: Their totals, whose ratio is HE.
    """

    def __init__(self, learner: Learner, tuning: Tuning, groups: Groups) -> None:
        self._groups, self._scored = groups, learner.plan.scored
        self._scored_rows = self._scored[groups.of_row]
        self._sizes = np.bincount(groups.of_row)
        self._by_row = np.zeros((2, len(groups.of_row)))
        self._along_noise = np.zeros(len(groups.of_row))
        direction = _noise_direction(learner.rows.whole, groups.of_row)
        within = learner.each_fold(
            lambda fold, setting: self._score(learner, fold, setting, direction), tuning
        )
        self._within = max(0.0, sum(within))
        self.group_sums = np.array([np.bincount(groups.of_row, values) for values in self._by_row])
        self.error, self.spread = self.group_sums.sum(axis=1)

    def _score(self, learner: Learner, fold: Fold, setting: int, direction: np.ndarray) -> float:
        """Record the errors of the fold's rows, and return the sum of squares within its groups."""
        repeated = fold.scored & (self._sizes > 1)
        place = np.cumsum(repeated) - 1
        sums = np.zeros((repeated.sum(), len(direction)))  # of the residuals, for each repeated group
        for index, predicted, mean in learner.predictions(fold, setting):
            whole = learner.rows.whole[index]
            residuals = predicted - whole
            self._by_row[:, index] = _squared_norms(residuals), _squared_norms(whole - mean)
            self._along_noise[index] = residuals @ direction
            group = self._groups.of_row[index]
            order = np.argsort(group)
            members = order[repeated[group[order]]]
            present, starts = np.unique(group[members], return_index=True)
            sums[place[present]] += np.add.reduceat(residuals[members], starts)
        of_means = _squared_norms(sums) / self._sizes[repeated]
        return self._by_row[0, repeated[self._groups.of_row]].sum() - of_means.sum()

    def floor(self) -> tuple[float | None, list[str]]:
        """The residuals' unbiased variance within groups, on HE's scale; or None, with any warning."""
        scored = self._scored_rows
        rows, groups, he = scored.sum(), self._scored.sum(), self.error / self.spread
        if rows == groups:
            return None, []
        floor = rows / (rows - groups) * self._within / self.spread
        cancels = _noise_cancels(self._along_noise[scored], self._groups.of_row[scored])
        if cancels or floor > _FLOOR_OVER_HE * he + 1e-12:
            return None, [_SAME_IN_EVERY_GROUP]
        return float(min(floor, he)), []

    def by_row(self) -> pd.DataFrame:
        error, spread = np.where(self._scored_rows, self._by_row, np.nan)
        scaled = error * self._scored_rows.sum() / self.spread
        return pd.DataFrame({"error": scaled, "squared_error": error, "squared_spread": spread})

    def by_group(self) -> pd.DataFrame:
        error, spread = self.group_sums[:, self._scored]
        groups = {
            "group": pd.Series(self._groups.labels(self._scored), dtype=object),
            "rows": self._sizes[self._scored],
        }
        ratio = error / np.where(spread > 0, spread, np.nan)
        return pd.DataFrame(groups | {"error": ratio, "squared_error": error, "squared_spread": spread})


def _squared_norms(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", matrix, matrix)


def _noise_direction(whole: Any, group: np.ndarray) -> np.ndarray:
    """[d] the direction in which the rows of an even-numbered group differ most. Zeros if none has two."""
    order = np.argsort(group, kind="stable")
    pairs = np.flatnonzero((np.diff(group[order]) == 0) & (group[order[1:]] % 2 == 0))
    if not len(pairs):
        return np.zeros(whole.shape[1])
    pairs = pairs[:: 1 + len(pairs) // _PAIRS]
    steps = side_by_side([whole], order[pairs + 1]) - side_by_side([whole], order[pairs])
    return eigh(steps @ steps.T, subset_by_index=[len(steps) - 1] * 2, check_finite=False)[1][:, 0] @ steps


def _noise_cancels(residuals: np.ndarray, group: np.ndarray) -> bool:
    """Whether the groups' means vary far less than fresh noise would make them, by an F test.

    Args:
        residuals: [n] along `_noise_direction`. The odd groups, which did not choose it, give its size.
        group: [n] each row's group.
    """
    numbers, index, sizes = np.unique(group, return_inverse=True, return_counts=True)
    means = np.bincount(index, residuals) / sizes
    freedom = (sizes - 1)[numbers % 2 == 1].sum()
    within = np.square(residuals - means[index])[group % 2 == 1].sum()
    if not within > 1e-12 * np.square(residuals).sum():
        return False
    ratio = np.mean(sizes * means**2) / (within / freedom)
    return bool(ratio < _LEAST_RATIO and fdtr(len(sizes), freedom, ratio) < _BEYOND_CHANCE)
