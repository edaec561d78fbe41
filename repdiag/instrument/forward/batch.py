"""Some rows of a model's inputs, with what is known about their padding."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repdiag.instrument.forward.padding import MAIN, Key, Padding


@dataclass(frozen=True, eq=False)
class Batch:
    """Every tensor here has the rows first, except the shared ones."""

    rows: Tensor  # their numbers among all the inputs
    values: Mapping[Key, Any] = field(default_factory=dict)  # the model's arguments
    mask: Tensor | None = None  # [rows, positions], true where pooling should look
    chosen: bool = False  # whether `mask` is the user's choice of positions, and not just the padding
    site_masks: Mapping[str, Tensor | None] = field(default_factory=dict)  # by site or pattern
    padding: Mapping[str, Padding] = field(default_factory=dict)  # by sequence
    shared: frozenset[Key] = frozenset()  # values that serve all rows, such as a causal mask

    def take(self, part: slice) -> "Batch":
        def cut(value: Any) -> Any:
            return value[part] if has_rows(value) else value

        return dataclasses.replace(
            self,
            rows=self.rows[part],
            values={key: value if key in self.shared else cut(value) for key, value in self.values.items()},
            mask=cut(self.mask),
            site_masks={name: cut(mask) for name, mask in self.site_masks.items()},
            padding={name: padding.take(part) for name, padding in self.padding.items()},
        )

    def at(self, positions: Mapping[str, list[int]], *, alike: bool) -> "Batch":
        """The inputs at some `positions` of each sequence. `alike` also cuts those that are only as long."""
        values, paddings = dict(self.values), dict(self.padding)
        for name, index in positions.items():
            padding = paddings[name]
            paddings[name] = dataclasses.replace(padding, real=padding.real[:, index])
            for key, axes in {**padding.axes, **(padding.alike if alike else {})}.items():
                for axis in axes:
                    values[key] = as_tensor(values[key]).movedim(axis, 0)[index].movedim(0, axis).contiguous()
        return Batch(self.rows, values, padding=paddings, shared=self.shared)

    @property
    def real(self) -> Tensor | None:
        """`mask` without the user's choice of positions."""
        if not self.chosen:
            return self.mask
        return self.padding[MAIN].real if MAIN in self.padding else None

    @property
    def is_padded(self) -> bool:
        return any(padding.hides for padding in self.padding.values())


def has_rows(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray) and value.ndim > 0


def as_tensor(array: Any) -> Tensor:
    """A tensor from a batch of a NumPy array, which may be read-only, reversed or on disk."""
    return array if isinstance(array, Tensor) else torch.from_numpy(np.array(array, order="C"))
