"""Find a tensor's rows and positions from how its shape changes with the inputs' shape.

One shape cannot show them, since sizes coincide. So an axis is taken for the rows, or for a sequence's
positions, only if it had that size in every pass, one of which is a single row of another length.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import MAIN, Batch, Padding, rolled

Strides = tuple[tuple[int, int], ...]  # each (offset, step) turns a length into (length + offset) // step + 1


class Observation(NamedTuple):
    """A tensor's shape in one pass, beside the sizes of the inputs in that pass."""

    shape: tuple[int, ...]
    rows: int
    widths: Mapping[str, int]  # by sequence, padding included
    longest: Mapping[str, int]  # by sequence, without the padding that all rows end in

    @classmethod
    def of(cls, tensor: Tensor, batch: Batch) -> "Observation":
        widths = {name: padding.width for name, padding in batch.padding.items()}
        longest = {name: padding.longest for name, padding in batch.padding.items()}
        return cls(tuple(tensor.shape), len(batch), widths, longest)


class RowAxis(NamedTuple):
    """Where a tensor has its rows."""

    axis: int
    folded: bool = False  # whether the axis holds several entries for each row
    interleaved: bool = False  # whether it then runs through the rows fastest

    def rows_first_shape(self, seen: Observation) -> tuple[int, ...]:
        """The shape that `to_front` gives."""
        unfolded = [seen.shape[self.axis] // seen.rows] if self.folded else []
        return (seen.rows, *seen.shape[: self.axis], *unfolded, *seen.shape[self.axis + 1 :])

    def to_front(self, tensor: Tensor, rows: int) -> Tensor:
        """`tensor` with an axis of its own for the rows, which comes first."""
        if self.folded:
            tensor = tensor.unflatten(self.axis, (-1, rows) if self.interleaved else (rows, -1))
        return tensor.movedim(self.axis + self.interleaved, 0)

    def from_front(self, tensor: Tensor) -> Tensor:
        """The inverse of `to_front`."""
        tensor = tensor.movedim(0, self.axis + self.interleaved)
        if self.folded:
            tensor = tensor.flatten(self.axis, self.axis + 1)
        return tensor.contiguous()


class SequenceAxis(NamedTuple):
    """An axis whose size changes with the length of one of the input sequences."""

    sequence: str | None  # which one; None if no rule explains the sizes
    strides: Strides = ()  # of the layers that have shortened it


@dataclass(frozen=True, eq=False)
class TensorLayout:
    """Where one tensor of one batch has its rows and its padding. Axes are counted with the rows first."""

    adapter: TorchAdapter
    batch: Batch
    history: Sequence[Observation]  # the tensor's shapes in several passes, of which the last is this one

    @property
    def rows_vary(self) -> bool:
        """Whether the passes had different numbers of rows."""
        return len({seen.rows for seen in self.history}) > 1

    @cached_property
    def row_candidates(self) -> list[RowAxis]:
        """The axes that had an entry for each row in every pass; or else those that had several."""
        ndim = len(self.history[-1].shape)
        usual_axes = range(2) if ndim > 2 else range(min(1, ndim))
        plain, folded = [], []
        for axis in range(ndim) if self.rows_vary else usual_axes:
            per_row = [seen.shape[axis] / seen.rows for seen in self.history]
            is_count = per_row[0].is_integer() and per_row[0] > 0
            is_fixed = self.rows_vary and len(set(per_row)) == 1 and is_count
            if set(per_row) == {1}:
                plain.append(RowAxis(axis))
            elif axis in usual_axes and (is_fixed or per_row in self._varied_widths.values()):
                folded.append(RowAxis(axis, folded=True))
        return plain or folded

    @property
    def row_axis(self) -> RowAxis:
        return self.row_candidates[0]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.row_axis.rows_first_shape(self.history[-1])

    @property
    def positions(self) -> tuple[int, ...]:
        """The axes of positions, as far as they can be told without measuring."""
        return (1,) if len(self.shape) > 2 and self.batch.is_padded else ()

    @property
    def unmeasured(self) -> list[str]:
        """The sequences that had one length in every pass, so that no axis was seen to follow them."""
        return [name for name in self.batch.padding if name not in self._varied_widths]

    @property
    def unchecked_padding(self) -> Padding | None:
        """A padded sequence that the tensor may follow, though the model ran at no other length of it."""
        unmeasured = [] if self.measured_axes else map(self.batch.padding.__getitem__, self.unmeasured)
        return next((padding for padding in unmeasured if padding.is_padded), None)

    @cached_property
    def measured_axes(self) -> dict[int, SequenceAxis]:
        """The axes whose size was seen to change with a sequence's length."""
        shapes = [self.row_axis.rows_first_shape(seen) for seen in self.history]
        axes = {}
        for axis in range(1, len(self.shape)) if self._varied_widths else ():
            if followed := self._followed([shape[axis] for shape in shapes]):
                axes[axis] = followed
        return axes

    @cached_property
    def sequence_axes(self) -> dict[int, SequenceAxis]:
        """The measured axes. Failing those, a lone axis of positions follows a sequence of its size."""
        if not self.measured_axes:
            for name in self.unmeasured:
                if [self.shape[axis] for axis in self.positions] == [self.batch.padding[name].width]:
                    return {self.positions[0]: SequenceAxis(name)}
        return self.measured_axes

    @property
    def main_axes(self) -> list[int]:
        """The axes that have an entry for each position of the main sequence."""
        return [axis for axis, followed in self.sequence_axes.items() if followed == SequenceAxis(MAIN)]

    @cached_property
    def real(self) -> dict[int, Tensor]:
        """{axis: [rows, size]}, false at padding, for the axes whose padding is known."""
        masks = {}
        for axis, (sequence, strides) in self.sequence_axes.items():
            if sequence is None:
                continue
            real = self.batch.padding[sequence].real
            was_shifted = sequence == MAIN and self.shift is not None
            if not strides:
                masks[axis] = real[:, : self.shape[axis]]
            elif was_shifted or real[:, 0].all():  # strides are counted from the left
                masks[axis] = mask_of_lengths(_length_after(strides, real.sum(dim=1)), self.shape[axis])
        return masks

    @cached_property
    def shift(self) -> Tensor | None:
        """[rows]: how far each row was moved for the pass, if its left padding went to the right."""
        return self.adapter.left_shift(self.batch)

    def rows_first(self, tensor: Tensor) -> Tensor:
        """The model's `tensor` with the rows first, and with the positions where the user put them."""
        return self.roll(self.row_axis.to_front(tensor, len(self.batch)), self.shift)

    def as_in_model(self, tensor: Tensor) -> Tensor:
        """The inverse of `rows_first`."""
        return self.row_axis.from_front(tensor if self.shift is None else self.roll(tensor, -self.shift))

    def roll(self, tensor: Tensor, shift: Tensor | None) -> Tensor:
        """`tensor` with each row moved by its `shift` along the main sequence."""
        if shift is not None:
            for axis in self.main_axes:
                tensor = rolled(tensor, shift, axis)
        return tensor

    def joint_mask(self, masks: Mapping[int, Tensor]) -> Tensor:
        """From {axis: [rows, size]}, one mask that broadcasts to the tensor."""
        ndim = len(self.shape)
        joint = torch.ones([len(self.batch)] + [1] * (ndim - 1), dtype=torch.bool, device="cpu")
        for axis, mask in masks.items():
            joint = joint & mask.reshape([*mask.shape] + [1] * (ndim - 2)).movedim(1, axis)
        return joint

    @cached_property
    def _varied_widths(self) -> dict[str, list[int]]:
        """Each pass's width, for the sequences whose width was not always the same."""
        varied = {}
        for name in self.batch.padding:
            widths = [seen.widths[name] for seen in self.history if name in seen.widths]
            if len(widths) == len(self.history) and len(set(widths)) > 1:
                varied[name] = widths
        return varied

    def _followed(self, sizes: list[int]) -> SequenceAxis | None:
        """The sequence that explains an axis's `sizes`, one for each pass. None if the size is fixed."""
        window = self.adapter.attention_window
        for name, widths in self._varied_widths.items():
            in_whole_windows = [math.ceil(width / window) * window for width in widths]
            if sizes in (widths, in_whole_windows) and sizes[-1] == widths[-1]:
                return SequenceAxis(name)
        if len(set(sizes)) == 1:
            return None
        for name in self._varied_widths:  # packed and padded again, a sequence is as wide as its longest row
            if sizes == [seen.longest[name] for seen in self.history]:
                return SequenceAxis(name)
        for strides in _stride_chains(self.adapter.model):
            for name, widths in self._varied_widths.items():
                if sizes == [_length_after(strides, width) for width in widths]:
                    return SequenceAxis(name, strides)
        return SequenceAxis(None)


def mask_of_lengths(lengths: Tensor, width: int) -> Tensor:
    """[rows, width], true at each row's first `lengths` positions."""
    return torch.arange(width, device="cpu") < lengths[:, None]


def _stride_chains(model: nn.Module) -> Iterator[Strides]:
    """The model's first 1-D convolution or pool, its first two, and so on.

    Then the same for the strided ones alone, since models often trim what the others add.
    """
    strides = []
    for module in model.modules():
        if isinstance(module, nn.Conv1d | nn.MaxPool1d | nn.AvgPool1d) and module.padding != "same":
            strides.append(_stride_of(module))
    for chain in (strides, [(offset, step) for offset, step in strides if step > 1]):
        for depth in range(1, len(chain) + 1):
            yield tuple(chain[:depth])


def _stride_of(layer: Any) -> tuple[int, int]:
    def number(setting: Any) -> int:
        return 0 if setting == "valid" else int(np.ravel(setting)[0])

    step = number(layer.stride)
    reach = number(getattr(layer, "dilation", 1)) * (number(layer.kernel_size) - 1) + 1
    rounding_up = step - 1 if getattr(layer, "ceil_mode", False) else 0
    return 2 * number(layer.padding) - reach + rounding_up, step


def _length_after(strides: Strides, length: Any) -> Any:
    for offset, step in strides:
        length = (length + offset) // step + 1
    return length
