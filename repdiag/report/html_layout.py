"""The HTML templates, and what they must know of a text so that no number is cut or out of sight.

A table is never scrolled. Where the screen is narrower than the table can be, each row becomes a card.
Widths are in CSS's `ch`, the width of a digit.
"""

import base64
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
from markupsafe import Markup, escape

from repdiag.report.cells import show

_LONGEST_WORD = 20  # a longer one, such as a path, may be broken anywhere
_LONGEST_SHORT_CELL = 32
_TEXT_COLUMN = 18  # the least width of a column of long text; the template has the same
_PADDING = 2
_UNBROKEN = re.compile(r"-?\d[\d.]*e[-+]\d+|--[a-z][a-z-]{,20}")


def render(template: str, **values: Any) -> Markup:
    """A file of templates/, filled in. Every text among `values` is escaped."""
    return Markup(_ENVIRONMENT.get_template(template).render(values))


def unbroken(text: object) -> Markup:
    """Escaped text in which no line ends inside a number or a flag, such as 1.27e-06 or --he-reg."""
    return Markup(_UNBROKEN.sub(r'<span class="number">\g<0></span>', str(escape(text))))


def cell_kind(text: object) -> str:
    """The cell's CSS class: "text" for a sentence or a long name, and none for a number or a short name."""
    is_long = _width(str(text)) > _LONGEST_SHORT_CELL or _longest_word(str(text)) > _LONGEST_WORD
    return "text" if is_long else ""


def least_width(rows: Sequence[Mapping[str, Any]]) -> int:
    """The width that a table needs when its cells are wrapped."""
    total = 0
    for column in rows[0]:
        texts = [str(column), *(show(row.get(column)) for row in rows)]
        widths = [_TEXT_COLUMN if cell_kind(text) else _longest_word(text) for text in texts]
        total += max(widths) + _PADDING
    return total


def _longest_word(text: str) -> int:
    return max(map(_width, text.split()), default=0)


def _width(text: str) -> int:
    """Emoji, Chinese characters and the widest Latin letters count twice."""
    wide = [char for char in text if char in "%@MWmw" or unicodedata.east_asian_width(char) in "WF"]
    return len(text) + len(wide)


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("repdiag.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_ENVIRONMENT.filters |= {item.__name__: item for item in (show, unbroken, cell_kind, least_width)}
_ENVIRONMENT.filters["base64"] = lambda content: base64.b64encode(content).decode()
