"""The study file, the runs that it stands for, and study.json, which lets a report be made again."""

import itertools
import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StrictInt, StringConstraints, field_validator, model_validator

from repdiag import tasks
from repdiag.core.errors import InputError
from repdiag.core.files import read_file, to_json, write_file
from repdiag.core.settings import Settings, read_toml
from repdiag.runs.executors.resources import Resources
from repdiag.runs.training.config import RunConfig
from repdiag.stats.study.design import Columns, Design
from repdiag.workflows.study.function import FunctionConfig, is_function

MOST_RUNS = 100_000


class _SeedRange(Settings):
    first: StrictInt = Field(0, ge=0)
    count: StrictInt = Field(ge=1, le=MOST_RUNS)


class _Options(Settings):
    config: dict[str, Any] = Field(default_factory=dict)
    """Options with one value."""
    grid: dict[str, Any] = Field(default_factory=dict)
    """Options with a list of values. Every combination runs."""

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        for key, values in self.grid.items():
            if not isinstance(values, list) or not values:
                raise ValueError(f"grid.{key} must be a list of one value or more, not {values!r}.")
            if key in self.config:
                raise ValueError(f"{key!r} is in both config and grid. Keep one of them.")
        if "seed" in self.config | self.grid:
            raise ValueError("seed does not belong in config or grid. Set seeds at the top of the file.")
        return self

    def choices(self) -> dict[str, list[Any]]:
        return {key: [value] for key, value in self.config.items()} | self.grid


class Arm(_Options):
    """A part of a study. What it sets replaces the shared setting."""

    name: Annotated[str, Field(min_length=1)]


class Study(_Options):
    title: str = ""
    question: str = ""
    task: Any = None
    """Short for task under [config]."""
    seeds: tuple[StrictInt, ...]
    arms: tuple[Arm, ...] = ()
    analysis: Design | None = None
    slurm: Resources = Resources.parse({})
    workers: int | None = Field(None, ge=1)
    threads: int = Field(1, ge=1)

    @field_validator("seeds", mode="before")
    @classmethod
    def _list_seeds(cls, seeds: Any) -> Any:
        if isinstance(seeds, dict):
            span = _SeedRange.parse(seeds)
            return list(range(span.first, span.first + span.count))
        if not isinstance(seeds, list) or not seeds:
            raise ValueError("Give a list such as [0, 1, 2], or a range such as { first = 0, count = 10 }.")
        return seeds

    @model_validator(mode="after")
    def _check_study(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds holds a seed twice, which would count its runs twice.")
        if len({arm.name for arm in self.arms}) < len(self.arms):
            raise ValueError("Two arms have the same name. Rename one.")
        if self.task is not None and "task" in self.choices():
            raise ValueError("task is set twice, at the top and in config or grid. Keep one of them.")
        size = len(self.seeds) * sum(math.prod(map(len, grid.values())) for _, grid in self.grids())
        if size > MOST_RUNS:
            raise ValueError(f"The study has {size:,} runs, and the limit is {MOST_RUNS:,}. Split it.")
        return self

    def grids(self) -> Iterator[tuple[str | None, dict[str, list[Any]]]]:
        """Each arm's name, and the values that each option takes in it."""
        shared = ({} if self.task is None else {"task": [self.task]}) | self.choices()
        if not self.arms:
            yield None, shared
        for arm in self.arms:
            yield arm.name, shared | arm.choices()


@dataclass(frozen=True)
class PlannedRun:
    arm: str | None
    config: RunConfig | FunctionConfig

    def options(self) -> dict[str, Any]:
        """The resolved config, as JSON values."""
        config = self.config
        return config.identity() if isinstance(config, FunctionConfig) else config.model_dump(mode="json")


def read_content(given: object, argument: str) -> tuple[dict[str, Any], str]:
    """What a TOML file holds, or a mapping in its place; and what messages call it."""
    if isinstance(given, Mapping):
        return _as_in_toml(given), argument
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{argument} must be a TOML file or a mapping, but is a {type(given).__name__}.")
    return read_toml(Path(given).expanduser()), str(given)


def _as_in_toml(value: Any) -> Any:
    """Ranges, tuples and arrays become lists, NumPy's numbers plain ones, and paths text."""
    if isinstance(value, Mapping):
        return {key: _as_in_toml(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_as_in_toml(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value


def read_design(given: object) -> tuple[Design, str]:
    """An `[analysis]` table, alone or in a study; and what messages call it."""
    content, source = read_content(given, "analysis")
    if "analysis" not in content and "seeds" in content:
        raise InputError(f"{source} is a study without an [analysis] table. Add one, or leave analysis out.")
    if "analysis" in content and (stray := sorted(content.keys() - Study.model_fields.keys())):
        raise InputError(f"{source}: {stray[0]} is outside the [analysis] table. Move it there.")
    return Design.parse(content.get("analysis", content), source), source


def read_study(given: object) -> tuple[Study, list[PlannedRun]]:
    """The study and its runs, each with a valid config.

    The seed varies fastest: runs that share a cached network have the same seed, so workers that start
    together do not wait for each other.
    """
    content, path = read_content(given, "study")
    study = Study.parse(content, path)
    runs: list[PlannedRun] = []
    arm_of: dict[str, str | None] = {}
    for arm, grid in study.grids():
        source = path if arm is None else f"{path}, arm {arm!r}"
        for values in itertools.product(*grid.values()):
            options = dict(zip(grid, values, strict=True))
            parse = FunctionConfig.parse if is_function(options.get("task")) else tasks.parse_config
            configs = [parse(options | {"seed": seed}, source) for seed in study.seeds]
            identity = repr(configs[0].identity())
            if identity in arm_of:
                where = "twice" if arm_of[identity] == arm else f"here and in arm {arm_of[identity]!r}"
                shown = ", ".join(f"{key} = {value!r}" for key, value in options.items()) or "the defaults"
                raise InputError(f"{source}: the config with {shown} comes {where}. Keep one of them.")
            arm_of[identity] = arm
            runs += [PlannedRun(arm, config) for config in configs]
    return study, runs


RECORD = "study.json"
_FORMAT = 2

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
    columns: Columns | None = None
    """What runs.csv holds, in a published report. Format 1 did not say."""
    courses: dict[str, dict[str, list[tuple[int, float | None]]]] | None = None
    """In a published report that sets runs side by side, each one's HE by site and step."""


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
