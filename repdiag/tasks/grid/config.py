"""The options of the grid task. Imports no torch."""

import hashlib
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from repdiag.core.errors import InputError, suggest
from repdiag.core.files import reading
from repdiag.runs.training.config import RunConfig

Cell = tuple[str, ...]
RENDERED = "rendered"
LEVELS = {
    "shape": ("circle", "square", "triangle", "cross", "star"),
    "colour": ("red", "yellow", "green", "blue"),
    "texture": ("plain", "stripes", "dots"),
}
HELDOUT_SHARE = 0.25


class Config(RunConfig):
    """The options of the grid task: a classifier that names each factor of an image."""

    CIRCUMSTANCES: ClassVar[tuple[str, ...]] = (*RunConfig.CIRCUMSTANCES, "factors_file")
    HIGHER_IS_BETTER: ClassVar[dict[str, bool]] = RunConfig.HIGHER_IS_BETTER | dict.fromkeys(
        ("unused_exact", "novel_exact"), True
    )

    task: Literal["grid"] = "grid"
    model: Literal["entangled", "factored"] = "entangled"
    """One encoder for all factors, or one for each with an independence penalty."""
    train_cells: int | None = Field(None, ge=1)
    """Train on only this many of the cells that are not held out. (default: all of them)"""
    heldout_cells: int | None = Field(None, ge=1)
    """How many cells to hold out, chosen by the seed. (default: a quarter)"""
    heldout: tuple[str, ...] = ()
    """The cells to hold out instead, such as square/blue/dots; * stands for every value."""
    novel: str | None = None
    """A value that is never trained on, as factor=value, or none. (default: shape=star if rendered)"""
    independence: float = Field(1.0, ge=0)
    """Weight of the factored model's independence penalty."""
    recombine: float = Field(0.0, ge=0)
    """Weight of the recombination loss."""
    recombine_into: Literal["not-heldout", "trained", "all"] = "not-heldout"
    """The cells that codes are recombined into. trained is the control; all trains on held-out labels."""
    flip: bool = True
    """Mirror half of the training images."""
    shift: int = Field(1, ge=0)
    """Move training images by up to this many pixels."""
    hue_jitter: float = Field(0.0, ge=0, le=0.5)
    """Turn the hue of half of the training images by up to this share of the colour circle."""
    width: int = Field(16, ge=4, le=512)
    """Channels of the entangled model's first layer. The factored model has about as many weights."""
    image_size: int = Field(24, ge=16, le=256)
    """Side of the images, in pixels."""
    images_per_cell: int = Field(256, ge=8, le=100_000)
    """Images to render for each cell. A quarter of them are for testing."""
    factors_file: Path | None = None
    """Use your own images: a table with a column of image paths and a column for each factor."""
    image_column: str | None = None
    """The table's column of image paths. (default: the one whose values end like image files)"""
    factors: tuple[str, ...] = ()
    """The table's columns to use as factors. (default: all the others)"""
    data: str = RENDERED
    """The name of the data. With --factors-file it is made from that file's name and content."""
    data_dir: Path | None = None
    """The folder that image paths start from. (default: the table's folder)"""
    steps: int = Field(400, ge=1)
    batch_size: int = Field(64, ge=2)
    learning_rate: float = Field(1e-2, gt=0)
    snapshots: int = Field(3, ge=2, le=100)

    @field_validator("heldout", "factors", mode="before")
    @classmethod
    def _single_value_as_tuple(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        if self.shift > self.image_size // 4:
            raise ValueError(f"shift is {self.shift}, more than a quarter of image_size ({self.image_size}).")
        if self.factors_file is not None:
            name = _data_name(self.factors_file) if self.data == RENDERED else self.data
            resolved: dict[str, Any] = {"data": name, "novel": self.novel or "none"}
        elif self.data != RENDERED or self.data_dir or self.image_column or self.factors:
            raise ValueError(
                "data, data_dir, image_column and factors are for your images. Add factors_file."
            )
        else:
            resolved = self._resolve_rendered()
        self.__dict__.update(resolved)  # the instance is frozen, and not yet in anyone's hands
        return self

    def _resolve_rendered(self) -> dict[str, Any]:
        require_room(math.prod(map(len, LEVELS.values())) * self.images_per_cell, self.image_size)
        novel = self.novel or "shape=star"
        never = find_novel(novel, LEVELS)
        levels = {name: [value for value in LEVELS[name] if (name, value) != never] for name in LEVELS}
        cells = list(itertools.product(*levels.values()))
        held = self.heldout_count(cells, levels)
        fewest = max(map(len, levels.values()))
        trained = self.train_cells or len(cells) - held
        if not fewest <= trained <= len(cells) - held:
            raise ValueError(
                f"Of {len(cells)} cells, {held} cannot be held out and {max(trained, 0)} trained on. It "
                f"takes {fewest} training cells to show every value. Change train_cells or heldout_cells."
            )
        return {"novel": novel, "heldout_cells": held, "train_cells": trained}

    def heldout_count(self, cells: Sequence[Cell], factors: Iterable[str]) -> int:
        if not self.heldout:
            return self.heldout_cells or max(1, round(HELDOUT_SHARE * len(cells)))
        count = len(find_cells(self.heldout, cells, factors))
        if self.heldout_cells not in (None, count):
            raise InputError(f"heldout names {count} cells, but heldout_cells is {self.heldout_cells}.")
        return count


def require_room(images: int, size: int) -> None:
    """All the images are held in memory."""
    gigabytes = images * 3 * size**2 / 2**30
    if gigabytes > 4:
        raise InputError(f"{images:,} images of that image_size take {gigabytes:.1f} GB; the limit is 4.")


def find_novel(text: str, levels: Mapping[str, Sequence[str]]) -> tuple[str, str] | None:
    """The (factor, value) that the `novel` option names."""
    if text == "none":
        return None
    known = {f"{factor}={value}": (factor, value) for factor, values in levels.items() for value in values}
    if text not in known:
        raise InputError(f"novel cannot be {text!r}; write factor=value. {suggest(text, ['none', *known])}")
    return known[text]


def find_cells(patterns: Sequence[str], cells: Sequence[Cell], factors: Iterable[str]) -> list[Cell]:
    """The cells that the `heldout` option names."""
    named: set[Cell] = set()
    for pattern in patterns:
        wanted = [value.strip() for value in pattern.split("/")]
        alike = [cell for cell in cells if len(cell) == len(wanted)]
        matches = {cell for cell in alike if all(w in ("*", v) for w, v in zip(wanted, cell, strict=True))}
        if not matches:
            raise InputError(
                f"heldout names {pattern!r}, but no {'/'.join(factors)} that can be held out is like that. "
                + suggest(pattern, map("/".join, cells))
            )
        named |= matches
    return sorted(named)


def _data_name(path: Path) -> str:
    """Runs on different tables must not pass for one another, although a table's place may change."""
    with reading(path), path.expanduser().open("rb") as file:
        return f"{path.stem}-{hashlib.file_digest(file, 'sha256').hexdigest()[:8]}"
