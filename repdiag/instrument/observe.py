"""Observing: from a model, or its untrained control, to the codes and the answers for some data."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, at_sites, collecting, require_choice, warn
from repdiag.core.progress import working
from repdiag.instrument.compositions import Compositions, encode_compositions
from repdiag.instrument.interventions.decisions import Decisions
from repdiag.instrument.runner import Pool, RunOptions
from repdiag.instrument.sites import Sites, as_module, resolve
from repdiag.instrument.untrained import KeptBuffers, WithoutWeightsOf, reinitialized

# A two-word mean that holds one huge first position is half as long as that position alone.
_NORM_RATIO = 1.6
_CAUSE_IN_ENCODER = "Special tokens weigh more in the mean of a short text, which may be why."
_CAUSE_IN_DECODER = (
    "If this is a causal language model, it gives its first position a huge code, and tokenizes 'car' "
    "unlike ' car'. Pass a prefix, such as prefix='The '."
)


def _showing_progress(_: nn.Module) -> contextlib.AbstractContextManager[Any]:
    return working("encode")


@dataclass(frozen=True, eq=False)
class Observer:
    """Runs a model, or its untrained control, over the same composed inputs.

    seed: of the fresh weights for `untrained="reset"`.
    around: gives a context for each network's pass, such as a progress bar.
    """

    data: Compositions
    sites: Sites
    options: RunOptions
    pool: Pool = "mean"
    seed: int = 0
    around: Callable[[nn.Module], contextlib.AbstractContextManager[Any]] = _showing_progress

    def codes(self, model: nn.Module, *, with_answers: bool = False) -> Codes:
        """The model's codes. with_answers: and, from the same pass, its heads' decisions and confidence."""
        with self.around(model):
            codes, heads = encode_compositions(
                model, self.data, self.sites, self.options, self.pool, with_heads=with_answers
            )
        warn(at_sites(self._long_parts(codes, model)))
        return Decisions.of(heads).onto(codes) if heads else codes

    def control(
        self, model: nn.Module, untrained: object, codes: Codes, told: Collection[str]
    ) -> Codes | None:
        """The codes that the `untrained` argument stands for, beside the model's own `codes`.

        told: the warnings that running the model gave, which are not given again.
        """
        control = as_module(untrained)
        guard: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        if isinstance(control, str):
            try:
                control, guard = reinitialized(model, self.seed), WithoutWeightsOf(model)
            except KeptBuffers as reason:
                warn([f"There is no untrained control: {reason}"])
                return None
        if isinstance(control, nn.Module):
            with collecting() as warnings, self.around(control), guard:
                control, _ = encode_compositions(control, self.data, self.sites, self.options, self.pool)
            warn(f"Untrained model: {text}" for text in warnings if text not in told)
        if control is not None:
            require_alike(codes, control)
        return control

    def _long_parts(self, codes: Codes, model: nn.Module) -> Iterator[tuple[str, str]]:
        """A site and a warning, wherever words that were run alone have far longer codes than the wholes."""
        data = self.data
        parts_ran_alone = data.parts and data.spans is None and data.part_site is None
        is_tokenized = isinstance(data.whole, Mapping) and "input_ids" in data.whole
        if not parts_ran_alone or not (is_tokenized or self.options.tokenizer is not None):
            return
        for site, whole in codes.whole.items():
            longest_part = max(map(_median_norm, codes.parts[site]))
            if longest_part > _NORM_RATIO * _median_norm(whole) > 0:
                cause = _CAUSE_IN_ENCODER if _attends_both_ways(model, site) else _CAUSE_IN_DECODER
                yield site, f"the parts' codes have over {_NORM_RATIO} times the norm of the wholes'. {cause}"


def _attends_both_ways(model: nn.Module, site: str) -> bool:
    """Whether the Hugging Face model around `site`, such as T5's encoder, says that it is not causal."""
    around = [module for module in resolve(model, site)[0].lineage if hasattr(module, "main_input_name")]
    flags = []
    for module in around[-1].modules() if around else ():
        flags += [vars(module).get("is_causal"), vars(module).get("is_decoder")]
    return False in flags and True not in flags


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
