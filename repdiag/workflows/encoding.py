"""What `diagnose` and `Tracker` share: from a model, or its untrained control, to the codes of some data."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, collecting, require_choice
from repdiag.instrument.compositions import Compositions, encode_compositions
from repdiag.instrument.forward.calling import attends_both_ways
from repdiag.instrument.sites import Sites, resolve
from repdiag.instrument.untrained import reinitialized

# A two-word mean that holds one huge first position is half as long as that position alone.
_NORM_RATIO = 1.6


class Encoder:
    """options: those of `encode`."""

    def __init__(self, data: Compositions, sites: Sites, holdout: str, options: Mapping[str, Any]) -> None:
        self.data = data._with_part_ids() if holdout == "parts" else data
        self.sites, self.options = sites, options

    def codes(self, model: nn.Module, untrained: object) -> tuple[Codes, Codes | None, list[str]]:
        """The model's codes, those that `untrained` stands for, and the warnings that running them gave."""
        check_untrained(untrained)
        with collecting() as warnings:
            control = reinitialized(model) if isinstance(untrained, str) else untrained
            codes = encode_compositions(model, self.data, self.sites, **self.options)
        if isinstance(control, nn.Module):
            with collecting() as others:
                control = encode_compositions(control, self.data, self.sites, **self.options)
            warnings += [f"Untrained model: {sentence}" for sentence in others if sentence not in warnings]
        return codes, control if isinstance(control, Codes) else None, warnings

    def check_norms(self, codes: Codes, model: nn.Module) -> Iterator[tuple[str, str]]:
        """Warnings, each with its site."""
        data = self.data
        alone = data.parts and data.spans is None and data.part_site is None
        tokens = isinstance(data.whole, Mapping) and "input_ids" in data.whole
        if not alone or not (tokens or self.options.get("tokenizer") is not None):
            return
        for site, whole in codes.whole.items():
            *parts, norm = (
                np.median(np.linalg.norm(a.astype(np.float32), axis=1)) for a in (*codes.parts[site], whole)
            )
            if max(parts) > _NORM_RATIO * norm > 0:
                cause = (
                    "Special tokens weigh more in the mean of a short text, which may be why."
                    if attends_both_ways(resolve(model, site)[0])
                    else "A causal language model gives its first position a huge code, and tokenizes 'car' "
                    "unlike ' car'. Pass a prefix, such as prefix='The '."
                )
                yield site, f"the parts' codes have over {_NORM_RATIO} times the norm of the wholes'. {cause}"


def check_untrained(untrained: object) -> None:
    if not isinstance(untrained, nn.Module | Codes | None):
        require_choice("untrained", untrained, ["reset"])


def require_alike(codes: Codes, before: Codes) -> None:
    same_rows = np.array_equal(codes.groups, before.groups) and np.array_equal(codes.heldout, before.heldout)
    if set(codes.sites) != set(before.sites) or not same_rows:
        raise InputError(
            f"untrained must have the same sites, groups and held-out rows as the model, but gives "
            f"{before!r} against {codes!r}."
        )
