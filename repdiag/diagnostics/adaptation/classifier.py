"""Step 1: an additive classifier, which can name combinations that it was not fitted on.

This is Compositional Risk Minimization (Mahajan and others, arXiv 2410.06303). A combination's score is
the sum of a linear score for each of its values, less a bias. The biases of untrained combinations cannot
be fitted, so all of them are worked out from the labelled rows afterwards.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize

from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.geometry import Labelled, whitening
from repdiag.diagnostics.adaptation.product import ProductSoftmax, halves
from repdiag.diagnostics.adaptation.row_slices import row_slices
from repdiag.diagnostics.threads import mapping_over

PENALTY = 1e-3
_MOST_ITERATIONS = 200
_TOLERANCE = 1e-5  # of the loss, from one iteration to the next
# About how much probability a fitted row gives to wrong combinations. It scales the search, not its result.
_DOUBT = 0.04
_NO_ERROR = 1e-20  # below this, float32 products leave the normal range, where arithmetic is very slow


@dataclass(frozen=True, eq=False)
class AdditiveClassifier:
    """centre: [d] the labelled rows' mean. weights: [values, d]. biases: [candidates]."""

    centre: np.ndarray
    weights: np.ndarray
    biases: np.ndarray

    def value_scores(self, codes: np.ndarray) -> np.ndarray:
        """[values, n] each value's score for each row."""
        return self.weights @ codes.T - (self.weights @ self.centre)[:, None]

    def logits(self, value_scores: np.ndarray, candidates: Candidates) -> np.ndarray:
        """[candidates, n], whose softmax is each candidate's probability if all are equally common."""
        logits = candidates.one_hots @ value_scores
        logits -= self.biases[:, None]
        return logits


def fit_classifier(labelled: Labelled) -> AdditiveClassifier:
    """Fit the weights to the trained combinations, and work out every candidate's bias."""
    codes, candidates = labelled.centred, labelled.candidates
    weights, offsets = _fit_softmax(labelled)

    # The bias of c is log Σ_rows exp score(c) / Σ_trained exp(score + offset)
    left, right = halves(candidates.cells, candidates.sizes)
    sums = np.zeros(len(candidates))
    for piece in row_slices(len(codes), len(left) + len(right)):
        sums += ProductSoftmax(left, right, offsets, weights @ codes[piece].T).summed_over_rows()
    return AdditiveClassifier(labelled.centre, weights, np.log(sums).astype(np.float32))


def _fit_softmax(labelled: Labelled) -> tuple[np.ndarray, np.ndarray]:
    """Penalized cross-entropy over the trained combinations: the weights, and each one's log share − bias.

    L-BFGS searches in whitened coordinates, since it crawls where the columns are correlated.
    """
    codes, candidates = labelled.centred, labelled.candidates
    of_row, counts = labelled.of_row, labelled.counts
    (rows, width), trained, values = codes.shape, len(counts), sum(candidates.sizes)
    left, right = halves(candidates.cells[:trained], candidates.sizes)
    true_values = candidates.columns[of_row].T  # [k, n]
    weighted_means = labelled.means * np.sqrt(counts)[:, None]
    scatter = weighted_means.T @ weighted_means + labelled.scatter
    penalty = PENALTY * float(np.sqrt(scatter.diagonal() / rows).mean()) ** 2  # as for standardized codes
    curvature = _DOUBT / np.mean(candidates.sizes)  # of the loss along a score: a factor's values share it
    unwhiten = whitening(scatter * (curvature / rows), 2 * penalty).T.astype(np.float32)
    del scatter
    log_shares = np.log(counts / rows)
    bias_scale = 1 / np.sqrt(_DOUBT * counts / rows)

    def unpack(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = point[trained:].reshape(values, width).astype(np.float32) @ unwhiten
        return weights, log_shares - bias_scale * point[:trained]

    def of_rows(weights: np.ndarray, offsets: np.ndarray, piece: slice) -> np.ndarray:
        """In one vector: their loss, each combination's expected rows, and the gradient for the weights."""
        scores = weights @ codes[piece].T
        softmax = ProductSoftmax(left, right, offsets, scores)
        true = true_values[:, piece], np.arange(scores.shape[1])
        errors = softmax.value_shares()
        errors[true] -= 1
        errors[np.abs(errors) < _NO_ERROR] = 0
        loss = (softmax.log_totals - scores[true].sum(axis=0) - offsets[of_row[piece]]).sum()
        expected_rows = np.exp(offsets) * softmax.summed_over_rows()
        return np.hstack([loss, expected_rows, (errors.astype(np.float32) @ codes[piece]).ravel()])

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights, offsets = unpack(point)
        means = sum(mapped(partial(of_rows, weights, offsets))) / rows
        (cross_entropy,), expected_shares, for_weights = np.split(means, [1, 1 + trained])
        for_weights = for_weights.reshape(weights.shape).astype(np.float32) + 2 * penalty * weights
        gradient = [bias_scale * (counts / rows - expected_shares), (for_weights @ unwhiten.T).ravel()]
        return cross_entropy + penalty * np.square(weights).sum(dtype=np.float64), np.concatenate(gradient)

    start = np.zeros(trained + values * width)
    options = {"maxiter": _MOST_ITERATIONS, "ftol": _TOLERANCE}
    with mapping_over(row_slices(rows, len(left) + len(right))) as mapped:
        best = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return unpack(best.x)
