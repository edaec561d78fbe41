"""The mean of a score that is −1, 0 or 1, from a stratified sample, with a 95% interval.

Within a stratum, the scores' shares get a Dirichlet posterior, and the rows that were not drawn are
simulated from it. So a stratum in which every checked row agrees still adds to the width, and one that was
checked whole adds nothing. The prior was chosen so that intervals cover 95% in simulation:
Wilson's and Jeffreys's are too wide where a few rows nearly all agree, as they do here.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from repdiag.core.estimate import Estimate

_PRIOR_ROWS = 1 / 3  # for each score
_SIMULATIONS = 4000


@dataclass(frozen=True)
class Stratum:
    """size: its rows. possible: the scores that a row there can have. drawn: those of its sampled rows."""

    size: int
    possible: tuple[int, ...]
    drawn: np.ndarray


def stratified_mean(strata: Sequence[Stratum]) -> Estimate:
    """The mean score of all rows, where each stratum was sampled without replacement."""
    rng = np.random.default_rng(0)
    totals = np.zeros(_SIMULATIONS)
    for stratum in strata:
        counts = np.array([np.count_nonzero(stratum.drawn == score) for score in stratum.possible])
        shares = rng.dirichlet(counts + _PRIOR_ROWS, _SIMULATIONS)
        undrawn_counts = rng.multinomial(stratum.size - len(stratum.drawn), shares)
        totals += (counts + undrawn_counts) @ stratum.possible

    rows = sum(stratum.size for stratum in strata)
    value = float(sum(stratum.size * stratum.drawn.mean() for stratum in strata) / rows)
    low, high = np.quantile(totals / rows, (0.025, 0.975)).tolist()
    return Estimate(value, (min(low, value), max(high, value)))
