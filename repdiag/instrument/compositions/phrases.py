"""A list of phrases that is no grid: their parts, and where in each phrase those stand."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from repdiag.core.arrays import as_pandas, same_rows
from repdiag.core.columns import named_columns
from repdiag.core.errors import InputError
from repdiag.instrument.compositions.spans import Span


def is_column(values: Any) -> bool:
    """Whether iterating over `values` gives its rows, and not characters or the names of columns."""
    return (
        isinstance(values, Iterable)
        and not isinstance(values, str | Mapping)
        and not hasattr(values, "columns")
    )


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
