"""From texts to batches of token ids, padded so that padding cannot change a code."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repdiag.core.errors import InputError, warn

Tokenizer = Callable[[list[str]], Any]


@dataclass(frozen=True)
class Tokens:
    """Unpadded token rows."""

    fields: dict[str, list[list[int]]]  # input_ids, and whatever else the tokenizer gives for each token
    prefix_spans: list[tuple[int, int]]  # the positions in each row that pooling leaves out

    def batches(
        self, size: int, pad_id: int, *, mix_lengths: bool, full_width: bool
    ) -> Iterator[tuple[Tensor, dict[str, Tensor], Tensor]]:
        """Row numbers, right-padded fields and the pooling mask. Sorting by length saves padding."""
        lengths = [len(ids) for ids in self.fields["input_ids"]]
        order = sorted(range(len(lengths)), key=lengths.__getitem__)
        for _, run in itertools.groupby(order, key=lambda row: mix_lengths or lengths[row]):
            for rows in torch.tensor(list(run)).split(size):
                picked = rows.tolist()
                width = max(lengths) if full_width and mix_lengths else lengths[picked[-1]]
                fields = {
                    key: _padded([values[row] for row in picked], width, pad_id * (key == "input_ids"))
                    for key, values in self.fields.items()
                }
                position = torch.arange(width)
                real = position < torch.tensor([[lengths[row]] for row in picked])
                start, stop = torch.tensor([self.prefix_spans[row] for row in picked]).T[..., None]
                pooled = real & ((position < start) | (position >= stop))
                yield rows, fields | {"attention_mask": real.long()}, pooled


def as_texts(value: Any) -> list[str] | None:
    """`value` as a list of strings, or None if it is something else."""
    if isinstance(value, str):
        return [value]
    if hasattr(value, "tolist") and getattr(getattr(value, "dtype", None), "kind", "") in ("U", "O", "T"):
        value = value.tolist()
    if not isinstance(value, list | tuple) or not any(isinstance(item, str) for item in value):
        return None
    for row, item in enumerate(value):
        if not isinstance(item, str):
            raise InputError(f"inputs holds {len(value)} texts, but row {row} is {item!r:.60}.")
    return list(value)


def tokenize(texts: Sequence[str], tokenizer: Tokenizer | None, prefix: str) -> Tokens:
    """Tokenize prefix + text. The tokenizer's padding settings are neither used nor changed."""
    if tokenizer is None:
        raise InputError(f"inputs holds {len(texts)} texts, so pass tokenizer= as well.")
    fields = unpadded(tokenizer([prefix + text for text in texts]))
    rows = fields["input_ids"]
    if len(rows) != len(texts):
        raise InputError(f"tokenizer gave {len(rows)} rows for {len(texts)} texts.")
    spans = _prefix_spans(rows, tokenizer, prefix.rstrip())
    limit = getattr(tokenizer, "model_max_length", None) or float("inf")
    for row, (ids, (start, stop)) in enumerate(zip(rows, spans, strict=True)):
        if len(ids) == stop - start:
            raise InputError(f"inputs[{row}], {texts[row]!r:.60}, has no tokens.")
        if len(ids) > limit:
            raise InputError(
                f"inputs[{row}] has {len(ids)} tokens, but the model takes {limit} at most. Shorten it, or "
                "pass the tokenizer's output, truncated, as inputs."
            )
    return Tokens(fields, spans)


def unpadded(encoded: Any) -> dict[str, list[list[int]]]:
    """A tokenizer's output as lists with one entry for each real token."""
    given = dict(encoded) if isinstance(encoded, Mapping) else {"input_ids": encoded}
    if "input_ids" not in given:
        raise InputError(f"tokenizer must give input_ids, but gave {', '.join(map(str, given))}.")
    fields = {key: v.tolist() if hasattr(v, "tolist") else list(v) for key, v in given.items()}
    fields = {key: rows for key, rows in fields.items() if all(hasattr(row, "__len__") for row in rows)}
    if "input_ids" not in fields:
        raise InputError("tokenizer must take a list of texts and give a row of token ids for each.")
    masks = fields.pop("attention_mask", None) or [itertools.repeat(1)] * len(fields["input_ids"])
    fields.pop("offset_mapping", None)
    return {
        key: [list(itertools.compress(row, mask)) for row, mask in zip(rows, masks, strict=True)]
        for key, rows in fields.items()
    }


def _prefix_spans(rows: list[list[int]], tokenizer: Tokenizer, prefix: str) -> list[tuple[int, int]]:
    if not prefix:
        return [(0, 0)] * len(rows)
    alone, special = unpadded(tokenizer([prefix, ""]))["input_ids"]
    start = _shared_start(alone, special)  # an opening token such as [CLS] is not the prefix's
    stops = [max(start, _shared_start(alone, ids)) for ids in rows]
    if min(stops) < start + len(alone) - len(special):
        warn([f"The prefix {prefix!r} runs into the text's first token. End the prefix with a space."])
    return [(start, stop) for stop in stops]


def _shared_start(a: Sequence[int], b: Sequence[int]) -> int:
    return next((k for k, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _padded(rows: list[list[int]], width: int, value: int) -> Tensor:
    return torch.from_numpy(np.array([row + [value] * (width - len(row)) for row in rows], np.int64))
