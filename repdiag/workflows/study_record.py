"""study.json: what a sweep leaves beside its runs, so that the same report can be made again."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, StringConstraints

from repdiag.core.errors import InputError
from repdiag.core.files import read_file, to_json, write_file
from repdiag.core.settings import Settings
from repdiag.stats.design import Design

RECORD = "study.json"
_FORMAT = 1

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
    failures: dict[str, str] = Field(default_factory=dict)
    """Why each run that is missing from runs.csv is missing, where that is known."""


def write_record(folder: Path, record: StudyRecord) -> None:
    write_file(folder / RECORD, to_json(record.model_dump(mode="json")))


def read_record(folder: Path) -> StudyRecord | None:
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
    return StudyRecord.parse(content, f"{path} is damaged")
