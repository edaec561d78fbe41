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

from repdiag.core.arrays import ArrayLike, same_rows, to_numpy
from repdiag.core.errors import InputError, require_count, warn
from repdiag.instrument.forward.batch import Batch, as_tensor, has_rows
from repdiag.instrument.forward.calling import Caller
from repdiag.instrument.forward.padding import (
    MAIN,
    SAMPLE,
    Key,
    find_padding,
    holds_ids,
    is_padding_mask,
    marks_padding,
    may_be_shared,
    read_mask,
)
from repdiag.instrument.forward.texts import Tokenizer, Tokens, as_texts, tokenize, unpadded

MaskOption = ArrayLike | Mapping[str, ArrayLike | str | None] | None
_SHUFFLING = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


@dataclass
class Batching:
    """How to cut inputs for one model."""

    caller: Caller
    size: int
    tokenizer: Tokenizer | None = None
    prefix: str = ""
    mix_lengths: bool = False  # whether the model can be trusted to ignore padding
    full_width: bool = False  # whether every batch of texts is padded to the longest text of all

    def __post_init__(self) -> None:
        require_count(self.size, "batch_size")

    def __call__(self, inputs: Any, mask: MaskOption = None) -> Iterator[Batch]:
        """Batches that cover each row once, not always in order. `mask` is an array, or {site: mask}."""
        by_site = dict(mask) if isinstance(mask, Mapping) else {}
        arrays = {name: m for name, m in by_site.items() if m is not None and not isinstance(m, str)}
        arrays = {name: read_mask(m, f"mask[{name!r}]") for name, m in arrays.items()}
        common = None if mask is None or isinstance(mask, Mapping) else read_mask(mask, "mask")
        sized = {f"mask[{name!r}]": m for name, m in arrays.items()} if common is None else {"mask": common}
        loader = self._loader(inputs)
        done, is_padding = 0, None
        for chunk in [inputs] if loader is None else loader:
            offset = done
            if loader is not None and isinstance(chunk, list | tuple) and chunk and as_texts(chunk) is None:
                chunk = chunk[0] if isinstance(chunk[0], Mapping) or as_texts(chunk[0]) else tuple(chunk)
            for block in self._blocks(chunk, has_mask=bool(sized), may_hold_labels=loader is not None):
                done += len(block.rows)
                for name, array in sized.items():
                    if done > len(array):
                        raise InputError(f"{name} has {len(array)} rows, but inputs has {done} or more.")
                rows = block.rows + offset
                block = dataclasses.replace(
                    block, rows=rows, mask=block.mask if common is None else common[rows]
                )
                block = self._with_site_masks(block, by_site | {name: m[rows] for name, m in arrays.items()})
                block = self._with_padding(block)
                if common is not None:
                    if is_padding is None:
                        is_padding = self._is_padding(block, common)
                    block = _with_users_mask(block, bool(is_padding))
                yield from (block.take(slice(k, k + self.size)) for k in range(0, len(rows), self.size))
        if not done:
            raise InputError("inputs has no rows.")
        same_rows({"inputs": range(done), **sized})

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

    def _blocks(self, chunk: Any, *, has_mask: bool, may_hold_labels: bool) -> Iterator[Batch]:
        if (tokens := self._tokens(chunk)) is None:
            yield self._block(chunk, may_hold_labels)
            return
        if has_mask:
            raise InputError(
                "mask cannot go with texts or unpadded token lists, whose positions are not yet fixed. "
                "Pass the tokenizer's padded output as inputs."
            )
        cut = tokens.batches(
            self.size, self._pad_id or 0, mix_lengths=self.mix_lengths, full_width=self.full_width
        )
        yield from (Batch(rows, dict(fields.items()), pooled) for rows, fields, pooled in cut)

    @property
    def _pad_id(self) -> int | None:
        """The model's own comes first, since a classifier's head finds the last token by it."""
        owners = (getattr(self.caller.model, "config", None), self.tokenizer)
        ids = (getattr(owner, "pad_token_id", None) for owner in owners)
        return next((found for found in ids if isinstance(found, int) and found >= 0), None)

    def _tokens(self, chunk: Any) -> Tokens | None:
        if (texts := as_texts(chunk)) is not None:
            return tokenize(texts, self.tokenizer, self.prefix)
        if self.prefix:
            raise InputError("prefix is for texts, but inputs holds none.")
        ids = chunk.get("input_ids") if isinstance(chunk, Mapping) else None
        if isinstance(ids, list) and len({len(row) for row in ids if isinstance(row, list)}) > 1:
            return Tokens(unpadded(chunk), [(0, 0)] * len(ids))
        return None

    def _block(self, chunk: Any, may_hold_labels: bool) -> Batch:
        given = chunk if isinstance(chunk, Mapping) else dict(enumerate(_positional(chunk)))
        values = {key: _as_rows(value, f"inputs[{key!r}]") for key, value in given.items()}
        if may_hold_labels and not isinstance(chunk, Mapping):
            values = self.caller.without_labels(values)
        arrays = {key: value for key, value in values.items() if has_rows(value)}
        shared = self._shared(arrays)
        arrays = self.caller.swapped({key: array for key, array in arrays.items() if key not in shared})
        if not arrays:
            raise InputError("inputs holds no tensor with rows.")
        rows = same_rows({f"inputs[{key!r}]": array for key, array in arrays.items()})
        return Batch(torch.arange(rows), values | arrays, shared=shared)

    def _shared(self, arrays: Mapping[Key, Any]) -> frozenset[Key]:
        """The attention masks and positions that serve all rows."""
        names = {key: self.caller.name(key) for key in arrays}
        candidates = [key for key, name in names.items() if may_be_shared(name)]
        others = self.caller.swapped({key: array for key, array in arrays.items() if key not in candidates})
        if not others:
            return frozenset()
        rows, widths = len(next(iter(others.values()))), {k for a in others.values() for k in a.shape[1:2]}

        def is_shared(name: str, array: Any) -> bool:
            if len(array) == 1 != rows and not self.caller.input_batch_dim:
                return "position" in name or array.ndim > 2
            if array.ndim != 2 or "position" in name or is_padding_mask(name):
                return False
            if self.caller.is_torchs_own or (len(array) != rows and set(array.shape) <= widths):
                return True
            causal = np.triu(np.ones(array.shape, bool), 1) if len(array) == array.shape[1] > 1 else None
            return causal is not None and np.array_equal(to_numpy(array, name) != 0, causal)

        return frozenset(key for key in candidates if is_shared(names[key], arrays[key]))

    def _with_site_masks(self, block: Batch, masks: Mapping[str, Any]) -> Batch:
        """A mask given as a name is that one of the inputs, which the model gets only if it asks for it."""
        keys = {self.caller.name(key): key for key in block.values}
        values, found = dict(block.values), dict(masks)
        for site, name in masks.items():
            if isinstance(name, str):
                if name not in keys:
                    raise InputError(f"mask[{site!r}] is {name!r}, but inputs has only {', '.join(keys)}.")
                array = as_tensor(block.values[keys[name]])
                found[site] = read_mask(array == 0 if name.endswith("key_padding_mask") else array, name)
                if not self.caller.asks_for(name):
                    values.pop(name, None)
        return dataclasses.replace(block, values=values, site_masks=found)

    def _with_padding(self, block: Batch) -> Batch:
        arrays = {key: value for key, value in block.values.items() if has_rows(value)}
        names, model = {key: self.caller.name(key) for key in arrays}, self.caller.model
        padding = find_padding(
            arrays,
            names,
            block.shared,
            model,
            block.mask,
            hugging_face=self.caller.hugging_face,
            pad_id=self._pad_id,
        )
        stated = MAIN in padding and padding[MAIN].source
        mask = padding[MAIN].real if block.mask is None and stated else block.mask
        return dataclasses.replace(block, padding=padding, mask=mask)

    def _is_padding(self, block: Batch, mask: Tensor) -> bool | None:
        """Whether the user's mask stands for the inputs' missing one. None if these rows do not show it."""
        main = block.padding.get(MAIN)
        if main is None or main.source or not main.axes or main.width != mask.shape[1]:
            return False
        key, (axis,) = next(iter(main.axes.items()))
        left_out = ~mask[block.rows]
        sample = left_out.any(dim=1).nonzero()[:SAMPLE, 0].tolist()
        if not sample:
            return None
        inputs = np.moveaxis(to_numpy(block.values[key][sample], "inputs"), axis, 1)
        found = marks_padding(mask, inputs[left_out[sample].numpy()], self._pad_id)
        advice = "Pass the inputs as a mapping with their own attention_mask or src_key_padding_mask."
        if self.caller.mask_argument(block) is None:
            return bool(found)
        if found is None:
            warn(
                [
                    f"mask could mark padding or choose positions. It was taken as padding, "
                    f"so the model does not see the rest. {advice}"
                ]
            )
        elif not found and holds_ids(inputs) and (inputs[:, [0, -1]] == self._pad_id).any():
            warn([f"mask chooses positions, so the model sees the padding tokens. {advice}"])
        return found is not False


def _with_users_mask(block: Batch, is_padding: bool) -> Batch:
    main = block.padding.get(MAIN)
    assert block.mask is not None
    if main is not None and is_padding:
        padding = dataclasses.replace(main, real=block.mask, source="mask")
        return dataclasses.replace(block, padding={**block.padding, MAIN: padding})
    return dataclasses.replace(block, chosen=main is None or not torch.equal(main.real, block.mask))


def reorders(inputs: Any) -> bool:
    """Whether `inputs` is a DataLoader that shuffles or drops rows."""
    if not isinstance(inputs, data.DataLoader):
        return False
    batcher = inputs.sampler if inputs.batch_sampler is None else inputs.batch_sampler
    sampler = getattr(batcher, "sampler", batcher)
    shuffles = isinstance(sampler, _SHUFFLING) or getattr(sampler, "shuffle", False) is True
    return shuffles or getattr(batcher, "drop_last", False)


def _positional(chunk: Any) -> tuple[Any, ...]:
    return chunk if isinstance(chunk, tuple) else (chunk,)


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
