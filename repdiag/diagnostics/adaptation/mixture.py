"""Step 2: a Gaussian mixture with a component for each candidate, fitted to the unlabelled rows by EM.

An untrained combination starts at its additive prediction, and moves towards the rows that it draws.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from repdiag.core.progress import counted
from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.classifier import AdditiveClassifier
from repdiag.diagnostics.adaptation.geometry import Geometry, additive_fit
from repdiag.diagnostics.adaptation.row_slices import row_slices, summing_over
from repdiag.diagnostics.adaptation.softmax import softmax

ROUNDS = 15
CLASSIFIER_POWER = 3  # the classifier's probability enters the posterior to this power
RARITY_POWER = 2  # a rare combination's weight is multiplied by its rarity to this power
_RAREST = 100  # times fewer rows than a common one has


@dataclass(frozen=True, eq=False)
class Mixture:
    """c normal densities with diagonal covariance, in the coordinates that `centre` and `basis` give.

    The fields are the coefficients of their logarithms, each with its weight: constants [c], linear [c, d]
    and quadratic [c, d].
    """

    centre: np.ndarray
    basis: np.ndarray
    constants: np.ndarray
    linear: np.ndarray
    quadratic: np.ndarray

    def logits(self, whitened: np.ndarray, classifier_logits: np.ndarray) -> np.ndarray:
        """[c, n], whose softmax is each row's posterior."""
        logits = self.linear @ whitened.T
        logits += self.quadratic @ np.square(whitened).T
        logits += self.constants[:, None]
        logits += CLASSIFIER_POWER * classifier_logits
        return logits

    @property
    def means(self) -> np.ndarray:
        """[c, d] each component's mean."""
        return self.linear * self.variances

    @property
    def variances(self) -> np.ndarray:
        """[c, d] each component's variances."""
        return -0.5 / self.quadratic


def fit_mixture(
    whitened: np.ndarray,
    value_scores: np.ndarray,
    classifier: AdditiveClassifier,
    geometry: Geometry,
    candidates: Candidates,
) -> Mixture:
    """Fit new rows, given as [n, d] whitened codes and as the classifier's [values, n] scores for them."""

    def expected_rows(mixture: Mixture | None, piece: slice) -> tuple[np.ndarray, np.ndarray]:
        """The E step: each candidate's share of some rows, as a count [c] and a sum [c, d]."""
        logits = classifier.logits(value_scores[:, piece], candidates)
        if mixture is not None:
            logits = mixture.logits(whitened[piece], logits)
        posterior, _ = softmax(logits)
        return posterior.sum(axis=1), posterior @ whitened[piece]

    mixture = None  # so that the first round starts from the classifier alone
    with summing_over(row_slices(len(whitened), len(candidates))) as total:
        for number in counted(range(ROUNDS)):
            counts, sums = total(partial(expected_rows, mixture))
            mixture = _components(counts, sums, geometry, candidates, freedom=number / (ROUNDS - 1))
    assert mixture is not None
    return mixture


def _components(
    new_counts: np.ndarray, new_sums: np.ndarray, geometry: Geometry, candidates: Candidates, freedom: float
) -> Mixture:
    """The M step: each candidate's density, from its labelled rows and its share of the new ones.

    freedom: from 0 to 1, how much of its offset an untrained combination may keep. It rises over the rounds,
        so that such a combination finds the right rows before it fits them.
    """
    trained = candidates.trained_count
    counts, sums = new_counts.copy(), new_sums.copy()
    counts[:trained] += geometry.counts
    sums[:trained] += geometry.counts[:, None] * geometry.means
    observed = sums / counts.clip(1e-9)[:, None]

    evidence = counts * geometry.offset_variances.mean()
    additive = additive_fit(candidates.one_hots, observed, evidence / (1 + evidence))

    # The more rows a combination has, the more of its distance from the additive fit is its own offset
    evidence = counts[:, None] * geometry.offset_variances
    kept = evidence / (1 + evidence)
    kept[trained:] *= freedom
    means = additive + kept * (observed - additive)
    variances = 1 + (1 - kept) * geometry.offset_variances

    log_weights = np.log(new_counts + 1) + _allowances(candidates)
    constants = log_weights - (np.square(means) / variances + np.log(variances)).sum(axis=1) / 2
    return Mixture(geometry.centre, geometry.basis, constants, means / variances, -0.5 / variances)


def _allowances(candidates: Candidates) -> np.ndarray:
    """[c] logits that make up for how tightly a rare combination was fitted to its few labelled rows."""
    counts = candidates.counts
    is_common = candidates.common[: len(counts)]
    rarity = np.where(is_common, 1, counts[is_common].mean() / counts).clip(max=_RAREST)
    return np.pad(RARITY_POWER * np.log(rarity), (0, len(candidates) - len(counts))).astype(np.float32)
