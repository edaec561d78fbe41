"""95% intervals for a probe's score. The group is the independent unit.

experiments/calibration/probe_intervals.py measures their coverage.
"""

import numpy as np
import scipy.special

FEWEST_GROUPS = 8  # with fewer, a probe gives no interval
# Each group helps to train the probes that score the others, so their errors are correlated. Where the
# codes say nothing about the labels, that about doubles the variance of a cross-validated score.
_SHARED_TRAINING = 2.0
# Fixed residuals miss the luck of the fit itself, of order 1 / groups in log(1 − R²). Near R² = 0 that is
# most of the error. The factor comes from simulations on development seeds.
_FIT_NOISE = 5.0


def accuracy_interval(correct: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """A cluster-robust t interval for the mean of `correct` [n]; `groups` [n] counts from 0 without gaps.

    One wholly right and one wholly wrong group are added, in the manner of Agresti and Coull, so that
    a perfect score on few groups does not pass for certainty.
    """
    sizes, hits = np.bincount(groups), np.bincount(groups, correct)
    count, typical = len(sizes), sizes.mean()
    total = sizes.sum() + 2 * typical
    centre = (hits.sum() + typical) / total
    observed = ((hits - centre * sizes) ** 2 / (1 - sizes / total)).sum()
    added = typical**2 * (centre**2 + (1 - centre) ** 2)
    half = _quantile(count) * np.sqrt(_SHARED_TRAINING * observed + added) / total
    return float(max(0.0, centre - half)), float(min(1.0, centre + half))


def r2_interval(y: np.ndarray, predicted: np.ndarray, groups: np.ndarray) -> tuple[float, float] | None:
    """A t interval for R², from a jackknife over groups of log(1 − R²). None if only one group varies."""
    sizes = np.bincount(groups)
    count, centred = len(sizes), y - y.mean()
    errors, squares = np.bincount(groups, (y - predicted) ** 2), np.bincount(groups, centred**2)
    # Without each group in turn: the sum of squares about the other rows' own mean
    spread = squares.sum() - squares - np.bincount(groups, centred) ** 2 / (len(y) - sizes)
    if spread.min() <= 1e-12 * squares.sum():
        return None
    logs = np.log(np.maximum((errors.sum() - errors) / spread, 1e-30))
    variance = _SHARED_TRAINING * (count - 1) * logs.var() + (_FIT_NOISE / count) ** 2
    half = _quantile(count) * np.sqrt(variance)
    unexplained = errors.sum() / squares.sum()
    return float(1 - unexplained * np.exp(half)), float(1 - unexplained * np.exp(-half))


def _quantile(groups: int) -> float:
    return scipy.special.stdtrit(groups - 1, 0.975)
