"""A 95% interval for HE: a jackknife on log HE, with t quantiles.

The variance has two main terms. Deleting one group at a time from the sums, with the fits left alone,
measures how much the scored groups differ. That misses what the fits share. So each block of groups is
also deleted with the operator refitted, and any variance that the refitting adds is the second term.
"""

import numpy as np
from scipy.special import stdtrit

from repdiag.diagnostics.he.cross_validation import FoldPlan
from repdiag.diagnostics.he.learner import Tuning

FEWEST_FOR_INTERVAL = 8
_FLOOR = 1e-12  # errors from Gram matrices are not resolved below this share of the spread


_Term = tuple[float, int]  # one jackknife estimate of variance, with its degrees of freedom


def jackknife_interval(
    plan: FoldPlan, tuning: Tuning, sums: np.ndarray, units: list[np.ndarray]
) -> tuple[float, float]:
    """The interval's ends.

    Args:
        tuning: Made with `refits`.
        sums: [2, groups] each group's squared error, and its squared distance from the mean.
        units: [groups] labels of what was sampled independently: the groups themselves, or the ids of each
            slot, whose variances add.
    """
    scored = plan.scored
    terms = [_between_units(sums, scored, unit) for unit in units] + _from_refitting(plan, tuning, sums)
    # Refits keep their penalty. When that predicts the mean, nothing above varies, although another sample
    # might have fitted a spurious direction, at a cost of about 1 / groups.
    terms.append(((0.5 / scored.sum()) ** 2, scored.sum() - 1))

    variances, freedoms = np.transpose(terms)
    freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()  # Satterthwaite's
    half_width = stdtrit(freedom, 0.975) * np.sqrt(variances.sum())
    factor = float(np.exp(min(half_width, 100)))
    error, spread = sums.sum(axis=1)
    value = float(error / spread)
    return value / factor, value * factor


def _between_units(sums: np.ndarray, scored: np.ndarray, unit: np.ndarray) -> _Term:
    labels = np.unique(unit[scored], return_inverse=True)[1]
    by_unit = np.array([np.bincount(labels, values) for values in sums[:, scored]])
    without_each = sums.sum(axis=1, keepdims=True) - by_unit
    return _variance(_log_he(without_each)), by_unit.shape[1] - 1


def _from_refitting(plan: FoldPlan, tuning: Tuning, sums: np.ndarray) -> list[_Term]:
    """The term, if at least two deletions have refits."""
    fixed, refitted = [], []
    for deletion in plan.deletions:
        if not deletion.refits:
            continue
        # A refit may score fewer groups than stay, so its effect is measured on those that it scores.
        rescored = np.any([split.scored for _, split in deletion.refits], axis=0)
        new_sums = sum(tuning.errors(split, tuning.settings[fold]) for fold, split in deletion.refits)
        fixed.append(_log_he(sums @ deletion.kept))
        refitted.append(fixed[-1] + _log_he(np.array(new_sums)) - _log_he(sums @ rescored))
    if len(fixed) < 2:
        return []
    added = _variance(np.array(refitted)) - _variance(np.array(fixed))
    return [(max(0.0, added), len(fixed) - 1)]


def _log_he(sums: np.ndarray) -> np.ndarray:
    error, spread = sums
    return np.log(np.maximum(error / np.maximum(spread, 1e-200), _FLOOR))


def _variance(replicates: np.ndarray) -> float:
    """The jackknife's estimate."""
    return float((len(replicates) - 1) * replicates.var())
