"""The AUC: the chance that a row which fails has a stronger signal than one which does not.

Ties count half. Intervals come from a jackknife that leaves out one unit at a time. A unit is a row, or a
combination where the figure is to hold for other combinations.
"""

import numpy as np
import pandas as pd
from scipy import special

from repdiag.core.estimate import Estimate, wilson


def ranks_of(values: np.ndarray) -> np.ndarray:
    """From 1 up, with ties at their mean rank. SciPy's statistics would take half a second to import."""
    return pd.Series(values).rank().to_numpy()


def roc_area(signal: np.ndarray, fails: np.ndarray) -> float:
    """The AUC alone, from the rank sum of the rows that fail."""
    count = int(fails.sum())
    return float((ranks_of(signal)[fails].mean() - (count + 1) / 2) / (len(fails) - count))


def auc(signal: np.ndarray, fails: np.ndarray) -> Estimate | None:
    """The AUC with the row as its unit. None unless two rows fail and two do not."""
    if min(fails.sum(), (~fails).sum()) < 2:
        return None
    return Scorer(fails, np.arange(len(fails))).auc(signal.astype(float))


class Scorer:
    """AUCs on one set of rows, with intervals from a jackknife that leaves out each unit.

    Args:
        fails: [n] booleans. At least two units must have a failure, and two a success.
        unit: [n] the id of each row's unit.
    """

    def __init__(self, fails: np.ndarray, unit: np.ndarray) -> None:
        self._fails = fails
        self._unit = np.unique(unit, return_inverse=True)[1]
        self._fewest = min(units_by_outcome(fails, unit))
        self._t = float(special.stdtrit(self._fewest - 1, 0.975))

    def auc(self, signal: np.ndarray) -> Estimate:
        """The AUC. Its interval is Wilson's, at the size that gives its variance, so it stays in 0 to 1."""
        value = roc_area(signal, self._fails)
        variance = _jackknife_variance(self._without_each(signal))
        size = value * (1 - value) / variance if variance > 1e-20 else self._fewest
        size *= (special.ndtri(0.975) / self._t) ** 2
        return Estimate(value, wilson(float(value * size), float(size)))

    def difference(self, signal: np.ndarray, rival: np.ndarray) -> Estimate:
        """The signal's AUC less the rival's, with a paired t interval."""
        value = roc_area(signal, self._fails) - roc_area(rival, self._fails)
        variance = _jackknife_variance(self._without_each(signal) - self._without_each(rival))
        half_width = self._t * float(np.sqrt(variance))
        return Estimate(value, (max(-1.0, value - half_width), min(1.0, value + half_width)))

    def _without_each(self, signal: np.ndarray) -> np.ndarray:
        """[units] the AUC without each, by taking away the pairs of rows in which it has a part."""
        fails, unit = self._fails, self._unit
        won = _pairs_won(signal, fails)

        # Ranking by unit first lets a failure beat every success of an earlier unit, and
        # leaves the pairs within its own as they were.
        failures, successes = np.bincount(unit, fails), np.bincount(unit, ~fails)
        by_unit = unit * (len(signal) + 1) + ranks_of(signal)
        earlier_successes = np.cumsum(successes) - successes
        won_within = np.bincount(unit, _pairs_won(by_unit, fails) * fails)
        won_within -= failures * earlier_successes

        won_without = won[fails].sum() - np.bincount(unit, won) + won_within
        return won_without / ((failures.sum() - failures) * (successes.sum() - successes))


def _pairs_won(signal: np.ndarray, fails: np.ndarray) -> np.ndarray:
    """[n] of a row's pairs of a failure and a success, how many the failure leads. A tie counts half."""
    ranks = ranks_of(signal)
    won = np.empty(len(signal))
    won[fails] = ranks[fails] - ranks_of(signal[fails])
    won[~fails] = fails.sum() - (ranks[~fails] - ranks_of(signal[~fails]))
    return won


def _jackknife_variance(replicates: np.ndarray) -> float:
    return float((len(replicates) - 1) * replicates.var())


def units_by_outcome(fails: np.ndarray, unit: np.ndarray) -> tuple[int, int]:
    """How many units have a failure, and how many a success."""
    return len(np.unique(unit[fails])), len(np.unique(unit[~fails]))
