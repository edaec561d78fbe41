"""Which of a model's inputs are sequences, and where their padding is.

That is read from the arguments' names, as Hugging Face and torch choose them: `attention_mask` belongs to
`input_ids`, `decoder_attention_mask` to `decoder_input_ids`, and `tgt_key_padding_mask` to `tgt`.

The user's `mask` option, if it is one array for all sites, is either a choice of positions to pool, which the
model knows nothing of, or the padding that the inputs do not state, which the model is then told.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.arrays import to_numpy
from repdiag.core.errors import InputError, warn
from repdiag.instrument.input_forms import has_rows
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import MAIN, Batch, Padding, holds_ids
from repdiag.instrument.runner.options import MaskOption, WithoutChoice

_GIVE_OWN_MASK = "Pass the inputs as a mapping with their own attention_mask or src_key_padding_mask."
_SAMPLED_ROWS = 1024  # how many are read to look for padding, since the inputs may be on disk
_IGNORED_LABEL = -100
_PADDING_MASK = re.compile(r"(?:src_|(?P<sequence>\w+)_)?(?:attention_mask|key_padding_mask)")
_NOT_A_SEQUENCE = re.compile("mask|^pixel|^image")
_USUAL_SEQUENCES = ("input_ids", "inputs_embeds", "input_values", "input_features", "src")


class UserMasks:
    """The `mask` option for one run through the inputs."""

    def __init__(self, option: MaskOption, adapter: TorchAdapter, pad_id: int | None) -> None:
        self._adapter = adapter
        self._pad_id = pad_id
        self._may_choose = not isinstance(option, WithoutChoice)
        option = option.mask if isinstance(option, WithoutChoice) else option
        by_site = option if isinstance(option, Mapping) else {}
        self._named_inputs = {mask for mask in by_site.values() if isinstance(mask, str)}
        self._by_site = by_site if self._may_choose else {}
        self._is_padding: bool | None = None  # of the one mask for all sites. None until some rows show it
        given = {f"mask[{site!r}]": mask for site, mask in self._by_site.items() if not isinstance(mask, str)}
        if not isinstance(option, Mapping):
            given = {"mask": option}
        self.arrays = {name: _read_mask(mask, name) for name, mask in given.items() if mask is not None}

    def applied(self, block: Batch, rows_so_far: int) -> Batch:
        """`block` with its padding, and with its rows of each mask."""
        for name, array in self.arrays.items():
            if len(array) < rows_so_far:
                raise InputError(f"{name} has {len(array)} rows, but inputs has {rows_so_far} or more.")
        block = self._with_site_masks(block)
        common = self.arrays["mask"][block.rows] if "mask" in self.arrays else None
        block = replace(block, padding=_find_padding(block, common, self._adapter, self._pad_id))
        main = block.padding.get(MAIN)
        if common is not None and self._is_padding is None:
            self._is_padding = self._marks_padding(block, self.arrays["mask"])
        if common is not None and main is not None and self._is_padding:
            main = replace(main, real=common, source="mask", suspicion="")
            return replace(block, mask=common, padding={**block.padding, MAIN: main})
        if common is None or not self._may_choose:
            pools_real = block.mask is None and main is not None and main.source
            return replace(block, mask=block.padding[MAIN].real) if pools_real else block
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
            site_masks[site] = _read_mask(array == 0 if name.endswith("key_padding_mask") else array, name)
        for name in self._named_inputs:
            if name not in (*self._adapter.names, *block.positional) and not name.endswith("attention_mask"):
                values.pop(name, None)
        return replace(block, values=values, site_masks=site_masks)

    def _marks_padding(self, block: Batch, mask: Tensor) -> bool | None:
        """Whether `mask` stands for the inputs' missing one. None if these rows do not show it."""
        main = block.padding.get(MAIN)
        if main is None or main.source or not main.axes or main.width != mask.shape[1]:
            return False
        left_out = ~mask[block.rows]
        sample = left_out.any(dim=1).nonzero()[:_SAMPLED_ROWS, 0].tolist()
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


def _find_padding(
    block: Batch, users_mask: Tensor | None, adapter: TorchAdapter, pad_id: int | None
) -> dict[str, Padding]:
    """The padding of each sequence among the values of `block`, by the sequence's name."""
    paddings = {}
    for sequence, arrays in _by_sequence(block, adapter).items():
        by_row = {name: array for name, array in arrays.items() if name not in block.shared}
        candidates = [name for name in by_row if not _NOT_A_SEQUENCE.search(name)]
        candidates.sort(key=lambda name: name not in _USUAL_SEQUENCES)  # the first holds the sequence itself
        real, source = _stated_padding(by_row, sequence)
        if real is None and sequence == "decoder" and "labels" in by_row:
            real, source = _real_labels(by_row["labels"], adapter, pad_id), "labels"
        suspicion = ""
        if real is None and candidates:
            leading = by_row[candidates[0]]
            suspicion = _suspicion(leading, by_row, pad_id)
            everywhere = torch.ones(1, dtype=torch.bool, device="cpu")
            if sequence != MAIN or suspicion or (leading.ndim == 2 and holds_ids(leading)):
                real = everywhere.expand(leading.shape[:2])
            elif users_mask is not None and _time_axis(leading, users_mask.shape[1], adapter):
                real = everywhere.expand_as(users_mask)
        if real is not None:
            axes, same_length = _axes_along(arrays, candidates, real.shape[1], block, adapter)
            paddings[sequence] = Padding(real, source, axes, same_length, suspicion)
    return paddings


def _read_mask(mask: Any, name: str) -> Tensor:
    """[rows, positions] booleans on the CPU, from a mask of ones and zeros that leaves no row empty."""
    array = to_numpy(mask, name)
    if array.ndim != 2 or not ((array == 0) | (array == 1)).all():
        raise InputError(
            f"{name} must be [rows, positions], with 1 at real positions and 0 at padding, but has shape "
            f"{array.shape}{' and other values' if array.ndim == 2 else ''}."
        )
    empty = np.flatnonzero(~array.any(axis=1))
    if len(empty):
        raise InputError(
            f"{name} leaves no position in {len(empty)} of {len(array)} rows, first in {empty[0]}."
        )
    return torch.from_numpy(array != 0)


def _by_sequence(block: Batch, adapter: TorchAdapter) -> dict[str, dict[str, Any]]:
    """The inputs of two axes or more, sorted by the sequence that their names assign them to."""
    arrays = {name: value for name, value in block.values.items() if has_rows(value)}
    masked = {match["sequence"] for match in map(_PADDING_MASK.fullmatch, arrays) if match}
    # A mask alone, such as memory_key_padding_mask, makes no sequence.
    given = {adapter.sequence_prefix(name) for name in arrays if "mask" not in name}
    others = sorted(given & {"decoder", "tgt", *masked})
    sequences: dict[str, dict[str, Any]] = {name: {} for name in (MAIN, *others)}
    for name, array in arrays.items():
        if array.ndim > 1:
            sequences.get(adapter.sequence_prefix(name), sequences[MAIN])[name] = array
    return sequences


def _stated_padding(arrays: dict[str, Any], sequence: str) -> tuple[Tensor | None, str]:
    """The real positions as one of the inputs states them, and that input's name."""
    for name, array in arrays.items():
        match = _PADDING_MASK.fullmatch(name)
        if not match or array.ndim != 2 or (match["sequence"] or MAIN) != sequence:
            continue
        if name.endswith("attention_mask"):
            return _read_mask(array, name), name
        return torch.from_numpy(to_numpy(array, name) == 0), name  # torch's masks are true at padding
    return None, ""


def _real_labels(labels: Any, adapter: TorchAdapter, pad_id: int | None) -> Tensor:
    """A collator pads labels with -100, and a tokenizer with its padding token, unless that ends a text."""
    end_ids = np.ravel(getattr(getattr(adapter.model, "config", None), "eos_token_id", []))
    fillers = [_IGNORED_LABEL] if pad_id is None or pad_id in end_ids else [_IGNORED_LABEL, pad_id]
    return torch.from_numpy(~np.isin(to_numpy(labels, "labels"), fillers))


def _suspicion(leading: Any, arrays: dict[str, Any], pad_id: int | None) -> str:
    """Why `leading` may be padded although no input states it; empty if there is no reason."""
    for name, array in arrays.items():
        if "mask" in name and array.shape == leading.shape[:2] and array.any() and not array.all():
            return f"the input {name!r} may mark padding"
    if leading.ndim == 2 and holds_ids(leading):
        filler = pad_id or 0
        is_filler = (to_numpy(leading[:_SAMPLED_ROWS], "inputs") == filler).astype(np.int8)
        only_at_the_end = (np.diff(is_filler, axis=1) >= 0).all()
        if only_at_the_end and 1 < is_filler.sum(axis=1).max() < leading.shape[1]:
            return f"the token ids end in runs of {filler}, like padding"
    return ""


def _axes_along(
    arrays: dict[str, Any], candidates: list[str], width: int, block: Batch, adapter: TorchAdapter
) -> tuple[dict[str, tuple[int, ...]], dict[str, tuple[int, ...]]]:
    """The axes of the inputs that run along a sequence of `width`, and of those that are only as long."""
    time_axis = _time_axis(arrays[candidates[0]], width, adapter) if candidates else None
    if time_axis is None:
        return {}, {}
    axes: dict[str, tuple[int, ...]] = {candidates[0]: (time_axis,)}
    same_length: dict[str, tuple[int, ...]] = {}
    for name, array in arrays.items():
        if "mask" in name or name in block.shared:
            first_axis = 0 if name in block.shared else 1
            axes[name] = tuple(axis for axis in range(first_axis, array.ndim) if array.shape[axis] == width)
        elif name in candidates[1:] and array.shape[1] == width:
            (axes if adapter.is_per_token(name) else same_length)[name] = (1,)
    return axes, same_length


def _time_axis(array: Any, width: int, adapter: TorchAdapter) -> int | None:
    """The axis of `width` positions: 1, or 2 in [rows, channels, time]. If both fit, the first layer says."""
    fitting = [axis for axis in ((1, 2) if array.ndim == 3 else (1,)) if array.shape[axis] == width]
    if len(fitting) < 2:
        return next(iter(fitting), None)
    kinds = (nn.Conv1d, nn.Linear, nn.RNNBase)
    first_layer = next((module for module in adapter.model.modules() if isinstance(module, kinds)), None)
    return 2 if isinstance(first_layer, nn.Conv1d) else 1
