"""A report as plain data, written as one self-contained HTML file or as Markdown with PNG files.

Every string is text. Each writer escapes it, so nothing that a user named becomes markup.
"""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from markupsafe import Markup

from repdiag.core.files import write_file
from repdiag.report.cells import show
from repdiag.report.html_layout import render

SIGNATURE = "<!-- Written by repdiag, which replaces this file when it makes the report again. -->"
VERDICT, CONTENTS = "Verdict", "Contents"
Paragraph = str  # of running text


@dataclass(frozen=True)
class Bullets:
    """A list. With `warning`, the page sets it apart."""

    items: Sequence[str]
    warning: bool = False


@dataclass(frozen=True)
class Command:
    """A command line, to be copied."""

    text: str


@dataclass(frozen=True)
class Link:
    """A link to a file beside the report."""

    text: str
    file: str


@dataclass(frozen=True)
class Tabular:
    """A table: rows with the same keys, whose values are text, numbers or an `Estimate`."""

    rows: Sequence[Mapping[str, Any]]
    caption: str = ""


@dataclass(frozen=True)
class Picture:
    """A figure. `Canvas.picture` makes one."""

    name: str  # of its files, without the suffix
    png: Callable[[], bytes]  # draws it
    caption: str
    pdf: Callable[[], bytes]  # draws it as vectors, which only an export needs
    markup: Markup | None = None  # what a web page shows in place of the PNG


Block = Paragraph | Bullets | Command | Link | Tabular | Picture


@dataclass(frozen=True)
class Section:
    """Blocks under a heading. A section with nothing to show is left out."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    """A report. It reads in this order: title, question, opening, evidence, contents, sections."""

    title: str
    opening: Sequence[Paragraph]  # the verdict, in a few plain paragraphs
    sections: Sequence[Section]
    question: str = ""  # what the report answers
    evidence: Sequence[Block] = ()  # the figure that the verdict rests on, and what follows from it

    def shown_sections(self) -> list[Section]:
        """The sections that have something to show, without their empty lists and tables."""
        sections = [Section(section.title, _not_empty(section.blocks)) for section in self.sections]
        return [section for section in sections if section.blocks]

    @cached_property
    def pngs(self) -> dict[Picture, bytes]:
        """Each figure, drawn."""
        from repdiag.diagnostics.two_processes import in_two_processes  # which imports SciPy

        blocks = [*self.evidence, *(block for section in self.sections for block in section.blocks)]
        pictures = [block for block in blocks if isinstance(block, Picture)]
        return dict(zip(pictures, in_two_processes([picture.png for picture in pictures]), strict=True))

    def contents(self) -> dict[str, Section]:
        """The shown sections, each by its link target: the one that GitHub gives its heading."""
        earlier = [Section(title, []) for title in (self.title, VERDICT, CONTENTS)]
        headings: dict[str, Section] = {}
        for section in [*earlier, *self.shown_sections()]:
            anchor = re.sub(r"[^\w -]", "", _one_line(section.title).lower()).replace(" ", "-")
            headings[unused_name(anchor, headings, first=1)] = section
        return {anchor: section for anchor, section in headings.items() if section.blocks}


def unused_name(name: str, taken: Container[str], *, first: int) -> str:
    """`name` or, if that is taken, "name-1" or "name-2", counting from `first`."""
    candidate, number = name, first
    while candidate in taken:
        candidate, number = f"{name}-{number}", number + 1
    return candidate


def _not_empty(blocks: Iterable[Block]) -> list[Block]:
    kept = []
    for block in blocks:
        match block:
            case "" | Bullets(items=[]) | Command(text="") | Tabular(rows=[]):
                continue
        kept.append(block)
    return kept


def as_html(document: Document) -> str:
    """One page, which holds its figures and runs no script."""
    evidence = _not_empty(document.evidence)
    return render("report.html", document=document, evidence=evidence, contents=document.contents())


def write_markdown(document: Document, path: Path) -> None:
    """Write `path`, and each figure beside it."""
    for picture, png in document.pngs.items():
        write_file(path.parent / f"{slug(picture.name)}.png", png)
    verdict, contents = _not_empty([*document.opening, *document.evidence]), document.contents()

    chunks = [f"# {_escape(document.title)}", _escape(document.question)]
    if verdict:
        chunks += [f"## {VERDICT}", *map(_markdown, verdict)]
    if contents:
        links = [f"- [{_escape(section.title)}](#{anchor})" for anchor, section in contents.items()]
        chunks += [f"## {CONTENTS}", "\n".join(links)]
    for section in contents.values():
        chunks += [f"## {_escape(section.title)}", *map(_markdown, section.blocks)]
    write_file(path, "\n\n".join(filter(None, [*chunks, SIGNATURE])) + "\n")


def _markdown(block: Block) -> str:
    match block:
        case str():
            return _escape(block)
        case Bullets(items):
            return "\n".join(f"- {_escape(item)}" for item in items)
        case Command(text):
            fence = "```" + "`" * text.count("`")
            return f"{fence}\n{text}\n{fence}"
        case Link(text, file):
            return f"[{_escape(text)}]({file})"
        case Tabular(rows, caption):
            columns = list(rows[0])
            lines = [_markdown_row(columns), "|" + "---|" * len(columns)]
            lines += [_markdown_row(show(row.get(column)) for column in columns) for row in rows]
            return "\n".join([*lines, "", _escape(caption)]).rstrip()
        case Picture(name, caption=caption):
            return f"![{_escape(name)}]({slug(name)}.png)\n\n{_escape(caption)}"


def slug(title: str) -> str:
    """A file name that every system, and LaTeX, takes as it is."""
    return re.sub(r"[^a-z0-9]+", "-", title.lower())[:60].strip("-") or "untitled"


def _markdown_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(map(_escape, cells)) + " |"


_MARKUP = re.compile(
    r"""
    [\\`*\[\]<|$~&]         # anywhere
    | (?<!\w)_ | _(?!\w)    # an underscore, unless it is inside a word
    | ^[\#>=]               # a heading or a quotation
    | ^[-+](?![\d.])        # a list, but not a number's sign
    """,
    re.VERBOSE,
)
_NUMBERED_LIST = re.compile(r"^(\d+)([.)] )")


def _escape(text: object) -> str:
    line = _MARKUP.sub(r"\\\g<0>", _one_line(text))
    return _NUMBERED_LIST.sub(r"\1\\\2", line)


def _one_line(text: object) -> str:
    return " ".join(str(text).split())
