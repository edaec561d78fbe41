"""Spans of characters in a text: as the user gives them, and as a template fills them."""

import re
from collections.abc import Sequence

import numpy as np

from repdiag.core.arrays import ArrayLike, to_numpy
from repdiag.core.errors import InputError

Span = tuple[int, int]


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


def require_spelling(spans: np.ndarray, texts: Sequence[str], parts: Sequence[Sequence[str]]) -> None:
    """An error unless each of the [n, k, 2] `spans` covers the text of its part, where that is known."""
    if len(parts) != spans.shape[1]:
        raise InputError(f"spans has {spans.shape[1]} spans in each row, for {len(parts)} parts.")
    for slot, part in enumerate(parts):
        for row, (text, (start, stop), expected) in enumerate(zip(texts, spans[:, slot], part, strict=False)):
            if text[start:stop].strip() != expected.strip():
                raise InputError(
                    f"spans[{row}][{slot}] covers {text[start:stop]!r:.60}, but that part is "
                    f"{expected!r:.60}. A span is [start, stop), counted in characters."
                )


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
