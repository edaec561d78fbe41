"""One number for each row of a run: the `score` argument of `interchange` and `causal_he`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from repdiag.core.arrays import as_numbers
from repdiag.core.errors import InputError, require_choice
from repdiag.instrument.interventions.decisions import NEXT_TOKEN
from repdiag.instrument.interventions.patching import Patcher, count_by_row
from repdiag.instrument.runner import Head, Outputs

Score = Callable[[Any], Any]


class Scorer:
    """Scores runs on a patcher's inputs: by the user's function, or by agreement with a reference run.

    Agreement is the share of a row's decisions, over all heads, that equal the reference's. Each run has its
    own padding and its own last token. Warnings go to the patcher's.
    """

    def __init__(self, score: Score | str | None, patcher: Patcher, reference: Outputs) -> None:
        self._score = score
        self._patcher = patcher
        if callable(score):
            patcher.check_padding_is_unread("score", lambda outputs: self._by_function(score, outputs))
            return
        if score is not None:
            require_choice("score", score, [NEXT_TOKEN])
        if not reference.heads:
            raise InputError(
                f"The model's output is not [{len(patcher)}, ..., classes] logits, so pass score= as well."
            )
        self._reference = self._heads(reference)
        patcher.warnings += [f"{sentence} To choose, pass score=." for sentence in reference.head_warnings]
        if any(head.real.ndim == 2 and head.real.shape[1] > 1 for head in self._reference):
            patcher.warnings.append(
                "The default score is a mean over all positions, so even a full change of the next token "
                'moves it little. For a language model, pass score="next_token".'
            )

    def __call__(self, outputs: Outputs, run: str) -> np.ndarray:
        """[n] scores. `run` names the run in a warning, as in "On inputs"."""
        if callable(self._score):
            self._patcher.note_nan(outputs.has_nan, run, "Their scores mean nothing.")
            return self._by_function(self._score, outputs)
        self._patcher.note_nan(outputs.has_nan, run, "Such a decision agrees with nothing.")
        return self._agreement(self._heads(outputs))

    def _by_function(self, score: Score, outputs: Outputs) -> np.ndarray:
        scores = as_numbers(outputs.apply(score), "score's result")
        if scores.shape != (len(self._patcher),):
            raise InputError(
                f"score must return one number for each of the {len(self._patcher)} rows, but returned the "
                f"shape {scores.shape}."
            )
        return scores.astype(np.float64)

    def _heads(self, outputs: Outputs) -> list[Head]:
        if self._score == NEXT_TOKEN:
            return [head.at_last_token() for head in outputs.heads]
        return list(outputs.heads)

    def _agreement(self, heads: list[Head]) -> np.ndarray:
        shapes = [tuple(head.real.shape) for head in heads]
        reference_shapes = [tuple(head.real.shape) for head in self._reference]
        if shapes != reference_shapes:
            raise InputError(
                f"The runs' decisions have the shapes {shapes} and {reference_shapes}, so they cannot be "
                'compared one by one. Pass score="next_token", or a function.'
            )
        agreeing = np.zeros(len(self._patcher))
        compared = np.zeros(len(self._patcher))
        for head, reference in zip(heads, self._reference, strict=True):
            in_both = head.real & reference.real
            is_same = (head.decisions == reference.decisions) & ~head.undecided
            agreeing += count_by_row(is_same & in_both)
            compared += count_by_row(in_both)
            if (head.real != reference.real).any():
                self._patcher.warnings.append(
                    "Some rows and their sources differ in length, so the default score compares only the "
                    'positions that both have. score="next_token" compares the last token of each.'
                )
        return agreeing / np.maximum(compared, 1)
