"""Read a table as people save it, and write one that reads back exactly."""

import os
import re
import statistics
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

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


def read_table(table: Table, measures: Sequence[str] = (), **units: str | None) -> pd.DataFrame:
    """One row for each run, from a CSV, TSV or .xlsx file or from a DataFrame. Empty cells are NaN.

    The `measures` are wanted as numbers. They find the header, the decimal mark and the summary rows.
    `units` gives the column of seeds, under the name of the caller's own argument.
    """
    wanted = {folded(str(name)) for name in measures}
    if isinstance(table, pd.DataFrame):
        require_shape("The table", *table.shape)
        named = [name for name in table.index.names if name is not None and name not in table.columns]
        frame = table.reset_index(named) if named else table
        frame, ours = frame.set_axis([str(name).strip() for name in frame.columns], axis=1), False
        used = [folded(name) in wanted for name in frame]
        frame, notes = runs_only(frame, used) if any(used) else (frame.reset_index(drop=True), [])
    elif isinstance(table, str | os.PathLike):
        frame, ours, notes = _read_file(Path(table).expanduser(), wanted)
    else:
        raise InputError(f"table must be a DataFrame or the path of a file, not a {type(table).__name__}.")
    for argument, unit in units.items():
        if unit is not None and not (ours and unit == "run"):  # a run's folder may have any name
            require_seeds(frame, unit, argument)
    warn(notes)
    return frame


def read_with_warnings(
    table: Table, measures: Sequence[str], **units: str | None
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """`read_table`, and the warnings that it raised, for a result to keep."""
    with collecting() as sentences:
        frame = read_table(table, measures, **units)
    return frame, warn(sentences)


def read_text_table(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """A file's cells as text, so that "007" and "NA" are values. The `columns` help to find the header."""
    wanted = {folded(name) for name in columns}
    return _split(read_rows(path, wanted).rows, path, wanted)


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write UTF-8 CSV in which floats keep every digit, and no cell is a formula."""
    rows = [table.columns, *table.itertuples(index=False, name=None)]
    write_file(Path(path), "".join(",".join(map(_cell, row)) + "\n" for row in rows))


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, bool | int | float | np.bool_ | np.number):
        return str(value).lower()
    text = f"'{value}" if _FORMULA.match(str(value)) else str(value)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",\r\n]', text) else text


def _read_file(path: Path, wanted: set[str]) -> tuple[pd.DataFrame, bool, list[str]]:
    """The table, whether it is a runs.csv of ours, and warnings about rows that may be no runs."""
    sheet = read_rows(path, wanted)
    text = _split(sheet.rows, path, wanted)
    names = list(text.columns)
    ours = sheet.separator == "," and names[0] == "run" and names.count("he") == 1 and _written(text["he"])
    # In ours, only a row that someone appended can be a statistic of every column of numbers
    is_measure = [folded(str(name)) in wanted or (ours and _written(cells)) for name, cells in text.items()]
    if wanted:
        table_mark = _mark_of_measures(text, is_measure, sheet, path)
    else:
        table_mark = _shown_mark(set(text.to_numpy().flat), sheet)
    notes: list[str] = []
    if wanted or not ours:
        text, notes = runs_only(text, is_measure, table_mark or ".", ours)

    columns = []
    for position, (name, cells) in enumerate(text.items()):
        counts_rows = name in ("", "Unnamed: 0") and cells.is_unique and cells.str.isdigit().all()
        if counts_rows or not (name or cells.any()):
            continue
        mark = _mark_of_column(cells, is_measure[position], table_mark, sheet)
        values = numerals.reading(cells.tolist(), mark) if mark else None
        if values and not is_measure[position] and (ours or numerals.are_names(values)):
            values = None
        columns.append(_typed(cells.tolist(), values, ours).rename(name or f"column {position + 1}"))
    return pd.concat(columns, axis=1) if columns else text, ours, notes


def _shown_mark(cells: Collection[str], sheet: Sheet) -> str | None:
    """The one decimal mark that these cells show, if any."""
    return "." if sheet.stored.intersection(cells) else numerals.decimal_mark(cells)


def _mark_of_measures(text: pd.DataFrame, is_measure: list[bool], sheet: Sheet, path: Path) -> str | None:
    """The decimal mark that the measures show, or else, with a warning, the other columns'."""
    measure_columns = [cells for _, cells in text.loc[:, is_measure].items()]
    measures = set().union(*measure_columns)
    mark = _shown_mark(measures, sheet)
    doubt = f"The measures in {path} show no single decimal mark."
    if not mark:
        # Decimals that are printed to three places have a point in every cell, so 1.200 beside 950 is open.
        columns = (
            cells.str.contains(".", regex=False)[cells.str.contains(r"\d")] for cells in measure_columns
        )
        open_point = any(has_point.any() and not has_point.all() for has_point in columns)
        open_comma = "," in "".join(measures)
        elsewhere = _mark_of_table(text, sheet) if open_comma or open_point else None
        if elsewhere == "," or (elsewhere and open_comma):
            mark = elsewhere
            warn([f"{doubt} That of the other columns, {mark!r}, was used."])
    if not mark and sheet.separator == ";" and re.search("[.,]", "".join(measures)):
        warn([f"{doubt} Both 1.200 and 1,200 were read as 1.2."])
    return mark


def _mark_of_table(text: pd.DataFrame, sheet: Sheet) -> str | None:
    """The decimal mark that any cells show. Those that hold the separator may be lists, and count last."""
    cells = set(text.to_numpy().flat)
    plain = {cell for cell in cells if not sheet.separator or sheet.separator not in cell}
    return _shown_mark(plain, sheet) or _shown_mark(cells, sheet)


def _mark_of_column(cells: pd.Series, is_measure: bool, table_mark: str | None, sheet: Sheet) -> str | None:
    """The decimal mark to read one column with. None leaves it as text."""
    # Between commas, "1,2" beside decimal points is more likely a list than a number.
    may_have_its_own = is_measure and sheet.separator != ","
    own_mark = (
        _shown_mark(set(cells), sheet) if may_have_its_own or sheet.stored.intersection(cells) else None
    )
    if own_mark or table_mark:
        return own_mark or table_mark
    if "," not in "".join(cells):
        return "."
    return "," if sheet.separator == ";" else None


def _written(cells: pd.Series) -> bool:
    """Whether every cell is empty or a number as `write_table` spells it."""
    values = numerals.reading(cells.tolist(), ".")
    return values is not None and all(_cell(x) in (cell, f"{cell}.0") for cell, x in values.items())


def _clean(cell: str) -> str:
    cell = unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).strip()
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _split(rows: list[Row], path: Path, wanted: set[str]) -> pd.DataFrame:
    """The rows below the header, as text."""
    rows = [(line, [*map(_clean, cells)]) for line, cells in rows]
    rows = [(line, c) for line, c in rows if any(c[1:]) or (c[0] and not c[0].startswith(("# ", "```")))]
    if not rows:
        raise InputError(f"{path} is empty. A table needs a row of column names and rows of values.")
    # Titles above the header name fewer measures, or are less full. An index column counts without a name.
    usual = statistics.median_high(sum(map(bool, cells)) for _, cells in rows)
    top, header = max(
        rows[:200],
        key=lambda row: (len(wanted & set(map(folded, row[1]))), sum(map(bool, row[1][1:])) + 1 >= usual),
    )
    named = max(index for index, name in enumerate(header) if name) + 1
    body = []
    for line, cells in rows:
        if line <= top or cells == header:  # the header recurs in files that were joined end to end
            continue
        if len(cells) == 1 < named and "\n" not in cells[0] and line == rows[-1][0]:
            warn([f"{path}, line {line}: {cells[0]!r:.60} is not a row of the table and was left out."])
        elif len(cells) < named or any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line} has {len(cells)} cells, but the header on line {top} has "
                f"{named}. Look for a line that was cut short, or a separator or quote inside a value."
            )
        else:
            body.append((cells + [""] * len(header))[: len(header)])
    if not body:
        raise InputError(f"{path} has column names on line {top} but no rows below them.")
    return pd.DataFrame(body, columns=header, dtype=object)


def _typed(cells: list[str], values: dict[str, float] | None, ours: bool) -> pd.Series:
    if any(cells) and {cell.lower() for cell in cells} <= {"true", "false", ""}:
        return pd.Series([cell.lower() == "true" if cell else np.nan for cell in cells])
    if not values or any(re.fullmatch(r"-?\d{16,}", cell) for cell in values):  # too long for a float
        missing = [""] if ours else ["", "NA", "NaN", "#N/A"]
        return pd.Series([np.nan if cell in missing else cell for cell in cells])
    whole = all(re.fullmatch(r"-?\d+", cell) for cell in values)
    return pd.Series([values[cell] for cell in cells], dtype="int64" if whole else "float64")
