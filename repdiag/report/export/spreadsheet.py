"""A table as CSV: numbers in full, and text that no spreadsheet takes for a formula."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from repdiag.report.cells import MISSING, Estimate, Interval, RSquared, is_missing

ENCODING = "utf-8-sig"  # without the byte-order mark, Excel garbles R² and ρ
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+]\d+(\.\d+)?(e[-+]?\d+)?%?")


def as_csv(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """The table's file. Each end of an interval gets a column of its own."""
    columns: list[tuple[str, list[Any]]] = []
    for name in rows[0]:
        columns += _plain_columns(str(name), [row.get(name) for row in rows])

    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow([_field(name) for name, _ in columns])
    for cells in zip(*(cells for _, cells in columns), strict=True):
        writer.writerow(map(_field, cells))
    return file.getvalue().encode(ENCODING)


def _plain_columns(name: str, cells: list[Any]) -> list[tuple[str, list[Any]]]:
    """One column of a report as (heading, cells) columns of single numbers or texts."""
    values = [cell.value if isinstance(cell, Estimate | RSquared) else cell for cell in cells]
    columns = [] if all(isinstance(cell, Interval) for cell in cells) else [(name, values)]
    if any(isinstance(cell, Interval | Estimate) for cell in cells):
        lows, highs = zip(*(getattr(cell, "ci", None) or (None, None) for cell in cells), strict=True)
        columns += [(f"{name} low", list(lows)), (f"{name} high", list(highs))]
    return columns


def _field(cell: Any) -> str:
    """Text that starts as a formula does gets a leading apostrophe, the spreadsheets' own mark of text."""
    text = str(cell)
    if is_missing(cell) or text == MISSING:
        return ""
    if isinstance(cell, str) and _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text):
        return f"'{text}"
    return text
