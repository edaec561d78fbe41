"""Find a tensor's rows and positions from how its shape changes with the inputs' shape.

One shape cannot show them, since sizes coincide. So an axis is taken for the rows, or for a sequence's
positions, only if it had that size in every pass, one of which is a single row of another length.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import nn

from repdiag.instrument.forward.batch import Batch
from repdiag.instrument.forward.padding import attention_block, convolved_lengths


class Seen(NamedTuple):
    """A tensor's shape in one pass, and the inputs' sizes in that pass."""

    shape: tuple[int, ...]
    rows: int
    widths: Mapping[str, int]  # by sequence
    longest: Mapping[str, int]

    @classmethod
    def of(cls, shape: Sequence[int], batch: Batch) -> "Seen":
        widths = {name: padding.width for name, padding in batch.padding.items()}
        return cls(
            tuple(shape), len(batch.rows), widths, {name: p.longest for name, p in batch.padding.items()}
        )


class RowAxis(NamedTuple):
    """Where a tensor has its rows."""

    axis: int
    folded: bool = False  # whether the axis holds several entries for each row
    interleaved: bool = False  # whether it then runs through the rows fastest

    def shape(self, shape: Sequence[int], rows: int) -> tuple[int, ...]:
        """The shape with the rows first."""
        inner = [shape[self.axis] // rows] if self.folded else []
        return (rows, *shape[: self.axis], *inner, *shape[self.axis + 1 :])

    def first(self, tensor: Any, rows: int) -> Any:
        if not self.folded:
            return tensor.movedim(self.axis, 0)
        size = tensor.shape[self.axis] // rows
        unfolded = tensor.unflatten(self.axis, (size, rows) if self.interleaved else (rows, size))
        return unfolded.movedim(self.axis + self.interleaved, 0)

    def back(self, tensor: Any) -> Any:
        tensor = tensor.movedim(0, self.axis + self.interleaved)
        return (tensor.flatten(self.axis, self.axis + 1) if self.folded else tensor).contiguous()


class Follows(NamedTuple):
    """The input sequence whose length sets an axis's size."""

    sequence: str | None  # None if no rule explains it
    length: Callable[[Any], Any] | None = None  # from the sequence's length, if the model changes it


def row_axes(seen: Sequence[Seen]) -> tuple[list[RowAxis], bool]:
    """The axes that can hold the rows of the last tensor seen, and whether a single row would show more."""
    shape, rows = seen[-1][:2]
    varied = len({one.rows for one in seen}) > 1
    usual = range(2 if len(shape) > 2 else min(1, len(shape)))
    axes = range(len(shape)) if varied else usual
    if plain := [axis for axis in axes if all(one.shape[axis] == one.rows for one in seen)]:
        return [RowAxis(axis) for axis in plain], rows > 1 and (
            len(plain) > 1 or (plain != [0] and not varied)
        )
    folded = []
    for axis in usual:
        each = [one.shape[axis] / one.rows for one in seen]
        per_position = any(each == widths for widths in _changing_widths(seen).values())
        if per_position or (varied and len(set(each)) == 1 and each[0].is_integer() and each[0] > 0):
            folded.append(RowAxis(axis, folded=True))
    return folded, not folded and not varied


def following(seen: Sequence[Seen], rows: RowAxis, model: nn.Module) -> dict[int, Follows]:
    """The axes, counted with the rows first, whose size changed with a sequence's length."""
    changing, found = _changing_widths(seen), {}
    block = attention_block(model)
    shapes = [rows.shape(one.shape, one.rows) for one in seen]
    for axis in range(1, len(shapes[0]) if changing else 0):
        sizes = [shape[axis] for shape in shapes]
        same = [
            name
            for name, widths in changing.items()
            if sizes in (widths, [-(-width // block) * block for width in widths]) and sizes[-1] == widths[-1]
        ]
        if len(set(sizes)) == 1 and not same:
            continue
        same += [name for name in changing if sizes == [one.longest[name] for one in seen]]
        convolved = (
            Follows(name, length)
            for length in convolved_lengths(model)
            for name, widths in changing.items()
            if sizes == list(map(length, widths))
        )
        found[axis] = Follows(same[0]) if same else next(convolved, Follows(None))
    return found


def measured_sequences(seen: Sequence[Seen]) -> set[str]:
    """The sequences that had more than one length, so that it is known which axes follow them."""
    return set(_changing_widths(seen))


def _changing_widths(seen: Sequence[Seen]) -> dict[str, list[int]]:
    names = [name for name in seen[-1].widths if all(name in one.widths for one in seen)]
    widths = {name: [one.widths[name] for one in seen] for name in names}
    return {name: sizes for name, sizes in widths.items() if len(set(sizes)) > 1}
