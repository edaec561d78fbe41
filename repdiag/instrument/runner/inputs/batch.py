"""A batch: some rows of a model's inputs, with their padding. And how the results of batches are joined."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repdiag.instrument.input_forms import has_rows

MAIN = ""  # the main sequence's name. The others go by their arguments' prefix, such as "decoder" or "tgt"


@dataclass(frozen=True, eq=False)
class Padding:
    """The padding of one sequence among the inputs, such as the source or the target of a translation."""

    real: Tensor  # [rows, positions], false at padding
    source: str  # the name of the mask that says so; empty if there is none
    axes: Mapping[str, tuple[int, ...]]  # the inputs that run along this sequence, and on which axes
    same_length: Mapping[str, tuple[int, ...]]  # other inputs that are as long, and may or may not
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
    values: Mapping[str, Any]  # the model's arguments, by name
    positional: tuple[str, ...] = ()  # the names of those that are passed by position
    shared: frozenset[str] = frozenset()  # the values that serve all rows, such as a causal mask
    padding: Mapping[str, Padding] = field(default_factory=dict)  # by sequence
    mask: Tensor | None = None  # [rows, positions], true where pooling looks
    mask_is_choice: bool = False  # whether `mask` is the user's choice of positions, and not just padding
    site_masks: Mapping[str, Tensor | None] = field(default_factory=dict)  # the user's, by site or pattern
    in_prefix: Tensor | None = None  # for texts: [rows, positions], true at the tokens of the prefix

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def is_padded(self) -> bool:
        return any(padding.is_padded for padding in self.padding.values())

    @property
    def is_padded_on_the_left(self) -> bool:
        return MAIN in self.padding and not self.padding[MAIN].real[:, 0].all()

    @functools.cached_property
    def padding_amounts(self) -> Tensor:
        """[rows]: each row's number of padded positions, over all sequences.

        Token ids without a mask may be padded with zeros. Their share of zeros adds up to a half, for ties.
        """
        amounts = torch.zeros(len(self), device="cpu")
        for padding in self.padding.values():
            amounts += (~padding.real).sum(dim=1)
            leading = self.values[next(iter(padding.axes))] if padding.axes and not padding.source else None
            if leading is not None and leading.ndim == 2:
                amounts += (as_tensor(leading) == 0).float().mean(dim=1).cpu() / 2
        return amounts

    @property
    def most_padded(self) -> int:
        """A row with the most padding, if possible not the first, which a misread layout often gets right."""
        rows = (self.padding_amounts == self.padding_amounts.max()).nonzero()[:, 0].tolist()
        return next((row for row in rows if row > 0), 0)

    def take(self, part: slice) -> "Batch":
        """Some of the rows."""

        def cut(value: Any) -> Any:
            return value[part] if has_rows(value) else value

        by_row = {name: cut(value) for name, value in self.values.items() if name not in self.shared}
        return replace(
            self,
            rows=self.rows[part],
            values={**self.values, **by_row},
            padding={name: replace(own, real=own.real[part]) for name, own in self.padding.items()},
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
            paddings[name] = replace(padding, real=padding.real[:, kept])
            for key, axes in {**padding.axes, **(padding.same_length if cut_same_length else {})}.items():
                for axis in axes:
                    values[key] = as_tensor(values[key])[(slice(None),) * axis + (kept,)]
        return Batch(self.rows, values, self.positional, self.shared, paddings)


def as_tensor(array: Any) -> Tensor:
    """A tensor from a batch of a NumPy array, which may be read-only, reversed or on disk."""
    return array if isinstance(array, Tensor) else torch.from_numpy(np.array(array, order="C"))


def holds_ids(array: Any) -> bool:
    """Whether `array` has a type that token ids have."""
    return str(array.dtype).endswith(("int16", "int32", "int64"))


def span(real: Tensor) -> range:
    """From the first true entry of a vector to the last; all of it if there is none."""
    positions = real.nonzero()[:, 0].tolist()
    return range(positions[0], positions[-1] + 1) if positions else range(len(real))


def rolled(tensor: Tensor, shift: Tensor, axis: int) -> Tensor:
    """Each row of `tensor` moved along `axis` by its own `shift`, wrapping around."""
    tensor = tensor.movedim(axis, 1)
    rows = torch.arange(tensor.shape[0], device=tensor.device)
    positions = torch.arange(tensor.shape[1], device=tensor.device)
    sources = (positions - shift.to(tensor.device)[:, None]) % len(positions)
    return tensor[rows[:, None], sources].movedim(1, axis)


def place_of(rows: Tensor | slice, batch: Tensor) -> tuple[Tensor | slice, ...]:
    """The index of a batch within a tensor for all rows, which may have more positions."""
    return (rows, *map(slice, batch.shape[1:]))


def with_batch(whole: Tensor | None, count: int, rows: Tensor, batch: Tensor) -> Tensor:
    """`whole`, a tensor of `count` rows, with `batch` copied into `rows`. It is made or widened as needed."""
    batch = batch.detach().cpu()
    if whole is None:
        whole = batch.new_zeros((count, *batch.shape[1:]))
    needed = (count, *map(max, whole.shape[1:], batch.shape[1:]))
    if needed != whole.shape:
        narrow, whole = whole, whole.new_zeros(needed)
        whole[place_of(slice(None), narrow)] = narrow
    whole[place_of(rows, batch)] = batch
    return whole


def joined(rows: Sequence[Tensor], batches: Sequence[Tensor]) -> Tensor:
    """One tensor from each batch's row numbers and values. A narrower batch gets zeros on the right."""
    widest = map(max, zip(*(batch.shape[1:] for batch in batches), strict=True))
    whole = batches[0].new_zeros((sum(map(len, rows)), *widest))
    for numbers, batch in zip(rows, batches, strict=True):
        whole[place_of(numbers, batch)] = batch
    return whole
