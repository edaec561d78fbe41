"""Step 2: a Gaussian mixture with a component for each candidate, fitted to the unlabelled rows by EM.

An untrained combination starts at its additive prediction, and moves towards the rows that it draws.

A row gives weight to few of the candidates, and to much the same few in every round. So after the first
round it is scored only against a *shortlist*. If a candidate that was left out would have weight in the end,
the shortlists are lengthened and the rounds are run again.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from repdiag.core.progress import counted
from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.classifier import AdditiveClassifier
from repdiag.diagnostics.adaptation.geometry import Coordinates, Geometry, additive_fit
from repdiag.diagnostics.adaptation.row_slices import NEGLIGIBLE, row_slices, softmax
from repdiag.diagnostics.threads import mapping_over

ROUNDS = 15
CLASSIFIER_POWER = 3  # the classifier's probability enters the posterior to this power
RARITY_POWER = 2  # a rare combination's weight is multiplied by its rarity to this power
_RAREST = 100  # times fewer rows than a common one has
_WEIGHTY = 7  # a candidate whose logit is further below a row's highest has under a thousandth of the row
_MARGINS = (15, 30, np.inf)  # the same for a place on the shortlist, in each attempt
_MANY_ROWS, _MANY_COMPONENTS, _MOST_RANK = 128, 500, 48
_ROUNDING = 2e-7  # of float32
_LONGEST_SHORTLIST = 400
_COST_OF_A_PAIR = 32  # scored alone, over its cost when all candidates are scored


@dataclass(frozen=True, eq=False)
class Mixture(Coordinates):
    """c normal densities with diagonal covariance, in the coordinates of a `Geometry`.

    The fields are the coefficients of their logarithms, each with its weight: constants [c], linear [c, d]
    and quadratic [c, d].
    """

    constants: np.ndarray
    linear: np.ndarray
    quadratic: np.ndarray

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        """[d, r] a basis for the quadratic coefficients, and [c, d + r + 1] all coefficients, in that basis.

        Variances vary smoothly with a component's number of rows, so among many, r is a small part of d,
        and a few random blends of the components span the basis.
        """
        blends = np.random.default_rng(0).normal(size=(_MOST_RANK, len(self.quadratic))) @ self.quadratic
        basis = linalg.orth(blends.T, _ROUNDING).astype(np.float32)
        return basis, np.column_stack([self.linear, self.quadratic @ basis, self.constants])

    def logits(self, whitened: np.ndarray, classifier_logits: np.ndarray) -> np.ndarray:
        """[c, n], whose softmax is each row's posterior. They take the place of `classifier_logits`."""
        logits, squares = classifier_logits, np.square(whitened)
        logits *= CLASSIFIER_POWER
        if len(whitened) >= _MANY_ROWS and len(self.constants) > _MANY_COMPONENTS:
            basis, coefficients = self._factors
            terms = np.hstack([whitened, squares @ basis, np.ones((len(whitened), 1), np.float32)])
            logits += coefficients @ terms.T
        else:
            logits += self.linear @ whitened.T + self.quadratic @ squares.T + self.constants[:, None]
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
    new: np.ndarray, classifier: AdditiveClassifier, geometry: Geometry, candidates: Candidates
) -> tuple[Mixture, np.ndarray]:
    """Fit [n, d] new codes of unit length. Also returns [c] each candidate's expected number of them."""
    rows = _NewRows(new, classifier, geometry, candidates)
    mixture = first = _components(*rows.expected(None), geometry, candidates, freedom=0)
    for margin in _MARGINS:
        rows.shortlist(mixture, margin)
        mixture = first
        for number in counted(range(1, ROUNDS)):
            mixture = _components(*rows.expected(mixture), geometry, candidates, number / (ROUNDS - 1))
        if not rows.shortlist(mixture, _WEIGHTY):
            break
    return mixture, rows.expected(mixture)[0]


class _NewRows:
    """The n new rows, and their shortlists.

    Attributes:
        pairs: candidate × n + row, for each place on a shortlist.
        pair_logits: the classifier's logit for each of those.
        is_open: [n] the rows that have too many candidates for a shortlist.
    """

    def __init__(
        self, new: np.ndarray, classifier: AdditiveClassifier, geometry: Geometry, candidates: Candidates
    ) -> None:
        self.classifier, self.candidates = classifier, candidates
        self.whitened = geometry.whiten(new)
        self.value_scores = classifier.value_scores(new)
        self.longest = min(len(candidates) // _COST_OF_A_PAIR, _LONGEST_SHORTLIST)
        self.pairs, self.pair_logits = np.zeros(0, int), np.zeros(0, np.float32)
        self.is_open = np.full(len(new), self.longest < 2)

    def shortlist(self, mixture: Mixture, margin: float) -> bool:
        """Add the candidates whose logits are within `margin` of a row's highest. Whether any was missing."""

        def near_pairs(rows: np.ndarray) -> np.ndarray:
            logits = self._logits(mixture, rows)
            candidate, row = np.divmod(np.flatnonzero(logits >= logits.max(axis=0) - margin), len(rows))
            is_open = self.is_open[rows] = np.bincount(row) > self.longest
            return (candidate * len(self.whitened) + rows[row])[~is_open[row]]

        size = len(self.pairs), self.is_open.sum()
        with mapping_over(self._pieces(~self.is_open)) as mapped:
            pairs = np.concatenate([self.pairs, *mapped(near_pairs)])
        self.pairs = np.sort(pd.unique(pairs))  # np.unique takes twenty times as long
        self.pairs = self.pairs[~self.is_open[self.pairs % len(self.whitened)]]
        candidate, row = np.divmod(self.pairs, len(self.whitened))
        scores = sum(self.value_scores[values[candidate], row] for values in self.candidates.columns.T)
        self.pair_logits = scores - self.classifier.biases[candidate]
        return size != (len(self.pairs), self.is_open.sum())

    def expected(self, mixture: Mixture | None) -> tuple[np.ndarray, np.ndarray]:
        """The E step: each candidate's share of the rows, as a count [c] and a sum [c, d].

        Without a mixture, the classifier alone shares them out.
        """

        def of_open(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            posterior, _ = softmax(self._logits(mixture, rows))
            return posterior.sum(axis=1), posterior @ self.whitened[rows]

        counts = np.zeros(len(self.candidates), np.float32)
        sums = np.zeros((len(counts), self.whitened.shape[1]), np.float32)
        if mixture is not None and len(self.pairs):
            posterior = self._shortlisted_posterior(mixture)
            counts, sums = posterior.sum(axis=1), posterior @ self.whitened
        with mapping_over(self._pieces(self.is_open | (mixture is None))) as mapped:
            for own_counts, own_sums in mapped(of_open):
                counts += own_counts
                sums += own_sums
        return counts, sums

    def _pieces(self, mask: np.ndarray) -> list[np.ndarray]:
        """Those rows, in pieces whose scores are at least as large as the sums that each piece gives."""
        rows, width = np.flatnonzero(mask), self.whitened.shape[1]
        return [rows[piece] for piece in row_slices(len(rows), len(self.candidates), fewest=width)]

    def _logits(self, mixture: Mixture | None, rows: np.ndarray) -> np.ndarray:
        logits = self.classifier.logits(self.value_scores.take(rows, axis=1), self.candidates)
        return logits if mixture is None else mixture.logits(self.whitened[rows], logits)

    def _shortlisted_posterior(self, mixture: Mixture) -> sparse.coo_array:
        """[c, n], with entries for the `pairs` only."""
        count = len(self.whitened)
        candidate, row = np.divmod(self.pairs, count)
        logits = CLASSIFIER_POWER * self.pair_logits + mixture.constants[candidate]
        contested = np.flatnonzero(np.bincount(row)[row] > 1)  # a row's only candidate needs no score
        for piece in row_slices(len(contested), self.whitened.shape[1]):
            own, rows = candidate[contested[piece]], row[contested[piece]]
            whitened, slopes = self.whitened[rows], mixture.quadratic[own]
            slopes *= whitened
            slopes += mixture.linear[own]
            logits[contested[piece]] += np.einsum("ij,ij->i", slopes, whitened)

        highest = np.full(count, -np.inf, np.float32)
        np.maximum.at(highest, row, logits)
        shares = np.exp((logits - highest[row]).clip(NEGLIGIBLE))
        shares /= np.bincount(row, shares)[row]
        return sparse.coo_array((shares, (candidate, row)), (len(self.candidates), count))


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
    additive = additive_fit(candidates, observed, evidence / (1 + evidence))

    may_keep = np.where(candidates.trained, 1, freedom).astype(np.float32)
    constants = np.log(new_counts + 1) + _allowances(candidates)
    linear, quadratic = np.empty_like(sums), np.empty_like(sums)
    for piece in row_slices(*sums.shape):
        # The more rows a combination has, the more of its distance from the additive fit is its own offset
        evidence = counts[piece, None] * geometry.offset_variances
        kept = may_keep[piece, None] * evidence / (1 + evidence)
        means = additive[piece] + kept * (observed[piece] - additive[piece])
        variances = 1 + (1 - kept) * geometry.offset_variances
        linear[piece], quadratic[piece] = means / variances, -0.5 / variances
        constants[piece] -= (means * linear[piece] + np.log(variances)).sum(axis=1) / 2
    return Mixture(geometry.centre, geometry.basis, constants, linear, quadratic)


def _allowances(candidates: Candidates) -> np.ndarray:
    """[c] logits that make up for how tightly a rare combination was fitted to its few labelled rows."""
    counts = candidates.counts
    is_common = candidates.common[: len(counts)]
    rarity = np.where(is_common, 1, counts[is_common].mean() / counts).clip(max=_RAREST)
    return np.pad(RARITY_POWER * np.log(rarity), (0, len(candidates) - len(counts))).astype(np.float32)
