"""The study file, and the runs that it stands for."""

import itertools
import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, StrictInt, field_validator, model_validator

from repdiag import tasks
from repdiag.core.errors import InputError
from repdiag.core.settings import Settings, read_toml
from repdiag.runs.executors.slurm import Resources
from repdiag.runs.training.config import RunConfig
from repdiag.stats.study.design import Design
from repdiag.workflows.study.folders import Sites
from repdiag.workflows.study.function import FunctionConfig, is_function

MOST_RUNS = 100_000


class _SeedRange(Settings):
    """Seeds given as a range: `count` of them, from `first` up."""

    first: StrictInt = Field(0, ge=0)
    count: StrictInt = Field(ge=1, le=MOST_RUNS)


class _Options(Settings):
    """The options of a study's runs, or of one arm's: those that are fixed, and those that vary."""

    config: dict[str, Any] = Field(default_factory=dict)
    """Options with one value."""
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """Options with a list of values. Every combination runs."""

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        for key in self.grid:
            if key in self.config:
                raise ValueError(f"{key!r} is in both config and grid. Keep one of them.")
        if "seed" in self.config | self.grid:
            raise ValueError("seed does not belong in config or grid. Set seeds at the top of the file.")
        return self

    def choices(self) -> dict[str, list[Any]]:
        """The values that each option takes."""
        return {key: [value] for key, value in self.config.items()} | self.grid


class Arm(_Options):
    """A part of a study. What it sets replaces the shared setting."""

    name: Annotated[str, Field(min_length=1)]


class Study(_Options):
    """The content of a study file. docs/guides/sweeps.md describes it."""

    title: str = ""
    question: str = ""
    task: Any = None
    """Short for task under [config]."""
    forecast: StrictBool | None = None
    """Short for forecast under [config]."""
    sites: Sites = "all"
    """Whether runs.csv has the diagnostics of every site, or of the headline site alone."""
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
        for key in self._set_at_the_top():
            if key in self.choices():
                raise ValueError(f"{key} is set twice, at the top and in config or grid. Keep one of them.")
        configs = sum(math.prod(map(len, grid.values())) for _, grid in self.grids())
        size = configs * len(self.seeds)
        if size > MOST_RUNS:
            raise ValueError(f"The study has {size:,} runs, and the limit is {MOST_RUNS:,}. Split it.")
        return self

    def _set_at_the_top(self) -> dict[str, list[Any]]:
        options = {"task": self.task, "forecast": self.forecast}
        return {key: [value] for key, value in options.items() if value is not None}

    def grids(self) -> Iterator[tuple[str | None, dict[str, list[Any]]]]:
        """Each arm's name, and the values that each option takes in it."""
        shared = self._set_at_the_top() | self.choices()
        if not self.arms:
            yield None, shared
        for arm in self.arms:
            yield arm.name, shared | arm.choices()


@dataclass(frozen=True)
class PlannedRun:
    """One run of a study, before it has a folder."""

    arm: str | None
    config: RunConfig | FunctionConfig

    def options(self) -> dict[str, Any]:
        """The resolved config, as JSON values."""
        config = self.config
        return config.identity() if isinstance(config, FunctionConfig) else config.model_dump(mode="json")


class _Function(RunConfig):
    """What is known beforehand of a user's function: nothing."""

    CIRCUMSTANCES, PRIMARY, HIGHER_IS_BETTER = (), (), {}


def config_class(config: Mapping[str, Any]) -> type[RunConfig]:
    """The class that declares the outcomes of the task that `config` names."""
    if is_function(config.get("task")):
        return _Function
    if config.get("task") in tasks.TASKS:
        return tasks.config_class(config["task"])
    return RunConfig


def portable_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """`config` without the device and the paths, which describe a machine and not a run."""
    return {key: value for key, value in config.items() if key not in config_class(config).CIRCUMSTANCES}


def settings_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config as columns. Whether a built-in task forecasts is none: the forecast has that name."""
    settings = _flatten(portable_config(config))
    if config.get("task") in tasks.TASKS:
        settings.pop("forecast", None)
    return settings


def _flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested options get dotted names. Lists become JSON text, which no reader takes for a number."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            flat[f"{prefix}{key}"] = json.dumps(value, ensure_ascii=False)
        else:
            flat[f"{prefix}{key}"] = value
    return flat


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
    stray = sorted(content.keys() - Study.model_fields.keys())
    if "analysis" in content and stray:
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
    arm_of: dict[str, str | None] = {}  # for each config so far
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
