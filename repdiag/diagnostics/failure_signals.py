"""Does some site's signal pick out a model's failures better than a rival signal, or add to it?

The best of many sites looks good by chance. So a third of the combinations choose the site, and the rest
score it. Rows of one combination tend to fail together, so intervals take the combination as their unit.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from repdiag.core.errors import InputError
from repdiag.diagnostics.baselines import roc_area
from repdiag.diagnostics.factors.cell_accuracy import wilson

FEWEST_COMBINATIONS = 9  # with a failure, and with a success
_WEIGHTS = (0.25, 0.5, 0.75, 1.0)  # of the site's ranks, in their mean with the rival's


class Figure(NamedTuple):
    """An AUC, or a difference of two on the same rows, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class SignalComparison:
    """How well signals pick out failures. All figures but `choosing_aucs` are from the scoring rows.

    Attributes:
        choosing: [n] booleans, true for the rows that chose `site` and `weight`. The others score.
        choosing_aucs: {site: its AUC on those rows}.
        site: The one with the highest of these.
        aucs: {site: its AUC}.
        rival: The rival's AUC.
        differences: {site: its AUC less the rival's}.
        weight: The share of the chosen site's ranks in the joint signal. The rest is the rival's ranks.
        joint: The joint signal's AUC.
        gain: That, less the rival's.
    """

    choosing: np.ndarray
    choosing_aucs: dict[str, float]
    site: str
    aucs: dict[str, Figure]
    rival: Figure
    differences: dict[str, Figure]
    weight: float
    joint: Figure
    gain: Figure

    @property
    def adds(self) -> bool:
        """Whether the chosen site beats the rival, alone or joined with it.

        It must beat chance too, since mere noise improves on a rival that points the wrong way.
        """
        beats_rival = self.differences[self.site].low > 0 or self.gain.low > 0
        return beats_rival and self.aucs[self.site].low > 0.5


def compare_signals(
    signals: Mapping[str, np.ndarray],
    rival: np.ndarray,
    fails: np.ndarray,
    combination: np.ndarray,
    seed: int = 0,
) -> SignalComparison:
    """Choose a site on some combinations, and compare it with the rival on the others.

    Args:
        signals: {site: [n] values}, each meant to be higher where the model fails.
        rival: [n] values, likewise.
        fails: [n] booleans.
        combination: [n] the id of each row's combination.
        seed: Fixes which combinations choose.

    Returns:
        A `SignalComparison`.

    Example:
        >>> import numpy as np
        >>> fails = np.arange(300) % 2 == 0
        >>> first, second, rival = np.random.default_rng(0).normal(size=(3, 300))
        >>> result = compare_signals({"a": first, "b": second + 2 * fails}, rival, fails, np.arange(300))
        >>> result.site, result.adds
        ('b', True)
    """
    combination = np.unique(combination, return_inverse=True)[1]
    with_failure, with_success = _combinations_by_outcome(fails, combination)
    if min(with_failure, with_success) < FEWEST_COMBINATIONS:
        raise InputError(
            f"it takes {FEWEST_COMBINATIONS} combinations with a wrong answer and as many with a right one, "
            f"and there are {with_failure:,} and {with_success:,}."
        )
    choosing = _choosing_rows(fails, combination, seed)

    def choosing_auc(signal: np.ndarray) -> float:
        return roc_area(signal[choosing], fails[choosing])

    choosing_aucs = {site: choosing_auc(signal) for site, signal in signals.items()}
    chosen = max(choosing_aucs, key=choosing_aucs.__getitem__)
    own_ranks, rival_ranks = stats.rankdata(signals[chosen]), stats.rankdata(rival)
    joint_signals = {weight: weight * own_ranks + (1 - weight) * rival_ranks for weight in _WEIGHTS}
    weight = max(_WEIGHTS, key=lambda weight: choosing_auc(joint_signals[weight]))

    scoring = ~choosing
    scorer = Scorer(fails[scoring], combination[scoring])
    joint, rival = joint_signals[weight][scoring], rival[scoring]
    return SignalComparison(
        choosing=choosing,
        choosing_aucs=choosing_aucs,
        site=chosen,
        aucs={site: scorer.auc(signal[scoring]) for site, signal in signals.items()},
        rival=scorer.auc(rival),
        differences={site: scorer.difference(signal[scoring], rival) for site, signal in signals.items()},
        weight=weight,
        joint=scorer.auc(joint),
        gain=scorer.difference(joint, rival),
    )


class Scorer:
    """AUCs on one set of rows, with intervals from a jackknife that leaves out each combination.

    Args:
        fails: [n] booleans. At least two combinations must have a failure, and two a success.
        combination: [n] the id of each row's combination.
    """

    def __init__(self, fails: np.ndarray, combination: np.ndarray) -> None:
        self._fails = fails
        self._combination = np.unique(combination, return_inverse=True)[1]
        self._units = min(_combinations_by_outcome(fails, combination))
        self._t = float(stats.t.ppf(0.975, self._units - 1))

    def auc(self, signal: np.ndarray) -> Figure:
        """The AUC. Its interval is Wilson's, at the size that gives its variance, so it stays in 0 to 1."""
        value = roc_area(signal, self._fails)
        variance = _jackknife_variance(self._without_each(signal))
        size = value * (1 - value) / variance if variance > 1e-20 else self._units
        size *= (stats.norm.ppf(0.975) / self._t) ** 2
        return Figure(value, *wilson(value * size, size))

    def difference(self, signal: np.ndarray, rival: np.ndarray) -> Figure:
        """The signal's AUC less the rival's, with a paired t interval."""
        value = roc_area(signal, self._fails) - roc_area(rival, self._fails)
        variance = _jackknife_variance(self._without_each(signal) - self._without_each(rival))
        half_width = self._t * float(np.sqrt(variance))
        return Figure(value, max(-1.0, value - half_width), min(1.0, value + half_width))

    def _without_each(self, signal: np.ndarray) -> np.ndarray:
        """[combinations] the AUC without each, by taking away the pairs of rows in which it has a part."""
        fails, combination = self._fails, self._combination
        won = _pairs_won(signal, fails)

        # Ranking by combination first lets a failure beat every success of an earlier combination, and
        # leaves the pairs within its own as they were.
        failures, successes = np.bincount(combination, fails), np.bincount(combination, ~fails)
        by_combination = combination * (len(signal) + 1) + stats.rankdata(signal)
        earlier_successes = np.cumsum(successes) - successes
        won_within = np.bincount(combination, _pairs_won(by_combination, fails) * fails)
        won_within -= failures * earlier_successes

        won_without = won[fails].sum() - np.bincount(combination, won) + won_within
        return won_without / ((failures.sum() - failures) * (successes.sum() - successes))


def _pairs_won(signal: np.ndarray, fails: np.ndarray) -> np.ndarray:
    """[n] of a row's pairs of a failure and a success, how many the failure leads. A tie counts half."""
    ranks = stats.rankdata(signal)
    won = np.empty(len(signal))
    won[fails] = ranks[fails] - stats.rankdata(signal[fails])
    won[~fails] = fails.sum() - (ranks[~fails] - stats.rankdata(signal[~fails]))
    return won


def _jackknife_variance(replicates: np.ndarray) -> float:
    return float((len(replicates) - 1) * replicates.var())


def _combinations_by_outcome(fails: np.ndarray, combination: np.ndarray) -> tuple[int, int]:
    """How many combinations have a failure, and how many a success."""
    return len(np.unique(combination[fails])), len(np.unique(combination[~fails]))


def _choosing_rows(fails: np.ndarray, combination: np.ndarray, seed: int) -> np.ndarray:
    """[n] booleans for every third combination in order of accuracy, so that both sides have failures."""
    failure_rate = np.bincount(combination, fails) / np.bincount(combination)
    shuffled = np.random.default_rng(seed).permutation(len(failure_rate))
    in_order = shuffled[np.argsort(failure_rate[shuffled], kind="stable")]
    return np.isin(combination, in_order[1::3])
