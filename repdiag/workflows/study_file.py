"""The study file, and the runs that it stands for."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StrictInt, field_validator, model_validator

from repdiag import tasks
from repdiag.core.errors import InputError
from repdiag.core.settings import Settings, read_toml
from repdiag.runs.config import RunConfig
from repdiag.runs.executors.resources import Resources
from repdiag.stats.design import Design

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
        size = len(self.seeds) * sum(math.prod(map(len, grid.values())) for _, grid in self.grids())
        if size > MOST_RUNS:
            raise ValueError(f"The study has {size:,} runs, and the limit is {MOST_RUNS:,}. Split it.")
        return self

    def grids(self) -> Iterator[tuple[str | None, dict[str, list[Any]]]]:
        """Each arm's name, and the values that each option takes in it."""
        if not self.arms:
            yield None, self.choices()
        for arm in self.arms:
            yield arm.name, self.choices() | arm.choices()


@dataclass(frozen=True)
class PlannedRun:
    arm: str | None
    config: RunConfig


def read_study(path: Path) -> tuple[Study, list[PlannedRun]]:
    """The study and its runs, each with a valid config.

    The seed varies fastest: runs that share a cached network have the same seed, so workers that start
    together do not wait for each other.
    """
    study = Study.parse(read_toml(path), str(path))
    runs: list[PlannedRun] = []
    arm_of: dict[str, str | None] = {}
    for arm, grid in study.grids():
        source = str(path) if arm is None else f"{path}, arm {arm!r}"
        for values in itertools.product(*grid.values()):
            options = dict(zip(grid, values, strict=True))
            configs = [tasks.parse_config(options | {"seed": seed}, source) for seed in study.seeds]
            identity = repr(configs[0].identity())
            if identity in arm_of:
                where = "twice" if arm_of[identity] == arm else f"here and in arm {arm_of[identity]!r}"
                shown = ", ".join(f"{key} = {value!r}" for key, value in options.items()) or "the defaults"
                raise InputError(f"{source}: the config with {shown} comes {where}. Keep one of them.")
            arm_of[identity] = arm
            runs += [PlannedRun(arm, config) for config in configs]
    return study, runs
