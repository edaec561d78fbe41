"""From texts to tokens, and from tokens to batches in which padding cannot change a code."""

import contextlib
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from repdiag.core.errors import InputError, warn
from repdiag.instrument.runner.inputs.batch import Batch

Tokenizer = Callable[..., Any]  # of a list of texts
_SPACE_MARKERS = ("▁", "Ġ", " ")  # SentencePiece's, byte-level BPE's, and a plain one
_USUAL_LENGTH = 512  # tokens. Longer rows come in smaller batches.


@dataclass
class Tokens:
    """One text's tokens, without padding."""

    fields: dict[str, list[int]]  # input_ids, and whatever else the tokenizer gives for each token
    offsets: list[tuple[int, int]] | None = None  # each token's characters in prefix + text, if asked for
    in_prefix: frozenset[int] = frozenset()  # the positions of the prefix's tokens
    left_out: frozenset[int] = frozenset()  # of pooling: those, and the tokens that only mark a space

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def ids(self) -> list[int]:
        return self.fields["input_ids"]

    @property
    def own(self) -> list[int]:
        """The positions that the text's code is pooled over. Special tokens such as [CLS] are among them."""
        return [position for position in range(len(self)) if position not in self.left_out]


def tokenize(
    texts: Sequence[str], tokenizer: Tokenizer | None, prefix: str, *, with_offsets: bool = False
) -> list[Tokens]:
    """The tokens of prefix + text, for each text. The tokenizer's padding is neither used nor changed."""
    if tokenizer is None:
        raise InputError(f"inputs holds {len(texts)} texts, so pass tokenizer= as well.")
    prefix = prefix or ""
    full_texts = [prefix + text for text in texts]
    rows: list[Tokens] = []
    if with_offsets or (prefix and getattr(tokenizer, "is_fast", False)):
        with contextlib.suppress(NotImplementedError, TypeError):
            rows = unpadded(tokenizer(full_texts, return_offsets_mapping=True))
    if with_offsets and (not rows or rows[0].offsets is None):
        raise InputError(
            "Spans need a tokenizer= that gives each token's offsets when it is called with "
            "return_offsets_mapping=True, as the fast tokenizers of transformers do."
        )
    rows = rows or unpadded(tokenizer(full_texts))
    if len(rows) != len(texts):
        raise InputError(f"tokenizer gave {len(rows)} rows for {len(texts)} texts.")
    if prefix:
        _mark_prefix(rows, tokenizer, prefix)
    rows = [_without_second_start(row, tokenizer) for row in rows]
    spaces = _space_markers(rows, tokenizer)
    limit = getattr(tokenizer, "model_max_length", None) or math.inf
    for number, row in enumerate(rows):
        # A space that ends a text is its last token, and stays.
        row.left_out = row.in_prefix | {k for k, token in enumerate(row.ids[:-1]) if token in spaces}
        if not row.own:
            raise InputError(f"inputs[{number}], {texts[number]!r:.60}, has no tokens.")
        if len(row) > limit:
            raise InputError(
                f"The text {texts[number]!r:.60} has {len(row)} tokens, but the model takes {limit} at most. "
                "Shorten it, or pass the tokenizer's output, truncated, as inputs."
            )
    return rows


def unpadded(encoded: Any) -> list[Tokens]:
    """The rows of a tokenizer's output, without the tokens that its attention mask leaves out."""
    given = encoded if isinstance(encoded, Mapping) else {"input_ids": encoded}
    columns = {}
    for name, values in given.items():
        rows = values.tolist() if hasattr(values, "tolist") else list(values)
        if all(hasattr(row, "__len__") for row in rows):
            columns[name] = rows
    if "input_ids" not in columns:
        raise InputError("tokenizer must take a list of texts and give a row of input_ids for each.")

    masks = columns.pop("attention_mask", None)
    tokens = []
    for number in range(len(columns["input_ids"])):
        real = masks[number] if masks else itertools.repeat(1)
        fields = {name: list(itertools.compress(rows[number], real)) for name, rows in columns.items()}
        offsets = fields.pop("offset_mapping", None)
        tokens.append(Tokens(fields, offsets))
    return tokens


def token_batches(
    rows: Sequence[Tokens], size: int, pad_id: int, *, mix_lengths: bool, full_width: bool
) -> Iterator[Batch]:
    """Batches that are padded on the right. The rows are sorted by length, which saves padding.

    Attention's memory grows with rows × tokens², so no batch needs more than `size` rows of the usual length.

    mix_lengths: whether a batch may hold rows of unequal length. If not, there is no padding at all.
    full_width: whether batches of mixed lengths are all padded to the longest row.
    """
    lengths = [len(row) for row in rows]
    order = sorted(range(len(rows)), key=lengths.__getitem__)
    groups = [order]
    if not mix_lengths:
        groups = [list(group) for _, group in itertools.groupby(order, key=lengths.__getitem__)]
    for group in groups:
        numbers: list[int] = []
        for number in group:
            width = lengths[group[-1] if full_width else number]
            is_full = len(numbers) == size or (len(numbers) + 1) * width**2 > size * _USUAL_LENGTH**2
            if numbers and is_full:
                yield _padded_batch(rows, numbers, lengths[group[-1] if full_width else numbers[-1]], pad_id)
                numbers = []
            numbers.append(number)
        if numbers:
            yield _padded_batch(rows, numbers, lengths[group[-1]], pad_id)


def _padded_batch(rows: Sequence[Tokens], numbers: list[int], width: int, pad_id: int) -> Batch:
    shape = (len(numbers), width)
    fields = {name: np.zeros(shape, np.int64) for name in [*rows[0].fields, "attention_mask"]}
    fields["input_ids"][:] = pad_id
    pooled, in_prefix = np.zeros(shape, bool), np.zeros(shape, bool)
    for index, number in enumerate(numbers):
        row = rows[number]
        for name, entries in row.fields.items():
            fields[name][index, : len(row)] = entries
        fields["attention_mask"][index, : len(row)] = 1
        pooled[index, row.own] = True
        in_prefix[index, list(row.in_prefix)] = True
    order = torch.tensor(numbers, device="cpu")
    return Batch(order, fields, mask=torch.from_numpy(pooled), in_prefix=torch.from_numpy(in_prefix))


def _mark_prefix(rows: list[Tokens], tokenizer: Tokenizer, prefix: str) -> None:
    """Fill in each row's `in_prefix`. A token that is partly the text's counts as the text's."""
    runs_into_text, visible_end = False, len(prefix.rstrip())
    if rows[0].offsets is not None:
        for row in rows:
            offsets = row.offsets or []  # those of an added token, such as [CLS], are (0, 0)
            row.in_prefix = frozenset(k for k, (_, stop) in enumerate(offsets) if 0 < stop <= len(prefix))
            runs_into_text |= any(start < visible_end and stop > len(prefix) for start, stop in offsets)
    else:  # the tokens that a row shares with the prefix alone, after any opening token such as [CLS]
        whole, visible, added = (row.ids for row in unpadded(tokenizer([prefix, prefix.rstrip(), ""])))
        for row in rows:
            stop = max(_common_length(whole, row.ids), _common_length(visible, row.ids))
            row.in_prefix = frozenset(range(_common_length(visible, added), stop))
            runs_into_text |= len(row.in_prefix) < len(visible) - len(added)
    # A causal model's tokenizer may add a start token and nothing else. That token then has the huge code.
    start_id = getattr(tokenizer, "bos_token_id", None)
    if rows[0].ids[:1] == [start_id] and unpadded(tokenizer([""]))[0].ids == [start_id]:
        for row in rows:
            row.in_prefix |= {0}
    if runs_into_text:
        warn([f"The prefix {prefix!r} runs into the text's first token. End the prefix with a space."])


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens two rows share at their start."""
    return len(list(itertools.takewhile(bool, map(operator.eq, first, second))))


def _without_second_start(row: Tokens, tokenizer: Tokenizer) -> Tokens:
    """`row` without the start token that the tokenizer added, if the text has its own, as a chat's does."""
    if len(row) < 2 or row.ids[0] != row.ids[1]:
        return row
    start_ids = (getattr(tokenizer, "bos_token_id", None), getattr(tokenizer, "cls_token_id", None))
    if row.ids[0] not in start_ids:
        return row
    (added,) = unpadded(tokenizer([""]))
    if added.ids[:1] != row.ids[:1]:  # the user wrote both
        return row
    fields = {name: entries[1:] for name, entries in row.fields.items()}
    return Tokens(fields, row.offsets and row.offsets[1:], frozenset(k - 1 for k in row.in_prefix if k > 0))


def _space_markers(rows: list[Tokens], tokenizer: Any) -> set[int]:
    """Those of the rows' tokens that only mark a space."""
    if not hasattr(tokenizer, "convert_ids_to_tokens"):
        return set()
    used = list({token for row in rows for token in row.ids})
    spellings = tokenizer.convert_ids_to_tokens(used)
    return {token for token, spelling in zip(used, spellings, strict=True) if spelling in _SPACE_MARKERS}
