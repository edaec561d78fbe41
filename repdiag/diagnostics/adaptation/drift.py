"""Drift: new rows that lie elsewhere than labelled rows of the same combinations.

A shift that all rows share is measured and removed. What is left of drift is only measured.
"""

from dataclasses import dataclass, replace

import numpy as np

from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.decoder import Decoder
from repdiag.diagnostics.adaptation.geometry import Coordinates, Geometry, additive_fit, group_means
from repdiag.diagnostics.adaptation.inputs import Values, unit_rows
from repdiag.diagnostics.adaptation.row_slices import row_slices
from repdiag.diagnostics.adaptation.spies import Yardstick, excess_rows

_MOST_ROWS = 2000  # to measure a shift on
FEWEST_ROWS = 20  # to show drift
_FEWEST_COMBINATIONS = 3  # fewer could be new combinations, each beside a trained one
_ONE_VALUE = 0.9  # of the rows
_CLOSER = 0.9  # a real shift takes the rows' squared distance from the candidates below this share of it
_STRAYED = 2  # times the variance between combinations: as far as two unrelated ones lie apart


@dataclass(frozen=True, eq=False)
class Landmarks(Coordinates):
    """Where the labelled rows say that each candidate's rows should lie.

    code_means: [t, width] each trained combination's mean code, as the user gave them.
    offset_variances: as in `Geometry`.
    places: [c, e] in the coordinates, a trained one's mean, or an untrained one's additive prediction.
    """

    code_means: np.ndarray
    offset_variances: np.ndarray
    places: np.ndarray

    def nearest(self, codes: np.ndarray, components: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """For [n, width] codes, [n] the nearest candidate and [n] the squared distance to it."""
        scale = 1 / np.sqrt(1 + self.offset_variances)
        places = self.places * scale
        squared_lengths = np.square(places).sum(axis=1)
        nearest, distances = np.zeros(len(codes), int), np.zeros(len(codes))
        for piece in row_slices(len(codes), len(places)):
            rows = self.whiten(unit_rows(codes[piece], components)) * scale
            nearest[piece] = (squared_lengths - 2 * rows @ places.T).argmin(axis=1)
            distances[piece] = np.square(rows - places[nearest[piece]]).sum(axis=1)
        return nearest, distances


def find_landmarks(
    codes: np.ndarray, of_row: np.ndarray, geometry: Geometry, candidates: Candidates
) -> Landmarks:
    """The landmarks of [n, width] labelled codes, whose candidates are `of_row`."""
    trained = candidates.trained_count
    places = np.zeros((len(candidates), geometry.means.shape[1]), np.float32)
    places[:trained] = geometry.means
    places = additive_fit(candidates, places, candidates.trained.astype(np.float32))
    places[:trained] = geometry.means
    code_means = group_means(codes, of_row).astype(np.float32)
    return Landmarks(geometry.centre, geometry.basis, code_means, geometry.offset_variances, places)


def find_shift(
    codes: np.ndarray,
    answers: Values | None,
    landmarks: Landmarks,
    components: np.ndarray | None,
    candidates: Candidates,
) -> np.ndarray | None:
    """[width] the shift that new codes [n, width] share, or None if taking one off brings them no closer.

    It is the median, over trained combinations, of the difference between new and labelled rows. The model's
    answers say at first which rows are whose, and then the nearest candidate does.
    """
    if len(codes) < FEWEST_ROWS:
        return None
    rows = np.random.default_rng(0).permutation(len(codes))[:_MOST_ROWS]
    sample = codes[rows].astype(np.float32)
    shift = sample.mean(axis=0) - landmarks.code_means.mean(axis=0)
    if answers is not None:
        differences = _differences_by_answer(sample, answers.of(rows), landmarks, candidates)
        shift = np.median(differences or [shift], axis=0)

    for _ in range(2):
        nearest, _ = landmarks.nearest(sample - shift, components)
        is_trained = nearest < candidates.trained_count
        combinations, of_row = np.unique(nearest[is_trained], return_inverse=True)
        if len(combinations) < _FEWEST_COMBINATIONS:
            return None
        means = group_means(sample[is_trained], of_row)
        shift = np.median(means - landmarks.code_means[combinations], axis=0)

    # If the rows share a value, the shift could be the step from that value to another, in new combinations
    for values in candidates.cells[nearest].T:
        if np.bincount(values).max() > _ONE_VALUE * len(values):
            return None
    before = np.median(landmarks.nearest(sample, components)[1])
    after = np.median(landmarks.nearest(sample - shift, components)[1])
    return shift.astype(np.float32) if after < _CLOSER * before else None


def _differences_by_answer(
    codes: np.ndarray, answers: Values, landmarks: Landmarks, candidates: Candidates
) -> list[np.ndarray]:
    """For each answer that fits trained combinations, the mean code of its rows less that of theirs."""
    distinct, of_row = np.unique(answers.positions, axis=0, return_inverse=True)
    fits = candidates.fitting(answers.factors, distinct)[: candidates.trained_count]
    differences = []
    for mean, own in zip(group_means(codes, of_row.ravel()), fits.T, strict=True):
        if own.any():
            differences.append(mean - landmarks.code_means[own].mean(axis=0))
    return differences


@dataclass(frozen=True)
class Signs:
    """What a batch of rows shows of drift, and how much of it adapting would change. Shares are of all rows.

    common_shift: the squared length of the shift that all rows share, beyond what noise and the offsets of
        untrained combinations explain, over the variance between combinations.
    far_share: the rows far from their candidates.
    unfamiliar_share, unfamiliar_error: the rows that only pass for common ones, and its standard error.
    rare_share: the rows that are read as rare combinations.
    changed_after_shift: `changed_share` if a shift was removed, or else 0.
    """

    common_shift: float = 0.0
    far_share: float = 0.0
    unfamiliar_share: float = 0.0
    unfamiliar_error: float = 0.0
    changed_share: float = 0.0
    rare_share: float = 0.0
    changed_after_shift: float = 0.0

    @property
    def hidden_share(self) -> float:
        """`unfamiliar_share`, or 0 if chance could give as many, since it is within two standard errors."""
        return self.unfamiliar_share if self.unfamiliar_share > 2 * self.unfamiliar_error else 0.0

    def beyond(self, accepted: "Signs") -> "Signs":
        """These signs of drift, less those of rows on which adapting was found to be safe."""
        names = ("common_shift", "far_share", "unfamiliar_share", "changed_after_shift")
        excess = {name: getattr(self, name) - max(getattr(accepted, name), 0) for name in names}
        return replace(self, **excess)


def measure_drift(
    codes: np.ndarray,
    likeliest: np.ndarray,
    decoder: Decoder,
    landmarks: Landmarks,
    yardstick: Yardstick | None,
) -> tuple[Signs, np.ndarray, np.ndarray]:
    """Where [n, d] codes of unit length lie, against where their likeliest candidates should.

    Returns the signs; [n] the rows that are far from their candidate's fitted mean; and [n] those for which
    that mean had to move so far that the candidate's values no longer say where it lies.
    """
    candidates = decoder.candidates
    places, trained = landmarks.places, candidates.trained_count
    # A prediction misses by the combination's own offset, and by about as much again for the others'
    miss_variances = 2 * landmarks.offset_variances
    if decoder.mixture is None:
        fitted, variances = places, 1 + np.outer(~candidates.trained, miss_variances)
    else:
        fitted, variances = decoder.mixture.means, decoder.mixture.variances

    distances = np.zeros(len(codes))
    total_shift = np.zeros(places.shape[1])
    for piece in row_slices(*codes.shape):
        whitened = landmarks.whiten(codes[piece])
        own = likeliest[piece]
        total_shift += (whitened - places[own]).sum(axis=0)
        distances[piece] = np.sqrt((np.square(whitened - fitted[own]) / variances[own]).sum(axis=1))

    shares = np.bincount(likeliest, minlength=len(candidates)) / len(codes)
    of_means = (np.square(shares[:trained]) / candidates.counts).sum()
    from_noise = np.square(distances).mean() * (1 / len(codes) + of_means)
    from_offsets = miss_variances.sum() * np.square(shares[trained:]).sum()
    squared_shift = np.square(total_shift / len(codes)).sum() - from_noise - from_offsets

    variance_between = places[:trained].var(axis=0).sum()
    strayed = np.square(fitted - places).sum(axis=1) > _STRAYED * variance_between
    strayed &= candidates.determined
    common_shift = float(max(squared_shift, 0) / variance_between)
    signs = Signs(common_shift, rare_share=candidates.rare[likeliest].mean())
    is_far = np.zeros(len(codes), bool)
    if yardstick is not None:
        is_far = distances > yardstick.far
        excess, variance = excess_rows(distances[candidates.common[likeliest]], yardstick.distances)
        share, error = excess / len(codes), np.sqrt(variance) / len(codes)
        signs = replace(signs, far_share=is_far.mean(), unfamiliar_share=share, unfamiliar_error=error)
    return signs if len(codes) >= FEWEST_ROWS else Signs(), is_far, strayed[likeliest]
