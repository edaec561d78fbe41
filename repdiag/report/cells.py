"""The values that a table's cells hold, and how they read on a page.

A cell keeps its numbers as numbers, so that an exported table can give them in full.
"""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

MISSING = "–"


@dataclass(frozen=True)
class Interval:
    """A cell that holds an interval: its two ends, or None where there is none."""

    ci: Sequence[float] | None

    def __str__(self) -> str:
        return show_interval(self.ci)


@dataclass(frozen=True)
class Estimate:
    """A cell that holds a value with its interval."""

    value: float | None
    ci: Sequence[float] | None

    def __str__(self) -> str:
        if self.ci is None:
            return show(self.value)
        return f"{show(self.value)} ({show_interval(self.ci)})"


@dataclass(frozen=True)
class RSquared:
    """A cell that holds an R². It reads with three decimals, so that a negligible one looks negligible."""

    value: float | None

    def __str__(self) -> str:
        return MISSING if self.value is None else f"{self.value:z.3f}"


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, numbers.Real) and math.isnan(value))


def show(value: Any) -> str:
    """A cell as text: three significant digits for a float, and a dash for a missing value."""
    if is_missing(value):
        return MISSING
    if isinstance(value, numbers.Integral) or not isinstance(value, numbers.Real):
        return str(value)
    number = float(value)
    if 1000 <= abs(number) < 1e7:
        return f"{number:.0f}"
    return f"{number:.3g}"


def show_interval(ends: Sequence[float] | None) -> str:
    return MISSING if ends is None else f"{show(ends[0])} to {show(ends[1])}"


def show_share(share: float) -> str:
    """A share in percent. It is never rounded to all or to none, which would hide the exceptions."""
    if 0 < share < 1:
        share = min(max(share, 0.001), 0.999)
    return f"{share:.1%}"


def without_empty_columns(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows of a table, without the columns in which no row has a value."""
    filled = {column for row in rows for column, value in row.items() if show(value) != MISSING}
    return [{column: value for column, value in row.items() if column in filled} for row in rows]
