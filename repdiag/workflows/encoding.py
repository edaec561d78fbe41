"""What `diagnose` and `Tracker` share: from a model, or its untrained control, to the codes of some data."""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, collecting, require_choice
from repdiag.instrument.compositions import Compositions, encode_compositions
from repdiag.instrument.runner import ModelRunner, Pool, RunOptions
from repdiag.instrument.sites import Sites, as_module
from repdiag.instrument.untrained import WithoutWeightsOf, reinitialized

# A two-word mean that holds one huge first position is half as long as that position alone.
_NORM_RATIO = 1.6
_CAUSE_IN_ENCODER = "Special tokens weigh more in the mean of a short text, which may be why."
_CAUSE_IN_DECODER = (
    "If this is a causal language model, it gives its first position a huge code, and tokenizes 'car' "
    "unlike ' car'. Pass a prefix, such as prefix='The '."
)


class Encoder:
    """Turns the same composed inputs into codes, for a model and for its untrained control.

    holdout: as for `homomorphism_error`; "parts" needs an id for each part.
    seed: of the fresh weights for `untrained="reset"`.
    """

    def __init__(
        self,
        data: Compositions,
        sites: Sites,
        holdout: str,
        options: RunOptions,
        *,
        pool: Pool = "mean",
        seed: int = 0,
    ) -> None:
        self.data = data._with_part_ids() if holdout == "parts" else data
        self.sites = sites
        self.run_options = options
        self.pool = pool
        self.seed = seed

    def codes(self, model: nn.Module, untrained: object) -> tuple[Codes, Codes | None, list[str]]:
        """The model's codes, those that `untrained` stands for, and the warnings that running them gave."""
        check_untrained(untrained)
        control = as_module(untrained)
        guard: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        with collecting() as warnings:
            if isinstance(control, str):
                control = reinitialized(model, self.seed)
                guard = WithoutWeightsOf(model)
            codes = self._encode(model)
        if isinstance(control, nn.Module):
            with collecting() as control_warnings, guard:
                control = self._encode(control)
            warnings += [f"Untrained model: {text}" for text in control_warnings if text not in warnings]
        return codes, control, warnings

    def check_norms(self, codes: Codes, model: nn.Module) -> Iterator[tuple[str, str]]:
        """A site and a warning, wherever words that were run alone have far longer codes than the wholes."""
        data = self.data
        parts_ran_alone = data.parts and data.spans is None and data.part_site is None
        is_tokenized = isinstance(data.whole, Mapping) and "input_ids" in data.whole
        if not parts_ran_alone or not (is_tokenized or self.run_options.tokenizer is not None):
            return
        for site, whole in codes.whole.items():
            longest_part = max(map(_median_norm, codes.parts[site]))
            if longest_part > _NORM_RATIO * _median_norm(whole) > 0:
                in_encoder = ModelRunner(model, data.whole, site, self.run_options).attends_both_ways()
                cause = _CAUSE_IN_ENCODER if in_encoder else _CAUSE_IN_DECODER
                yield site, f"the parts' codes have over {_NORM_RATIO} times the norm of the wholes'. {cause}"

    def _encode(self, model: nn.Module) -> Codes:
        return encode_compositions(model, self.data, self.sites, self.run_options, self.pool)


def _median_norm(codes: np.ndarray) -> float:
    return float(np.median(np.linalg.norm(codes.astype(np.float32), axis=1)))


def check_untrained(untrained: object) -> None:
    if not isinstance(as_module(untrained), nn.Module | Codes | None):
        require_choice("untrained", untrained, ["reset"])


def require_alike(codes: Codes, before: Codes) -> None:
    same_rows = np.array_equal(codes.groups, before.groups) and np.array_equal(codes.heldout, before.heldout)
    if set(codes.sites) != set(before.sites) or not same_rows:
        raise InputError(
            f"untrained must have the same sites, groups and held-out rows as the model, but gives "
            f"{before!r} against {codes!r}."
        )
