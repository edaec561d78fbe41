"""The folder that `analyze --export` fills. It may hold a user's own files, which are never replaced."""

import csv
import io
import os
import re
from pathlib import Path

from repdiag.core.errors import InputError
from repdiag.core.files import read_file, remove_temporaries, write_file, write_files, writing_to
from repdiag.core.progress import counted
from repdiag.report.document import VERDICT, Document, Picture, Section, Tabular, slug, unused_name
from repdiag.report.export import latex
from repdiag.report.export.spreadsheet import ENCODING, as_csv

INDEX = "repdiag-index.csv"  # each file with its caption. A later export may replace these files alone.
PREVIEW = "repdiag-all.tex"  # a whole LaTeX document that shows them all
_EXPORTED_NAME = re.compile(r"[a-z0-9-]+\.(pdf|csv|tex)")


def export_document(document: Document, folder: Path) -> None:
    """Write each figure as NAME.pdf, and each table as NAME.csv and NAME.tex, over an earlier export."""
    contents: dict[str, bytes | str] = {}
    index = []
    for name, (section, block) in counted(_named_blocks(document).items()):
        files: dict[str, bytes | str]
        if isinstance(block, Tabular):
            files = {f"{name}.csv": as_csv(block.rows), f"{name}.tex": latex.tabular(block.rows)}
        else:
            files = {f"{name}.pdf": block.pdf()}
        contents |= files
        index += [{"file": file, "section": section, "caption": block.caption} for file in files]
    contents[PREVIEW] = latex.preview(document.title, index)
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


def _named_blocks(document: Document) -> dict[str, tuple[str, Picture | Tabular]]:
    """Each figure and table with its section's title, by the name of its files."""
    named: dict[str, tuple[str, Picture | Tabular]] = {}
    for section in [Section(VERDICT, document.evidence), *document.shown_sections()]:
        for block in section.blocks:
            if isinstance(block, Picture | Tabular):
                name = slug(block.name) if isinstance(block, Picture) else f"table-{slug(section.title)}"
                named[unused_name(name, named, first=2)] = section.title, block
    return named


def _earlier_files(folder: Path) -> set[str]:
    if not (folder / INDEX).exists():
        return set()
    text = read_file(folder / INDEX).decode(ENCODING, errors="replace")
    return {row[0] for row in csv.reader(io.StringIO(text)) if row and _EXPORTED_NAME.fullmatch(row[0])}
