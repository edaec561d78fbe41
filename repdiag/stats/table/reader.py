"""Read a table as people save it, and write one that is safe to open in a spreadsheet."""

import csv
import io
import itertools
import math
import os
import re
import statistics
from collections import Counter
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from repdiag.core.errors import InputError, warn
from repdiag.core.files import write_file
from repdiag.stats.table import numerals
from repdiag.stats.table.cells import Row, read_cells, require_shape

Table: TypeAlias = pd.DataFrame | str | os.PathLike[str]

# What a spreadsheet would run. Apostrophes count, so that text which starts with one survives a round trip.
_FORMULA = re.compile(r"'*\s*[=+\-@＝＋－＠]|'*[\t\r]")
_SUMMARY = re.compile(
    r"(?P<total>(grand )?totals?|summe|gesamt)|sum|mean|average|avg|median|std|sd|stdev", re.IGNORECASE
)
_STATISTIC = re.compile(
    r"(?P<spread>std|sd|stdev|sem|var)|count|min|max|unique|top|freq|\d\d%", re.IGNORECASE
)


def read_table(table: Table) -> pd.DataFrame:
    """A DataFrame with one row for each record, from a CSV, TSV or .xlsx file or from a DataFrame.

    Columns of numbers and of true/false are converted, and the others stay text. Empty cells are NaN.
    """
    if isinstance(table, pd.DataFrame):
        require_shape("The table", *table.shape)
        named = [name for name in table.index.names if name is not None and name not in table.columns]
        frame = (table.reset_index(named) if named else table).reset_index(drop=True)
        return frame.set_axis(_distinct([str(name).strip() for name in frame.columns], "The table"), axis=1)
    if not isinstance(table, str | os.PathLike):
        raise InputError(f"table must be a DataFrame or the path of a file, not a {type(table).__name__}.")
    path = Path(table).expanduser()
    rows, separator = read_cells(path)
    header, body = _split(rows, path)
    columns = [[_restore(row[index]) for row in body] for index in range(len(header))]
    names = [_restore(" ".join(name.split())) for name in header]
    if names[0] in ("", "Unnamed: 0") and _counts_rows(columns[0]):
        names, columns = names[1:], columns[1:]
    kept = [
        (n or f"column {i + 1}", c)
        for i, (n, c) in enumerate(zip(names, columns, strict=True))
        if n or any(c)
    ]
    _distinct([name for name, _ in kept], path)
    numbers = numerals.read_numbers(dict(kept), separator)
    return pd.DataFrame({name: _typed(cells, numbers.get(name)) for name, cells in kept})


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write UTF-8 CSV from which `read_table` gets the same floats, and in which no cell is a formula."""
    text = io.StringIO()
    # With \r\n as its line end, the csv module quotes cells that hold either character
    writer = csv.writer(text, lineterminator="\r\n")
    lines = []
    for row in [table.columns, *table.itertuples(index=False, name=None)]:
        writer.writerow(map(_cell, row))
        lines.append(text.getvalue()[:-2] + "\n")
        text.seek(0)
        text.truncate()
    write_file(Path(path), "".join(lines))


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, int | np.integer):
        return str(value)
    if isinstance(value, float | np.floating):
        return repr(float(value))
    return f"'{value}" if _FORMULA.match(str(value)) else str(value)


def _restore(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _distinct(names: list[str], source: object) -> list[str]:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{source} has {count} columns named {name!r}. Give each its own name.")
    return names


def _counts_rows(cells: list[str]) -> bool:
    return cells in ([str(row + start) for row in range(len(cells))] for start in (0, 1))


def _split(rows: list[Row], path: Path) -> tuple[list[str], list[list[str]]]:
    """The header, and the rows below it at the header's width."""
    rows = [(line, cells) for line, cells in rows if any(cells[1:]) or not cells[0].startswith("# ")]
    if not rows:
        raise InputError(f"{path} is empty. A table needs a row of column names and rows of values.")
    start = _header_index([cells for _, cells in rows])
    header_line, header = rows[start]
    if sum(map(numerals.is_number, header)) * 2 > sum(map(bool, header)):
        raise InputError(f"{path}, line {header_line}: found numbers where the column names should be.")
    named = max(index for index, name in enumerate(header) if name) + 1
    body = []
    for line, cells in rows[start + 1 :]:
        if cells == header:  # files that were joined end to end
            continue
        if len(cells) == 1 < named and "\n" not in cells[0] and line == rows[-1][0]:
            warn([f"{path}, line {line}: {cells[0]!r:.60} is not a row of the table and was left out."])
        elif len(cells) < named or any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line} has {len(cells)} cells, but the header on line {header_line} has "
                f"{named}. Look for a line that was cut short, or a separator or quote inside a value."
            )
        else:
            body.append((cells + [""] * len(header))[: len(header)])
    _drop_summaries(body, path)
    if not body:
        raise InputError(f"{path} has column names on line {header_line} but no rows below them.")
    return header, body


def _header_index(rows: list[list[str]]) -> int:
    """The first row that is as full as the data. Titles and export details above it have fewer cells."""
    usual = statistics.median_high(sum(map(bool, cells)) for cells in rows)
    # An index column has no name, and counts all the same
    index = next(i for i, cells in enumerate(rows) if sum(map(bool, cells)) + (not cells[0]) >= usual)
    # If that row holds numbers, it is data: the header is just above, and leaves some columns unnamed
    if index and any(map(numerals.is_number, rows[index])):
        above = rows[index - 1]
        if sum(map(bool, above)) > 1 and not any(map(numerals.is_number, above)):
            return index - 1
    return index


def _drop_summaries(body: list[list[str]], path: Path) -> None:
    """Remove rows of totals and means from the end."""
    # A block of statistics with a spread among them, such as pandas' describe(), can be nothing else.
    block = list(itertools.takewhile(_names_a_statistic, (row[0] for row in reversed(body[1:]))))
    spread = any((match := _STATISTIC.fullmatch(word)) and match["spread"] for word in block)
    if spread and len(set(block)) == len(block) > 1:
        warn([f"{path}: the last {len(block)} rows, from {block[-1]!r} on, are a summary and were left out."])
        del body[-len(block) :]
    while len(body) > 1:
        column, word = next(((index, cell) for index, cell in enumerate(body[-1]) if cell), (0, ""))
        match = _SUMMARY.fullmatch(word.rstrip(":"))
        if not match or any(row[column] == word for row in body[:-1]):
            return
        # "mean" could as well be a value, such as a way of pooling
        gaps = any(not cell and all(row[i] for row in body[:-1]) for i, cell in enumerate(body[-1]))
        if not (match["total"] or gaps):
            warn([f"{path}: the last row is labelled {word!r} and was kept. Delete it if it is a summary."])
            return
        warn([f"{path}: the row labelled {word!r} at the end is a summary and was left out."])
        body.pop()


def _names_a_statistic(word: str) -> bool:
    return bool(_SUMMARY.fullmatch(word) or _STATISTIC.fullmatch(word))


def _typed(cells: list[str], numbers: list[float] | None) -> pd.Series:
    # Leading zeros and more digits than a float holds mark identifiers, which must keep their spelling
    if numbers is not None and not any(re.fullmatch(r"0\d+|\d{16,}", cell) for cell in cells):
        whole = all(math.isfinite(x) and x == int(x) and abs(x) < 2**53 for x in numbers)
        plain = not any(re.search(r"[.,]\d{1,2}$|[eE%]", cell) for cell in cells)
        return pd.Series(numbers, dtype="int64" if whole and plain else "float64")
    if {cell.lower() for cell in cells} - {""} <= {"true", "false"}:
        return pd.Series([cell.lower() == "true" if cell else np.nan for cell in cells])
    return pd.Series([np.nan if cell in ("", "NA", "NaN", "#N/A") else cell for cell in cells])
