"""A report as plain data, written as one self-contained HTML file or as Markdown with PNG files.

Every string is text. Both writers escape it, so nothing that a user named becomes markup.
"""

import base64
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from repdiag.core.files import write_file

SIGNATURE = "<!-- Written by repdiag, which replaces this file when it makes the report again. -->"


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]
    warning: bool = False


@dataclass(frozen=True)
class Command:
    text: str


@dataclass(frozen=True)
class Tabular:
    """A table: rows with the same keys, whose values go through `show`."""

    rows: Sequence[Mapping[str, Any]]
    caption: str = ""


@dataclass(frozen=True)
class Picture:
    name: str  # of its PNG file, without the suffix
    png: bytes
    caption: str


Block = Paragraph | Bullets | Command | Tabular | Picture


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    title: str
    opening: Sequence[str]  # the findings, in a few plain sentences
    sections: Sequence[Section]


def show(value: Any) -> str:
    """A table cell: three significant digits for a float, and a dash for a missing value."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return f"{float(value):.0f}" if 1000 <= abs(float(value)) < 1e7 else f"{float(value):.3g}"
    return str(value)


def show_interval(interval: Sequence[float] | None) -> str:
    return show(None) if interval is None else f"{show(interval[0])} to {show(interval[1])}"


def write_html(document: Document, path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("repdiag.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "show": show,
        "kind": lambda block: type(block).__name__,
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    write_file(path, environment.get_template("report.html").render(document=document))


def write_markdown(document: Document, path: Path) -> None:
    """Write `path`, and each figure beside it."""
    chunks = [f"# {_escape(document.title)}", *map(_escape, document.opening)]
    for section in document.sections:
        if section.blocks:
            chunks += [f"## {_escape(section.title)}", *(_markdown(b, path.parent) for b in section.blocks)]
    write_file(path, "\n\n".join(filter(None, [*chunks, SIGNATURE])) + "\n")


def _markdown(block: Block, folder: Path) -> str:
    match block:
        case Paragraph(text):
            return _escape(text)
        case Bullets(items):
            return "\n".join(f"- {_escape(item)}" for item in items)
        case Command(text):
            fence = "```" + "`" * text.count("`")
            return f"{fence}\n{text}\n{fence}"
        case Tabular(rows, caption):
            if not rows:
                return ""
            cells = [list(rows[0]), *([show(row.get(key)) for key in rows[0]] for row in rows)]
            header, *body = ("| " + " | ".join(map(_escape, line)) + " |" for line in cells)
            return "\n".join([header, "|" + "---|" * len(rows[0]), *body, "", _escape(caption)]).rstrip()
        case Picture(name, png, caption):
            file = re.sub(r"[^A-Za-z0-9_-]+", "-", name) + ".png"
            write_file(folder / file, png)
            return f"![{_escape(name)}]({file})\n\n{_escape(caption)}"


def _escape(text: object) -> str:
    line = " ".join(str(text).split())
    # An underscore inside a word, and a minus or a digit that starts a number, are no markup.
    line = re.sub(r"[\\`*\[\]<|$~&]|(?<!\w)_|_(?!\w)|^[#>=]|^[-+](?![\d.])", lambda m: "\\" + m[0], line)
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", line)
