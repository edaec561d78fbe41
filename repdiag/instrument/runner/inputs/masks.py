"""The user's `mask` option, cut into batches.

One array for all sites is either a choice of positions to pool, which the model knows nothing of, or the
padding that the inputs do not state, which the model is then told.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from repdiag.core.arrays import same_rows, to_numpy
from repdiag.core.errors import InputError, warn
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import MAIN, Batch, as_tensor, holds_ids
from repdiag.instrument.runner.inputs.padding import SAMPLED_ROWS, read_mask
from repdiag.instrument.runner.options import MaskOption

_GIVE_OWN_MASK = "Pass the inputs as a mapping with their own attention_mask or src_key_padding_mask."


class UserMasks:
    """The `mask` option for one run through the inputs."""

    def __init__(self, option: MaskOption, adapter: TorchAdapter, pad_id: int | None) -> None:
        self._adapter = adapter
        self._pad_id = pad_id
        self._common: Tensor | None = None
        self._by_site: dict[str, Tensor | str | None] = {}
        self._arrays: dict[str, Tensor] = {}  # by their names in messages
        self._common_is_padding: bool | None = None  # None until some rows show it
        if isinstance(option, Mapping):
            for site, mask in option.items():
                if mask is not None and not isinstance(mask, str):
                    name = f"mask[{site!r}]"
                    mask = self._arrays[name] = read_mask(mask, name)
                self._by_site[site] = mask
        elif option is not None:
            self._common = self._arrays["mask"] = read_mask(option, "mask")

    @property
    def has_arrays(self) -> bool:
        return bool(self._arrays)

    def require_at_least(self, rows: int) -> None:
        for name, array in self._arrays.items():
            if len(array) < rows:
                raise InputError(f"{name} has {len(array)} rows, but inputs has {rows} or more.")

    def require_exactly(self, rows: int) -> None:
        same_rows({"inputs": range(rows), **self._arrays})

    def attach(self, block: Batch) -> Batch:
        """`block` with its rows of each mask."""
        keys = {self._adapter.argument_name(key): key for key in block.values}
        values = dict(block.values)
        site_masks: dict[str, Tensor | None] = {}
        for site, mask in self._by_site.items():
            if not isinstance(mask, str):
                site_masks[site] = None if mask is None else mask[block.rows]
                continue
            if mask not in keys:
                raise InputError(f"mask[{site!r}] is {mask!r}, but inputs has only {', '.join(keys)}.")
            array = as_tensor(block.values[keys[mask]])
            if mask.endswith("key_padding_mask"):
                array = array == 0
            site_masks[site] = read_mask(array, mask)
            if not self._adapter.asks_for(mask):
                values.pop(mask, None)
        common = block.mask if self._common is None else self._common[block.rows]
        return dataclasses.replace(block, values=values, mask=common, site_masks=site_masks)

    def interpret(self, block: Batch) -> Batch:
        """`block`, whose own padding is known, with the common mask as its padding or as a choice."""
        if self._common is None:
            return block
        if self._common_is_padding is None:
            self._common_is_padding = self._is_padding(block, self._common)
        mask = self._common[block.rows]
        main = block.padding.get(MAIN)
        if main is not None and self._common_is_padding:
            padding = dataclasses.replace(main, real=mask, source="mask", suspicion="")
            return dataclasses.replace(block, padding={**block.padding, MAIN: padding})
        repeats_the_padding = main is not None and torch.equal(main.real, mask)
        return dataclasses.replace(block, mask_is_choice=not repeats_the_padding)

    def _is_padding(self, block: Batch, mask: Tensor) -> bool | None:
        """Whether `mask` stands for the inputs' missing one. None if these rows do not show it."""
        main = block.padding.get(MAIN)
        if main is None or main.source or not main.axes or main.width != mask.shape[1]:
            return False
        left_out = ~mask[block.rows]
        sample = left_out.any(dim=1).nonzero()[:SAMPLED_ROWS, 0].tolist()
        if not sample:
            return None
        key, (axis,) = next(iter(main.axes.items()))
        sequences = np.moveaxis(to_numpy(block.values[key][sample], "inputs"), axis, 1)
        verdict = _looks_like_padding(mask, sequences[left_out[sample].numpy()], self._pad_id)
        if self._adapter.free_mask_argument(block) is None:  # the model sees the same either way
            return bool(verdict)
        if verdict is None:
            doubt = "mask could mark padding or choose positions."
            warn([f"{doubt} It was taken as padding, so the model does not see the rest. {_GIVE_OWN_MASK}"])
            return True
        if not verdict and holds_ids(sequences) and (sequences[:, [0, -1]] == self._pad_id).any():
            warn([f"mask chooses positions, so the model sees the padding tokens. {_GIVE_OWN_MASK}"])
        return verdict


def _looks_like_padding(mask: Tensor, hidden: np.ndarray, pad_id: int | None) -> bool | None:
    """Whether `mask` marks padding, and not a choice of positions. None if it could be either.

    hidden: what the inputs hold where the mask is false, with one entry for each position.
    """
    steps = mask.to(torch.int8).diff(dim=1)
    if (steps > 0).any() and (steps < 0).any():
        return False  # padding is all on one side
    has_full_row = bool(mask.all(dim=1).any())
    if not holds_ids(hidden):
        is_constant = ((hidden == hidden[:1]) | np.isnan(hidden)).all()
        return True if has_full_row or is_constant else None
    if len(np.unique(hidden)) > 1:
        return None if has_full_row else False
    hides_a_run = (~mask).sum(dim=1).max() > 1
    if has_full_row or hides_a_run or (hidden == pad_id).all():
        return True
    return None  # one token at the edge of every row may as well be [CLS] or [SEP]
