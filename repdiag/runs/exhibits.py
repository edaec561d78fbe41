"""What a task shows in its report, as plain data. The report draws these without knowing the task."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

# The part of the report where an exhibit goes
Place = Literal["outcomes", "he", "spectra"]


@dataclass(frozen=True)
class Gallery:
    """A grid of images: floats in [0, 1], shaped [rows, columns, h, w] or [rows, columns, h, w, 3]."""

    title: str
    caption: str
    images: np.ndarray
    rows: list[str]
    columns: list[str] = field(default_factory=list)
    notes: list[list[str]] = field(default_factory=list)  # a short text under each image
    marked: list[list[bool]] = field(default_factory=list)  # cells to outline, such as the held-out ones


@dataclass(frozen=True)
class Heatmap:
    """A [rows, columns] table of shares in [0, 1]. NaN cells stay empty."""

    title: str
    caption: str
    values: np.ndarray
    rows: list[str]
    columns: list[str]
    row_title: str
    column_title: str
    value_title: str
    notes: list[list[str]] = field(default_factory=list)  # each cell's text; by default its percentage
    marked: list[list[bool]] = field(default_factory=list)


@dataclass(frozen=True)
class Curves:
    """Named lines, each a list of (x, y) points."""

    title: str
    caption: str
    lines: dict[str, list[tuple[float, float]]]
    x_title: str
    y_title: str
    place: Place = "outcomes"


@dataclass(frozen=True)
class Table:
    """Rows with the same keys, whose values are text or numbers."""

    title: str
    caption: str
    rows: list[dict[str, Any]]
    place: Place = "outcomes"


Exhibit = Gallery | Heatmap | Curves | Table
