"""The decoder: steps 1 and 2 together, from a row's code to a probability for each candidate."""

from dataclasses import dataclass

import numpy as np

from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.classifier import AdditiveClassifier, fit_classifier
from repdiag.diagnostics.adaptation.geometry import Geometry, Labelled, fit_geometry
from repdiag.diagnostics.adaptation.inputs import Values
from repdiag.diagnostics.adaptation.mixture import Mixture, fit_mixture
from repdiag.diagnostics.adaptation.row_slices import row_slices, softmax
from repdiag.diagnostics.threads import mapping_over, threads_for

_RULED_OUT = -1e30  # a logit; minus infinity would give NaN


@dataclass(frozen=True, eq=False)
class Decoder:
    """A fitted classifier and, if there were new rows to learn from, a mixture.

    handicaps: [c] amounts that are taken off the candidates' logits.
    """

    candidates: Candidates
    classifier: AdditiveClassifier
    mixture: Mixture | None
    handicaps: np.ndarray

    def logits(self, codes: np.ndarray, *, all_new: bool = False) -> np.ndarray:
        """[candidates, n], for a slice of codes of unit length.

        all_new: whether the rows are known to be of untrained combinations, so that no other is a candidate.
        """
        logits = self.classifier.logits(self.classifier.value_scores(codes), self.candidates)
        if self.mixture is not None:
            logits = self.mixture.logits(self.mixture.whiten(codes), logits)
        logits -= self.handicaps[:, None]
        if all_new:
            self.candidates.require_untrained()
            logits[: self.candidates.trained_count] = _RULED_OUT
        return logits


def fit_decoder(labelled: Labelled, new: np.ndarray, geometry: Geometry) -> tuple[Decoder, np.ndarray]:
    """Fit the labelled rows and [n, d] new codes. Also returns [c] each candidate's expected new rows."""
    classifier, candidates = fit_classifier(labelled), labelled.candidates
    zeros = np.zeros(len(candidates), np.float32)
    mixture, rows = fit_mixture(new, classifier, geometry, candidates) if len(new) else (None, zeros)
    return Decoder(candidates, classifier, mixture, zeros), rows


def refit(labelled: Labelled, unlabelled: np.ndarray) -> Decoder:
    """A decoder for some of the rows, with a geometry of its own."""
    with threads_for(labelled.scatter.size):
        geometry = fit_geometry(labelled, unlabelled)
    return fit_decoder(labelled, unlabelled, geometry)[0]


@dataclass(frozen=True, eq=False)
class Decoded:
    """What a decoder makes of n rows.

    likeliest: [n] the candidate with the highest posterior, which is the row's *reading*.
    lead: [n] how far its logit is above the best common candidate's.
    p_new: [n] the probability of an untrained combination.
    p_model: [n] the probability that the model's answer is right; NaN without answers.
    disputed: [n] whether that answer differs from the reading.
    answer_novelty: [n] the highest `novelty` of any candidate that the model's answer fits, or 0.
    rows, right_rows: [c] each candidate's expected number of rows, and of those that the model gets right.
    """

    likeliest: np.ndarray
    lead: np.ndarray
    p_new: np.ndarray
    p_model: np.ndarray
    disputed: np.ndarray
    answer_novelty: np.ndarray
    rows: np.ndarray
    right_rows: np.ndarray

    @classmethod
    def joined(cls, pieces: list["Decoded"]) -> "Decoded":
        """The rows of several pieces, one after another."""
        fields = {}
        for name in vars(pieces[0]):
            arrays = [getattr(piece, name) for piece in pieces]
            fields[name] = np.sum(arrays, axis=0) if name.endswith("rows") else np.concatenate(arrays)
        return cls(**fields)


def decode(
    decoder: Decoder, codes: np.ndarray, answers: Values | None = None, *, all_new: bool = False
) -> Decoded:
    """Read [n, d] codes of unit length."""
    candidates = decoder.candidates
    likeliest = np.zeros(len(codes), int)
    lead, p_new, p_model = np.full((3, len(codes)), np.nan)
    disputed, answer_novelty = np.zeros(len(codes), bool), np.zeros(len(codes), np.int8)

    def read(piece: slice) -> np.ndarray:
        """Fill in these rows, and return their part of `rows` and `right_rows`."""
        logits = decoder.logits(codes[piece], all_new=all_new)
        posterior, _ = softmax(logits)
        highest = logits.max(axis=0)
        likeliest[piece] = (logits == highest).argmax(axis=0)  # argmax copies its array, so keep that small
        lead[piece] = highest - logits[candidates.common].max(axis=0)
        p_new[piece] = 1 - posterior[: candidates.trained_count].sum(axis=0) / posterior.sum(axis=0)
        rows = posterior.sum(axis=1)
        if answers is None:
            return np.stack([rows, np.zeros_like(rows)])
        fits = candidates.fitting(answers.factors, answers.positions[piece])
        disputed[piece] = ~fits[likeliest[piece], np.arange(fits.shape[1])]
        answer_novelty[piece] = (fits * candidates.novelty[:, None]).max(axis=0)
        posterior *= fits
        p_model[piece] = posterior.sum(axis=0).clip(0, 1)
        return np.stack([rows, posterior.sum(axis=1)])

    with mapping_over(row_slices(len(codes), len(candidates))) as mapped:
        rows, right_rows = sum(mapped(read), np.zeros((2, len(candidates))))
    return Decoded(likeliest, lead, p_new.clip(0, 1), p_model, disputed, answer_novelty, rows, right_rows)
