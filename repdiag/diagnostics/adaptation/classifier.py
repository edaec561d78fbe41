"""Step 1: an additive classifier, which can name combinations that it was not fitted on.

This is Compositional Risk Minimization (Mahajan and others, arXiv 2410.06303). A combination's score is
the sum of a linear score for each of its values, less a bias. The biases of untrained combinations cannot
be fitted, so all of them are worked out from the labelled rows afterwards.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.product import ProductSoftmax, halves
from repdiag.diagnostics.adaptation.row_slices import row_slices, summing_over
from repdiag.diagnostics.factors.determined import value_columns

PENALTY = 1e-3
_MOST_ITERATIONS = 200
_TOLERANCE = 1e-5  # of the loss, from one iteration to the next
# About the loss's curvature along a score. It only sets the scale of the search, not its result.
_CURVATURE = 0.03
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
        return candidates.one_hots @ value_scores - self.biases[:, None]


def fit_classifier(codes: np.ndarray, of_row: np.ndarray, candidates: Candidates) -> AdditiveClassifier:
    """Fit [n, d] codes of unit length, where `of_row` [n] holds each one's trained candidate."""
    centre = codes.mean(axis=0, dtype=np.float64).astype(np.float32)
    standardized = codes - centre
    scale = np.sqrt(np.einsum("ij,ij->j", standardized, standardized) / len(codes)).mean()
    standardized /= scale

    weights, offsets = _fit_softmax(standardized, of_row, candidates)
    biases = _extrapolated_biases(weights @ standardized.T, offsets, candidates)
    return AdditiveClassifier(centre, weights / scale, biases)


def _fit_softmax(
    codes: np.ndarray, of_row: np.ndarray, candidates: Candidates
) -> tuple[np.ndarray, np.ndarray]:
    """Penalized cross-entropy over the trained combinations: the weights, and each one's log share − bias.

    L-BFGS searches in whitened coordinates, since it crawls where the columns are correlated.
    """
    rows, width = codes.shape
    combinations, values = candidates.trained_count, sum(candidates.sizes)
    left, right = halves(candidates.cells[:combinations], candidates.sizes)
    true_values = value_columns(candidates.cells[of_row], candidates.sizes).T  # [k, n]
    counts = np.bincount(of_row)
    variances, directions = np.linalg.eigh((codes.T @ codes).astype(np.float64) / rows)
    curvatures = _CURVATURE * variances.clip(0) + 2 * PENALTY
    unwhiten = (directions / np.sqrt(curvatures)).T.astype(np.float32)
    log_shares = np.log(counts / rows)
    bias_scale = 1 / np.sqrt(_CURVATURE)

    def unpack(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = point[combinations:].reshape(values, width).astype(np.float32) @ unwhiten
        offsets = log_shares - bias_scale * point[:combinations]
        return weights, offsets

    def cross_entropy(weights: np.ndarray, offsets: np.ndarray, piece: slice) -> tuple[Any, ...]:
        """Summed over some rows, with its gradient for the weights, and each combination's expected rows."""
        scores = weights @ codes[piece].T
        softmax = ProductSoftmax(left, right, offsets, scores)
        true = true_values[:, piece], np.arange(scores.shape[1])
        loss = (softmax.log_totals - scores[true].sum(axis=0) - offsets[of_row[piece]]).sum()
        errors = softmax.value_shares()
        errors[true] -= 1
        errors[np.abs(errors) < _NO_ERROR] = 0
        return loss, errors.astype(np.float32) @ codes[piece], np.exp(offsets) * softmax.summed_over_rows()

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights, offsets = unpack(point)
        loss, weight_gradient, expected_rows = total(partial(cross_entropy, weights, offsets))
        loss = loss / rows + PENALTY * np.square(weights).sum(dtype=np.float64)
        weight_gradient = weight_gradient / rows + 2 * PENALTY * weights
        gradient = [bias_scale * (counts - expected_rows) / rows, (weight_gradient @ unwhiten.T).ravel()]
        return float(loss), np.concatenate(gradient, dtype=np.float64)

    start = np.zeros(combinations + values * width)
    options = {"maxiter": _MOST_ITERATIONS, "ftol": _TOLERANCE}
    with summing_over(row_slices(rows, len(left) + len(right))) as total:
        best = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return unpack(best.x)


def _extrapolated_biases(value_scores: np.ndarray, offsets: np.ndarray, candidates: Candidates) -> np.ndarray:
    """For each candidate c, log Σ_rows exp score(c) / Σ_trained exp(score + offset)."""
    left, right = halves(candidates.cells, candidates.sizes)
    sums = np.zeros(len(candidates))
    for piece in row_slices(value_scores.shape[1], len(left) + len(right)):
        sums += ProductSoftmax(left, right, offsets, value_scores[:, piece]).summed_over_rows()
    return np.log(sums).astype(np.float32)
