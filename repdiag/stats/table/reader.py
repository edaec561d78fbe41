"""Read a table as people save it, and write one that reads back exactly."""

import os
import re
import statistics
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from repdiag.core.arrays import as_pandas
from repdiag.core.errors import InputError, collecting, warn
from repdiag.core.files import write_file
from repdiag.stats.table import numerals
from repdiag.stats.table.cells import Row, Sheet, read_rows, require_shape
from repdiag.stats.table.columns import folded, require_seeds
from repdiag.stats.table.summaries import runs_only

Table: TypeAlias = pd.DataFrame | str | os.PathLike[str]

# What a spreadsheet would run. Apostrophes count, so that text which starts with one survives a round trip.
_FORMULA = re.compile(r"'*\s*[=+\-@＝＋－＠]|'*[\t\r]")
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\ufeff\u200b]")  # terminal colours, zero-width marks
_NOT_UNICODE = "The file does not name its encoding, so such letters are a guess. Save it as CSV UTF-8."


def read_table(table: Table, measures: Sequence[str] = (), **units: str | None) -> pd.DataFrame:
    """One row for each run, from a CSV, TSV or .xlsx file or from a DataFrame. Empty cells are NaN.

    The `measures` are wanted as numbers. They find the header, the decimal mark and the summary rows.
    `units` gives the column of seeds, under the name of the caller's own argument.
    """
    wanted = {folded(str(name)) for name in measures}
    table = as_pandas(table)
    if isinstance(table, pd.DataFrame):
        frame, is_runs_csv = _read_frame(table, wanted), False
    elif isinstance(table, str | os.PathLike):
        frame, is_runs_csv = _read_file(Path(table).expanduser(), wanted)
    else:
        raise InputError(f"table must be a DataFrame or the path of a file, not a {type(table).__name__}.")
    for argument, unit in units.items():
        if unit is not None and not (is_runs_csv and unit == "run"):  # a run's folder may have any name
            require_seeds(frame, unit, argument)
    return frame


def read_with_warnings(
    table: Table, measures: Sequence[str], **units: str | None
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """`read_table`, and the warnings that it raised, for a result to keep."""
    with collecting() as sentences:
        frame = read_table(table, measures, **units)
    return frame, warn(sentences)


def read_text_table(path: Path, columns: Sequence[str], *, as_typed: Sequence[str] = ()) -> pd.DataFrame:
    """A file's cells as text, so that "007" and "NA" are values.

    Args:
        columns: Names that help to find the header.
        as_typed: The columns that a model will read or write. Their cells are not tidied in any way.
    """
    wanted = {folded(name) for name in columns}
    typed = {folded(name) for name in as_typed}
    sheet = read_rows(path, wanted, as_text=True)
    table = _split(sheet, path, wanted, typed)
    for name, cells in table.loc[:, table.columns.map(folded).isin(typed)].items():
        for row, cell in enumerate(cells, start=1):
            if sheet.is_code_page and not cell.isascii():
                raise InputError(f"{path}: row {row} of {name!r} may be {cell!r:.60}. {_NOT_UNICODE}")
            if cell in sheet.stored:
                raise InputError(
                    f"{path}: row {row} of {name!r} is stored as the date or number {cell}, which hides how "
                    "it was typed. Format the column as text and type it again, or save the sheet as CSV."
                )
    return table


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write UTF-8 CSV in which floats keep every digit, and no cell is a formula."""
    rows = [table.columns, *table.itertuples(index=False, name=None)]
    write_file(Path(path), "".join(",".join(map(_cell, row)) + "\n" for row in rows))


def _cell(value: Any) -> str:
    """A value as `write_table` spells it."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, bool | int | float | np.bool_ | np.number):
        return str(value).lower()
    text = str(value)
    if _FORMULA.match(text):
        text = f"'{value}"
    if re.search(r'[",\r\n]', text):
        return '"' + text.replace('"', '""') + '"'
    return text


def _read_frame(frame: pd.DataFrame, wanted: set[str]) -> pd.DataFrame:
    """A DataFrame's runs, with its named index as columns."""
    require_shape("The table", *frame.shape)
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame])
    frame = frame.set_axis([str(name).strip() for name in frame.columns], axis=1)
    is_measure = [folded(name) in wanted for name in frame]
    return runs_only(frame, is_measure) if any(is_measure) else frame.reset_index(drop=True)


def _read_file(path: Path, wanted: set[str]) -> tuple[pd.DataFrame, bool]:
    """A file's runs, and whether it is a runs.csv of ours."""
    sheet = read_rows(path, wanted)
    text = _split(sheet, path, wanted)
    names = list(text.columns)
    has_our_header = sheet.separator == "," and names[0] == "run" and names.count("he") == 1
    is_runs_csv = has_our_header and _as_we_write_numbers(text["he"])
    # In a runs.csv, only a row that someone appended can be a statistic of every column of numbers
    is_measure = [
        folded(str(name)) in wanted or (is_runs_csv and _as_we_write_numbers(cells))
        for name, cells in text.items()
    ]
    if wanted:
        table_mark = _mark_of_measures(text, is_measure, sheet, path)
    else:
        table_mark = _shown_mark(text.to_numpy().flat, sheet)
    if wanted or not is_runs_csv:
        text = runs_only(text, is_measure, table_mark or ".", is_runs_csv)

    columns = []
    for position, (name, cells) in enumerate(text.items()):
        counts_rows = name in ("", "Unnamed: 0") and cells.is_unique and cells.str.isdigit().all()
        if counts_rows or not (name or cells.any()):
            continue
        mark = _mark_of_column(cells, is_measure[position], table_mark, sheet)
        values = numerals.reading(cells.tolist(), mark) if mark else None
        if values and not is_measure[position] and (is_runs_csv or numerals.are_names(values)):
            values = None
        columns.append(_typed(cells.tolist(), values, is_runs_csv).rename(name or f"column {position + 1}"))
    return pd.concat(columns, axis=1) if columns else text, is_runs_csv


def _shown_mark(cells: Iterable[str], sheet: Sheet) -> str | None:
    """The one decimal mark that these cells show, if any."""
    distinct = set(cells)
    return "." if distinct & sheet.stored else numerals.decimal_mark(distinct)


def _mark_of_measures(text: pd.DataFrame, is_measure: list[bool], sheet: Sheet, path: Path) -> str | None:
    """The decimal mark that the measures show, or else, with a warning, the other columns'."""
    measures = text.loc[:, is_measure].to_numpy().T
    mark = _shown_mark(measures.flat, sheet)
    if mark:
        return mark
    undecided = [cells for cells in measures if not _shown_mark(cells, sheet)]
    doubtful = [cell for cells in undecided for cell in cells if _has_two_readings(cell)]
    if not doubtful:
        return None
    every_cell = set(text.to_numpy().flat)
    # Cells that hold the separator may be lists, and count last
    no_lists = {cell for cell in every_cell if not sheet.separator or sheet.separator not in cell}
    mark = _shown_mark(no_lists, sheet) or _shown_mark(every_cell, sheet)
    if not mark and sheet.separator == ";":
        raise InputError(
            f"{path}: {doubtful[0]!r} can be read in two ways, and no other number shows the decimal mark. "
            "Leave out thousands marks, or write a fourth decimal."
        )
    if (mark and "," in "".join(measures.flat)) or (mark == "," and any(map(_has_some_points, measures))):
        warn([f"{path}: {doubtful[0]!r} was read with the decimal mark of the other columns, {mark!r}."])
        return mark
    return None


def _has_two_readings(cell: str) -> bool:
    """As 1,200 has, which may be a thousand or a decimal."""
    point, comma = numerals.number(cell, "."), numerals.number(cell, ",")
    return point is not None and comma is not None and abs(point - comma) > 0


def _has_some_points(cells: Iterable[str]) -> bool:
    """Whether some numbers have a point and others none, as 1.200 beside 950, which may mark thousands.

    Decimals that are printed to three places have a point in every cell.
    """
    return {"." in cell for cell in cells if re.search(r"\d", cell)} == {True, False}


def _mark_of_column(cells: pd.Series, is_measure: bool, table_mark: str | None, sheet: Sheet) -> str | None:
    """The decimal mark to read one column with. None leaves it as text."""
    # Between commas, "1,2" beside decimal points is more likely a list than a number.
    may_have_its_own = (is_measure and sheet.separator != ",") or not sheet.stored.isdisjoint(cells)
    own_mark = _shown_mark(cells, sheet) if may_have_its_own else None
    if "," not in "".join(cells):
        return own_mark or table_mark or "."
    return own_mark or table_mark or ("," if sheet.separator == ";" else None)


def _as_we_write_numbers(cells: pd.Series) -> bool:
    """Whether every cell is empty or a number as `write_table` spells it."""
    values = numerals.reading(cells.tolist(), ".")
    return values is not None and all(_cell(x) in (cell, f"{cell}.0") for cell, x in values.items())


def _clean(cell: str) -> str:
    """A cell without invisible characters, or the apostrophe that keeps it from being a formula."""
    cell = unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).strip()
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _split(sheet: Sheet, path: Path, wanted: set[str], typed: Collection[str] = ()) -> pd.DataFrame:
    """The rows below the header, as text. It is tidied, except in the `typed` columns."""
    rows = []
    for line, cells in sheet.rows:
        cells = list(map(_clean, cells))
        is_comment = cells[0].startswith(("# ", "```")) and not any(cells[1:])
        if any(cells) and not is_comment:
            rows.append((line, cells))
    if not rows:
        raise InputError(f"{path} is empty. A table needs a row of column names and rows of values.")
    header_line, header = _header(rows, wanted)
    width = max(index for index, name in enumerate(header) if name) + 1  # up to the last named column
    missing = wanted - set(map(folded, header))
    if sheet.is_code_page and not "".join(missing).isascii():
        raise InputError(f"{path} seems to have no column {max(missing)!r}. {_NOT_UNICODE}")
    untidied = dict(sheet.rows)
    typed_positions = [position for position, name in enumerate(header) if folded(name) in typed]
    # Spaces beside the header's separators show that the file is laid out with them
    padding = " " if any(name != name.strip(" ") for name in untidied[header_line]) else ""

    body = []
    for line, cells in rows:
        if line <= header_line or cells == header:  # the header recurs in files that were joined end to end
            continue
        is_footnote = line == rows[-1][0] and len(cells) == 1 and width > 1 and "\n" not in cells[0]
        if is_footnote:
            warn([f"{path}, line {line}: {cells[0]!r:.60} is not a row of the table and was left out."])
        elif len(cells) < width or any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line} has {len(cells)} cells, but the header on line {header_line} has "
                f"{width}. Look for a line that was cut short, or a separator or quote inside a value."
            )
        else:
            for position in typed_positions:
                cells[position] = untidied[line][position].replace("\r\n", "\n").strip(padding)
            body.append(cells[: len(header)] + [""] * (len(header) - len(cells)))
    if not body:
        raise InputError(f"{path} has column names on line {header_line} but no rows below them.")
    return pd.DataFrame(body, columns=header, dtype=object)


def _header(rows: list[Row], wanted: set[str]) -> Row:
    """The row of column names. Titles above it name fewer of the `wanted` columns, or are less full."""
    usual_filled = statistics.median_high(sum(map(bool, cells)) for _, cells in rows)

    def likeness(row: Row) -> tuple[int, bool]:
        _, cells = row
        wanted_names = wanted & set(map(folded, cells))
        filled = 1 + sum(map(bool, cells[1:]))  # an index column counts without a name
        return len(wanted_names), filled >= usual_filled

    return max(rows[:200], key=likeness)


def _typed(cells: list[str], values: dict[str, float] | None, is_runs_csv: bool) -> pd.Series:
    """A column as booleans, text, integers or floats. `values` has each cell's number, if all have one."""
    if any(cells) and {cell.lower() for cell in cells} <= {"true", "false", ""}:
        return pd.Series([cell.lower() == "true" if cell else np.nan for cell in cells])
    if not values or any(re.fullmatch(r"-?\d{16,}", cell) for cell in values):  # too long for a float
        missing = [""] if is_runs_csv else ["", "NA", "NaN", "#N/A"]
        return pd.Series([np.nan if cell in missing else cell for cell in cells])
    whole = all(re.fullmatch(r"-?\d+", cell) for cell in values)
    return pd.Series([values[cell] for cell in cells], dtype="int64" if whole else "float64")
