"""The values that a table's cells hold, and how they read on a page.

A cell keeps its numbers as numbers, so that an exported table can give them in full.
"""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

MISSING = "–"


@dataclass(frozen=True)
class Estimate:
    """A value with its interval, if it has one, which reads as "0.61 (0.52 to 0.7)"."""

    value: float | None
    ci: Sequence[float] | None = None
    spec: str = field(default="", kw_only=True)  # a format for its numbers, such as ".0%"

    def __str__(self) -> str:
        value = show(self.value, self.spec)
        return value if self.ci is None else f"{value} ({show_interval(self.ci, self.spec)})"


def r_squared(value: float | None) -> Estimate:
    """An R². It reads with three decimals, so that a negligible one looks negligible."""
    return Estimate(value, spec="z.3f")


def values_and_ends(cells: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """The cells' values, and the low and high ends of their intervals, which are None for a plain value."""
    values = [getattr(cell, "value", cell) for cell in cells]
    intervals = [getattr(cell, "ci", None) or (None, None) for cell in cells]
    return values, [low for low, _ in intervals], [high for _, high in intervals]


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, numbers.Real) and math.isnan(value))


def show(value: Any, spec: str = "") -> str:
    """A cell as text: a dash for a missing value, and by default three significant digits for a float."""
    if is_missing(value):
        return MISSING
    if isinstance(value, numbers.Integral) or not isinstance(value, numbers.Real):
        return format(value, spec)
    number = float(value)
    default = ".0f" if 1000 <= abs(number) < 1e7 else ".3g"
    return format(number, spec or default)


def show_interval(ends: Sequence[float], spec: str = "") -> str:
    return f"{show(ends[0], spec)} to {show(ends[1], spec)}"


def show_share(share: float) -> str:
    """A share in percent. It is never rounded to all or to none, which would hide the exceptions."""
    if 0 < share < 1:
        share = min(max(share, 0.001), 0.999)
    return f"{share:.1%}"


def without_empty_columns(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows of a table, without the columns in which no row has a value."""
    filled = {column for row in rows for column, value in row.items() if show(value) != MISSING}
    return [{column: value for column, value in row.items() if column in filled} for row in rows]
