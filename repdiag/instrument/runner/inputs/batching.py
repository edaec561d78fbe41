"""Cut any kind of input into batches of rows."""

import dataclasses
import numbers
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from repdiag.core.arrays import same_rows, to_numpy
from repdiag.core.errors import InputError
from repdiag.instrument.input_forms import as_texts, has_rows, is_padding_mask, may_be_shared, reorders
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import MAIN, Batch, Key
from repdiag.instrument.runner.inputs.masks import UserMasks
from repdiag.instrument.runner.inputs.padding import find_padding
from repdiag.instrument.runner.inputs.texts import Tokens, token_batches, tokenize, unpadded
from repdiag.instrument.runner.options import RunOptions

_FORMS = "Pass a tensor, a tuple or mapping of tensors, a list of texts, a Dataset or a DataLoader."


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
        for pad_id in (self.adapter.pad_id, getattr(self.options.tokenizer, "pad_token_id", None)):
            if isinstance(pad_id, int) and pad_id >= 0:
                return pad_id
        return None

    def batches(self, inputs: Any) -> Iterator[Batch]:
        """Batches that cover each row once, not always in order."""
        masks = UserMasks(self.options.mask, self.adapter, self.pad_id)
        size = self.options.batch_size
        rows_so_far = 0
        for chunk in self._chunks(inputs):
            first_row = rows_so_far
            for block in self._blocks(chunk, masks):
                rows_so_far += len(block)
                masks.require_at_least(rows_so_far)
                block = dataclasses.replace(block, rows=block.rows + first_row)
                block = masks.attach(block)
                block = self._with_padding(block)
                block = masks.interpret(block)
                for start in range(0, len(block), size):
                    yield block.take(slice(start, start + size))
        if not rows_so_far:
            raise InputError("inputs has no rows.")
        masks.require_exactly(rows_so_far)

    def _chunks(self, inputs: Any) -> Iterator[Any]:
        """The inputs themselves, or each batch of a loader without its labels."""
        if isinstance(inputs, data.Dataset):
            inputs = data.DataLoader(inputs, batch_size=self.options.batch_size)
        elif _is_one_chunk(inputs):
            yield inputs
            return
        if not isinstance(inputs, Iterable):
            raise InputError(f"inputs is a {type(inputs).__name__}. {_FORMS}")
        if reorders(inputs):
            raise InputError(
                "inputs shuffles or drops rows, so the codes would not line up with any labels. Pass its "
                "data set, or a DataLoader that keeps the order. If order is no matter, pass list(inputs)."
            )
        for chunk in inputs:
            if not isinstance(chunk, list | tuple) or not chunk or as_texts(chunk):
                yield chunk
            elif isinstance(chunk[0], Mapping) or as_texts(chunk[0]):
                yield chunk[0]
            else:
                yield self.adapter.without_labels(tuple(chunk))

    def _blocks(self, chunk: Any, masks: UserMasks) -> Iterable[Batch]:
        tokens = self._tokens(chunk)
        if tokens is None:
            return [self._block_of_arrays(chunk)]
        if masks.has_arrays:
            raise InputError(
                "mask cannot go with texts or unpadded token lists, whose positions are not yet fixed. "
                "Pass the tokenizer's padded output as inputs."
            )
        return token_batches(
            tokens,
            self.options.batch_size,
            self.pad_id or 0,
            mix_lengths=self.mix_lengths,
            full_width=self.full_width,
        )

    def _tokens(self, chunk: Any) -> list[Tokens] | None:
        """The rows of a chunk that is yet to be padded: texts, or token lists of unequal length."""
        texts = as_texts(chunk)
        if texts is not None:
            return tokenize(texts, self.options.tokenizer, self.options.prefix)
        if self.options.prefix:
            raise InputError("prefix is for texts, but inputs holds none.")
        if isinstance(chunk, Mapping) and isinstance(chunk.get("input_ids"), list):
            lengths = {len(row) for row in chunk["input_ids"] if isinstance(row, list)}
            if len(lengths) > 1:
                return unpadded(chunk)
        return None

    def _block_of_arrays(self, chunk: Any) -> Batch:
        given: Mapping[Key, Any]
        if isinstance(chunk, Mapping):
            given = chunk
        elif isinstance(chunk, tuple):
            given = dict(enumerate(chunk))
        else:
            given = {0: chunk}
        values = {key: _as_array(value, f"inputs[{key!r}]") for key, value in given.items()}
        arrays = {key: value for key, value in values.items() if has_rows(value)}
        shared = self._shared_keys(arrays)
        by_row = self.adapter.swap_rows({key: array for key, array in arrays.items() if key not in shared})
        if not by_row:
            raise InputError(
                f"inputs holds no tensor with rows: it gives a {type(chunk).__name__}. {_FORMS} For inputs "
                "that cannot be cut into rows, such as a batch of graphs, run the model yourself inside "
                "repdiag.capture."
            )
        count = same_rows({f"inputs[{key!r}]": array for key, array in by_row.items()})
        return Batch(torch.arange(count, device="cpu"), values | by_row, shared)

    def _shared_keys(self, arrays: Mapping[Key, Any]) -> frozenset[Key]:
        """The attention masks and the positions that serve all rows."""
        names = {key: self.adapter.argument_name(key) for key in arrays}
        candidates = [key for key in arrays if may_be_shared(names[key])]
        others = self.adapter.swap_rows({key: arrays[key] for key in arrays if key not in candidates})
        if not others:
            return frozenset()
        rows = len(next(iter(others.values())))
        widths = {array.shape[1] for array in others.values() if array.ndim > 1}
        return frozenset(key for key in candidates if self._is_shared(names[key], arrays[key], rows, widths))

    def _is_shared(self, name: str, array: Any, rows: int, widths: set[int]) -> bool:
        broadcasts_over_rows = len(array) == 1 and rows != 1 and not self.adapter.input_batch_dim
        if broadcasts_over_rows:
            return "position" in name or array.ndim > 2
        if array.ndim != 2 or "position" in name or is_padding_mask(name):
            return False
        if self.adapter.is_torch_sequence_layer:  # its other masks are all [positions, positions]
            return True
        if len(array) != rows and set(array.shape) <= widths:
            return True
        return _is_causal_mask(array, name)

    def _with_padding(self, block: Batch) -> Batch:
        """`block` with its sequences' padding. Pooling leaves that out, unless there is another mask."""
        padding = find_padding(block, self.adapter, self.pad_id)
        mask = block.mask
        if mask is None and MAIN in padding and padding[MAIN].source:
            mask = padding[MAIN].real
        return dataclasses.replace(block, padding=padding, mask=mask)


def _is_one_chunk(inputs: Any) -> bool:
    """False for what gives batches when it is iterated over. Whatever has keys gives its fields."""
    if isinstance(inputs, tuple | str) or hasattr(inputs, "keys") or hasattr(inputs, "shape"):
        return True
    return as_texts(inputs) is not None or (isinstance(inputs, list) and _holds_numbers(inputs))


def _holds_numbers(value: Any) -> bool:
    while isinstance(value, list) and value:
        value = value[0]
    return isinstance(value, numbers.Number)


def _as_array(value: Any, name: str) -> Any:
    """Arrays and nested lists of numbers as arrays; anything else, such as a flag, as it is."""
    if isinstance(value, Tensor) or not (hasattr(value, "shape") or isinstance(value, list)):
        return value
    array = to_numpy(value, name)
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name} must hold numbers, but its type is {array.dtype}.")
    return array


def _is_causal_mask(array: Any, name: str) -> bool:
    if len(array) != array.shape[1] or len(array) == 1:
        return False
    above_diagonal = np.triu(np.ones(array.shape, bool), 1)
    return np.array_equal(to_numpy(array, name) != 0, above_diagonal)
