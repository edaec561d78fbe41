"""Patch and score: one number for each row of a run, for `forecast`, `causal_he` and `interchange`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from repdiag.core.arrays import as_numbers
from repdiag.core.errors import InputError, require_choice
from repdiag.instrument.interventions.decisions import NEXT_TOKEN, DecisionReader, Decisions
from repdiag.instrument.interventions.patching import Patcher
from repdiag.instrument.runner import Keep, Outputs

Score = Callable[[Any], Any]


class Scorer:
    """Scores runs on a patcher's inputs. Warnings go to the patcher's.

    Args:
        score: a user's function of the output. Or a reader of decisions: a row's score is then the share of
            them that are the `reference`'s.
    """

    def __init__(self, patcher: Patcher, score: Score | DecisionReader, reference: Decisions | None) -> None:
        self._patcher, self._score, self._reference = patcher, score, reference
        self._needs_output = score.needs_output if isinstance(score, DecisionReader) else True

    def __call__(self, outputs: Outputs, run: str) -> np.ndarray:
        """[n] scores. `run` names the run in a warning, as in "On inputs"."""
        if self._reference is None:
            self._patcher.note_nan(outputs.has_nan, run, "Their scores mean nothing.")
            return row_scores(self._score, outputs, len(self._patcher))
        decisions = self._score(outputs)
        self._patcher.note_nan(decisions.has_nan, run)
        agreement = decisions.agreement(self._reference)
        if (decisions.real != self._reference.real).any():
            self._patcher.warnings.append(
                "Some rows and their sources differ in length, so the default score compares only the "
                'positions that both have. score="next_token" compares the last token of each.'
            )
        return agreement

    def patched(
        self, rows: np.ndarray, wholes: np.ndarray, run: str, keep: Keep = False
    ) -> tuple[np.ndarray, Outputs]:
        """The [n] scores and the outputs, when the `rows` of a mask have these codes as their whole."""
        outputs = self._patcher.run_with_wholes(rows, wholes, self._needs_output or keep)
        return self(outputs, run), outputs


def read_score(score: Score | str | None, patcher: Patcher, reference: Outputs) -> Scorer:
    """The `score` argument of `interchange` and `causal_he`."""
    if callable(score):
        patcher.check_padding_is_unread("score", lambda outputs: row_scores(score, outputs, len(patcher)))
        return Scorer(patcher, score, None)
    if score is not None:
        require_choice("score", score, [NEXT_TOKEN])
    if not reference.heads:
        raise InputError(
            f"The model's output is not [{len(patcher)}, ..., classes] logits, so pass score= as well."
        )
    patcher.warnings += [f"{sentence} To choose, pass score=." for sentence in reference.head_warnings]
    if score is None and any(head.real.ndim == 2 and head.real.shape[1] > 1 for head in reference.heads):
        patcher.warnings.append(
            "The default score is a mean over all positions, so even a full change of the next token "
            'moves it little. For a language model, pass score="next_token".'
        )
    decide = DecisionReader(score, None, reference)
    return Scorer(patcher, decide, decide(reference))


def row_scores(score: Callable[..., Any], outputs: Outputs, rows: int, *more: Any) -> np.ndarray:
    """What a user's function makes of the output for so many rows, and of any `more` arguments."""
    scores = as_numbers(outputs.apply(lambda output: score(output, *more)), "score's result")
    if scores.shape != (rows,):
        raise InputError(
            f"score must return one number for each of the {rows} rows, but returned shape {scores.shape}."
        )
    return scores.astype(np.float64)
