"""From a CSV or .xlsx file to rows of text."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from repdiag.core.errors import InputError, warn
from repdiag.core.files import decode, read_at_most, require_size
from repdiag.stats.table.columns import folded

MAX_BYTES = 100_000_000  # of a text file, or of a workbook once unpacked
MAX_ROWS = 1_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 10_000_000

Row = tuple[int, list[str]]  # the line number, and the cells

csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))  # a long note must not block its table


class Sheet(NamedTuple):
    """A file's cells as text.

    Attributes:
        rows: Those that are not empty.
        separator: Between cells. A workbook has none.
        stored: The cells that a workbook holds as fractions and not as text. Their point is a decimal point.
    """

    rows: list[Row]
    separator: str
    stored: frozenset[str] = frozenset()


def read_rows(path: Path, wanted: set[str]) -> Sheet:
    """The cells of a text file or a workbook. The `wanted` column names help to find the separator."""
    raw = read_at_most(path, MAX_BYTES)
    if raw.startswith(b"PK\x03\x04"):
        return _workbook_sheet(raw, path)
    text = decode(raw, path).replace("\0", "").rstrip("\x1a")  # padding, and DOS's end of file
    declared = re.match(r'"?sep=(.)"?(?=[\r\n])', text)  # Excel's own hint
    if declared:
        text, separator = text[declared.end() :], declared[1]
    elif re.search(r"[\x01-\x08\x0e-\x19]", text[:2000]):
        raise InputError(f"{path} is neither text nor an .xlsx workbook. Save it as CSV UTF-8 or as .xlsx.")
    elif text.startswith("run,"):  # a study's runs.csv
        separator = ","
    else:
        separator = max("\t;,", key=lambda candidate: _fit(text, candidate, wanted))
    return Sheet(_collect(_text_rows(text, separator, path), path), separator)


def require_shape(source: object, rows: int, columns: int) -> None:
    """Raise InputError for a table past the stated limits."""
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{source} has at least {rows:,} rows and {columns:,} columns. The limits are {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells: keep only what you need."
        )


def _collect(rows: Iterable[Row], path: Path) -> list[Row]:
    """The rows that are not empty. Reading stops as soon as the table is past the limits."""
    kept, width = [], 0
    for count, (line, cells) in enumerate(rows):
        width = max(width, len(cells))
        require_shape(path, count, width)
        if "".join(cells).strip():
            kept.append((line, cells))
    return kept


def _text_rows(text: str, separator: str, path: Path) -> Iterator[Row]:
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 0
    for cells in reader:
        # A cell may hold line breaks, but not lines that are rows themselves
        spanned = lines[start : reader.line_num]
        separators_in_a_row = max(1, len(cells) - 1)
        like_rows = sum(line.count(separator) >= separators_in_a_row for line in spanned)
        if like_rows > max(1, len(spanned) / 2):
            raise InputError(f"{path}, line {start + 1}: a stray quote swallows the rows below.")
        yield start + 1, cells
        start = reader.line_num


def _fit(text: str, separator: str, wanted: set[str]) -> tuple[bool, int]:
    """Whether `separator` sets a wanted name apart, and how many of the first rows it cuts alike."""
    reader = csv.reader(io.StringIO(text[:500_000], newline=""), delimiter=separator, skipinitialspace=True)
    rows = [row for row in itertools.islice(reader, 200) if len(row) > 1]
    names = any(folded(cell) in wanted for row in rows for cell in row)
    return names, max(Counter(map(len, rows)).values(), default=0)


def _workbook_sheet(raw: bytes, path: Path) -> Sheet:
    import openpyxl

    stored = set()

    def as_cell(value: object) -> str:
        if isinstance(value, float):
            stored.add(str(value))
        return "" if value is None else str(value)

    try:
        archive = zipfile.ZipFile(io.BytesIO(raw))
        require_size(path, sum(member.file_size for member in archive.infolist()), MAX_BYTES)
        with warnings.catch_warnings(action="ignore"):  # openpyxl's remarks on styles and extensions
            book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True, keep_links=False)
            sheets = {}
            for sheet in book.worksheets:
                if sheet.sheet_state != "visible":
                    continue
                sheet.reset_dimensions()  # some programs write wrong ones
                texts = (list(map(as_cell, row)) for row in sheet.values)
                rows = _collect(enumerate(texts, 1), path)
                _fill_merged(dict(rows), archive.read(sheet._worksheet_path))
                sheets[sheet.title] = rows
            title = max(sheets, key=lambda name: sum(len(cells) for _, cells in sheets[name]))
    except InputError:
        raise
    except Exception as error:  # a damaged workbook fails in zipfile, the XML parser or openpyxl
        raise InputError(f"{path} is not a readable .xlsx workbook ({error}). Save it as CSV.") from error
    if sum(map(bool, sheets.values())) > 1:
        warn([f"{path} has {len(sheets)} sheets. Only the largest, {title!r}, was read."])
    width = max((len(cells) for _, cells in sheets[title]), default=0)
    padded = [(line, cells + [""] * (width - len(cells))) for line, cells in sheets[title]]
    return Sheet(padded, "", frozenset(stored))


def _fill_merged(rows: dict[int, list[str]], sheet: bytes) -> None:
    """Repeat a cell in the rows that it is merged over. In read-only mode, openpyxl does not list those."""
    from openpyxl.utils import column_index_from_string

    for letters, first, last in re.findall(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"', sheet):
        column, top = column_index_from_string(letters.decode()) - 1, rows.get(int(first), [])
        for line in range(int(first) + 1, int(last) + 1):
            if column >= min(len(top), len(rows.get(line, ()))) or rows[line][column]:
                break
            rows[line][column] = top[column]
