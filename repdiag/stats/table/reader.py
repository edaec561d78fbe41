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

from repdiag.core.errors import InputError, warn
from repdiag.core.files import write_file
from repdiag.stats.table import numerals
from repdiag.stats.table.cells import Row, read_rows, require_shape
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
        frame = runs_only(frame, used) if any(used) else frame.reset_index(drop=True)
    elif isinstance(table, str | os.PathLike):
        frame, ours = _read_file(Path(table).expanduser(), wanted)
    else:
        raise InputError(f"table must be a DataFrame or the path of a file, not a {type(table).__name__}.")
    for argument, unit in units.items():
        if unit is not None and not (ours and unit == "run"):  # a run's folder may have any name
            require_seeds(frame, unit, argument)
    return frame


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


def _read_file(path: Path, wanted: set[str]) -> tuple[pd.DataFrame, bool]:
    """The table, and whether it is a runs.csv of ours."""
    rows, separator = read_rows(path, wanted)
    text = _split(rows, path, wanted)
    ours = separator == "," and text.columns[0] == "run" and [*text].count("he") == 1 and _written(text["he"])
    # In ours, only a row that someone appended can be a statistic of every column of numbers
    used = [folded(str(name)) in wanted or (ours and _written(cells)) for name, cells in text.items()]
    sample = set((text.loc[:, used] if wanted else text).to_numpy().flat)

    def shown(cells: Collection[str]) -> str | None:
        # A workbook stores 1.234 with a point, whatever mark its text cells have
        stored = not separator and any("." in cell and "," not in cell for cell in cells)
        return "." if stored else numerals.decimal_mark(cells)

    mark, doubt = shown(sample), f"The measures in {path} show no single decimal mark."
    if wanted and not mark and "," in "".join(sample):
        others = {cell for cell in text.to_numpy().flat if not separator or separator not in cell}
        if mark := numerals.decimal_mark(others):
            warn([f"{doubt} That of the other columns, {mark!r}, was used."])
    if wanted and not mark and separator == ";" and re.search("[.,]", "".join(sample)):
        warn([f"{doubt} Both 1.200 and 1,200 were read as 1.2."])
    text = runs_only(text, used, mark or ".", ours) if wanted or not ours else text
    columns = []
    for index, (name, cells) in enumerate(text.items()):
        counts_rows = name in ("", "Unnamed: 0") and cells.is_unique and cells.str.isdigit().all()
        if (name or cells.any()) and not counts_rows:
            default = "." if "," not in "".join(cells) else "," if separator == ";" else None
            # Between commas, "1,2" beside decimal points is more likely a list than a number
            own = (shown(set(cells)) if used[index] and separator != "," else None) or mark or default
            values = numerals.reading(cells.tolist(), own) if own else None
            if values and not used[index] and (ours or numerals.are_names(values)):
                values = None
            columns.append(_typed(cells.tolist(), values, ours).rename(name or f"column {index + 1}"))
    return pd.concat(columns, axis=1) if columns else text, ours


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
