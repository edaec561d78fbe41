"""The warnings of `adapt`. Each names a sign that the method has failed, what follows, and what to do."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from repdiag.diagnostics.adaptation.answers import disputes
from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.fit import FEW_ROWS, Proposal
from repdiag.diagnostics.adaptation.inputs import Values
from repdiag.diagnostics.adaptation.judging import RECOGNISED_SPIES, drift, is_far_from_additive
from repdiag.diagnostics.adaptation.spies import FEWEST_SPIES
from repdiag.diagnostics.adaptation.spot_check import SpotCheck

OUTLIER_SHARE = 0.05
_OUTLIERS_IF_ALL_NEW = 0.2  # rows that lie among trained ones must then go to a candidate that is farther
DISAGREEMENT = 0.3
HOW_TO_OVERRULE = (
    "A spot check can overrule that: label the rows that to_check names, and pass them to check."
)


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
    disagrees = disputes(proposal.decoded, answers, candidates)[passes]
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
