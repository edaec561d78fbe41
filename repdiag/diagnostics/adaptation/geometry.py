"""What the labelled rows say about the shape of the codes.

A row is its combination's mean plus noise. That mean is an additive prediction, the sum of one effect for
each value, plus an *offset* of the combination's own. These are HE's floor and interaction, as matrices.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from repdiag.diagnostics.adaptation.candidates import Candidates

NOISE_RIDGE = 0.02  # of the noise's mean variance, added in every direction
_SCARCE_RIDGE = 0.15  # the same, where there are far fewer rows than columns
_LEAST_NOISE = 1e-4  # as a share of the codes' variance, for codes without any
_ASSUMED_OFFSETS = 0.1  # as a share of the variance between means, where the split cannot show them
_LEAST_REAL_SHARE = 0.02
_LEAST_OFFSET = 1e-3  # in units of the noise's variance
FEWEST_DIRECTIONS = 128  # wider codes keep this many, or two for each value if that is more
_ROWS_FOR_DIRECTIONS = 8000
_EFFECT_RIDGE = 1e-3  # makes the additive fit unique, even where the split does not determine it


@dataclass(frozen=True, eq=False)
class Geometry:
    """Coordinates in which the noise has unit variance, and the offsets are uncorrelated.

    centre: [d]. basis: [d, e] from centred codes to those coordinates.
    offset_variances: [e] the variance of a combination's offset along each.
    means: [t, e] each trained combination's mean there. counts: [t] its labelled rows.
    interaction: the offsets' share of the variance between those means. NaN if the split cannot show it.
    """

    centre: np.ndarray
    basis: np.ndarray
    offset_variances: np.ndarray
    means: np.ndarray
    counts: np.ndarray
    interaction: float


def whiten(codes: np.ndarray, centre: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """[n, d] codes in the coordinates of a Geometry."""
    return codes @ basis - centre @ basis


def group_means(codes: np.ndarray, of_row: np.ndarray) -> np.ndarray:
    """[groups, d] the means of [n, d] codes, where `of_row` [n] numbers the groups without gaps."""
    members = sparse.csr_array((np.ones(len(codes), np.float32), (of_row, np.arange(len(codes)))))
    return members @ codes / np.bincount(of_row)[:, None]


def fit_geometry(codes: np.ndarray, of_row: np.ndarray, new: np.ndarray, candidates: Candidates) -> Geometry:
    """Fit [n, d] codes of unit length, where `of_row` [n] holds each one's trained candidate.

    new: the unlabelled codes. They only choose which directions of wide codes are kept.
    """
    rows, width = codes.shape
    counts = np.bincount(of_row)
    centre = codes.mean(axis=0, dtype=np.float64).astype(np.float32)
    residuals = codes - centre
    means = group_means(residuals, of_row)
    residuals -= means.astype(np.float32)[of_row]

    trained = candidates.one_hots[: candidates.trained_count].toarray().astype(np.float64)
    span = linalg.orth(trained)
    offsets = means - span @ (span.T @ means)
    free_offsets = len(means) - span.shape[1]
    if free_offsets:
        offset_covariance = offsets.T @ offsets / free_offsets
    else:
        offset_covariance = _ASSUMED_OFFSETS * np.cov(means.T).reshape(width, width)

    # With one row for each combination, noise cannot be told from offsets. They count as one more row.
    free_rows = rows - len(means) + 1
    within = (residuals.T @ residuals).astype(np.float64) / free_rows
    noise_variance = (np.trace(within) + np.trace(offset_covariance) / free_rows) / width
    scarcity = width / (width + free_rows)
    ridge = max(NOISE_RIDGE, _SCARCE_RIDGE * scarcity**2) * noise_variance
    ridge += _LEAST_NOISE * means.var(axis=0).mean()
    offset_variances, basis = linalg.eigh(offset_covariance, within + ridge * np.eye(width))

    interaction = np.nan
    if free_offsets:
        fitted_noise = width - ridge * np.square(basis).sum()  # the trace of `within`, once whitened
        offset_variances *= _real_share(offset_variances.sum(), fitted_noise, free_rows, counts)
        interaction = float(offset_variances.sum() / (means @ basis).var(axis=0, ddof=1).sum())
    isotropic = offset_variances.mean()

    directions = max(FEWEST_DIRECTIONS, 2 * trained.shape[1])
    if width > directions and len(new):
        sample = whiten(new[:: 1 + len(new) // _ROWS_FOR_DIRECTIONS], centre, basis.astype(np.float32))
        kept = _spread_directions(sample, means @ basis, directions)
        offset_variances, rotation = np.linalg.eigh(kept.T * offset_variances @ kept)
        basis = basis @ (kept @ rotation)

    # A few combinations cannot show every direction that an offset may take
    offset_variances = (offset_variances + isotropic) / 2
    return Geometry(
        centre,
        basis.astype(np.float32),
        offset_variances.clip(_LEAST_OFFSET).astype(np.float32),
        (means @ basis).astype(np.float32),
        counts,
        interaction,
    )


def _real_share(offset_variance: float, fitted_noise: float, free_rows: int, counts: np.ndarray) -> float:
    """How much of the offsets' total variance is more than the error of means of so few rows.

    Left in, that error would let untrained combinations fit the noise of wide codes, and draw trained rows.
    """
    # Whitening was fitted to the labelled rows' noise, and shrinks other noise less, as Sherman and
    # Morrison's formula for leaving out a row shows.
    noise = fitted_noise / (1 - fitted_noise / free_rows)
    error_of_means = noise * np.mean(1 / counts)
    return float(np.clip(1 - error_of_means / max(offset_variance, 1e-12), _LEAST_REAL_SHARE, 1))


def _spread_directions(new: np.ndarray, trained_means: np.ndarray, count: int) -> np.ndarray:
    """[d, count] the directions in which whitened codes vary most. Most others hold nothing but noise."""
    spread = new.T @ new / len(new) + trained_means.T @ trained_means / len(trained_means)
    return np.linalg.eigh(spread)[1][:, -count:]


def additive_fit(one_hots: sparse.csr_array, means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[c, d] the weighted least-squares fit of one effect for each value to the means of c combinations."""
    weighted = one_hots.T.multiply(weights).tocsr()
    gram = (weighted @ one_hots).toarray() + _EFFECT_RIDGE * np.eye(one_hots.shape[1])
    effects = np.linalg.solve(gram, weighted @ means)
    return one_hots @ effects.astype(np.float32)
