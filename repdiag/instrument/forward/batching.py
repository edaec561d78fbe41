"""Cut any kind of input into batches of rows."""

import dataclasses
import numbers
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from repdiag.core.arrays import same_rows, to_numpy
from repdiag.core.errors import InputError, warn
from repdiag.instrument.forward.texts import Tokenizer, Tokens, as_texts, tokenize, unpadded

_SHUFFLING = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows of the inputs. Every tensor here has the rows first."""

    rows: Tensor  # their numbers among all the inputs
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    mask: Tensor | None = None  # [rows, positions], true where pooling should look
    may_hold_labels: bool = False  # a loader's batch, whose later items need not be for the model

    def take(self, part: slice) -> "Batch":
        def cut(value: Any) -> Any:
            return value[part] if _has_rows(value) else value

        kwargs = {key: cut(value) for key, value in self.kwargs.items()}
        return Batch(
            self.rows[part], tuple(map(cut, self.args)), kwargs, cut(self.mask), self.may_hold_labels
        )


@dataclass(frozen=True)
class Batching:
    """How to cut inputs."""

    size: int
    tokenizer: Tokenizer | None = None
    prefix: str = ""
    input_batch_dim: int = 0
    mix_lengths: bool = False  # whether the model can be trusted to ignore padding
    full_width: bool = False  # whether every batch of texts is padded to the longest text of all

    def __post_init__(self) -> None:
        if not isinstance(self.size, numbers.Integral) or self.size < 1:
            raise InputError(f"batch_size must be a whole number from 1 up, but is {self.size!r}.")
        if self.input_batch_dim not in (0, 1):
            raise InputError(f"input_batch_dim must be 0 or 1, but is {self.input_batch_dim!r}.")

    def __call__(self, inputs: Any, mask: Any = None) -> Iterator[Batch]:
        """Batches that cover each row once, not always in order."""
        masks = None if mask is None else _as_mask(mask, "mask")
        loader = self._loader(inputs)
        done = 0
        for chunk in [inputs] if loader is None else loader:
            offset = done
            if loader is not None and isinstance(chunk, list | tuple) and chunk and as_texts(chunk) is None:
                chunk = chunk[0] if isinstance(chunk[0], Mapping) or as_texts(chunk[0]) else tuple(chunk)
            for batch in self._cut(chunk, has_mask=masks is not None):
                done += len(batch.rows)
                changes: dict[str, Any] = {"rows": batch.rows + offset, "may_hold_labels": loader is not None}
                if masks is not None:
                    if done > len(masks):
                        raise InputError(f"mask has {len(masks)} rows, but inputs has {done} or more.")
                    changes["mask"] = masks[changes["rows"]]
                yield dataclasses.replace(batch, **changes)
        if not done:
            raise InputError("inputs has no rows.")
        if masks is not None:
            same_rows({"inputs": range(done), "mask": masks})

    def _loader(self, inputs: Any) -> Iterable[Any] | None:
        """`inputs` as an iterable of ready batches, or None if it is one block of rows."""
        if isinstance(inputs, data.Dataset):
            return data.DataLoader(inputs, batch_size=self.size)
        if isinstance(inputs, data.DataLoader):
            if reorders(inputs):
                warn(["inputs shuffles or drops rows, so the codes will not line up with its data set."])
            return inputs
        if isinstance(inputs, Mapping | tuple | str) or hasattr(inputs, "shape") or as_texts(inputs):
            return None
        if isinstance(inputs, list) and inputs and _is_plain_numbers(inputs[0]):
            return None
        if not isinstance(inputs, Iterable):
            raise InputError(
                f"inputs is a {type(inputs).__name__}. Pass a tensor, a tuple or mapping of tensors, "
                "a list of texts, a Dataset or a DataLoader."
            )
        return inputs

    def _cut(self, chunk: Any, has_mask: bool) -> Iterator[Batch]:
        if (tokens := self._tokens(chunk)) is not None:
            if has_mask:
                raise InputError(
                    "mask cannot go with texts or unpadded token lists, whose positions are not yet fixed. "
                    "Pass the tokenizer's padded output as inputs."
                )
            cut = tokens.batches(self.size, mix_lengths=self.mix_lengths, full_width=self.full_width)
            yield from (Batch(rows, (), fields, pooled) for rows, fields, pooled in cut)
            return
        whole = self._block(chunk)
        for start in range(0, len(whole.rows), self.size):
            yield whole.take(slice(start, start + self.size))

    def _tokens(self, chunk: Any) -> Tokens | None:
        if (texts := as_texts(chunk)) is not None:
            return tokenize(texts, self.tokenizer, self.prefix)
        if self.prefix:
            raise InputError("prefix is for texts, but inputs holds none.")
        ids = chunk.get("input_ids") if isinstance(chunk, Mapping) else None
        if isinstance(ids, list) and len({len(row) for row in ids if isinstance(row, list)}) > 1:
            pad_id = getattr(self.tokenizer, "pad_token_id", None) or 0
            return Tokens(unpadded(chunk), [(0, 0)] * len(ids), pad_id)
        return None

    def _block(self, chunk: Any) -> Batch:
        given: Mapping[Any, Any] = (
            chunk if isinstance(chunk, Mapping) else dict(enumerate(_positional(chunk)))
        )
        values = {key: _as_rows(value, f"inputs[{key!r}]") for key, value in given.items()}
        arrays = {key: value for key, value in values.items() if _has_rows(value)}
        if not arrays:
            raise InputError("inputs holds no tensor with rows.")
        if self.input_batch_dim:
            arrays = swap_rows_and_positions(arrays)
        rows = same_rows({f"inputs[{key!r}]": array for key, array in arrays.items()})
        values |= arrays
        if not isinstance(chunk, Mapping):
            return Batch(torch.arange(rows), args=tuple(values.values()))
        return Batch(torch.arange(rows), kwargs=values, mask=implied_mask(arrays))


def reorders(inputs: Any) -> bool:
    """Whether `inputs` is a DataLoader that shuffles or drops rows."""
    if not isinstance(inputs, data.DataLoader):
        return False
    batcher = inputs.sampler if inputs.batch_sampler is None else inputs.batch_sampler
    sampler = getattr(batcher, "sampler", batcher)
    shuffles = isinstance(sampler, _SHUFFLING) or getattr(sampler, "shuffle", False) is True
    return shuffles or getattr(batcher, "drop_last", False)


def swap_rows_and_positions(arrays: dict[Any, Any]) -> dict[Any, Any]:
    """Between [positions, rows, ...] and [rows, positions, ...]. Padding masks keep their rows first."""
    return {
        key: value.swapaxes(0, 1)
        if getattr(value, "ndim", 0) > 1 and "padding_mask" not in str(key)
        else value
        for key, value in arrays.items()
    }


def as_tensor(array: Any) -> Tensor:
    """A tensor from a batch of a NumPy array, which may be read-only, reversed or on disk."""
    return array if isinstance(array, Tensor) else torch.from_numpy(np.array(array, order="C"))


def _positional(chunk: Any) -> tuple[Any, ...]:
    return chunk if isinstance(chunk, tuple) else (chunk,)


def _has_rows(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray) and value.ndim > 0


def _is_plain_numbers(value: Any) -> bool:
    if isinstance(value, list) and value:
        return _is_plain_numbers(value[0])
    return isinstance(value, numbers.Number)


def _as_rows(value: Any, name: str) -> Any:
    """Arrays and nested lists of numbers as arrays; anything else, such as a flag, as it is."""
    if isinstance(value, Tensor) or not (hasattr(value, "shape") or isinstance(value, list)):
        return value
    array = to_numpy(value, name)
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name} must hold numbers, but its type is {array.dtype}.")
    return array


def implied_mask(arrays: Mapping[str, Any]) -> Tensor | None:
    if getattr(arrays.get("attention_mask"), "ndim", 0) == 2:
        return _as_mask(arrays["attention_mask"], "attention_mask")
    if "src_key_padding_mask" in arrays:
        return as_tensor(arrays["src_key_padding_mask"]).cpu() == 0
    return None


def _as_mask(mask: Any, name: str) -> Tensor:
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
