"""Judge a fit: whether its answers and its estimate of the model's accuracy may be given, and the warnings.

The answers fall back on the model's own where adapting is likely to spoil more of them than it mends. The
estimate is the mean probability of the model's answers, corrected, and is withheld where it could be far off.
Each warning names a sign that the method has failed, what follows, and what to do.
The thresholds were chosen on development seeds of the families and arms in experiments/adapt.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from repdiag.diagnostics.adaptation.answers import against_habit
from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.drift import Signs
from repdiag.diagnostics.adaptation.fit import FEW_ROWS, Proposal
from repdiag.diagnostics.adaptation.inputs import Values
from repdiag.diagnostics.adaptation.spies import FEWEST_SPIES
from repdiag.diagnostics.adaptation.spot_check import FEWEST_ROWS, SpotCheck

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
_MANY_ROWS = 0.1  # as a share
OUTLIER_SHARE = 0.05
_OUTLIERS_IF_ALL_NEW = 0.2  # rows that lie among trained ones must then go to a candidate that is farther
DISAGREEMENT = 0.3


def drift(signs: Signs) -> str | None:
    """A clause on the drift that is left in the rows, or None."""
    if signs.far_share > FAR_SHARE:
        return f"{signs.far_share:.0%} of the rows are unlike every candidate, as {_CAUSES}"
    if signs.common_shift > COMMON_SHIFT + _SHIFT_FOR_EACH_RARE_ROW * signs.rare_share:
        return "the rows have drifted from where their combinations should lie, by more than a shift"
    if signs.changed_after_shift > _CHANGED_AFTER_SHIFT:
        return "the rows have drifted, and too few seem to be of trained combinations to show how"
    return None


def why_fall_back(signs: Signs) -> str | None:
    """A sentence on why the proposed answers may be worse than the model's own, or None."""
    harm = drift(signs)
    at_stake = max(signs.changed_share, signs.rare_share)
    explains_changes = signs.unfamiliar_share > _UNFAMILIAR_FOR_EACH_CHANGE * at_stake
    beyond_chance = signs.unfamiliar_share > max(_UNFAMILIAR_SHARE, _ERRORS_FOR_HARM * signs.unfamiliar_error)
    if not harm and beyond_chance and explains_changes:
        harm = (
            f"about {signs.unfamiliar_share:.0%} of the rows are read as trained combinations but do not lie "
            f"among their labelled rows, as {_CAUSES}"
        )
    if not harm or signs.changed_share <= HARM:
        return None
    return f"Adapting could spoil right answers, so the model's own are returned, with no estimate: {harm}."


def accepted_signs(signs: Signs) -> Signs:
    """What later rows may show too, once `why_fall_back` has passed these signs or labels have overruled it.

    Drift that passed only because few answers changed is no evidence that changing many is safe.
    """
    return Signs() if drift(signs) and signs.changed_share <= HARM else signs


def is_far_from_additive(checks: dict[str, float]) -> bool:
    """Whether much of the codes is interaction, and a combination that is left out is often misread."""
    return checks["interaction"] > LARGE_INTERACTION and checks["left_out_accuracy"] < LEFT_OUT_ACCURACY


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
    if (hidden := proposal.signs.hidden_share) > _MOST_UNFAMILIAR:
        return (
            f"about {hidden:.0%} of the rows are read as common combinations but do not lie among their "
            "labelled rows, so they are of other combinations or have drifted"
        )
    return drift(proposal.signs)


def about_the_fit(candidates: Candidates, checks: dict[str, float]) -> Iterator[str]:
    """What the labelled rows show."""
    if len(candidates.factors) == 1:
        yield (
            "With one factor there are no combinations, so there is no new one to find. adapt needs two "
            "factors or more."
        )
    if np.isnan(checks["recognised_spies"]):
        yield (
            f"The result could not be checked: that takes {FEWEST_SPIES} labelled rows beyond one for each "
            "combination. Give more of them."
        )
    elif checks["recognised_spies"] < RECOGNISED_SPIES:
        yield (
            f"The codes hardly tell the combinations apart: {checks['recognised_spies']:.0%} of the labelled "
            "rows were recognised once their labels were hidden. Try another layer, or label more rows."
        )
    untrained = len(candidates) - candidates.trained_count
    if not untrained:
        return
    if not candidates.determined.all():
        examples = candidates.table.listed(candidates.cells[~candidates.determined])
        yield (
            f"The trained combinations do not determine {np.count_nonzero(~candidates.determined)} of the "
            f"{untrained} others, such as {examples}. Their rows may be "
            "misnamed whatever the codes. suggest_combinations says which to label, or leave them out "
            "with combinations=."
        )
    interaction, left_out_accuracy = checks["interaction"], checks["left_out_accuracy"]
    if np.isnan([interaction, left_out_accuracy]).any():
        yield (
            "The trained combinations are too few to show whether the codes are additive, which the answers "
            "rest on. Label rows of some more."
        )
    elif is_far_from_additive(checks):
        yield (
            f"The codes are far from additive: {min(interaction, 1):.0%} of the variance between trained "
            f"combinations is interaction, and one that is left out is recognised in {left_out_accuracy:.0%} "
            "of its rows. Expect little gain. Try an earlier layer."
        )


def about_the_new_rows(
    proposal: Proposal, answers: Values | None, candidates: Candidates, all_new: bool
) -> Iterator[str]:
    """What the new rows show, and signs that the model's answers were not given as meant."""
    rows, outliers = len(proposal.outliers), proposal.outliers.sum()
    if 0 < rows < FEW_ROWS:
        yield (
            f"There are only {rows} new rows. With fewer than {FEW_ROWS}, the estimate is rough and the "
            "checks may miss a failure. Give more, if you have them."
        )
    if outliers > (_OUTLIERS_IF_ALL_NEW if all_new else OUTLIER_SHARE) * rows:
        yield (
            f"{outliers:,} of the {rows:,} new rows are unlike every candidate. They may have drifted, or "
            "have a value that was never trained or a combination that is not listed, or this layer may "
            "place new combinations badly. Look at the rows marked as outlier."
        )
    if answers is None:
        if cause := drift(proposal.signs):
            yield f"The answers may be wrong: {cause}. Label rows from the new source, or make a spot check."
        return

    yield from about_untrained_answers(answers)
    passes = candidates.common[proposal.decoded.likeliest]
    disagrees = proposal.decoded.disputed[passes]
    by_combination = pd.Series(disagrees).groupby(proposal.decoded.likeliest[passes]).mean()
    # Disagreement in some combinations only is the model's weakness there
    if len(disagrees) >= FEWEST_SPIES and by_combination.quantile(0.25) > DISAGREEMENT:
        yield (
            f"The model's answer is not what the code shows in {disagrees.mean():.0%} of the rows that "
            "seem to be of trained combinations. The codes may lack what the model reads: try another layer, "
            "or no pooling. If you passed answers, check that its rows are in their order in new_codes."
        )


def about_untrained_answers(answers: Values) -> Iterator[str]:
    """Answers that no candidate can bear out."""
    if answers.untrained.any():
        yield (
            f"{answers.untrained.sum():,} of the model's answers have a value that no labelled row has, "
            f"such as {answers.examples_of_untrained()}. They count as wrong, and are replaced. If they can "
            "be right, add labelled rows with those values."
        )


def about_the_labels(labels: Values, check: SpotCheck, estimate: float | None) -> Iterator[str]:
    """What the spot check shows."""
    if not check.as_drawn:
        yield (
            "The labelled rows are not those that to_check names. The spot check holds only if you drew them "
            "at random."
        )
    if labels.untrained.any():
        yield (
            f"{labels.untrained.sum()} of the {check.rows} labels have a value that was never trained, "
            f"such as {labels.examples_of_untrained()}. No adapted answer can be right there."
        )
    if estimate is not None and check.accuracy is not None:
        low, high = check.accuracy.ci
        if not low - 0.05 <= estimate <= high + 0.05:
            yield (
                f"The labels put the model's accuracy between {low:.0%} and {high:.0%}, against an "
                f"estimate of {estimate:.0%}. Believe the labels."
            )
