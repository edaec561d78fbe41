"""From the bytes of a CSV or .xlsx file to rows of text, whatever its encoding and separator."""

import codecs
import csv
import io
import itertools
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError, warn

MAX_BYTES = 100_000_000  # of a text file, or of a workbook once unpacked
MAX_ROWS = 1_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 10_000_000

Row = tuple[int, list[str]]  # the line number, and the cells

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # starts with UTF-16's mark, so it goes first
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\ufeff\u200b]")  # terminal colours, NUL, zero-width marks


def read_cells(path: Path) -> tuple[list[Row], str]:
    """The file's rows that are not empty, and its separator. A workbook has none."""
    try:
        _require_size(path, path.stat().st_size)
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)  # a pipe has no size
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name a table, such as {path / 'runs.csv'}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    _require_size(path, len(raw))
    if raw.startswith(b"PK\x03\x04"):
        return _workbook_rows(raw, path), ""
    text = _decode(raw, path)
    if declared := re.match(r'"?sep=(.)"?(?=[\r\n])', text):  # Excel's own hint
        text, separator = text[declared.end() :], declared[1]
    else:
        separator = max("\t;,", key=lambda mark: _regularity(text[:500_000], mark))
    return _collect(_text_rows(text, separator, path), path), separator


def require_shape(source: object, rows: int, columns: int) -> None:
    """Raise InputError for a table past the stated limits."""
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{source} has at least {rows:,} rows and {columns:,} columns. The limits are {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells: keep only what you need."
        )


def _require_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds {size:,} bytes, and the limit for a table is {MAX_BYTES:,}. "
            "Keep only the rows and columns that you need."
        )


def _collect(rows: Iterable[Row], path: Path) -> list[Row]:
    kept: list[Row] = []
    width = 0
    for count, (line, cells) in enumerate(rows):
        width = max(width, len(cells))
        require_shape(path, count, width)
        cells = [unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).strip() for cell in cells]
        if any(cells) and not cells[0].startswith("```"):
            kept.append((line, cells))
    return kept


def _decode(raw: bytes, path: Path) -> str:
    start = raw[:2000]
    encodings = [name for mark, name in _BOMS if raw.startswith(mark)][:1]
    if not encodings and start.count(0) > len(start) // 4:  # UTF-16 with no mark
        encodings = ["utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if not re.search(r"[\x01-\x08\x0e-\x19]", text[:2000]):
            return text.rstrip("\x1a")
    raise InputError(
        f"{path} is not text in UTF-8, UTF-16 or Windows-1252, nor an .xlsx workbook. "
        "Save it as CSV UTF-8 or as .xlsx."
    )


def _text_rows(text: str, separator: str, path: Path) -> Iterator[Row]:
    reader = _reader(text, separator)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for a quote that is not closed.") from error


def _reader(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _regularity(text: str, separator: str) -> int:
    """How many of the first rows `separator` cuts into the same number of cells."""
    try:
        widths = Counter(len(row) for row in itertools.islice(_reader(text, separator), 200) if len(row) > 1)
    except csv.Error:
        return 0
    return max(widths.values(), default=0)


def _workbook_rows(raw: bytes, path: Path) -> list[Row]:
    import openpyxl

    try:
        archive = zipfile.ZipFile(io.BytesIO(raw))
        _require_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # openpyxl's remarks on styles and extensions
            book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True, keep_links=False)
            sheets = {}
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # some programs write wrong ones
                texts = (["" if value is None else str(value) for value in row] for row in sheet.values)
                if rows := _collect(enumerate(texts, 1), path):
                    _fill_merged(dict(rows), archive.read(sheet._worksheet_path))
                    sheets[sheet.title] = rows
    except InputError:
        raise
    except Exception as error:  # a damaged workbook fails in zipfile, the XML parser or openpyxl
        raise InputError(f"{path} is not a readable .xlsx workbook ({error}). Save it as CSV.") from error
    if not sheets:
        return []
    title = max(sheets, key=lambda name: sum(len(cells) for _, cells in sheets[name]))
    if len(sheets) > 1:
        warn([f"{path} has {len(sheets)} sheets. Only the largest, {title!r}, was read."])
    width = max(len(cells) for _, cells in sheets[title])
    return [(line, cells + [""] * (width - len(cells))) for line, cells in sheets[title]]


def _fill_merged(rows: dict[int, list[str]], sheet: bytes) -> None:
    """Repeat a cell in the rows that it is merged over. In read-only mode, openpyxl does not list those."""
    from openpyxl.utils import column_index_from_string

    for letters, first, last in re.findall(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"', sheet):
        column, top = column_index_from_string(letters.decode()) - 1, rows.get(int(first), [])
        for line in range(int(first) + 1, int(last) + 1):
            if column >= min(len(top), len(rows.get(line, ()))) or rows[line][column]:
                break
            rows[line][column] = top[column]
