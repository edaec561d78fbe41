"""Find a tensor's rows and positions from how its shape changes with the inputs' shape.

One shape cannot show them, since sizes coincide. So an axis is taken for the rows, or for a sequence's
positions, only if it had that size in every pass, one of which is a single row of another length.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import MAIN, Batch


class Observation(NamedTuple):
    """A tensor's shape in one pass, beside the sizes of the inputs in that pass."""

    shape: tuple[int, ...]
    rows: int
    widths: Mapping[str, int]  # by sequence, padding included
    longest: Mapping[str, int]  # by sequence, without the padding that all rows end in

    @classmethod
    def of(cls, shape: Sequence[int], batch: Batch) -> "Observation":
        widths = {name: padding.width for name, padding in batch.padding.items()}
        longest = {name: padding.longest for name, padding in batch.padding.items()}
        return cls(tuple(shape), len(batch), widths, longest)


# One tensor's shapes in several passes. The last is the pass that is being read.
History = Sequence[Observation]


class RowAxis(NamedTuple):
    """Where a tensor has its rows."""

    axis: int
    folded: bool = False  # whether the axis holds several entries for each row
    interleaved: bool = False  # whether it then runs through the rows fastest

    def rows_first_shape(self, shape: Sequence[int], rows: int) -> tuple[int, ...]:
        """The shape that `to_front` gives."""
        unfolded = [shape[self.axis] // rows] if self.folded else []
        return (rows, *shape[: self.axis], *unfolded, *shape[self.axis + 1 :])

    def to_front(self, tensor: Tensor, rows: int) -> Tensor:
        """`tensor` with an axis of its own for the rows, which comes first."""
        if not self.folded:
            return tensor.movedim(self.axis, 0)
        entries = tensor.shape[self.axis] // rows
        if self.interleaved:
            return tensor.unflatten(self.axis, (entries, rows)).movedim(self.axis + 1, 0)
        return tensor.unflatten(self.axis, (rows, entries)).movedim(self.axis, 0)

    def from_front(self, tensor: Tensor) -> Tensor:
        """The inverse of `to_front`."""
        tensor = tensor.movedim(0, self.axis + 1 if self.interleaved else self.axis)
        if self.folded:
            tensor = tensor.flatten(self.axis, self.axis + 1)
        return tensor.contiguous()


class SequenceAxis(NamedTuple):
    """An axis whose size changes with the length of one of the input sequences."""

    sequence: str | None  # which one; None if no rule explains the sizes
    downsample: Callable[[Any], Any] | None = None  # from that length to the size, if they differ


def row_axes(history: History) -> tuple[list[RowAxis], bool]:
    """The axes that can hold the rows, and whether the pass of a single row would show more."""
    ndim = len(history[-1].shape)
    rows_varied = rows_vary(history)
    usual_axes = range(2) if ndim > 2 else range(min(1, ndim))

    plain = []
    for axis in range(ndim) if rows_varied else usual_axes:
        if all(seen.shape[axis] == seen.rows for seen in history):
            plain.append(RowAxis(axis))
    if plain:
        is_clear = len(plain) == 1 and (rows_varied or plain[0].axis == 0)
        return plain, history[-1].rows > 1 and not is_clear

    folded = []
    for axis in usual_axes:
        per_row = [seen.shape[axis] / seen.rows for seen in history]
        one_for_each_position = per_row in _varied_widths(history).values()
        fixed_number = rows_varied and len(set(per_row)) == 1 and per_row[0].is_integer() and per_row[0] > 0
        if one_for_each_position or fixed_number:
            folded.append(RowAxis(axis, folded=True))
    return folded, not folded and not rows_varied


def rows_vary(history: History) -> bool:
    """Whether the passes had different numbers of rows."""
    return len({seen.rows for seen in history}) > 1


def sequence_axes(history: History, rows: RowAxis, adapter: TorchAdapter) -> dict[int, SequenceAxis]:
    """The axes, counted with the rows first, whose size changed with a sequence's length."""
    if not measured_sequences(history):
        return {}
    shapes = [rows.rows_first_shape(seen.shape, seen.rows) for seen in history]
    axes = {}
    for axis in range(1, len(shapes[0])):
        followed = _followed_sequence([shape[axis] for shape in shapes], history, adapter)
        if followed is not None:
            axes[axis] = followed
    return axes


def measured_sequences(history: History) -> set[str]:
    """The sequences that had more than one length, so that it is known which axes follow them."""
    return set(_varied_widths(history))


def real_positions(followed: SequenceAxis, size: int, batch: Batch, *, shifted: bool) -> Tensor | None:
    """[rows, size], false at an axis's padding. None if that cannot be known.

    shifted: whether the main sequence's left padding was moved to the right for the pass.
    """
    if followed.sequence is None:
        return None
    real = batch.padding[followed.sequence].real
    if followed.downsample is None:
        return real[:, :size]
    padded_on_the_right = real[:, 0].all() or (shifted and followed.sequence == MAIN)
    if not padded_on_the_right:
        return None
    lengths = followed.downsample(real.sum(dim=1))
    return torch.arange(size, device="cpu") < lengths[:, None]


def joint_mask(masks: Mapping[int, Tensor], ndim: int) -> Tensor | None:
    """From {axis: [rows, size]}, one mask that broadcasts to a tensor with the rows first. None for none."""
    joint = None
    for axis, mask in masks.items():
        shape = [1] * ndim
        shape[0], shape[axis] = mask.shape
        joint = mask.reshape(shape) if joint is None else joint & mask.reshape(shape)
    return joint


def _followed_sequence(sizes: list[int], history: History, adapter: TorchAdapter) -> SequenceAxis | None:
    """The sequence that explains an axis's `sizes`, one for each pass. None if the size is fixed."""
    varied = _varied_widths(history)
    window = adapter.attention_window
    for name, widths in varied.items():
        in_whole_windows = [math.ceil(width / window) * window for width in widths]
        if sizes in (widths, in_whole_windows) and sizes[-1] == widths[-1]:
            return SequenceAxis(name)
    if len(set(sizes)) == 1:
        return None
    for name in varied:  # a sequence that was packed and padded again is as wide as its longest row
        if sizes == [seen.longest[name] for seen in history]:
            return SequenceAxis(name)
    for downsample in _downsamplings(adapter.model):
        for name, widths in varied.items():
            if sizes == [downsample(width) for width in widths]:
                return SequenceAxis(name, downsample)
    return SequenceAxis(None)


def _varied_widths(history: History) -> dict[str, list[int]]:
    """Each pass's width, for the sequences whose width was not always the same."""
    varied = {}
    for name in history[-1].widths:
        widths = [seen.widths[name] for seen in history if name in seen.widths]
        if len(widths) == len(history) and len(set(widths)) > 1:
            varied[name] = widths
    return varied


class _Stride(NamedTuple):
    """What a 1-D convolution or pool does to a length: (length + offset) // step + 1."""

    offset: int
    step: int


def _downsamplings(model: nn.Module) -> Iterator[Callable[[Any], Any]]:
    """For each of the model's 1-D convolutions and pools in turn, the length after it from the input's.

    Then the same for the strided ones alone, since models often trim what the others add.
    """
    strides = []
    for module in model.modules():
        if isinstance(module, nn.Conv1d | nn.MaxPool1d | nn.AvgPool1d) and module.padding != "same":
            strides.append(_stride_of(module))
    for chain in (strides, [stride for stride in strides if stride.step > 1]):
        for depth in range(1, len(chain) + 1):
            yield functools.partial(_length_after, chain[:depth])


def _stride_of(layer: Any) -> _Stride:
    def number(setting: Any) -> int:
        return 0 if setting == "valid" else int(np.ravel(setting)[0])

    step = number(layer.stride)
    reach = number(getattr(layer, "dilation", 1)) * (number(layer.kernel_size) - 1) + 1
    offset = 2 * number(layer.padding) - reach
    if getattr(layer, "ceil_mode", False):
        offset += step - 1
    return _Stride(offset, step)


def _length_after(strides: Sequence[_Stride], length: Any) -> Any:
    for stride in strides:
        length = (length + stride.offset) // stride.step + 1
    return length
