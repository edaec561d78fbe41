"""Phrases and their parts, and the span of characters at which each part stands in its phrase."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from repdiag.core.arrays import ArrayLike, as_pandas, same_rows, to_numpy
from repdiag.core.columns import named_columns
from repdiag.core.errors import InputError

Span = tuple[int, int]


def is_column(values: Any) -> bool:
    """Whether iterating over `values` gives its rows, and not characters or the names of columns."""
    is_text_or_table = isinstance(values, str | Mapping) or hasattr(values, "columns")
    return isinstance(values, Iterable) and not is_text_or_table


def read_texts(values: Any, name: str) -> list[str]:
    """A list or a column of texts, none of them missing or blank."""
    values = as_pandas(values)
    if not is_column(values) or isinstance(values, set):
        raise InputError(f"{name} must be a list or a column of texts, but is a {type(values).__name__}.")
    if not (texts := list(values)):
        raise InputError(f"{name} is empty.")
    for row, text in enumerate(texts):
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"{name} must hold texts, but row {row} (counting from 0) is {text!r:.60}.")
    return [str(text) for text in texts]


def read_columns(parts: Any, phrases: Sequence[str]) -> list[list[str]]:
    """A column of texts for each part of the `phrases`, from a table or a list."""
    if not isinstance(parts, list | tuple | Mapping) and not hasattr(parts, "columns"):
        raise InputError(f"parts must have a column of texts for each part, but is a {type(parts).__name__}.")
    given = {f"parts[{key!r}]": column for key, column in named_columns(parts) or enumerate(parts)}
    columns = {name: read_texts(column, name) for name, column in given.items()}
    same_rows({"phrases": phrases, **columns})
    return list(columns.values())


def split(phrases: Sequence[str], separator: str | None) -> list[list[str]]:
    """A column for each part, from phrases that all have as many parts."""
    if separator is not None and not (isinstance(separator, str) and separator):
        raise InputError(f"separator must be some text, or None for whitespace, but is {separator!r}.")
    rows = [[part.strip() for part in phrase.split(separator) if part.strip()] for phrase in phrases]
    for row, parts in enumerate(rows):
        if len(parts) != len(rows[0]) or len(parts) < 2:
            first = f", where {phrases[0]!r:.60} has {len(rows[0])}" if row else ""
            raise InputError(
                f"phrases must all split into the same number of parts, two or more, but row {row}, "
                f"{phrases[row]!r:.60}, has {len(parts)}{first}. Give a separator, or the columns of parts."
            )
    return [list(column) for column in zip(*rows, strict=True)]


def locate(phrase: str, parts: Sequence[str]) -> list[Span]:
    """The one way in which `parts` stand in `phrase`, in order: as words, or else inside words."""
    problem = "nowhere, in that order and spelling"
    for edge in (r"(?<!\w){}(?!\w)", "{}"):
        if earliest := _earliest(phrase, parts, edge):
            mirrored = _earliest(phrase[::-1], [part[::-1] for part in reversed(parts)], edge) or []
            latest = [(len(phrase) - stop, len(phrase) - start) for start, stop in reversed(mirrored)]
            if earliest == latest:
                return earliest
            problem = "in more than one place"
            break
    raise InputError(
        f"The parts {tuple(parts)} stand in {phrase!r:.80} {problem}. "
        "Say where they are, with Compositions(..., spans=)."
    )


def _earliest(phrase: str, parts: Sequence[str], edge: str) -> list[Span] | None:
    spans: list[Span] = []
    for part in parts:
        match = re.compile(edge.format(re.escape(part))).search(phrase, spans[-1][1] if spans else 0)
        if match is None:
            return None
        spans.append(match.span())
    return spans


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
