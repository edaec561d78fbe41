"""Cut any kind of input into batches of rows."""

import numbers
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from repdiag.core.arrays import same_rows, to_numpy
from repdiag.core.errors import InputError
from repdiag.instrument.input_forms import as_texts, has_rows, is_padding_mask, may_be_shared, require_order
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import Batch
from repdiag.instrument.runner.inputs.padding import UserMasks
from repdiag.instrument.runner.inputs.texts import Tokens, token_batches, tokenize, unpadded
from repdiag.instrument.runner.options import RunOptions

_FORMS = "Pass a tensor, a tuple or mapping of tensors, a list of texts, a Dataset or a DataLoader."
_PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "labels")


@dataclass(frozen=True)
class Batcher:
    """Cuts inputs into batches for one model.

    The inputs come in chunks: a loader gives many, and anything else is one. A chunk becomes one block of
    rows, or for texts several. A block's padding is found, and then it is cut into batches.
    """

    adapter: TorchAdapter
    options: RunOptions
    mix_lengths: bool  # whether texts of unequal length may share a batch
    full_width: bool  # whether every such batch is padded to the longest text of all

    @property
    def pad_id(self) -> int | None:
        """The padding token. The model's comes first, since a classifier finds the last token by it."""
        for owner in (getattr(self.adapter.model, "config", None), self.options.tokenizer):
            pad_id = getattr(owner, "pad_token_id", None)
            if isinstance(pad_id, int) and pad_id >= 0:
                return pad_id
        return None

    def batches(self, inputs: Any) -> Iterator[Batch]:
        """Batches that cover each row once, not always in order."""
        masks = UserMasks(self.options.mask, self.adapter, self.pad_id)
        size, rows_so_far = self.options.batch_size, 0
        for chunk in self._chunks(inputs):
            first_row = rows_so_far
            for block in self._blocks(chunk, masks):
                rows_so_far += len(block)
                block = masks.applied(replace(block, rows=block.rows + first_row), rows_so_far)
                for start in range(0, len(block), size):
                    yield block.take(slice(start, start + size))
        if not rows_so_far:
            raise InputError("inputs has no rows.")
        same_rows({"inputs": range(rows_so_far), **masks.arrays})

    def _chunks(self, inputs: Any) -> Iterator[Any]:
        """The inputs themselves, or each batch of a loader without its labels."""
        if isinstance(inputs, data.Dataset):
            inputs = data.DataLoader(inputs, batch_size=self.options.batch_size)
        elif _is_one_chunk(inputs):
            yield inputs
            return
        if not isinstance(inputs, Iterable):
            raise InputError(f"inputs is a {type(inputs).__name__}. {_FORMS}")
        require_order(inputs, "inputs")
        for chunk in inputs:
            if not isinstance(chunk, list | tuple) or not chunk or as_texts(chunk):
                yield chunk
            elif isinstance(chunk[0], Mapping) or as_texts(chunk[0]):
                yield chunk[0]
            else:
                yield self.adapter.without_labels(tuple(chunk))

    def _blocks(self, chunk: Any, masks: UserMasks) -> Iterable[Batch]:
        size, pad_id = self.options.batch_size, self.pad_id or 0
        if isinstance(chunk, list) and chunk and isinstance(chunk[0], Tokens):  # they choose what is pooled
            blocks = token_batches(chunk, size, pad_id, mix_lengths=False, full_width=False)
            return (replace(block, mask_is_choice=True) for block in blocks)
        if (texts := as_texts(chunk)) is not None:
            tokens = tokenize(texts, self.options.tokenizer, self.options.prefix)
        elif self.options.prefix:
            raise InputError("prefix is for texts, but inputs holds none.")
        elif _is_ragged(chunk):
            tokens = unpadded(chunk)
        else:
            return [self._block_of_arrays(chunk)]
        if masks.arrays:
            raise InputError(
                "mask cannot go with texts or unpadded token lists, whose positions are not yet fixed. "
                "Pass the tokenizer's padded output as inputs."
            )
        if texts is None and not all(map(self._is_padded_with_ids, chunk.keys() & self.adapter.names)):
            return self._blocks_by_shape(chunk)
        return token_batches(tokens, size, pad_id, mix_lengths=self.mix_lengths, full_width=self.full_width)

    def _is_padded_with_ids(self, name: str) -> bool:
        return name in _PER_TOKEN and self.adapter.sequence_prefix(name) != "decoder"

    def _blocks_by_shape(self, columns: Mapping[str, Any]) -> Iterator[Batch]:
        """Blocks that need no padding, for token lists beside other inputs, such as their translations."""
        by_shape = defaultdict(list)
        for row in range(same_rows(columns)):
            by_shape[tuple(np.shape(column[row]) for column in columns.values())].append(row)
        for rows in by_shape.values():
            alike = {name: [column[row] for row in rows] for name, column in columns.items()}
            yield replace(self._block_of_arrays(alike), rows=torch.tensor(rows, device="cpu"))

    def _block_of_arrays(self, chunk: Any) -> Batch:
        items = chunk if isinstance(chunk, tuple) else [chunk]
        given = chunk if isinstance(chunk, Mapping) else dict(enumerate(items))
        keys = {self.adapter.argument_name(key): key for key in given}
        values = {name: _as_array(given[key], f"inputs[{key!r}]") for name, key in keys.items()}
        arrays = {name: value for name, value in values.items() if has_rows(value)}
        shared = self._shared_names(arrays)
        by_row = self.adapter.swap_rows({name: arrays[name] for name in arrays if name not in shared})
        if not by_row:
            raise InputError(
                f"inputs holds no tensor with rows: it gives a {type(chunk).__name__}. {_FORMS} For inputs "
                "that cannot be cut into rows, such as a batch of graphs, run the model yourself inside "
                "repdiag.capture."
            )
        count = same_rows({f"inputs[{keys[name]!r}]": array for name, array in by_row.items()})
        positional = tuple(name for name, key in keys.items() if isinstance(key, int))
        return Batch(torch.arange(count, device="cpu"), values | by_row, positional, shared)

    def _shared_names(self, arrays: Mapping[str, Any]) -> frozenset[str]:
        """The attention masks and the positions that serve all rows."""
        others = self.adapter.swap_rows({name: arrays[name] for name in arrays if not may_be_shared(name)})
        if not others:
            return frozenset()
        rows = len(next(iter(others.values())))
        widths = {array.shape[1] for array in others.values() if array.ndim > 1}

        def is_shared(name: str) -> bool:
            array = arrays[name]
            if len(array) == 1 and rows != 1 and not self.adapter.input_batch_dim:  # it broadcasts over rows
                return "position" in name or array.ndim > 2
            if array.ndim != 2 or "position" in name or is_padding_mask(name):
                return False
            is_between_positions = len(array) != rows and set(array.shape) <= widths
            # The other masks of torch's own layers are all [positions, positions].
            return self.adapter.is_torch_sequence_layer or is_between_positions or _is_causal_mask(array)

        return frozenset(filter(is_shared, arrays.keys() - others.keys()))


def _is_one_chunk(inputs: Any) -> bool:
    """False for what gives batches when it is iterated over. Whatever has keys gives its fields."""
    if isinstance(inputs, tuple) or hasattr(inputs, "keys") or hasattr(inputs, "shape") or as_texts(inputs):
        return True
    first = inputs
    while isinstance(first, list) and first:
        first = first[0]
    return isinstance(inputs, list) and isinstance(first, numbers.Number | Tokens)


def _is_ragged(chunk: Any) -> bool:
    """Whether `chunk` is a tokenizer's output with lists of unequal length."""
    ids = chunk.get("input_ids") if isinstance(chunk, Mapping) else None
    return isinstance(ids, list) and len({len(row) for row in ids if isinstance(row, list)}) > 1


def _as_array(value: Any, name: str) -> Any:
    """Arrays and nested lists of numbers as arrays; anything else, such as a flag, as it is."""
    if isinstance(value, Tensor) or not (hasattr(value, "shape") or isinstance(value, list)):
        return value
    array = to_numpy(value, name)
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name} must hold numbers, but its type is {array.dtype}.")
    return array


def _is_causal_mask(array: Any) -> bool:
    is_square = len(array) == array.shape[1] > 1
    return is_square and np.array_equal(to_numpy(array, "mask") != 0, ~np.tri(len(array), dtype=bool))
