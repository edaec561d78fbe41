"""Spans of characters in a text, and the tokens that they cover."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repdiag.core.arrays import ArrayLike, to_numpy
from repdiag.core.errors import InputError, warn
from repdiag.instrument.forward.texts import Tokenizer

Span = tuple[int, int]
# A text's number, and some of its tokens' positions
Selection = tuple[int, tuple[int, ...]]


def read_spans(spans: ArrayLike, texts: Sequence[str], name: str, ndim: int) -> np.ndarray:
    """Offsets that lie inside `texts`: [n, k, 2] if `ndim` is 3, and [n, 2] if it is 2."""
    array = to_numpy(spans, name)
    if array.dtype.kind == "O":  # a column of tuples
        array = to_numpy(array.tolist(), name)
    if array.dtype.kind not in "iu" or array.ndim != ndim or array.shape[:: ndim - 1] != (len(texts), 2):
        shape = f"({len(texts)}, {'parts, ' * (ndim - 2)}2)"
        raise InputError(
            f"{name} must be whole numbers of shape {shape}: the start and stop of each span, counted in "
            f"characters. It has shape {array.shape} and type {array.dtype}."
        )
    start, stop = np.moveaxis(array.reshape(len(texts), -1, 2), 2, 0)
    lengths = np.array([len(text) for text in texts])[:, None]
    for row, slot in np.argwhere((start < 0) | (start >= stop) | (stop > lengths)):
        raise InputError(
            f"{name}[{row}] has ({start[row, slot]}, {stop[row, slot]}), which is no span of the "
            f"{lengths[row, 0]} characters of {texts[row]!r:.60}."
        )
    return array.astype(np.int64)


class Template:
    """A text with one {} for each part, as for `str.format`. By default the parts are joined by spaces."""

    def __init__(self, template: str | None, count: int, what: str) -> None:
        self.text = " ".join(["{}"] * count) if template is None else template
        markers = [f"\0{k}\0" for k in range(count)]
        try:
            filled = self.text.format(*markers)
        except (AttributeError, IndexError, KeyError, ValueError):
            filled = ""
        if not all(marker in filled for marker in markers):
            raise InputError(
                f"template must have one {{}} for each of the {count} {what}, but is {self.text!r}."
            )
        self._pieces = re.split(r"\0(\d+)\0", filled)

    def fill(self, parts: Sequence[str]) -> str:
        return self.text.format(*parts)

    def spans(self, parts: Sequence[str]) -> list[Span]:
        """Where each part is put, even if the same word stands elsewhere in the text."""
        text, found = self._pieces[0], {}
        for slot, after in zip(map(int, self._pieces[1::2]), self._pieces[2::2], strict=True):
            found[slot] = len(text), len(text) + len(parts[slot])
            text += parts[slot] + after
        if len(self._pieces) // 2 != len(parts) or text != self.fill(parts):
            raise InputError(f"template must hold each part once, as a plain {{}}, but is {self.text!r}.")
        return [found[slot] for slot in range(len(parts))]


@dataclass(frozen=True, eq=False)
class Sentences:
    """Texts, each tokenized once after the prefix, with every token's place among its characters."""

    texts: list[str]  # with the prefix
    prefix: str
    fields: list[dict[str, list[int]]]
    offsets: list[list[Span]]  # without surrounding whitespace, which a byte-pair token may carry

    @classmethod
    def tokenize(cls, texts: Sequence[str], tokenizer: Tokenizer | None, prefix: str) -> "Sentences":
        full = [prefix + text for text in texts]
        encoded = _with_offsets(full, tokenizer)
        limit = getattr(tokenizer, "model_max_length", None) or float("inf")
        fields, offsets = [], []
        for row, text in enumerate(full):
            values = {key: np.asarray(rows[row]) for key, rows in encoded.items()}
            real = values.pop("attention_mask", np.ones(len(values["input_ids"]))) != 0
            if real.sum() > limit:
                raise InputError(
                    f"{text!r:.60} has {real.sum()} tokens, but the model takes {limit} at most."
                )
            offsets.append([_trimmed(text, *span) for span in values.pop("offset_mapping")[real].tolist()])
            fields.append({key: value[real].tolist() for key, value in values.items() if value.ndim == 1})
        return cls(full, prefix, fields, offsets)

    def after_prefix(self, text: int) -> Selection:
        """Every token but the prefix's, special tokens included."""
        end = len(self.prefix.rstrip())
        return text, tuple(k for k, (_, stop) in enumerate(self.offsets[text]) if not 0 < stop <= end)

    def covering(self, texts: Sequence[int], spans: np.ndarray) -> list[Selection]:
        """For each text and its span, the tokens that have a character in the span."""
        selections, straddling = [], []
        for text, (start, stop) in zip(texts, (spans + len(self.prefix)).tolist(), strict=True):
            full = self.texts[text]
            inside = {
                k: (a, b) for k, (a, b) in enumerate(self.offsets[text]) if max(a, start) < min(b, stop)
            }
            where = f"{full[start:stop]!r:.60} in {full!r:.60}"
            if not inside:
                raise InputError(f"No token covers {where}.")
            straddling += [f"{full[a:b]!r} for {where}" for a, b in inside.values() if a < start or b > stop]
            selections.append((text, tuple(inside)))
        if straddling:
            advice = "Each is pooled with its span. A space at the span's edge would keep them apart."
            warn([f"{len(straddling)} tokens reach beyond their spans, such as {straddling[0]}. {advice}"])
        return selections

    def blocks(
        self, selections: Sequence[Selection]
    ) -> Iterator[tuple[list[int], dict[str, Tensor], Tensor]]:
        """Numbers of selections, their texts' tokens, and a mask of the selected positions.

        There is a block for each length, so that no padding can change a code.
        """
        blocks: dict[int, list[int]] = {}
        for number, (text, _) in enumerate(selections):
            blocks.setdefault(len(self.offsets[text]), []).append(number)
        for length, numbers in blocks.items():
            rows = [self.fields[selections[number][0]] for number in numbers]
            inputs = {key: torch.tensor([row[key] for row in rows]) for key in rows[0]}
            mask = torch.zeros(len(rows), length, dtype=torch.bool)
            for row, number in enumerate(numbers):
                mask[row, list(selections[number][1])] = True
            # With a mask of their own, the inputs are read in full wherever pooling looks.
            yield numbers, inputs | {"attention_mask": torch.ones_like(inputs["input_ids"])}, mask


def _with_offsets(texts: list[str], tokenizer: Any) -> Mapping[str, Any]:
    refusal = InputError(
        "Spans need a tokenizer= that gives each token's offsets when it is called with "
        "return_offsets_mapping=True, as the fast tokenizers of transformers do."
    )
    try:
        encoded = tokenizer(texts, return_offsets_mapping=True)
    except (NotImplementedError, TypeError) as error:
        raise refusal from error
    if not isinstance(encoded, Mapping) or not {"input_ids", "offset_mapping"} <= encoded.keys():
        raise refusal
    return encoded


def _trimmed(text: str, start: int, stop: int) -> Span:
    token = text[start:stop]
    if not token.strip():
        return start, stop
    return stop - len(token.lstrip()), start + len(token.rstrip())
