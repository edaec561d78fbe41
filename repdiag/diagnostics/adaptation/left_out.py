"""A test of additivity: leave a trained combination out, and see if the others say where it lies."""

import numpy as np

from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.geometry import Geometry, whiten

_MOST_LEFT_OUT = 60  # combinations
_ROWS_EACH = 30


def left_out_accuracy(
    labelled: np.ndarray, of_row: np.ndarray, geometry: Geometry, candidates: Candidates, seed: int
) -> float:
    """How often a trained combination is recognised from the others' additive fit alone, from 0 to 1.

    Each is left out in turn, and its rows go to the nearest candidate: to the mean of another trained one,
    or to an additive prediction. NaN if no trained combination is determined by the others.
    """
    rng = np.random.default_rng(seed)
    trained = candidates.one_hots[: candidates.trained_count].toarray().astype(np.float64)
    solver = np.linalg.pinv(trained.T @ trained, 1e-10, hermitian=True) @ trained.T  # from means to effects
    leverages = np.einsum("tv,vt->t", trained, solver)
    left_out = rng.permutation(np.flatnonzero(leverages < 1 - 1e-6))[:_MOST_LEFT_OUT]
    if not len(left_out):
        return np.nan

    scale = 1 / np.sqrt(1 + geometry.offset_variances)
    means = geometry.means * scale
    predictions = candidates.one_hots @ (solver @ means).astype(np.float32)
    shares = []
    for combination in left_out:
        # Least squares has a closed form for the fit without one point
        offset = (means[combination] - predictions[combination]) / (1 - leverages[combination])
        influence = candidates.one_hots @ solver[:, combination]
        centres = predictions - np.outer(influence.astype(np.float32), offset.astype(np.float32))
        others = np.delete(np.arange(len(means)), combination)
        centres[others] = means[others]

        rows = rng.permutation(np.flatnonzero(of_row == combination))[:_ROWS_EACH]
        codes = whiten(labelled[rows], geometry.centre, geometry.basis) * scale
        distances = np.square(centres).sum(axis=1) - 2 * codes @ centres.T
        shares.append(np.mean(distances.argmin(axis=1) == combination))
    return float(np.mean(shares))
