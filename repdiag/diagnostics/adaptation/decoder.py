"""The decoder: steps 1 and 2 together, from a row's code to a probability for each candidate."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.classifier import AdditiveClassifier, fit_classifier
from repdiag.diagnostics.adaptation.geometry import Geometry, whiten
from repdiag.diagnostics.adaptation.inputs import Values
from repdiag.diagnostics.adaptation.mixture import Mixture, fit_mixture
from repdiag.diagnostics.adaptation.row_slices import row_slices
from repdiag.diagnostics.adaptation.softmax import softmax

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

    def logits(self, codes: np.ndarray, *, all_new: bool = False) -> Iterator[tuple[slice, np.ndarray]]:
        """Slices of [n, d] codes of unit length, each with its [candidates, rows] logits.

        all_new: whether the rows are known to be of untrained combinations, so that no other is a candidate.
        """
        for piece in row_slices(len(codes), len(self.candidates)):
            logits = self.classifier.logits(self.classifier.value_scores(codes[piece]), self.candidates)
            if self.mixture is not None:
                whitened = whiten(codes[piece], self.mixture.centre, self.mixture.basis)
                logits = self.mixture.logits(whitened, logits)
            logits -= self.handicaps[:, None]
            if all_new:
                logits[: self.candidates.trained_count] = _RULED_OUT
            yield piece, logits


def fit_decoder(
    labelled: np.ndarray, of_row: np.ndarray, new: np.ndarray, geometry: Geometry, candidates: Candidates
) -> Decoder:
    """Fit labelled codes, whose candidates are `of_row`, and new codes. Both have unit length."""
    classifier = fit_classifier(labelled, of_row, candidates)
    mixture = None
    if len(new):
        whitened = whiten(new, geometry.centre, geometry.basis)
        mixture = fit_mixture(whitened, classifier.value_scores(new), classifier, geometry, candidates)
    return Decoder(candidates, classifier, mixture, np.zeros(len(candidates), np.float32))


@dataclass(frozen=True, eq=False)
class Decoded:
    """What a decoder makes of n rows.

    likeliest: [n] the candidate with the highest posterior, which is the row's *reading*.
    lead: [n] how far the best uncommon candidate's logit is above the best common one's.
    p_new: [n] the probability of an untrained combination.
    p_model: [n] the probability that the model's answer is right; NaN without answers.
    answer_novelty: [n] the highest `novelty` of any candidate that the model's answer fits, or 0.
    rows, right_rows: [c] each candidate's expected number of rows, and of those that the model gets right.
    """

    likeliest: np.ndarray
    lead: np.ndarray
    p_new: np.ndarray
    p_model: np.ndarray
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
    common = candidates.common
    likeliest = np.zeros(len(codes), int)
    lead, p_new, p_model = np.full((3, len(codes)), np.nan)
    answer_novelty = np.zeros(len(codes), np.int8)
    rows, right_rows = np.zeros((2, len(candidates)))
    for piece, logits in decoder.logits(codes, all_new=all_new):
        posterior, _ = softmax(logits)
        likeliest[piece] = logits.argmax(axis=0)
        lead[piece] = logits[~common].max(axis=0, initial=-np.inf) - logits[common].max(axis=0)
        p_new[piece] = 1 - posterior[: candidates.trained_count].sum(axis=0) / posterior.sum(axis=0)
        rows += posterior.sum(axis=1)
        if answers is not None:
            fits = candidates.fitting(answers.factors, answers.positions[piece])
            answer_novelty[piece] = (fits * candidates.novelty[:, None]).max(axis=0)
            posterior *= fits
            p_model[piece] = posterior.sum(axis=0).clip(0, 1)
            right_rows += posterior.sum(axis=1)
    return Decoded(likeliest, lead, p_new.clip(0, 1), p_model, answer_novelty, rows, right_rows)
