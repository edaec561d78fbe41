"""Does some site's signal pick out a model's failures better than a rival signal, or add to it?

The best of many sites looks good by chance. So a third of the combinations choose the site, and the rest
score it. Rows of one combination tend to fail together, so intervals take the combination as their unit.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from repdiag.core.errors import InputError
from repdiag.core.estimate import Estimate
from repdiag.diagnostics.auc import Scorer, ranks_of, roc_area, units_by_outcome

FEWEST_COMBINATIONS = 9  # with a failure, and with a success
_WEIGHTS = (0.25, 0.5, 0.75, 1.0)  # of the site's ranks, in their mean with the rival's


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
    aucs: dict[str, Estimate]
    rival: Estimate
    differences: dict[str, Estimate]
    weight: float
    joint: Estimate
    gain: Estimate

    @property
    def adds(self) -> bool:
        """Whether the chosen site beats the rival, alone or joined with it.

        It must beat chance too, since mere noise improves on a rival that points the wrong way.
        """
        beats_rival = self.differences[self.site].ci[0] > 0 or self.gain.ci[0] > 0
        return beats_rival and self.aucs[self.site].ci[0] > 0.5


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
    with_failure, with_success = units_by_outcome(fails, combination)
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
    own_ranks, rival_ranks = ranks_of(signals[chosen]), ranks_of(rival)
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


def _choosing_rows(fails: np.ndarray, combination: np.ndarray, seed: int) -> np.ndarray:
    """[n] booleans for every third combination in order of accuracy, so that both sides have failures."""
    failure_rate = np.bincount(combination, fails) / np.bincount(combination)
    shuffled = np.random.default_rng(seed).permutation(len(failure_rate))
    in_order = shuffled[np.argsort(failure_rate[shuffled], kind="stable")]
    return np.isin(combination, in_order[1::3])
