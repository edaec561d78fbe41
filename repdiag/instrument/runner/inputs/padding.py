"""Which of a model's inputs are sequences, and where their padding is.

That is read from the arguments' names, as Hugging Face and torch choose them: `attention_mask` belongs to
`input_ids`, `decoder_attention_mask` to `decoder_input_ids`, and `tgt_key_padding_mask` to `tgt`.
"""

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.arrays import to_numpy
from repdiag.core.errors import InputError
from repdiag.instrument.input_forms import has_rows
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import MAIN, Batch, Padding, holds_ids

SAMPLED_ROWS = 1024  # how many are read to look for padding, since the inputs may be on disk
_IGNORED_LABEL = -100
_PADDING_MASK = re.compile(r"(?:src_|(?P<sequence>\w+)_)?(?:attention_mask|key_padding_mask)")
_NOT_A_SEQUENCE = re.compile("mask|^pixel|^image")
_USUAL_SEQUENCES = ("input_ids", "inputs_embeds", "input_values", "input_features", "src")


def find_padding(
    block: Batch, users_mask: Tensor | None, adapter: TorchAdapter, pad_id: int | None
) -> dict[str, Padding]:
    """The padding of each sequence among the values of `block`, by the sequence's name."""
    paddings = {}
    for sequence, arrays in _by_sequence(block, adapter).items():
        by_row = {name: array for name, array in arrays.items() if name not in block.shared}
        candidates = [name for name in by_row if not _NOT_A_SEQUENCE.search(name)]
        candidates.sort(key=lambda name: name not in _USUAL_SEQUENCES)  # the first holds the sequence itself
        real, source = _stated_padding(by_row, sequence)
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


def read_mask(mask: Any, name: str) -> Tensor:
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
            return read_mask(array, name), name
        return torch.from_numpy(to_numpy(array, name) == 0), name  # torch's masks are true at padding
    if sequence == "decoder" and "labels" in arrays:
        return torch.from_numpy(to_numpy(arrays["labels"], "labels") != _IGNORED_LABEL), "labels"
    return None, ""


def _suspicion(leading: Any, arrays: dict[str, Any], pad_id: int | None) -> str:
    """Why `leading` may be padded although no input states it; empty if there is no reason."""
    for name, array in arrays.items():
        if "mask" in name and array.shape == leading.shape[:2] and array.any() and not array.all():
            return f"the input {name!r} may mark padding"
    if leading.ndim == 2 and holds_ids(leading):
        filler = pad_id or 0
        is_filler = (to_numpy(leading[:SAMPLED_ROWS], "inputs") == filler).astype(np.int8)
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
