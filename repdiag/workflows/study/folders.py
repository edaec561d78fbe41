"""The files of a study's report, which never replace a user's own."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from repdiag.core.errors import InputError
from repdiag.core.files import read_file, write_file, writing_to
from repdiag.report.document import SIGNATURE
from repdiag.runs.manifest import REPORT, is_run
from repdiag.runs.training.cache_folder import cache_folder
from repdiag.workflows.study.record import StudyRecord, read_record, write_record

README, TABLE = "README.md", "runs.csv"
# Every figure that a report can have, or once could. Only files with these names are published or removed.
FIGURE_FILE = re.compile(
    r"(primary|primary-comparison|residuals|ranking|failure-auc|by-site|by-step"
    r"|(ranking|scatter|partial|conditions|comparison)-\d+)\.png"
)
_AT_RISK = "would be replaced. Move it, or write the report to another folder."
_PATH_START = r"(?<![^\s'\"(=])"  # at the start of a message, or after a space, a quote, ( or =
_FOLDERS = re.compile(_PATH_START + r"(?:[A-Za-z]:)?[/\\](?:[^\s/\\'\"]+[/\\])+")  # up to the last name


def require_report_folder(folder: Path) -> None:
    """Refuse a folder in which the report would replace files that are not an earlier report's."""
    if folder.is_file() or is_run(folder):
        raise InputError(f"{folder} is a {'file' if folder.is_file() else 'run'}. Choose another folder.")
    is_study = read_record(folder) is not None
    if (folder / README).exists() and SIGNATURE.encode() in read_file(folder / README):
        return
    at_risk = [README]
    if not is_study:
        at_risk += [TABLE, REPORT]
        at_risk += [path.name for path in folder.glob("*.png") if FIGURE_FILE.fullmatch(path.name)]
    for name in at_risk:
        if (folder / name).exists():
            raise InputError(f"{folder / name} is not part of an earlier report, and {_AT_RISK}")


def require_same_study(folder: Path, runs: Iterable[str]) -> None:
    """Refuse a folder in which a study with none of these runs is published."""
    record = read_record(folder)
    if record is not None and record.runs.keys().isdisjoint(runs):
        raise InputError(f"{folder} holds the report of another study, {record.title!r}, which {_AT_RISK}")


def copy_report(source: Path, target: Path, record: StudyRecord) -> None:
    """Publish the report in `source`, without its HTML."""
    earlier, figures = figures_in(target), figures_in(source)
    write_record(target, record)
    for name in (TABLE, *figures, README):
        write_file(target / name, read_file(source / name))
    # An HTML report that `analyze` left there would be out of date.
    remove(target, (earlier - figures) | {REPORT})


def figures_in(folder: Path) -> set[str]:
    """Our figures that the report in `folder` shows. A user may have added others."""
    if not (folder / README).exists():
        return set()
    text = read_file(folder / README).decode(errors="replace")
    images = re.findall(r"^!\[.*\]\((.*)\)$", text, re.MULTILINE)
    return set(filter(FIGURE_FILE.fullmatch, images))


def remove(folder: Path, names: set[str]) -> None:
    with writing_to(folder):
        for name in names:
            (folder / name).unlink(missing_ok=True)


def without_paths(message: str, folder: Path) -> str:
    """`message` as it may be published: with no word of where anything is on this machine."""
    for known in (folder.resolve(), folder.absolute(), folder, cache_folder(), Path.cwd(), Path.home()):
        if known.name:
            message = re.sub(_PATH_START + re.escape(f"{known}{os.sep}"), "", message)
    return _FOLDERS.sub("", message)
