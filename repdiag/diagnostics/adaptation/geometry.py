"""What the labelled rows say about the shape of the codes.

A row is its combination's mean plus noise. That mean is an additive prediction, the sum of one effect for
each value, plus an *offset* of the combination's own. These are HE's floor and interaction, as matrices.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.row_slices import row_slices
from repdiag.diagnostics.factors.determined import gram
from repdiag.diagnostics.threads import threads_for

_NOISE_RIDGE = 0.02  # of the noise's mean variance, added in every direction
_SCARCE_RIDGE = 0.15  # the same, where there are far fewer rows than columns
_LEAST_NOISE = 1e-4  # as a share of the codes' variance, for codes without any
_ASSUMED_OFFSETS = 0.1  # as a share of the variance between means, where the split cannot show them
_LEAST_REAL_SHARE = 0.02
_LEAST_OFFSET = 1e-3  # in units of the noise's variance
_FEWEST_DIRECTIONS = 128  # wider codes keep this many, or two for each value if that is more
_ROWS_FOR_DIRECTIONS = 8000
_EFFECT_RIDGE = 1e-3  # makes the additive fit unique, even where the split does not determine it
_MOST_LEFT_OUT, _ROWS_EACH = 60, 30  # combinations, and rows of each


class Labelled:
    """Labelled rows, where `of_row` [n] holds each one's trained candidate.

    Args:
        codes: [n, d] of unit length. The array is taken over, to spare a copy.

    Attributes:
        centre, centred: [d] their mean, and [n, d] the codes less that.
        counts, means: [t] each trained combination's rows, and [t, d] the mean of their centred codes.
        scatter: [d, d] RᵀR, for the rows' residuals R from those means.
    """

    def __init__(self, codes: np.ndarray, of_row: np.ndarray, candidates: Candidates) -> None:
        self.of_row, self.candidates, self.counts = of_row, candidates, np.bincount(of_row)
        self.centre = codes.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.centred = np.subtract(codes, self.centre, out=codes)
        self.means = group_means(self.centred, of_row)
        self.scatter = np.zeros((codes.shape[1],) * 2)
        for piece in row_slices(len(codes), _FEWEST_DIRECTIONS):
            residuals = self.centred[piece] - self.means.astype(np.float32)[of_row[piece]]
            self.scatter += residuals.T @ residuals

    def codes(self, rows: np.ndarray) -> np.ndarray:
        """Those of some rows, as they were given."""
        return self.centred[rows] + self.centre


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The centre [d] and basis [d, e] in which the noise has unit variance, and offsets are uncorrelated."""

    centre: np.ndarray
    basis: np.ndarray

    def whiten(self, codes: np.ndarray) -> np.ndarray:
        """[n, d] codes in these coordinates."""
        return codes @ self.basis - self.centre @ self.basis


@dataclass(frozen=True, eq=False)
class Geometry(Coordinates):
    """The labelled rows in their coordinates.

    offset_variances: [e] the variance of a combination's offset along each.
    means: [t, e] each trained combination's mean there. counts: [t] its labelled rows.
    interaction: the offsets' share of the variance between those means. NaN if the split cannot show it.
    """

    offset_variances: np.ndarray
    means: np.ndarray
    counts: np.ndarray
    interaction: float


def whitening(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """The upper triangular B for which Bᵀ (covariance + ridge I) B is I. It overwrites `covariance`."""
    covariance[np.diag_indices_from(covariance)] += ridge
    upper = linalg.cholesky(covariance.T, overwrite_a=True, check_finite=False)
    return linalg.lapack.dtrtri(upper, overwrite_c=True)[0]


def group_means(codes: np.ndarray, of_row: np.ndarray) -> np.ndarray:
    """[groups, d] the means of [n, d] codes, where `of_row` [n] numbers the groups without gaps."""
    members = sparse.csr_array((np.ones(len(codes), np.float32), (of_row, np.arange(len(codes)))))
    return members @ codes / np.bincount(of_row)[:, None]


def fit_geometry(labelled: Labelled, new: np.ndarray) -> Geometry:
    """new: the unlabelled codes. They only choose which directions of wide codes are kept."""
    (rows, width), means, candidates = labelled.centred.shape, labelled.means, labelled.candidates
    span = linalg.orth(candidates.one_hots[: len(means)].toarray().astype(np.float64))
    # The offsets are scaled so that OᵀO is their covariance
    if free_offsets := len(means) - span.shape[1]:
        offsets = (means - span @ (span.T @ means)) / np.sqrt(free_offsets)
    else:
        offsets = (means - means.mean(axis=0)) * np.sqrt(_ASSUMED_OFFSETS / (len(means) - 1))

    # With one row for each combination, noise cannot be told from offsets. They count as one more row.
    free_rows = rows - len(means) + 1
    noise_variance = (np.trace(labelled.scatter) + np.square(offsets).sum()) / free_rows / width
    scarcity = width / (width + free_rows)
    ridge = max(_NOISE_RIDGE, _SCARCE_RIDGE * scarcity**2) * noise_variance
    ridge += _LEAST_NOISE * means.var(axis=0).mean()
    basis = whitening(labelled.scatter / free_rows, ridge)
    offsets, means = offsets @ basis, means @ basis

    interaction = np.nan
    if free_offsets:
        fitted_noise = width - ridge * np.square(basis).sum()  # the noise's total variance, once whitened
        offsets *= np.sqrt(_real_share(np.square(offsets).sum(), fitted_noise, free_rows, labelled.counts))
        interaction = float(np.square(offsets).sum() / means.var(axis=0, ddof=1).sum())
    isotropic = np.square(offsets).sum() / width

    directions = max(_FEWEST_DIRECTIONS, 2 * sum(candidates.sizes))
    if width > directions and len(new):
        kept = _spread_directions(new, labelled.centre, basis, means, directions)
        offsets, basis = offsets @ kept, basis @ kept
    offset_variances, rotation = np.linalg.eigh(offsets.T @ offsets)
    basis = basis @ rotation

    # A few combinations cannot show every direction that an offset may take
    offset_variances = ((offset_variances + isotropic) / 2).clip(_LEAST_OFFSET)
    means = (labelled.means @ basis).astype(np.float32)
    basis, offset_variances = basis.astype(np.float32), offset_variances.astype(np.float32)
    return Geometry(labelled.centre, basis, offset_variances, means, labelled.counts, interaction)


def _real_share(offset_variance: float, fitted_noise: float, free_rows: int, counts: np.ndarray) -> float:
    """How much of the offsets' total variance is more than the error of means of so few rows.

    Left in, that error would let untrained combinations fit the noise of wide codes, and draw trained rows.
    """
    # Whitening was fitted to the labelled rows' noise, and shrinks other noise less, as Sherman and
    # Morrison's formula for leaving out a row shows.
    noise = fitted_noise / (1 - fitted_noise / free_rows)
    error_of_means = noise * np.mean(1 / counts)
    return float(np.clip(1 - error_of_means / max(offset_variance, 1e-12), _LEAST_REAL_SHARE, 1))


def _spread_directions(
    new: np.ndarray, centre: np.ndarray, basis: np.ndarray, means: np.ndarray, count: int
) -> np.ndarray:
    """[d, count] the whitened directions in which new rows and trained means vary most. The rest is noise."""
    sample, triangle = new[:: 1 + len(new) // _ROWS_FOR_DIRECTIONS], basis.astype(np.float32)
    spread = linalg.blas.ssyrk(1 / len(means), means, trans=True, lower=True)
    for piece in row_slices(len(sample), count):
        whitened = linalg.blas.strmm(1, triangle, (sample[piece] - centre).T, trans_a=True, overwrite_b=True)
        spread = linalg.blas.ssyrk(1 / len(sample), whitened, 1, spread, lower=True, overwrite_c=True)
    return linalg.eigh(spread, subset_by_index=(len(spread) - count, len(spread) - 1), overwrite_a=True)[1]


def additive_fit(candidates: Candidates, means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[c, e] the weighted least-squares fit of one effect for each value to the candidates' means."""
    ones = candidates.one_hots
    ridged = gram(candidates.cells, candidates.sizes, weights) + _EFFECT_RIDGE * np.eye(ones.shape[1])
    with threads_for(ridged.size):
        effects = np.linalg.solve(ridged, ones.multiply(weights[:, None]).T @ means)
    return ones @ effects.astype(np.float32)


def left_out_accuracy(labelled: Labelled, geometry: Geometry, seed: int) -> float:
    """A test of additivity: how often a trained combination is recognised from the others' additive fit.

    Each is left out in turn, and its rows go to the nearest candidate: to the mean of another trained one,
    or to an additive prediction. NaN if no trained combination is determined by the others.
    """
    rng, ones = np.random.default_rng(seed), labelled.candidates.one_hots
    trained = ones[: len(geometry.means)].toarray().astype(np.float64)
    solver = np.linalg.pinv(trained.T @ trained, 1e-10, hermitian=True) @ trained.T  # from means to effects
    leverages = np.einsum("tv,vt->t", trained, solver)

    scale = 1 / np.sqrt(1 + geometry.offset_variances)
    means = geometry.means * scale
    predictions = ones @ (solver @ means).astype(np.float32)
    places = np.vstack([means, predictions[len(means) :]])
    squared_lengths = np.square(places).sum(axis=1)
    shares = []
    for combination in rng.permutation(np.flatnonzero(leverages < 1 - 1e-6))[:_MOST_LEFT_OUT]:
        # Least squares has a closed form for the fit without one point: each place moves along the offset
        offset = (means[combination] - predictions[combination]) / (1 - leverages[combination])
        moves = ones @ solver[:, combination]
        moves[: len(means)] = np.arange(len(means)) == combination

        rows = rng.permutation(np.flatnonzero(labelled.of_row == combination))[:_ROWS_EACH]
        codes = labelled.centred[rows] @ geometry.basis * scale
        along_offset = (codes @ offset)[:, None] - places @ offset.astype(np.float32)
        by_moving = moves * (2 * along_offset + moves * (offset @ offset))
        distances = squared_lengths - 2 * codes @ places.T + by_moving
        shares.append(np.mean(distances.argmin(axis=1) == combination))
    return float(np.mean(shares)) if shares else np.nan
