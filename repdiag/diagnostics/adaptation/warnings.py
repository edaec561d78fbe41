"""The warnings of `adapt`. Each names a sign that the method has failed, what follows, and what to do.

The thresholds were chosen on development seeds of the families in experiments/adapt, and on tinted MNIST.
"""

from collections.abc import Iterator

import numpy as np

from repdiag.diagnostics.adaptation.answers import Decoded
from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.inputs import Values
from repdiag.diagnostics.adaptation.signs import Displacement
from repdiag.diagnostics.adaptation.spies import FEWEST_SPIES, SpyReport
from repdiag.diagnostics.adaptation.spot_check import SpotCheck

LARGE_INTERACTION = 0.27
LEFT_OUT_ACCURACY = 0.92  # below this, a large interaction does harm
RECOGNISED_SPIES = 0.75
UNFAMILIAR_SHARE = 0.08
STANDARD_ERRORS = 1.5
COMMON_SHIFT = 0.07
OUTLIER_SHARE = 0.05
DISAGREEMENT = 0.3
FEW_NEW_ROWS = 100
_CHECK = "A spot check of a few labels tells which: see Adaptation.to_check."


def about_the_split(
    candidates: Candidates, interaction: float | None, left_out_accuracy: float | None
) -> Iterator[str]:
    """What the labelled rows alone show."""
    untrained = len(candidates) - candidates.trained_count
    if not untrained:
        yield (
            "Every candidate is a trained combination, so there is no new one to find. adapt needs two "
            "factors or more, and combinations of their values that groups lacks."
        )
        return
    if not candidates.determined.all():
        yield (
            f"The trained combinations do not determine {np.count_nonzero(~candidates.determined)} of the "
            f"{untrained} others, such as {candidates.listed(~candidates.determined)}. Their rows may be "
            "misnamed whatever the codes. suggest_combinations says which to label, or leave them out "
            "with combinations=."
        )
    if interaction is None or left_out_accuracy is None:
        yield (
            "The trained combinations are too few to show whether the codes are additive, which the answers "
            "rest on. Label rows of some more."
        )
    elif interaction > LARGE_INTERACTION and left_out_accuracy < LEFT_OUT_ACCURACY:
        yield (
            f"The codes are far from additive: {min(interaction, 1):.0%} of the variance between trained "
            f"combinations is interaction, and one that is left out is recognised in {left_out_accuracy:.0%} "
            "of its rows. Expect little gain, and an estimate that is too high. Try an earlier layer."
        )


def about_the_spies(spies: SpyReport | None) -> Iterator[str]:
    """What the labelled rows that were hidden among the new ones show."""
    if spies is None:
        yield (
            f"The result could not be checked: that takes {FEWEST_SPIES} labelled rows beyond one for each "
            "combination. Give more of them."
        )
        return
    if spies.recognised < RECOGNISED_SPIES:
        yield (
            f"The codes hardly tell the combinations apart: of {len(spies.named):,} labelled rows whose "
            f"labels were hidden, {spies.recognised:.0%} were recognised. Trained combinations may lose what "
            "new ones gain. Try another layer, or give more labelled rows."
        )
    if spies.unfamiliar_share > max(UNFAMILIAR_SHARE, STANDARD_ERRORS * spies.unfamiliar_error):
        yield (
            f"About {spies.unfamiliar_share:.0%} of the new rows were taken for trained combinations, but do "
            "not lie among their labelled rows. Either they are of new combinations, and the estimate is too "
            f"high by that much or more, or the inputs have drifted. {_CHECK}"
        )


def about_the_new_rows(displaced: Displacement) -> Iterator[str]:
    """What the place of the new rows shows."""
    rows = len(displaced.outliers)
    if rows < FEW_NEW_ROWS:
        yield (
            f"There are only {rows} new rows. With fewer than {FEW_NEW_ROWS}, the estimate is rough and the "
            "checks may miss a failure. Give more, if you have them."
        )
    if displaced.common_shift > COMMON_SHIFT:
        yield (
            "The new rows are all shifted the same way from where their combinations should lie. Unless they "
            "are of one or two combinations, that is drift, which makes trained combinations look new and "
            "spoils right answers. Prepare both sets of inputs alike, or label rows from the new source."
        )
    if displaced.outliers.mean() > OUTLIER_SHARE:
        yield (
            f"{displaced.outliers.sum():,} of the {rows:,} new rows are unlike every candidate, so their "
            "answers are guesses. They may have a value that was never trained, or a combination that is "
            "not listed, or this layer may place new combinations badly. Look at the outliers in by_row."
        )


def about_untrained_answers(answers: Values) -> Iterator[str]:
    """Answers that no candidate can bear out."""
    if answers.untrained.any():
        yield (
            f"{answers.untrained.sum():,} of the model's answers have a value that no labelled row has, "
            f"such as {answers.examples_of_untrained()}. They count as wrong, and are replaced. If they can "
            "be right, add labelled rows with those values."
        )


def about_the_answers(answers: Values, decoded: Decoded, candidates: Candidates) -> Iterator[str]:
    """Signs that the model's answers were not given as meant."""
    yield from about_untrained_answers(answers)
    likeliest = candidates.cells[decoded.likeliest][:, answers.factors]
    disagrees = (likeliest != answers.positions).any(axis=1)[~decoded.taken_for_new]
    if len(disagrees) >= FEWEST_SPIES and disagrees.mean() > DISAGREEMENT:
        yield (
            f"The model's answer is not what the code shows in {disagrees.mean():.0%} of the rows that "
            "seem to be of trained combinations. The codes may lack what the model reads: try another layer, "
            "or no pooling. If you passed answers, check that its rows are in their order in new_codes."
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
    if check.gain is not None and check.gain.ci[1] < 0:
        yield "The labels show that the adapted answers are worse than the model's own. Keep the model's."
