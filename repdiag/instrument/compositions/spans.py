"""Spans of characters in a text, and the tokens that they cover."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from repdiag.core.arrays import ArrayLike, to_numpy
from repdiag.core.errors import InputError, warn
from repdiag.instrument.runner import Tokens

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
        text, span_of_slot = self._pieces[0], {}
        for slot, after in zip(map(int, self._pieces[1::2]), self._pieces[2::2], strict=True):
            span_of_slot[slot] = len(text), len(text) + len(parts[slot])
            text += parts[slot] + after
        if len(self._pieces) // 2 != len(parts) or text != self.fill(parts):
            raise InputError(f"template must hold each part once, as a plain {{}}, but is {self.text!r}.")
        return [span_of_slot[slot] for slot in range(len(parts))]


@dataclass(frozen=True, eq=False)
class Sentences:
    """Texts, each tokenized once after the prefix, with every token's place among the characters."""

    texts: list[str]  # without the prefix
    prefix: str
    tokens: list[Tokens]

    def whole(self, number: int) -> Selection:
        """All of a text's own tokens, special ones included."""
        return number, tuple(self.tokens[number].own)

    def covering(self, numbers: Sequence[int], spans: np.ndarray) -> list[Selection]:
        """For each text and its span, the tokens that have a character in the span."""
        selections, straddling = [], []
        for number, (start, stop) in zip(numbers, (spans + len(self.prefix)).tolist(), strict=True):
            full = self.prefix + self.texts[number]
            where = f"{full[start:stop]!r:.60} in {full!r:.60}"
            inside = []
            for position, (token_start, token_stop) in self._characters(number):
                if max(token_start, start) >= min(token_stop, stop):
                    continue
                inside.append(position)
                if token_start < start or token_stop > stop:
                    straddling.append(f"{full[token_start:token_stop]!r} for {where}")
            if not inside:
                raise InputError(f"No token covers {where}.")
            selections.append((number, tuple(inside)))
        if straddling:
            advice = "Each is pooled with its span. A space at the span's edge would keep them apart."
            warn([f"{len(straddling)} tokens reach beyond their spans, such as {straddling[0]}. {advice}"])
        return selections

    def blocks(
        self, selections: Sequence[Selection]
    ) -> Iterator[tuple[list[int], dict[str, np.ndarray], np.ndarray]]:
        """Indices of selections, their texts' tokens, and a mask of the selected positions.

        There is a block for each length, so that no padding can change a code.
        """
        by_length: dict[int, list[int]] = {}
        for index, (number, _) in enumerate(selections):
            by_length.setdefault(len(self.tokens[number]), []).append(index)
        for length, indices in by_length.items():
            rows = [self.tokens[selections[index][0]].fields for index in indices]
            inputs = {name: np.array([row[name] for row in rows], np.int64) for name in rows[0]}
            # With a mask of their own, the inputs are read in full wherever pooling looks.
            inputs["attention_mask"] = np.ones_like(inputs["input_ids"])
            mask = np.zeros((len(rows), length), bool)
            for row, index in enumerate(indices):
                mask[row, list(selections[index][1])] = True
            yield indices, inputs, mask

    def _characters(self, number: int) -> Iterator[tuple[int, Span]]:
        """The position and the span of each of a text's own tokens, without the space that it may carry."""
        tokens, full = self.tokens[number], self.prefix + self.texts[number]
        assert tokens.offsets is not None
        for position in tokens.own:
            start, stop = tokens.offsets[position]
            spelling = full[start:stop]
            if spelling.strip():
                start, stop = stop - len(spelling.lstrip()), start + len(spelling.rstrip())
            yield position, (start, stop)
