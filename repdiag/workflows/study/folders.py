"""The files in a study's folder: study.json and the report, which never replace a user's own."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints

from repdiag.core.errors import InputError
from repdiag.core.files import read_file, to_json, write_file, writing_to
from repdiag.core.settings import Settings
from repdiag.report.document import SIGNATURE
from repdiag.runs.manifest import REPORT, is_run
from repdiag.runs.training.cache_folder import cache_folder
from repdiag.stats.study.design import Columns, Design

README, TABLE, RECORD = "README.md", "runs.csv", "study.json"
_FORMAT = 4  # of study.json
# Every figure that a report can have, or once could. Only files with these names are published or removed.
FIGURE_FILE = re.compile(
    r"(primary|primary-comparison|residuals|ranking|failure-auc|by-site|by-step"
    r"|(ranking|scatter|partial|conditions|comparison)-\d+)\.png"
)
_AT_RISK = "would be replaced. Move it, or write the report to another folder."
_PATH_START = r"(?<![^\s'\"(=])"  # at the start of a message, or after a space, a quote, ( or =
_FOLDERS = re.compile(_PATH_START + r"(?:[A-Za-z]:)?[/\\](?:[^\s/\\'\"]+[/\\])+")  # up to the last name

Sites = Literal["all", "headline"]
# No separators, so that someone else's study cannot name a run outside its folder.
_RunName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.=-]*$")]


class StudyRecord(Settings):
    """A study with its grid expanded. It is published, so it holds no device, resources or absolute path."""

    format: int = _FORMAT
    title: str
    question: str
    command: str
    analysis: Design | None
    seeds: tuple[int, ...]
    configs: tuple[dict[str, Any], ...]
    """Each resolved config, which runs once with each seed."""
    runs: dict[_RunName, str | None]
    """Each run's folder, and its arm."""
    sites: Sites = "all"
    """Which sites have columns in runs.csv. Formats 1 and 2 did not say."""
    failures: dict[str, str] = Field(default_factory=dict)
    """Why each run that is missing from runs.csv is missing, where that is known."""
    columns: Columns | None = None
    """What runs.csv holds, in a published report. Format 1 did not say."""
    courses: dict[str, dict[str, list[tuple[int, float | None]]]] | None = None
    """In a published report that sets runs side by side, each one's HE by site and step."""

    @classmethod
    def of_loose_runs(cls, title: str) -> Self:
        """A stand-in for a folder that no sweep made. It lists no runs, and is never saved."""
        return cls(title=title, question="", command="", analysis=None, seeds=(), configs=(), runs={})

    @property
    def design(self) -> Design:
        """The analysis of a record that has been filled in for a report."""
        assert self.analysis is not None
        return self.analysis


def write_record(folder: Path, record: StudyRecord) -> None:
    """Write study.json in today's format, whichever `record` was read from."""
    write_file(folder / RECORD, to_json(record.model_dump(mode="json") | {"format": _FORMAT}))


def read_record(folder: Path) -> StudyRecord | None:
    """The study.json in `folder`, if there is one."""
    path = folder / RECORD
    if not path.exists():
        return None
    raw = read_file(path)
    try:
        content = json.loads(raw)
        version = int(content["format"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged, or was not written by repdiag. Move it away; a sweep writes it anew."
        ) from error
    if version > _FORMAT:
        raise InputError(f"{path} was written by a newer repdiag. Upgrade repdiag.")
    record = StudyRecord.parse(content, f"{path} is damaged")
    if version < 4 and record.analysis is not None:  # crossed = false was written where nothing was chosen
        record = record.model_copy(update={"analysis": record.analysis.model_copy(update={"crossed": True})})
    return record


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
