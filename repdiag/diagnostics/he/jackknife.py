"""A 95% interval for HE: a jackknife on log HE, with t quantiles.

The variance has two main terms. Deleting one group at a time from the sums, with the fits left alone,
measures how much the scored groups differ. That misses what the fits share. So each block of groups is
also deleted with the operator refitted, and any variance that the refitting adds is the second term.
"""

import numpy as np
from scipy.special import stdtrit

from repdiag.diagnostics.he.cross_validation import CrossValidation

FEWEST_FOR_INTERVAL = 8
_FLOOR = 1e-12  # errors from Gram matrices are not resolved below this share of the spread


def jackknife_interval(
    validation: CrossValidation, sums: np.ndarray, units: list[np.ndarray]
) -> tuple[float, float]:
    """sums: [2, groups] of squared errors and spreads. units: [groups] labels of what was sampled
    independently: the groups themselves, or the ids of each slot, whose variances add.
    """
    scored, total = validation.plan.scored, sums.sum(axis=1)
    terms = []
    for unit in units:
        labels = np.unique(unit[scored], return_inverse=True)[1]
        each = np.array([np.bincount(labels, values) for values in sums[:, scored]])
        terms.append((_variance(_log_ratio(total[:, None] - each)), each.shape[1] - 1))
    fixed, refitted = [], []
    for deletion in validation.plan.deletions:
        if deletion.refits:
            # A refit may score fewer groups than stay, so its effect is measured on those that it scores.
            same = np.any([split.scored for _, split in deletion.refits], axis=0)
            again = np.sum([validation.refit(*refit) for refit in deletion.refits], axis=0)
            fixed.append(_log_ratio(sums @ deletion.kept))
            refitted.append(fixed[-1] + _log_ratio(again) - _log_ratio(sums @ same))
    if len(fixed) > 1:
        terms.append((max(0.0, _variance(np.array(refitted)) - _variance(np.array(fixed))), len(fixed) - 1))
    # Refits keep their penalty. When that predicts the mean, nothing above varies, although another sample
    # might have fitted a spurious direction, at a cost of about 1 / groups.
    terms.append(((0.5 / scored.sum()) ** 2, scored.sum() - 1))
    variance, value = sum(term for term, _ in terms), float(total[0] / total[1])
    freedom = variance**2 / sum(term**2 / count for term, count in terms)  # Satterthwaite's
    factor = float(np.exp(min(stdtrit(freedom, 0.975) * np.sqrt(variance), 100)))
    return value / factor, value * factor


def _log_ratio(sums: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(sums[0] / np.maximum(sums[1], 1e-200), _FLOOR))


def _variance(replicates: np.ndarray) -> float:
    return float((len(replicates) - 1) * replicates.var())
