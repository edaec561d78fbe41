"""The mean of a score that is −1, 0 or 1, from a stratified sample, with a 95% score interval.

It is Wilson's interval, carried over to strata as by Miettinen and Nurminen (1985). A value is inside if
the estimate lies within 1.96 standard errors of it, where the standard error is that of the likeliest
shares which give that value. So a stratum in which every checked row agrees still adds to the width.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

_Z = stats.norm.ppf(0.975)
_UNSEEN = 1e-7  # the count of a score that was not drawn, so that it can take a share
_STRONGEST_PULL = 17  # on the scale of the search, which is the inverse sinh


class Estimate(NamedTuple):
    """A figure, with its 95% interval."""

    value: float
    ci: tuple[float, float]


@dataclass(frozen=True)
class Stratum:
    """size: its rows. possible: the scores that a row there can have. drawn: those of its sampled rows."""

    size: int
    possible: tuple[int, ...]
    drawn: np.ndarray


def stratified_mean(strata: Sequence[Stratum]) -> Estimate:
    """The mean score of all rows, where each stratum was sampled without replacement."""
    rows = sum(stratum.size for stratum in strata)
    value = sum(stratum.size * stratum.drawn.mean() for stratum in strata) / rows

    def moments(pull: float) -> tuple[float, float]:
        """The mean, and the estimate's variance, under the shares that are likeliest for that mean."""
        mean, variance = 0.0, 0.0
        for stratum in strata:
            weight, count = stratum.size / rows, len(stratum.drawn)
            undrawn = (stratum.size - count) / max(stratum.size - 1, 1)
            scores = np.array(stratum.possible)
            shares = _pulled_shares(stratum, pull * weight * undrawn)
            mean += weight * (shares @ scores)
            variance += weight**2 * undrawn * (shares @ np.square(scores - shares @ scores)) / count
        return mean, variance

    def excess(pull: float) -> float:
        mean, variance = moments(np.sinh(pull))
        return abs(mean - value) - _Z * np.sqrt(variance) - 1e-6

    ends = []
    for pull in (-_STRONGEST_PULL, _STRONGEST_PULL):
        if excess(pull) > 0:
            pull = optimize.brentq(excess, 0, pull, xtol=1e-5)
        ends.append(round(float(moments(np.sinh(pull))[0]), 4))
    return Estimate(float(value), (min(ends[0], float(value)), max(ends[1], float(value))))


def _pulled_shares(stratum: Stratum, pull: float) -> np.ndarray:
    """The scores' shares that maximize the log likelihood plus `pull` times the mean score."""
    counts = np.array([np.count_nonzero(stratum.drawn == score) for score in stratum.possible]) + _UNSEEN
    rewards = pull * np.array(stratum.possible)
    costs = rewards.max() - rewards

    def surplus(log_multiplier: float) -> float:
        return (counts / (np.exp(log_multiplier) + costs)).sum() - 1

    log_multiplier = optimize.brentq(surplus, np.log(_UNSEEN / 2), np.log(2 * counts.sum()))
    return counts / (np.exp(log_multiplier) + costs)
