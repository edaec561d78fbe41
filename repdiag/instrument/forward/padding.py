"""Which of a model's inputs are sequences, and where their padding is."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.arrays import to_numpy
from repdiag.core.errors import InputError

Key = int | str  # an argument's position or keyword
MAIN = ""  # the other sequences go by the prefix of their arguments, such as "decoder" or "tgt"
SAMPLE = 1024  # rows that are read to look for padding, since the inputs may be on disk
_PADDING_MASK = re.compile(r"(?:(\w+)_)?(?:attention_mask|key_padding_mask)")
_SEQUENCES = ("input_ids", "inputs_embeds", "input_values", "input_features", "src")
_PER_TOKEN = ("token_type_ids", "position_ids", "labels")


@dataclass(frozen=True, eq=False)
class Padding:
    """One sequence among the inputs, such as the source or the target of a translation."""

    real: Tensor  # [rows, positions], false at padding
    source: str  # the name of the mask that says so; empty if there is none
    axes: Mapping[Key, tuple[int, ...]]  # the inputs that run along these positions, and on which axes
    alike: Mapping[Key, tuple[int, ...]]  # other inputs that are as long, and may or may not
    suspicion: str = ""  # why there may be padding, although no mask says so

    def take(self, part: slice) -> "Padding":
        return dataclasses.replace(self, real=self.real[part])

    @property
    def width(self) -> int:
        return self.real.shape[1]

    @functools.cached_property
    def hides(self) -> bool:
        return not self.real.all()

    @functools.cached_property
    def longest(self) -> int:
        """The width without the columns on the right that are padding in every row."""
        return span(self.real.any(dim=0)).stop


def may_be_shared(name: str) -> bool:
    """Whether an input of this name may serve all rows, as a causal mask does."""
    return "mask" in name or "position" in name


def is_padding_mask(name: str) -> bool:
    return name.endswith(("padding_mask", "attention_mask"))


def span(real: Tensor) -> range:
    """From the first true entry of a vector to the last; all of it if there is none."""
    found = real.nonzero()[:, 0].tolist()
    return range(found[0], found[-1] + 1) if found else range(len(real))


def find_padding(
    arrays: Mapping[Key, Any],
    names: Mapping[Key, str],
    shared: Set[Key],
    model: nn.Module,
    mask: Tensor | None,
    *,
    hugging_face: bool,
    pad_id: int | None,
) -> dict[str, Padding]:
    """The sequences among `arrays`, by the naming of Hugging Face's and torch's own arguments.

    `mask` is the user's. It only shows how long the main sequence is.
    """
    prefixes = {"decoder", "tgt"} | {
        match[1]
        for name in names.values()
        if (match := _PADDING_MASK.fullmatch(name)) and match[1] not in (None, "src")
    }
    translates = hugging_face and getattr(model.config, "is_encoder_decoder", False)
    owners = {
        key: "decoder" if translates and name == "labels" else name.split("_")[0]
        for key, name in names.items()
    }
    prefixes &= {owners[key] for key in arrays if "mask" not in names[key]}
    found = {}
    for prefix in [MAIN, *sorted(prefixes)]:
        own = {
            key: array
            for key, array in arrays.items()
            if array.ndim > 1 and (owners[key] if owners[key] in prefixes else MAIN) == prefix
        }
        data = [key for key in own if key not in shared and not re.search("mask|^pixel|^image", names[key])]
        first = next((key for key in data if names[key] in _SEQUENCES), data[0] if data else None)
        real, source = _stated_padding({names[k]: a for k, a in own.items() if k not in shared}, prefix)
        suspicion = ""
        if real is None and first is not None:
            suspicion = _suspicion(own[first], {names[k]: own[k] for k in own if k not in shared}, pad_id)
            shape = own[first].shape
            if prefix or suspicion or (len(shape) == 2 and holds_ids(own[first])):
                real = torch.ones(1, dtype=torch.bool).expand(shape[:2])
            elif mask is not None and _time_axis(shape, mask.shape[1], model):
                real = torch.ones(1, dtype=torch.bool).expand(mask.shape)
        if real is None:
            continue
        axes: dict[Key, tuple[int, ...]] = {}
        alike: dict[Key, tuple[int, ...]] = {}
        width = real.shape[1]
        if first is not None and (axis := _time_axis(own[first].shape, width, model)):
            axes[first] = (axis,)
            for key, array in own.items():
                if "mask" in names[key] or key in shared:
                    start = key not in shared
                    axes[key] = tuple(k for k in range(start, array.ndim) if array.shape[k] == width)
                elif key != first and key in data and array.shape[1] == width:
                    (axes if hugging_face or names[key] in _PER_TOKEN else alike)[key] = (1,)
        found[prefix] = Padding(real, source, axes, alike, suspicion)
    return found


def _stated_padding(arrays: Mapping[str, Any], prefix: str) -> tuple[Tensor | None, str]:
    for name, array in arrays.items():
        match = _PADDING_MASK.fullmatch(name)
        if match and array.ndim == 2 and (match[1] or MAIN) in (prefix, prefix or "src"):
            if name.endswith("attention_mask"):
                return read_mask(array, name), name
            return torch.from_numpy(to_numpy(array, name) == 0), name
    if prefix == "decoder" and "labels" in arrays:
        return torch.from_numpy(to_numpy(arrays["labels"], "labels") != -100), "labels"
    return None, ""


def _suspicion(sequence: Any, arrays: Mapping[str, Any], pad_id: int | None) -> str:
    for name, array in arrays.items():
        if (
            "mask" in name
            and tuple(array.shape) == tuple(sequence.shape[:2])
            and array.any()
            and not array.all()
        ):
            return f"the input {name!r} may mark padding"
    if sequence.ndim == 2 and holds_ids(sequence):
        fills = torch.from_numpy(to_numpy(sequence[:SAMPLE], "inputs") == (pad_id or 0)).to(torch.int8)
        if (fills.diff(dim=1) >= 0).all() and 1 < fills.sum(dim=1).max() < fills.shape[1]:
            return f"the token ids end in runs of {pad_id or 0}, like padding"
    return ""


def _time_axis(shape: tuple[int, ...], width: int, model: nn.Module) -> int | None:
    """Axis 1, or the last of [rows, channels, time] if the model starts with a convolution."""
    fitting = [axis for axis in ((1, 2) if len(shape) == 3 else (1,)) if shape[axis] == width]
    if len(fitting) == 2:
        layers = (
            module for module in model.modules() if isinstance(module, nn.Conv1d | nn.Linear | nn.RNNBase)
        )
        return 2 if isinstance(next(layers, None), nn.Conv1d) else 1
    return fitting[0] if fitting else None


def holds_ids(array: Any) -> bool:
    return str(array.dtype).endswith(("int16", "int32", "int64"))


def marks_padding(mask: Tensor, hidden: np.ndarray, pad_id: int | None) -> bool | None:
    """Whether the user's `mask` marks padding, and not a choice of positions. None if it could be either.

    hidden: what the inputs hold where the mask is false, with one entry for each position.
    """
    steps = mask.to(torch.int8).diff(dim=1)
    if (steps > 0).any() and (steps < 0).any():
        return False  # padding is all on one side
    has_full_row = bool(mask.all(dim=1).any())
    if not holds_ids(hidden):
        return True if has_full_row or ((hidden == hidden[:1]) | np.isnan(hidden)).all() else None
    if len(np.unique(hidden)) > 1:
        return None if has_full_row else False
    # One token at the edge of every row may as well be [CLS] or [SEP].
    return True if has_full_row or (hidden == pad_id).all() or (~mask).sum(dim=1).max() > 1 else None


def read_mask(mask: Any, name: str) -> Tensor:
    array = to_numpy(mask, name)
    if array.ndim != 2 or not ((array == 0) | (array == 1)).all():
        raise InputError(
            f"{name} must be [rows, positions], with 1 at real positions and 0 at padding, "
            f"but has shape {array.shape}" + (" and other values." if array.ndim == 2 else ".")
        )
    if len(empty := np.flatnonzero(~array.any(axis=1))):
        raise InputError(
            f"{name} leaves no position in {len(empty)} of {len(array)} rows, first in {empty[0]}."
        )
    return torch.from_numpy(array != 0)


def convolved_lengths(model: nn.Module) -> Iterator[Callable[[Any], Any]]:
    """For each of the model's 1-D convolutions and pools in turn, the length after it from the input's.

    Then the same for the strided ones alone, since models often trim what the others add.
    """
    steps = []
    for module in model.modules():
        if isinstance(module, nn.Conv1d | nn.MaxPool1d | nn.AvgPool1d) and module.padding != "same":
            settings = (module.kernel_size, module.stride, module.padding, getattr(module, "dilation", 1))
            kernel, stride, padding, dilation = (0 if s == "valid" else int(np.ravel(s)[0]) for s in settings)
            rounding = (stride - 1) * getattr(module, "ceil_mode", False)
            steps.append((2 * padding - dilation * (kernel - 1) - 1 + rounding, stride))
    for chain in (steps, [step for step in steps if step[1] > 1]):
        for k in range(1, len(chain) + 1):
            yield functools.partial(functools.reduce, lambda n, step: (n + step[0]) // step[1] + 1, chain[:k])


def attention_block(model: nn.Module) -> int:
    """The multiple to which a model with windowed attention, such as Longformer, pads its inputs itself."""
    config = getattr(model, "config", None)
    is_sparse = getattr(config, "attention_type", None) == "block_sparse"
    return int(np.max(getattr(config, "block_size" if is_sparse else "attention_window", None) or 1))


def rolled(tensor: Tensor, shift: Tensor, axis: int) -> Tensor:
    """Each row of `tensor` moved along `axis` by its own `shift`, wrapping around."""
    tensor = tensor.movedim(axis, 1)
    rows, width = tensor.shape[:2]
    source = (torch.arange(width, device=tensor.device) - shift.to(tensor.device)[:, None]) % width
    return tensor[torch.arange(rows, device=tensor.device)[:, None], source].movedim(1, axis)
