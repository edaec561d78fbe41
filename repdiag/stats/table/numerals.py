"""Numbers as people write them: decimal commas, thousands marks, percent signs.

A column becomes numbers only if it has one reading. Otherwise it stays text, and `why_not_numbers`
explains that when the column is used.
"""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence

from repdiag.core.errors import InputError

_MISSING = re.compile(r"|nan|na|n/a|n\.a\.|<na>|null|-+|[–—]|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '’](?=\d{3}(?!\d))")
_PATTERNS = {
    mark: re.compile(
        rf"(?P<digits>[+-]?(?=[{mark}]?\d)(?:[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+|\d*)(?:[{mark}]\d*)?)"
        r"(?:[eE](?P<power>[+-]?\d{1,4}))? ?(?P<percent>%)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    """Whether `cell` stands for no value in a column of numbers."""
    return _MISSING.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    """Whether `cell` is a number with either decimal mark."""
    return not is_missing(cell) and any(_number(cell, mark) is not None for mark in ".,")


def _number(cell: str, mark: str) -> float | None:
    if is_missing(cell):
        return math.nan
    text = _SPACED_THOUSANDS.sub("", unicodedata.normalize("NFKC", cell).replace("−", "-"))
    if text.lstrip("+-").lower() in ("inf", "infinity", "∞"):
        return -math.inf if text.startswith("-") else math.inf
    if not (match := _PATTERNS[mark].fullmatch(text)):
        return None
    digits = match["digits"].replace("," if mark == "." else ".", "").replace(",", ".")
    # Moving the exponent makes 8.1% the same float as 0.081, which dividing by 100 would not
    return float(f"{digits}e{int(match['power'] or 0) - (2 if match['percent'] else 0)}")


def readings(cells: Sequence[str]) -> dict[str, list[float]]:
    """The column's numbers under each decimal mark that can read all of it."""
    distinct = set(cells)
    if _mixes_percentages(cells):
        return {}
    found = {}
    for mark in ".,":
        values = {}
        for cell in distinct:
            if (value := _number(cell, mark)) is None:
                break
            values[cell] = value
        else:
            found[mark] = [values[cell] for cell in cells]
    return found


def _mixes_percentages(cells: Sequence[str]) -> bool:
    """Beside 85%, a bare 1 could be 1% or 100%."""
    return any(cell.endswith("%") for cell in cells) and any(
        not cell.endswith("%") and not is_missing(cell) and cell.strip("0.,") for cell in cells
    )


def read_numbers(columns: Mapping[str, Sequence[str]], separator: str) -> dict[str, list[float]]:
    """The columns that are numbers. Those that show their decimal mark settle it for those that do not."""
    options = {name: readings(cells) for name, cells in columns.items()}
    marks = {mark for found in options.values() if len(found) == 1 for mark in found}
    if separator == "," and "." in marks:  # here "1,2" is more likely a list than a number
        options = {name: found for name, found in options.items() if "." in found}
        marks = {"."}
    numbers = {}
    for name, found in options.items():
        if len(found) == 1:
            (numbers[name],) = found.values()
        elif found and len(marks) == 1:
            numbers[name] = found[min(marks)]
        elif found:
            doubtful = [c for c, a, b in zip(columns[name], *found.values(), strict=True) if abs(a - b) > 0]
            if doubtful and marks:
                raise InputError(
                    f"The table has both decimal points and decimal commas, so {doubtful[0]!r} in column "
                    f"{name!r} could be read either way. Use one decimal mark throughout."
                )
            # With nothing to go by, 1.234 is a decimal, as every program writes it, and 1,234 stays text
            if not any("," in cell for cell in doubtful):
                numbers[name] = found["."]
    return numbers


def why_not_numbers(cells: Sequence[str]) -> str:
    """The cause and the fix, for a column that has no single reading."""
    for row, cell in enumerate(cells, 1):
        if not is_missing(cell) and not is_number(cell):
            return f"row {row} holds {cell!r:.60}. Correct or empty that cell, or delete the row."
    if _mixes_percentages(cells):
        return "some cells have a percent sign and others have none. Write them all the same way."
    row, cell = next(((row, cell) for row, cell in enumerate(cells, 1) if "," in cell), (1, cells[0]))
    return (
        f"in row {row}, the comma in {cell!r} may or may not be a decimal mark. "
        "Use one decimal mark throughout the table, and no thousands marks."
    )
