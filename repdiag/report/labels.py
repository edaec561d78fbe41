"""Users' text as labels in figures: short enough to fit, and in characters that the font can draw."""

import functools
import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from matplotlib import font_manager

from repdiag.core.plots import plain

FONT = "DejaVu Sans"  # it comes with Matplotlib, so figures are the same on every machine
_CONTEXT = 5  # characters kept before the place where two names differ
_LINE_BREAK_AFTER = re.compile(r"([_./@])(?=[^\W\d])")


def label(text: object, width: int = 28, lines: int = 2) -> str:
    """`text` for Matplotlib, with each of its lines wrapped into at most `lines` of `width` characters."""
    wrapped = [_wrapped(_drawable(line), width, lines) for line in str(text).split("\n")]
    return plain("\n".join(wrapped))


def distinct_labels(texts: Iterable[object], width: int = 28, lines: int = 2) -> list[str]:
    """A label for each text. Texts that would be shortened alike show the stretch where they differ."""
    names = [str(text) for text in texts]
    labels = [label(name, width, lines) for name in names]
    distinct = []
    for name, shortened in zip(names, labels, strict=True):
        alike = {other for other, its_label in zip(names, labels, strict=True) if its_label == shortened}
        shared = shared_start(list(alike))
        if len(alike) > 1 and shared > _CONTEXT:
            shortened = label(f"…{name[shared - _CONTEXT :]}", width, lines)
        distinct.append(shortened)
    return distinct


def shared_start(sequences: Sequence[Sequence[str]]) -> int:
    """The number of items, such as characters, that all the sequences start with."""
    agreeing = itertools.takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))
    return len(list(agreeing))


def longest_line(labels: list[str]) -> int:
    """The number of characters in the longest line of any label."""
    return max((len(line) for text in labels for line in text.split("\n")), default=0)


def most_lines(labels: list[str]) -> int:
    return max((text.count("\n") + 1 for text in labels), default=0)


def spelled_out(char: str) -> str:
    """What stands for a character that cannot be drawn: "[red apple]" for a symbol, or else its number."""
    category = unicodedata.category(char)
    if category in ("Cf", "Mn"):  # joiners, selectors and marks, which have no shape of their own
        return ""
    if category[0] == "Z" or category == "Cc":
        return " "
    if category[0] == "S":
        return f"[{unicodedata.name(char).lower()}]"
    return f"[U+{ord(char):04X}]"


def _drawable(text: str) -> str:
    glyphs = _glyphs()
    return "".join(char if ord(char) in glyphs else spelled_out(char) for char in text)


@functools.cache
def _glyphs() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont(FONT)).get_charmap())


def _wrapped(text: str, width: int, lines: int) -> str:
    """Text that is too long loses its middle, since names that start alike tend to differ at the end."""
    if len(text) <= width:
        return text
    # A name such as probe_transfer_shape breaks after its punctuation, which stands in for a space here.
    spaced = _LINE_BREAK_AFTER.sub("\\1\t", text)
    pieces = textwrap.wrap(spaced, width, expand_tabs=False, replace_whitespace=False)
    pieces = [piece.replace("\t", "") for piece in pieces]
    if len(pieces) <= lines:
        return "\n".join(pieces)
    room = width * lines
    if len(text) > room:
        head = (room - 1) // 2
        text = f"{text[:head]}…{text[head + 1 - room :]}"
    return "\n".join(text[start : start + width] for start in range(0, len(text), width))
