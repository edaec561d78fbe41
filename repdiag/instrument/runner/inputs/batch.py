"""A batch: some rows of a model's inputs, with what is known about their padding."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repdiag.instrument.input_forms import has_rows

Key = int | str  # an argument's position or keyword
MAIN = ""  # the main sequence's name. The others go by their arguments' prefix, such as "decoder" or "tgt"


@dataclass(frozen=True, eq=False)
class Padding:
    """The padding of one sequence among the inputs, such as the source or the target of a translation."""

    real: Tensor  # [rows, positions], false at padding
    source: str  # the name of the mask that says so; empty if there is none
    axes: Mapping[Key, tuple[int, ...]]  # the inputs that run along this sequence, and on which axes
    same_length: Mapping[Key, tuple[int, ...]]  # other inputs that are as long, and may or may not
    suspicion: str = ""  # why there may be padding, although no mask says so

    @property
    def width(self) -> int:
        """The number of positions, padding included."""
        return self.real.shape[1]

    @functools.cached_property
    def is_padded(self) -> bool:
        return not self.real.all()

    @functools.cached_property
    def longest(self) -> int:
        """The width without the columns on the right that are padding in every row."""
        return span(self.real.any(dim=0)).stop


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows of the inputs. Every array has the rows first, except the shared ones."""

    rows: Tensor  # their numbers among all the inputs
    values: Mapping[Key, Any] = field(default_factory=dict)  # the model's arguments
    shared: frozenset[Key] = frozenset()  # the values that serve all rows, such as a causal mask
    padding: Mapping[str, Padding] = field(default_factory=dict)  # by sequence
    mask: Tensor | None = None  # [rows, positions], true where pooling looks
    mask_is_choice: bool = False  # whether `mask` is the user's choice of positions, and not just padding
    site_masks: Mapping[str, Tensor | None] = field(default_factory=dict)  # the user's, by site or pattern
    in_prefix: Tensor | None = None  # for texts: [rows, positions], true at the tokens of the prefix

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_padded(self) -> bool:
        return any(padding.is_padded for padding in self.padding.values())

    @property
    def is_padded_on_the_left(self) -> bool:
        return MAIN in self.padding and not self.padding[MAIN].real[:, 0].all()

    def take(self, part: slice) -> "Batch":
        """Some of the rows."""

        def cut(value: Any) -> Any:
            return value[part] if has_rows(value) else value

        values = dict(self.values)
        for key in values.keys() - self.shared:
            values[key] = cut(values[key])
        padding = {name: dataclasses.replace(own, real=own.real[part]) for name, own in self.padding.items()}
        return dataclasses.replace(
            self,
            rows=self.rows[part],
            values=values,
            padding=padding,
            mask=cut(self.mask),
            site_masks={name: cut(mask) for name, mask in self.site_masks.items()},
            in_prefix=cut(self.in_prefix),
        )

    def row(self, index: int) -> "Batch":
        """A batch of one of the rows, with its padding."""
        return self.take(slice(index, index + 1))

    def at(self, positions: Mapping[str, list[int]], *, cut_same_length: bool) -> "Batch":
        """The inputs at some `positions` of each sequence.

        cut_same_length: whether to treat the inputs that are merely as long as a sequence as part of it.
        """
        values, paddings = dict(self.values), dict(self.padding)
        for name, kept in positions.items():
            padding = paddings[name]
            paddings[name] = dataclasses.replace(padding, real=padding.real[:, kept])
            axes_by_input = dict(padding.axes)
            if cut_same_length:
                axes_by_input.update(padding.same_length)
            for key, axes in axes_by_input.items():
                for axis in axes:
                    tensor = as_tensor(values[key])
                    values[key] = tensor.index_select(axis, torch.tensor(kept, device=tensor.device))
        return Batch(self.rows, values, self.shared, paddings)


def as_tensor(array: Any) -> Tensor:
    """A tensor from a batch of a NumPy array, which may be read-only, reversed or on disk."""
    if isinstance(array, Tensor):
        return array
    return torch.from_numpy(np.array(array, order="C"))


def holds_ids(array: Any) -> bool:
    """Whether `array` has a type that token ids have."""
    return str(array.dtype).endswith(("int16", "int32", "int64"))


def span(real: Tensor) -> range:
    """From the first true entry of a vector to the last; all of it if there is none."""
    positions = real.nonzero()[:, 0].tolist()
    if not positions:
        return range(len(real))
    return range(positions[0], positions[-1] + 1)


def rolled(tensor: Tensor, shift: Tensor, axis: int) -> Tensor:
    """Each row of `tensor` moved along `axis` by its own `shift`, wrapping around."""
    tensor = tensor.movedim(axis, 1)
    rows = torch.arange(tensor.shape[0], device=tensor.device)
    positions = torch.arange(tensor.shape[1], device=tensor.device)
    sources = (positions - shift.to(tensor.device)[:, None]) % len(positions)
    return tensor[rows[:, None], sources].movedim(1, axis)
