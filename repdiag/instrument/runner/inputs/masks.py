"""The user's `mask` option, cut into batches.

One array for all sites is either a choice of positions to pool, which the model knows nothing of, or the
padding that the inputs do not state, which the model is then told.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from repdiag.core.arrays import to_numpy
from repdiag.core.errors import InputError, warn
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import MAIN, Batch, holds_ids
from repdiag.instrument.runner.inputs.padding import SAMPLED_ROWS, find_padding, read_mask
from repdiag.instrument.runner.options import MaskOption

_GIVE_OWN_MASK = "Pass the inputs as a mapping with their own attention_mask or src_key_padding_mask."


class UserMasks:
    """The `mask` option for one run through the inputs."""

    def __init__(self, option: MaskOption, adapter: TorchAdapter, pad_id: int | None) -> None:
        self._adapter = adapter
        self._pad_id = pad_id
        self._by_site = option if isinstance(option, Mapping) else {}
        self._is_padding: bool | None = None  # of the one mask for all sites. None until some rows show it
        given = {f"mask[{site!r}]": mask for site, mask in self._by_site.items() if not isinstance(mask, str)}
        if not isinstance(option, Mapping):
            given = {"mask": option}
        self.arrays = {name: read_mask(mask, name) for name, mask in given.items() if mask is not None}

    def applied(self, block: Batch, rows_so_far: int) -> Batch:
        """`block` with its padding, and with its rows of each mask."""
        for name, array in self.arrays.items():
            if len(array) < rows_so_far:
                raise InputError(f"{name} has {len(array)} rows, but inputs has {rows_so_far} or more.")
        block = self._with_site_masks(block)
        common = self.arrays["mask"][block.rows] if "mask" in self.arrays else None
        block = replace(block, padding=find_padding(block, common, self._adapter, self._pad_id))
        main = block.padding.get(MAIN)
        if common is None:
            pools_real = block.mask is None and main is not None and main.source
            return replace(block, mask=block.padding[MAIN].real) if pools_real else block
        if self._is_padding is None:
            self._is_padding = self._marks_padding(block, self.arrays["mask"])
        if main is not None and self._is_padding:
            main = replace(main, real=common, source="mask", suspicion="")
            return replace(block, mask=common, padding={**block.padding, MAIN: main})
        return replace(block, mask=common, mask_is_choice=main is None or not torch.equal(main.real, common))

    def _with_site_masks(self, block: Batch) -> Batch:
        """`block` with the masks that are given by site. An input that is only such a mask is taken out."""
        values = dict(block.values)
        site_masks: dict[str, Tensor | None] = {}
        for site, name in self._by_site.items():
            if not isinstance(name, str):
                site_masks[site] = None if name is None else self.arrays[f"mask[{site!r}]"][block.rows]
                continue
            if name not in block.values:
                raise InputError(
                    f"mask[{site!r}] is {name!r}, but inputs has only {', '.join(block.values)}."
                )
            array = block.values[name]
            site_masks[site] = read_mask(array == 0 if name.endswith("key_padding_mask") else array, name)
            if name not in (*self._adapter.names, *block.positional) and not name.endswith("attention_mask"):
                values.pop(name, None)
        return replace(block, values=values, site_masks=site_masks)

    def _marks_padding(self, block: Batch, mask: Tensor) -> bool | None:
        """Whether `mask` stands for the inputs' missing one. None if these rows do not show it."""
        main = block.padding.get(MAIN)
        if main is None or main.source or not main.axes or main.width != mask.shape[1]:
            return False
        left_out = ~mask[block.rows]
        sample = left_out.any(dim=1).nonzero()[:SAMPLED_ROWS, 0].tolist()
        if not sample:
            return None
        name, (axis,) = next(iter(main.axes.items()))
        sequences = np.moveaxis(to_numpy(block.values[name][sample], "inputs"), axis, 1)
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
