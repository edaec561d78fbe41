"""study.json, from which a study's report can be made again."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints

from repdiag.core.errors import InputError
from repdiag.core.files import read_file, to_json, write_file
from repdiag.core.settings import Settings
from repdiag.stats.study.design import Columns, Design

RECORD = "study.json"
_FORMAT = 4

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
