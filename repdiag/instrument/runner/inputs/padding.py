"""Which of a model's inputs are sequences, and where their padding is.

That is read from the arguments' names, as Hugging Face and torch choose them: `attention_mask` belongs to
`input_ids`, `decoder_attention_mask` to `decoder_input_ids`, and `tgt_key_padding_mask` to `tgt`.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.arrays import to_numpy
from repdiag.core.errors import InputError
from repdiag.instrument.input_forms import has_rows
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import MAIN, Batch, Key, Padding, holds_ids

SAMPLED_ROWS = 1024  # how many are read to look for padding, since the inputs may be on disk
_IGNORED_LABEL = -100
_PADDING_MASK = re.compile(r"(?:(?P<sequence>\w+)_)?(?:attention_mask|key_padding_mask)")
_NOT_A_SEQUENCE = re.compile("mask|^pixel|^image")
_USUAL_SEQUENCES = ("input_ids", "inputs_embeds", "input_values", "input_features", "src")


class _Input(NamedTuple):
    """One array among a model's arguments."""

    key: Key
    name: str
    array: Any
    is_shared: bool

    @property
    def may_be_sequence(self) -> bool:
        return not self.is_shared and not _NOT_A_SEQUENCE.search(self.name)


def find_padding(block: Batch, adapter: TorchAdapter, pad_id: int | None) -> dict[str, Padding]:
    """The padding of each sequence among the values of `block`, by the sequence's name."""
    inputs = [
        _Input(key, adapter.argument_name(key), value, key in block.shared)
        for key, value in block.values.items()
        if has_rows(value)
    ]
    paddings = {}
    for sequence, own in _by_sequence(inputs, adapter).items():
        leading = _leading_input(own)
        real, source = _stated_padding(own, sequence)
        suspicion = ""
        if real is None and leading is not None:
            suspicion = _suspicion(leading.array, own, pad_id)
            real = _all_real(leading.array, sequence, suspicion, block.mask, adapter.model)
        if real is not None:
            axes, same_length = _axes_along(own, leading, real.shape[1], adapter)
            paddings[sequence] = Padding(real, source, axes, same_length, suspicion)
    return paddings


def read_mask(mask: Any, name: str) -> Tensor:
    """[rows, positions] booleans on the CPU, from a mask of ones and zeros that leaves no row empty."""
    array = to_numpy(mask, name)
    expected = f"{name} must be [rows, positions], with 1 at real positions and 0 at padding"
    if array.ndim != 2:
        raise InputError(f"{expected}, but has shape {array.shape}.")
    if not ((array == 0) | (array == 1)).all():
        raise InputError(f"{expected}, but has shape {array.shape} and other values.")
    empty = np.flatnonzero(~array.any(axis=1))
    if len(empty):
        raise InputError(
            f"{name} leaves no position in {len(empty)} of {len(array)} rows, first in {empty[0]}."
        )
    return torch.from_numpy(array != 0)


def _by_sequence(inputs: Sequence[_Input], adapter: TorchAdapter) -> dict[str, list[_Input]]:
    """The inputs of two axes or more, sorted by the sequence that their names assign them to."""
    prefixes = {"decoder", "tgt"}
    for item in inputs:
        match = _PADDING_MASK.fullmatch(item.name)
        if match and match["sequence"] not in (None, "src"):
            prefixes.add(match["sequence"])
    # A mask alone, such as memory_key_padding_mask, makes no sequence.
    prefixes &= {adapter.sequence_prefix(item.name) for item in inputs if "mask" not in item.name}

    sequences: dict[str, list[_Input]] = {name: [] for name in (MAIN, *sorted(prefixes))}
    for item in inputs:
        prefix = adapter.sequence_prefix(item.name)
        if item.array.ndim > 1:
            sequences[prefix if prefix in prefixes else MAIN].append(item)
    return sequences


def _leading_input(inputs: Sequence[_Input]) -> _Input | None:
    """The input that holds the sequence itself: one with a usual name, or else the first that could."""
    candidates = [item for item in inputs if item.may_be_sequence]
    usual = [item for item in candidates if item.name in _USUAL_SEQUENCES]
    return next(iter(usual + candidates), None)


def _stated_padding(inputs: Sequence[_Input], sequence: str) -> tuple[Tensor | None, str]:
    """The real positions as one of the inputs states them, and that input's name."""
    arrays = {item.name: item.array for item in inputs if not item.is_shared}
    own_prefixes = (None, "src") if sequence == MAIN else (sequence,)
    for name, array in arrays.items():
        match = _PADDING_MASK.fullmatch(name)
        if not match or array.ndim != 2 or match["sequence"] not in own_prefixes:
            continue
        if name.endswith("attention_mask"):
            return read_mask(array, name), name
        return torch.from_numpy(to_numpy(array, name) == 0), name  # torch's masks are true at padding
    if sequence == "decoder" and "labels" in arrays:
        return torch.from_numpy(to_numpy(arrays["labels"], "labels") != _IGNORED_LABEL), "labels"
    return None, ""


def _suspicion(array: Any, inputs: Sequence[_Input], pad_id: int | None) -> str:
    """Why `array` may be padded although no input states it; empty if there is no reason."""
    for item in inputs:
        is_mask = "mask" in item.name and not item.is_shared
        fits = tuple(item.array.shape) == tuple(array.shape[:2])
        if is_mask and fits and item.array.any() and not item.array.all():
            return f"the input {item.name!r} may mark padding"
    if array.ndim == 2 and holds_ids(array):
        filler = pad_id or 0
        is_filler = (to_numpy(array[:SAMPLED_ROWS], "inputs") == filler).astype(np.int8)
        only_at_the_end = (np.diff(is_filler, axis=1) >= 0).all()
        if only_at_the_end and 1 < is_filler.sum(axis=1).max() < array.shape[1]:
            return f"the token ids end in runs of {filler}, like padding"
    return ""


def _all_real(
    array: Any, sequence: str, suspicion: str, users_mask: Tensor | None, model: nn.Module
) -> Tensor | None:
    """A mask without padding for `array`, or None if nothing says that it is a sequence."""
    true = torch.ones(1, dtype=torch.bool, device="cpu")
    is_token_ids = array.ndim == 2 and holds_ids(array)
    if sequence != MAIN or suspicion or is_token_ids:
        return true.expand(array.shape[:2])
    if users_mask is not None and _time_axis(array.shape, users_mask.shape[1], model) is not None:
        return true.expand(users_mask.shape)
    return None


def _axes_along(
    inputs: Sequence[_Input], leading: _Input | None, width: int, adapter: TorchAdapter
) -> tuple[dict[Key, tuple[int, ...]], dict[Key, tuple[int, ...]]]:
    """The axes of the inputs that run along a sequence of `width`, and of those that are only as long."""
    if leading is None:
        return {}, {}
    time_axis = _time_axis(leading.array.shape, width, adapter.model)
    if time_axis is None:
        return {}, {}
    axes: dict[Key, tuple[int, ...]] = {leading.key: (time_axis,)}
    same_length: dict[Key, tuple[int, ...]] = {}
    for item in inputs:
        shape = item.array.shape
        if "mask" in item.name or item.is_shared:
            first_axis = 0 if item.is_shared else 1
            axes[item.key] = tuple(axis for axis in range(first_axis, len(shape)) if shape[axis] == width)
        elif item is not leading and item.may_be_sequence and shape[1] == width:
            if adapter.is_per_token(item.name):
                axes[item.key] = (1,)
            else:
                same_length[item.key] = (1,)
    return axes, same_length


def _time_axis(shape: tuple[int, ...], width: int, model: nn.Module) -> int | None:
    """The axis of `width` positions: 1, or 2 in [rows, channels, time]. If both fit, the first layer says."""
    possible = (1, 2) if len(shape) == 3 else (1,)
    fitting = [axis for axis in possible if shape[axis] == width]
    if len(fitting) < 2:
        return next(iter(fitting), None)
    for module in model.modules():
        if isinstance(module, nn.Conv1d):
            return 2
        if isinstance(module, nn.Linear | nn.RNNBase):
            break
    return 1
