"""Users' text as labels in figures: short enough to fit, and in characters that the font can draw."""

import itertools
import re
import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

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
    return told_apart(list(map(str, texts)), lambda name: label(name, width, lines))


def told_apart(names: Sequence[str], shorten: Callable[[str], str], kept: int = 0) -> list[str]:
    """Each name shortened. Those that would then be alike first lose the start that they share.

    kept: How much of that start stays, since it tells them from other names.
    """
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[shorten(name)].append(name)
    short: dict[str, str] = {}
    for text, group in alike.items():
        start = shared_start(group) - _CONTEXT
        texts = [text] * len(group)
        if len(group) > 1 and start > kept + 1:
            cut = [f"{name[:kept]}…{name[start:]}" for name in group]
            texts = told_apart(cut, shorten, kept + 1 + 2 * _CONTEXT)
        short.update(zip(group, texts, strict=True))
    return [short[name] for name in names]


def shared_start(sequences: Sequence[Sequence[str]]) -> int:
    """The number of items, such as characters, that all the sequences start with."""
    agreeing = itertools.takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))
    return len(list(agreeing))


def fitted(names: Sequence[str], length: int) -> list[str]:
    """Names for a web page, which differ although none is longer than `length`."""
    return told_apart(names, lambda name: _shortened(name, length))


def _shortened(text: str, length: int) -> str:
    """Text that is too long loses its middle, since names that start alike tend to differ at the end."""
    head = (length - 1) // 2
    return text if len(text) <= length else f"{text[:head]}…{text[head + 1 - length :]}"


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
    font = font_manager.get_font(font_manager.findfont(FONT))  # Matplotlib caches both steps
    return "".join(char if font.get_char_index(ord(char)) else spelled_out(char) for char in text)


def _wrapped(text: str, width: int, lines: int) -> str:
    if len(text) <= width:
        return text
    # A name such as probe_transfer_shape breaks after its punctuation, which stands in for a space here.
    spaced = _LINE_BREAK_AFTER.sub("\\1\t", text)
    pieces = textwrap.wrap(spaced, width, expand_tabs=False, replace_whitespace=False)
    pieces = [piece.replace("\t", "") for piece in pieces]
    if len(pieces) <= lines:
        return "\n".join(pieces)
    text = _shortened(text, width * lines)
    return "\n".join(text[start : start + width] for start in range(0, len(text), width))
