"""What may be given: the adapted answers, and the estimate of the model's accuracy.

The answers fall back on the model's own where adapting is likely to spoil more of them than it mends. The
estimate is the mean probability of the model's answers, corrected, and is withheld where it could be far off.
The thresholds were chosen on development seeds of the families and arms in experiments/adapt.
"""

import numpy as np

from repdiag.diagnostics.adaptation.answers import against_habit
from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.drift import Signs
from repdiag.diagnostics.adaptation.fit import Proposal
from repdiag.diagnostics.adaptation.inputs import Values
from repdiag.diagnostics.adaptation.spies import FEWEST_SPIES
from repdiag.diagnostics.adaptation.spot_check import FEWEST_ROWS

HARM = 0.03  # no more than this share of the answers can be spoilt, if no more are changed
COMMON_SHIFT = 0.07
_SHIFT_FOR_EACH_RARE_ROW = 0.3  # a rare combination's place is uncertain, so its rows seem shifted
FAR_SHARE = 0.1
_UNFAMILIAR_SHARE = 0.08
_ERRORS_FOR_HARM = 1.5
_UNFAMILIAR_FOR_EACH_CHANGE = 0.6
_CHANGED_AFTER_SHIFT = 2 / 3
_CAUSES = "after drift or with new subjects"
LARGE_INTERACTION = 0.27
LEFT_OUT_ACCURACY = 0.92  # below this, a large interaction does harm
RECOGNISED_SPIES = 0.75
_MOST_UNFAMILIAR = 0.15  # the correction for such rows is wrong by this much, if drift is their cause
_STANDARD_ERRORS = 2
_MANY_ROWS = 0.1  # as a share


def drift(signs: Signs) -> str | None:
    """A clause on the drift that is left in the rows, or None."""
    if signs.far_share > FAR_SHARE:
        return f"{signs.far_share:.0%} of the rows are unlike every candidate, as {_CAUSES}"
    if signs.common_shift > COMMON_SHIFT + _SHIFT_FOR_EACH_RARE_ROW * signs.rare_share:
        return "the rows have drifted from where their combinations should lie, by more than a shift"
    if signs.changed_after_shift > _CHANGED_AFTER_SHIFT:
        return "the rows have drifted, and too few seem to be of trained combinations to show how"
    return None


def _likely_harm(signs: Signs) -> str | None:
    """A clause on why the proposed answers may be worse than the model's, or None."""
    if signs.changed_share <= HARM:
        return None
    at_stake = max(signs.changed_share, signs.rare_share)
    explains_changes = signs.unfamiliar_share > _UNFAMILIAR_FOR_EACH_CHANGE * at_stake
    beyond_chance = signs.unfamiliar_share > max(_UNFAMILIAR_SHARE, _ERRORS_FOR_HARM * signs.unfamiliar_error)
    if beyond_chance and explains_changes:
        return drift(signs) or (
            f"about {signs.unfamiliar_share:.0%} of the rows are read as trained combinations but do not lie "
            f"among their labelled rows, as {_CAUSES}"
        )
    return drift(signs)


def why_fall_back(signs: Signs) -> str | None:
    """A sentence on why the model's own answers are returned, or None."""
    harm = _likely_harm(signs)
    return harm and (
        f"Adapting could spoil right answers, so the model's own are returned, with no estimate: {harm}."
    )


def is_far_from_additive(checks: dict[str, float]) -> bool:
    """Whether much of the codes is interaction, and a combination that is left out is often misread."""
    return checks["interaction"] > LARGE_INTERACTION and checks["left_out_accuracy"] < LEFT_OUT_ACCURACY


def hidden_share(unfamiliar_share: float, error: float) -> float:
    """The share of rows that only pass for common combinations, or 0 if chance could give as many."""
    return unfamiliar_share if unfamiliar_share > _STANDARD_ERRORS * error else 0.0


def corrected_chances(proposal: Proposal, candidates: Candidates, hidden: float, excess: float) -> np.ndarray:
    """[n] the probability of each of the model's answers, corrected in the rows that are read as common.

    hidden: the share of all rows that only pass for common ones.
    excess: how far the mean probability of the spies' answers is above the share of them that are right.
    """
    chances = proposal.decoded.p_model.copy()
    passes = candidates.common[proposal.decoded.likeliest]
    if not passes.any():
        return chances
    mean = chances[passes].mean()
    target = np.clip(mean - excess, 0, 1) * max(1 - hidden / passes.mean(), 0)
    if target < mean:
        chances[passes] *= target / mean
    elif target > mean:
        chances[passes] = 1 - (1 - chances[passes]) * (1 - target) / (1 - mean)
    return chances


def why_no_estimate(
    proposal: Proposal, answers: Values, candidates: Candidates, checks: dict[str, float], all_new: bool
) -> str | None:
    """A clause on why the estimate could be far off, or None."""
    assert proposal.habits is not None
    contrary = against_habit(proposal.decoded, answers, candidates).mean()
    if contrary > _MANY_ROWS and not proposal.habits.favours_common:
        return f"the model and the codes differ in {contrary:.0%} of the rows, and either may be right"
    if all_new:
        return None

    if np.isnan(checks["recognised_answers"]):
        return f"checking it takes {FEWEST_SPIES} labelled rows beyond one for each combination"
    if checks["recognised_answers"] < RECOGNISED_SPIES:
        return "the codes hardly tell the combinations apart"
    if is_far_from_additive(checks) and proposal.decoded.p_new.mean() > _MANY_ROWS:
        return "the codes are far from additive, so new combinations can pass for trained ones"
    is_scarce = candidates.counts < FEWEST_ROWS
    is_scarce &= ~candidates.common[: candidates.trained_count]
    scarce_rows = proposal.decoded.rows[: candidates.trained_count][is_scarce].sum()
    if scarce_rows > _MANY_ROWS * len(answers.positions):
        return f"many rows are of rare combinations that have fewer than {FEWEST_ROWS} labelled rows"
    hidden = hidden_share(proposal.signs.unfamiliar_share, proposal.signs.unfamiliar_error)
    if hidden > _MOST_UNFAMILIAR:
        return (
            f"about {hidden:.0%} of the rows are read as common combinations but do not lie among their "
            "labelled rows, so they are of other combinations or have drifted"
        )
    return drift(proposal.signs)
