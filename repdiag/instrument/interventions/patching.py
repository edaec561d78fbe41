"""Patch and score: run a model several times with other codes at one site, and give each row a number."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.arrays import ArrayLike, as_matrix, as_numbers, to_numpy
from repdiag.core.errors import InputError, collecting, require_choice
from repdiag.instrument.compositions import Compositions, PartSites, encode_compositions
from repdiag.instrument.interventions.decisions import NEXT_TOKEN, DecisionReader, reads_padding
from repdiag.instrument.interventions.patch import one_site
from repdiag.instrument.runner import Keep, ModelRunner, Outputs, RunOptions

Score = Callable[[Any], Any]
Scorer = Callable[[Outputs, str], np.ndarray]  # from a run's outputs, and its name in warnings, to [n] scores


class Patcher:
    """One site of one model on fixed inputs. Making it runs the model once, unpatched.

    Args:
        inputs: as for `encode`, or `Compositions`, whose wholes they then are.
        options, where: those arguments of the public function `caller`. `where` chooses the values to patch.
        keep: whose output `original` holds, beside every row's decisions: all, none, or some row numbers.

    Attributes:
        codes: the site's activation, [n, ...].
        real: false where that is padding.
        chosen: true at the values that both `where` and the `mask` option choose.
        original: the model's own outputs.
        warnings: those of all the runs so far, yet to be raised.
    """

    def __init__(
        self, model: nn.Module, inputs: Any, site: str, caller: str, options: Mapping, where: Any, keep: Keep
    ) -> None:
        self.site, self._model, self._where = site, model, where
        self._options = RunOptions.from_keywords(caller, {"batch_size": 256, **options})
        with collecting() as self.warnings:
            one_site(model, site)
            for_inputs = self._options
            if isinstance(inputs, Compositions):
                for_inputs = PartSites(model, site, inputs.part_site).options(for_inputs, for_parts=False)
                inputs = inputs.whole
            self._runner = ModelRunner(model, inputs, site, for_inputs)
            sites, self.original = self._runner.trace(keep=keep)
        if len(sites) != 1:
            raise InputError(f"site must name one activation. Choose from {', '.join(map(repr, sites))}.")
        ((self._name, values),) = sites.items()
        self.codes, self.real = values.values, values.real
        self.chosen = _as_mask(where, tuple(self.codes.shape)) & values.chosen
        self._has_nan = np.zeros((), bool)

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def _in_whole(self) -> Tensor:
        """The chosen values, without padding that all rows share."""
        is_padded_alike = (self.real == self.real[0]).all() and (self.chosen & self.real).any()
        return self.chosen & self.real if is_padded_alike else self.chosen

    @property
    def padded_rows(self) -> int:
        """How many rows have padding in their `whole`."""
        return int(np.count_nonzero(count_by_row(self._in_whole & ~self.real)))

    @cached_property
    def whole(self) -> np.ndarray:
        """[n, d]: each row's chosen values, for an operator to predict."""
        counts = count_by_row(self._in_whole)
        if counts.min() == 0 or counts.min() != counts.max():
            raise InputError(
                f"where must choose equally many values in each row, but chooses from {counts.min()} to "
                f"{counts.max()}. Choose one position, such as a span's last token."
            )
        if self.padded_rows:
            self.warnings.append(
                f"In {self.padded_rows} of {len(self)} rows the patched code includes padding. The operator "
                "is fitted to that too, and pairs tokens by position, so part of its error comes from the "
                "rows' lengths. Choose a pooled site, or one position in each row with where=."
            )
        return as_matrix(self.codes[self._in_whole].reshape(len(self), -1), "The site's activation")

    def part_codes(self, data: Compositions) -> Sequence[np.ndarray] | None:
        """The mean-pooled codes at the site of each of the data's parts. None if those are labels."""
        if data.parts is None and data.spans is None:
            return None
        if data.whole_spans is not None and self._where is None:
            raise InputError("whole_spans does not say what to patch. Pass the whole's position as where.")
        with collecting() as warnings:
            codes, _ = encode_compositions(self._model, data, self.site, self._options, "mean")
        self.warnings += warnings
        (parts,) = codes.parts.values()
        return parts

    def run_with(self, codes: Tensor, where: Tensor, keep: Keep) -> Outputs:
        """The outputs when the activation is `codes` wherever `where` is true."""
        return self._runner.edited(self._name, codes, where, keep=keep)

    def run_with_wholes(self, rows: np.ndarray, wholes: np.ndarray, keep: Keep) -> Outputs:
        """The outputs when some `rows`, a mask or their numbers, have these [m, d] codes as `whole`."""
        values = torch.tensor(self.whole, device="cpu").to(self.codes.dtype)
        values[torch.tensor(rows, device="cpu")] = torch.tensor(wholes, device="cpu").to(values)
        return self.run_with(self.codes.masked_scatter(self._in_whole, values), self._in_whole, keep)

    def free_original(self) -> None:
        """Let go of the original output, which for a language model is large, and keep its decisions."""
        self.original = self.original.without_value()

    def scores(self, score: Score, outputs: Outputs, run: str) -> np.ndarray:
        """[n] by a user's function. `run` names the run in a warning, as in "On inputs"."""
        self.note_nan(outputs.has_nan, run, "Their scores mean nothing.")
        return row_scores(score, outputs, len(self))

    def agreement(self, decide: DecisionReader, outputs: Outputs, run: str) -> np.ndarray:
        """[n] the share of each row's decisions that are those of the reader's reference."""
        decisions = decide(outputs)
        self.note_nan(decisions.has_nan, run)
        shares = decisions.agreement(decide.reference)
        if (decisions.real != decide.reference.real).any():
            self.warnings.append(
                "Some rows and their sources differ in length, so the default score compares only the "
                'positions that both have. score="next_token" compares the last token of each.'
            )
        return shares

    def check_padding_is_unread(self, name: str, function: Callable[[Outputs], np.ndarray]) -> None:
        """Warn if the numbers that a user's function makes of the output depend on its padding."""
        other = self.original.with_other_padding()
        if other is None:
            return
        try:
            is_unread = np.array_equal(function(other), function(self.original), equal_nan=True)
        except InputError:  # its result is no longer even finite
            is_unread = False
        if not is_unread:
            self.warnings.append(reads_padding(name))

    def note_nan(self, has_nan: np.ndarray, run: str, consequence: str = "NaN counts as wrong.") -> None:
        """Warn if the output of some rows holds NaN, unless that has been said of them all."""
        if (has_nan & ~self._has_nan).any():
            self.warnings.append(
                f"{run}, the model's output is NaN or infinite in {has_nan.sum()} of {len(has_nan)} rows, "
                f"as after an overflow in half precision. {consequence}"
            )
        self._has_nan = self._has_nan | has_nan


def _as_mask(where: ArrayLike | None, shape: tuple[int, ...]) -> Tensor:
    mask = to_numpy(True if where is None else where, "where")
    trailing_sizes = zip(reversed(mask.shape), reversed(shape), strict=False)
    broadcasts = mask.ndim <= len(shape) and all(own in (1, size) for own, size in trailing_sizes)
    if mask.dtype != bool or not broadcasts:
        raise InputError(
            f"where must be booleans that broadcast to {shape}, but is {mask.dtype} {mask.shape}."
        )
    return torch.from_numpy(mask.copy())


def count_by_row(mask: Tensor) -> np.ndarray:
    """[n]: the number of true entries in each row."""
    return mask.reshape(len(mask), -1).sum(dim=1).numpy()


def read_score(score: Score | str | None, patcher: Patcher, reference: Outputs) -> Scorer:
    """The `score` argument of `interchange` and `causal_he`."""
    if callable(score):
        patcher.check_padding_is_unread("score", lambda outputs: row_scores(score, outputs, len(patcher)))
        return partial(patcher.scores, score)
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
    return partial(patcher.agreement, DecisionReader(score, None, reference))


def row_scores(score: Callable[..., Any], outputs: Outputs, rows: int, *more: Any) -> np.ndarray:
    """What a user's function makes of the output for so many rows, and of any `more` arguments."""
    scores = as_numbers(outputs.apply(lambda output: score(output, *more)), "score's result")
    if scores.shape != (rows,):
        raise InputError(
            f"score must return one number for each of the {rows} rows, but returned shape {scores.shape}."
        )
    return scores.astype(np.float64)
