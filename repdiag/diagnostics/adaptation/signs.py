"""Signs, read without any label of a new row, that the method's assumptions fail."""

from dataclasses import dataclass

import numpy as np

from repdiag.diagnostics.adaptation.answers import Decoded
from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.geometry import Geometry, additive_fit, whiten
from repdiag.diagnostics.adaptation.mixture import Mixture
from repdiag.diagnostics.adaptation.row_slices import row_slices
from repdiag.diagnostics.adaptation.spies import SpyReport

_MOST_LEFT_OUT = 60  # combinations
_ROWS_EACH = 30
_STRAYED = 2  # times the variance between combinations: as far as two unrelated ones lie apart
_FAR = 1.2  # times the distance that only 1% of spies exceed


def left_out_accuracy(
    labelled: np.ndarray, of_row: np.ndarray, geometry: Geometry, candidates: Candidates, seed: int
) -> float | None:
    """How often a trained combination is recognised from the others' additive fit alone, from 0 to 1.

    Each is left out in turn, and its rows go to the nearest candidate: to the mean of another trained one,
    or to an additive prediction. None if no trained combination is determined by the others.
    """
    rng = np.random.default_rng(seed)
    trained = candidates.one_hots[: candidates.trained_count].toarray().astype(np.float64)
    solver = np.linalg.pinv(trained.T @ trained, 1e-10, hermitian=True) @ trained.T  # from means to effects
    leverages = np.einsum("tv,vt->t", trained, solver)
    left_out = rng.permutation(np.flatnonzero(leverages < 1 - 1e-6))[:_MOST_LEFT_OUT]
    if not len(left_out):
        return None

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


@dataclass(frozen=True, eq=False)
class Displacement:
    """Where the new rows lie, against where the labelled ones say that their candidates should.

    common_shift: the squared length of the part that all rows share, over the variance between combinations.
    outliers: [n] the rows that are unlike every candidate.
    """

    common_shift: float
    outliers: np.ndarray


def displacement(
    new: np.ndarray,
    decoded: Decoded,
    mixture: Mixture,
    geometry: Geometry,
    candidates: Candidates,
    spies: SpyReport | None,
) -> Displacement:
    """Measure it for [n, d] new codes of unit length.

    A row is an outlier if it is far from its likeliest candidate, or if that candidate had to move so far
    to reach it that its values no longer say where it lies.
    """
    observed = np.zeros_like(mixture.linear)
    observed[: candidates.trained_count] = geometry.means
    expected = additive_fit(candidates.one_hots, observed, candidates.trained.astype(np.float32))
    expected[: candidates.trained_count] = geometry.means
    variance_between = geometry.means.var(axis=0).sum()

    fitted = mixture.means
    strayed = np.square(fitted - expected).sum(axis=1) > _STRAYED * variance_between
    outliers = (strayed & candidates.determined)[decoded.likeliest]
    total_shift = np.zeros(fitted.shape[1])
    for piece in row_slices(len(new), new.shape[1]):
        codes, likeliest = whiten(new[piece], geometry.centre, geometry.basis), decoded.likeliest[piece]
        total_shift += (codes - expected[likeliest]).sum(axis=0)
        if spies is not None:
            distances = np.linalg.norm(codes - fitted[likeliest], axis=1)
            outliers[piece] |= distances > _FAR * spies.outlier_distance
    common_shift = np.square(total_shift / len(new)).sum() / variance_between
    return Displacement(float(common_shift), outliers)
