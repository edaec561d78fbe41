"""The folder that `analyze --export` fills. It may hold a user's own files, which are never replaced."""

import csv
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path

from repdiag.core.errors import InputError
from repdiag.core.files import read_file, remove_temporaries, write_file, write_files, writing_to
from repdiag.report.document import Document, Picture, Section, Tabular, numbered_repeats
from repdiag.report.export import latex
from repdiag.report.export.spreadsheet import ENCODING, as_csv

INDEX = "repdiag-index.csv"  # each file with its caption. A later export may replace these files alone.
PREVIEW = "repdiag-all.tex"  # a whole LaTeX document that shows them all
_EXPORTED_NAME = re.compile(r"[a-z0-9-]+\.(pdf|csv|tex)")


def export_folder(export: str | os.PathLike[str] | None) -> Path | None:
    """The `export` argument as a path, checked before any long work."""
    if export is None:
        return None
    if not isinstance(export, str | os.PathLike):
        raise InputError(f"export must be the path of a folder, but is {export!r:.60}.")
    folder = Path(export).expanduser()
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder for the exported figures and tables.")
    return folder


def export_document(document: Document, folder: Path) -> None:
    """Write each figure as NAME.pdf, and each table as NAME.csv and NAME.tex, over an earlier export."""
    contents: dict[str, bytes | str] = {}
    files: dict[str, bytes | str]
    index, shown = [], []
    for name, section, block in _named_blocks(document):
        if isinstance(block, Tabular):
            files = {f"{name}.csv": as_csv(block.rows), f"{name}.tex": latex.tabular(block.rows)}
            shown.append(latex.Shown(section, f"{name}.tex", block.caption))
        elif block.pdf is not None:
            files = {f"{name}.pdf": block.pdf()}
            shown.append(latex.Shown(section, f"{name}.pdf", block.caption))
        else:
            continue
        contents |= files
        index += [{"file": file, "section": section, "caption": block.caption} for file in files]
    contents[PREVIEW] = latex.preview(document.title, shown)
    index.append({"file": PREVIEW, "section": "", "caption": "Every figure and table in one document."})

    earlier = _earlier_files(folder)
    for name in contents:
        if name not in earlier and os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} is not part of an earlier export, and would be replaced. "
                "Move it, or export to another folder."
            )
    outdated = sorted(earlier - contents.keys())
    # The index comes first, and lists the outdated files until they are gone, so a repeat knows all as ours
    leaving = [{"file": name, "section": "", "caption": "From an earlier export."} for name in outdated]
    remove_temporaries(folder)
    write_files({folder / name: data for name, data in ({INDEX: as_csv(index + leaving)} | contents).items()})
    if outdated:
        with writing_to(folder):
            for name in outdated:
                (folder / name).unlink(missing_ok=True)
        write_file(folder / INDEX, as_csv(index))


def _named_blocks(document: Document) -> Iterator[tuple[str, str, Picture | Tabular]]:
    """Each figure and table, with the name of its files and its section's title."""
    sections = [Section("Verdict", document.evidence), *document.shown_sections()]
    placed = [(section.title, block) for section in sections for block in section.blocks]
    figures = [_slug(block.name) for _, block in placed if isinstance(block, Picture)]
    tables = [f"table-{_slug(title)}" for title, block in placed if isinstance(block, Tabular)]
    figure_names = iter(numbered_repeats(figures, first=2))
    table_names = iter(numbered_repeats(tables, first=2))
    for title, block in placed:
        if isinstance(block, Picture):
            yield next(figure_names), title, block
        elif isinstance(block, Tabular):
            yield next(table_names), title, block


def _slug(title: str) -> str:
    """A file name that every system, and LaTeX, takes as it is."""
    return re.sub(r"[^a-z0-9]+", "-", title.lower())[:60].strip("-") or "untitled"


def _earlier_files(folder: Path) -> set[str]:
    if not (folder / INDEX).exists():
        return set()
    text = read_file(folder / INDEX).decode(ENCODING, errors="replace")
    return {row[0] for row in csv.reader(io.StringIO(text)) if row and _EXPORTED_NAME.fullmatch(row[0])}
