"""Step 3: from each row's posterior to its answer, and to the chance that the model's answer is right."""

from dataclasses import dataclass

import numpy as np

from repdiag.diagnostics.adaptation.decoder import Decoder
from repdiag.diagnostics.adaptation.inputs import Values
from repdiag.diagnostics.adaptation.softmax import softmax

_RULED_OUT = -1e30  # a logit; minus infinity would give NaN odds


@dataclass(frozen=True, eq=False)
class Decoded:
    """What a decoder makes of n rows.

    cells: [n, k] the adapted answers, as positions among each factor's values.
    likeliest: [n] the candidate with the highest posterior.
    p_new: [n] the probability of an untrained combination. new_odds: [n] its log odds, which do not saturate.
    p_model: [n] the probability that the model's answer is right; NaN without answers.
    changed: [n] whether the adapted answer differs from the model's.
    rows, right_rows: [c] each candidate's expected number of rows, and of those that the model gets right.
    """

    cells: np.ndarray
    likeliest: np.ndarray
    p_new: np.ndarray
    new_odds: np.ndarray
    p_model: np.ndarray
    changed: np.ndarray
    rows: np.ndarray
    right_rows: np.ndarray

    @property
    def taken_for_new(self) -> np.ndarray:
        """[n] the rows that are likelier of an untrained combination than of a trained one."""
        return self.new_odds > 0


def decode(
    decoder: Decoder, codes: np.ndarray, answers: Values | None = None, *, all_new: bool = False
) -> Decoded:
    """Answer [n, d] codes of unit length.

    A row that is likelier trained than new keeps the model's answer. Any other gets its likeliest candidate.

    all_new: whether the rows are known to be of untrained combinations, so that no other is a candidate.
    """
    candidates = decoder.candidates
    trained = candidates.trained_count
    likeliest = np.zeros(len(codes), int)
    new_odds = np.full(len(codes), -np.inf)
    p_model = np.full(len(codes), np.nan)
    rows, right_rows = np.zeros((2, len(candidates)))
    for piece, logits in decoder.logits(codes):
        if all_new:
            logits[:trained] = _RULED_OUT
        posterior, _ = softmax(logits)
        likeliest[piece] = logits.argmax(axis=0)
        rows += posterior.sum(axis=1)
        if len(candidates) > trained:
            new_odds[piece] = softmax(logits[trained:])[1] - softmax(logits[:trained])[1]
        if answers is not None:
            for factor, answered in zip(answers.factors, answers.positions[piece].T, strict=True):
                posterior *= candidates.cells[:, [factor]] == answered
            p_model[piece] = posterior.sum(axis=0).clip(0, 1)
            right_rows += posterior.sum(axis=1)

    cells = candidates.cells[likeliest]
    changed = np.zeros(len(codes), bool)
    if answers is not None:
        keeps = (new_odds <= 0) & ~answers.untrained
        cells[np.ix_(keeps, answers.factors)] = answers.positions[keeps]
        changed = (cells[:, answers.factors] != answers.positions).any(axis=1)
    p_new = (1 + np.tanh(new_odds / 2)) / 2
    return Decoded(cells, likeliest, p_new, new_odds, p_model, changed, rows, right_rows)
