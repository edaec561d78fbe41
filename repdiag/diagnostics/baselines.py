"""The simple rivals of a forecast, and how well a signal picks out the rows that fail."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata
from statsmodels.stats.proportion import proportion_confint

from repdiag.diagnostics.groups import Groups


class AUC(NamedTuple):
    """The chance that a row which fails has a stronger signal than one which does not, ties counting half.

    ci: a 95% interval for new rows of the same combinations.
    """

    value: float
    ci: tuple[float, float]


def roc_area(signal: np.ndarray, fails: np.ndarray) -> float:
    """The AUC alone, from the rank sum of the rows that fail."""
    count = int(fails.sum())
    return float((rankdata(signal)[fails].mean() - (count + 1) / 2) / (len(fails) - count))


def auc(signal: np.ndarray, fails: np.ndarray) -> AUC | None:
    """None unless two rows fail and two do not."""
    signal, count, others = signal.astype(float), int(fails.sum()), int((~fails).sum())
    if min(count, others) < 2:
        return None
    ranks = rankdata(signal)
    beats = (ranks[fails] - rankdata(signal[fails])) / others
    beaten = (ranks[~fails] - rankdata(signal[~fails])) / count
    value, variance = float(beats.mean()), beats.var(ddof=1) / count + beaten.var(ddof=1) / others
    # DeLong's variance, as the size of a Wilson interval, which stays within 0 and 1. It is 0 where the
    # signal separates the rows or is constant, and the smaller class's size stands in.
    size = value * (1 - value) / variance if variance > 1e-20 else min(count, others)
    low, high = proportion_confint(value * size, size, method="wilson")
    return AUC(value, (float(low), float(high)))


def average_thresholded_confidence(trained: np.ndarray, correct: np.ndarray, heldout: np.ndarray) -> float:
    """ATC (Garg and others, 2022): the share of `heldout` confidences above a threshold.

    The threshold leaves as many `trained` confidences below it as there are wrong answers among them.
    """
    ordered, wrong = np.sort(trained), int((~correct).sum())
    if wrong == len(ordered):
        return 0.0
    threshold = ordered[wrong]
    # Where confidences tie at the threshold, as they do at 1, that share of the ties counts as above it.
    passing = ((ordered <= threshold).sum() - wrong) / (ordered == threshold).sum()
    return float((heldout > threshold).mean() + passing * (heldout == threshold).mean())


def answers_of_groups(decisions: np.ndarray, groups: Groups) -> np.ndarray | None:
    """Each trained combination's answer [groups, k], if the k decisions name the k parts; otherwise None.

    They do if each value of a part has a commonest decision of its own, which most of its rows get.
    """
    if not groups.has_parts or decisions.shape[1] != len(groups.names):
        return None
    columns = []
    for slot, said in zip(groups.ids.T, decisions.T, strict=True):
        names, index = np.unique(said, return_inverse=True)
        counts = np.zeros((slot.max() + 1, len(names)))
        np.add.at(counts, (slot[groups.of_row], index), 1)
        commonest = counts.argmax(axis=1)
        if len(set(commonest)) < len(counts) or (2 * counts.max(axis=1) <= counts.sum(axis=1)).any():
            return None
        columns.append(names[commonest][slot])
    return np.stack(columns, axis=1)
