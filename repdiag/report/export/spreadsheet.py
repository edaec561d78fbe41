"""A table as CSV: numbers in full, and text that no spreadsheet takes for a formula."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from repdiag.report.cells import MISSING, is_missing, values_and_ends

ENCODING = "utf-8-sig"  # without the byte-order mark, Excel garbles R² and ρ
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+]\d+(\.\d+)?(e[-+]?\d+)?%?")


def as_csv(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """The table's file. Each end of an interval gets a column of its own."""
    columns = []  # each with its heading first
    for name in rows[0]:
        values, lows, highs = values_and_ends([row.get(name) for row in rows])
        columns.append([str(name), *values])
        if any(low is not None for low in lows):
            columns += [[f"{name} low", *lows], [f"{name} high", *highs]]

    file = io.StringIO()
    csv.writer(file).writerows(map(_field, line) for line in zip(*columns, strict=True))
    return file.getvalue().encode(ENCODING)


def _field(cell: Any) -> str:
    """Text that starts as a formula does gets a leading apostrophe, the spreadsheets' own mark of text."""
    text = str(cell)
    if is_missing(cell) or text == MISSING:
        return ""
    if isinstance(cell, str) and _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text):
        return f"'{text}"
    return text
