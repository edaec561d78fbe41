"""Step 3: where the model's answer and the decoder's reading differ, choose one.

A model that has learnt which values go together errs one way: it gives a common combination for a row of an
uncommon one. If it differs from the reading about as often in other ways, it may be the better judge.
"""

from dataclasses import dataclass

import numpy as np

from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.decoder import Decoded
from repdiag.diagnostics.adaptation.inputs import Values

_CHANCE_DISPUTES = 3  # in one combination


@dataclass(frozen=True, eq=False)
class Habits:
    """How the model errs, as far as the new rows show.

    favours_common: whether it gives a common combination for an uncommon reading in two disputes of three.
    weak: [c] the candidates where it differs from the reading over twice as often as the reading is wrong.
    """

    favours_common: bool
    weak: np.ndarray


def against_habit(decoded: Decoded, answers: Values, candidates: Candidates) -> np.ndarray:
    """[n] the disputes that a liking for common combinations cannot explain."""
    contrary = decoded.disputed & (decoded.answer_novelty >= candidates.novelty[decoded.likeliest].clip(1))
    if len(answers.factors) < len(candidates.factors):  # then only the reading tells common from uncommon
        contrary &= candidates.common[decoded.likeliest]
    return contrary


def find_habits(decoded: Decoded, answers: Values, candidates: Candidates, error: float) -> Habits:
    """The model's habits on these rows. error: the share of readings of trained rows that are wrong."""
    contrary = against_habit(decoded, answers, candidates)
    habitual = decoded.disputed & ~contrary & ~candidates.common[decoded.likeliest]

    rows = np.bincount(decoded.likeliest, minlength=len(candidates))
    disputed_rows = np.bincount(decoded.likeliest[decoded.disputed], minlength=len(candidates))
    weak = disputed_rows > 2 * error * rows + _CHANCE_DISPUTES
    return Habits(bool(habitual.sum() >= 2 * contrary.sum()), weak)


def replaced_answers(
    decoded: Decoded, answers: Values, candidates: Candidates, habits: Habits, *, all_new: bool = False
) -> np.ndarray:
    """[n] the rows where the reading takes the place of the model's answer."""
    replaced = (~candidates.common | habits.weak)[decoded.likeliest] & habits.favours_common
    cannot_be_right = answers.untrained | (all_new & (decoded.answer_novelty < 2))
    return (replaced | cannot_be_right) & decoded.disputed
