"""The notation for a site's axes, such as "rows positions features"."""

import re
from typing import Any

from repdiag.core.errors import InputError

# For each axis, what it holds: one word, or two if the axis is folded
Layout = tuple[tuple[str, ...], ...]

_AXIS = r"rows|positions|features|\(rows (?:positions|features)\)|\((?:positions|features) rows\)"
_AXES = re.compile(rf"(?:{_AXIS})(?: (?:{_AXIS}))*")


def parse_layout(text: Any) -> Layout:
    """The layout that `text` states, or an error that shows the notation."""
    tidy = " ".join(text.split()) if isinstance(text, str) else ""
    if not _AXES.fullmatch(tidy) or tidy.count("rows") != 1:
        raise InputError(
            f"layout cannot be {text!r:.80}. Name each axis as rows (once), positions or features, as in "
            "'rows features positions'. Write a folded axis as '(rows positions)'."
        )
    return tuple(tuple(axis.strip("()").split()) for axis in re.findall(_AXIS, tidy))


def format_layout(layout: Layout) -> str:
    """The text that `parse_layout` reads."""
    axes = []
    for words in layout:
        text = " ".join(words)
        axes.append(f"({text})" if len(words) > 1 else text)
    return " ".join(axes)
