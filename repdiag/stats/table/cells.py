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
from typing import Any, NamedTuple

from repdiag.core.errors import InputError, warn
from repdiag.core.files import decode, read_at_most, require_size
from repdiag.stats.table.columns import folded
from repdiag.stats.table.numerals import as_typed

MAX_BYTES = 100_000_000  # of a text file, or of a workbook once unpacked
MAX_ROWS = 1_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 10_000_000

_QUOTING = 'Put such a cell in quotes, and double those inside it: """red"" car".'

Row = tuple[int, list[str]]  # the line number, and the cells

csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))  # a long note must not block its table


class Sheet(NamedTuple):
    """A file's cells as text.

    Attributes:
        rows: Those that are not empty.
        separator: Between cells. A workbook has none.
        stored: The cells that a workbook does not hold as text, and that are spelt here as Python does:
            fractions, whose point is thus a decimal point, or with `as_text` all that hide what was typed.
        is_code_page: Whether the text is not Unicode, so that its letters beyond ASCII are a guess.
    """

    rows: list[Row]
    separator: str
    stored: frozenset[str] = frozenset()
    is_code_page: bool = False


def read_rows(path: Path, wanted: set[str], *, as_text: bool = False) -> Sheet:
    """The cells of a text file or a workbook.

    Args:
        wanted: Column names, which help to find the separator or the sheet.
        as_text: Whether a workbook's numbers and dates are spelt as they were typed, such as 50% for 0.5.
    """
    raw = read_at_most(path, MAX_BYTES)
    if raw.startswith(b"PK\x03\x04"):
        return _workbook_sheet(raw, path, wanted, as_text)
    text = decode(raw, path)
    is_code_page = len(text) == len(raw) and not raw.isascii()
    text = text.replace("\0", "").rstrip("\x1a")  # padding, and DOS's end of file
    declared = re.match(r'"?sep=(.)"?(?=[\r\n])', text)  # Excel's own hint
    if declared:
        text, separator = text[declared.end() :], declared[1]
    elif re.search(r"[\x01-\x08\x0e-\x19]", text[:2000]):
        raise InputError(f"{path} is neither text nor an .xlsx workbook. Save it as CSV UTF-8 or as .xlsx.")
    elif text.startswith("run,"):  # a study's runs.csv
        separator = ","
    else:
        separator = max("\t;,", key=lambda candidate: _fit(text, candidate, wanted))
    rows = _collect(_text_rows(text, separator, path), path)
    _require_no_rows_in_cells(rows, separator, path)
    return Sheet(rows, separator, is_code_page=is_code_page)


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
    """Quotes enclose cells if they do so throughout. Otherwise, between tabs, they are part of the text."""
    mark = re.escape(separator)
    quoted = r' *+"(?:[^"]++|"")*+" *+'
    bare = r'[^"\t\r\n]*+' if separator == "\t" else rf'(?! *")[^{mark}\r\n]*+'
    well_quoted = re.match(rf"(?:(?:{quoted}|{bare})(?:[{mark}\r\n]|\Z))*+", text) if '"' in text else None
    has_stray_quote = well_quoted is not None and well_quoted.end() < len(text)
    if well_quoted is not None and has_stray_quote and separator != "\t":
        line = len(re.split(r"\r\n?|\n", text[: well_quoted.end()]))
        raise InputError(f"{path}, line {line}: a stray quote opens a cell and does not end it. {_QUOTING}")

    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if has_stray_quote else csv.QUOTE_MINIMAL,
        skipinitialspace=re.search(rf'{mark} +"(?!")', text) is not None,
    )
    line = 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _require_no_rows_in_cells(rows: list[Row], separator: str, path: Path) -> None:
    """Two stray quotes make one cell of the rows between them.

    Lines of prose differ from rows in that a space follows their commas, or in that most rows have them.
    """
    spanning = [(line, cells) for line, cells in rows if "\n" in "".join(cells)]
    is_usual = len(spanning) >= len(rows) / 2
    for line, cells in spanning:
        text = "".join(cells)
        separators = text.count(separator) - text.count(f"{separator} ")
        holds_rows = separators > 0 and separators == text.count("\n") * (len(cells) - 1)
        is_ditto_mark = any(cell.startswith((separator, "\r", "\n")) for cell in cells)
        if holds_rows and (is_ditto_mark or not is_usual):
            raise InputError(f"{path}, line {line}: a stray quote swallows the rows below. {_QUOTING}")


def _fit(text: str, separator: str, wanted: set[str]) -> tuple[bool, int]:
    """Whether `separator` sets a wanted name apart, and how many of the first rows it cuts alike."""
    reader = csv.reader(io.StringIO(text[:500_000], newline=""), delimiter=separator, skipinitialspace=True)
    rows = [row for row in itertools.islice(reader, 200) if len(row) > 1]
    names = any(folded(cell) in wanted for row in rows for cell in row)
    return names, max(Counter(map(len, rows)).values(), default=0)


def _workbook_sheet(raw: bytes, path: Path, wanted: set[str], as_text: bool) -> Sheet:
    """The visible sheet that has the most `wanted` names and, of several such, the most cells."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    stored = set()

    def spelling(cell: Any) -> str:
        if cell.value is None or isinstance(cell.value, str):
            return unescape(cell.value or "")
        typed = as_typed(cell.value, cell.number_format) if as_text else None
        if typed is not None:
            return typed
        if as_text or isinstance(cell.value, float):
            stored.add(str(cell.value))
        return str(cell.value)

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
                texts = (list(map(spelling, row)) for row in sheet.rows)
                rows = _collect(enumerate(texts, 1), path)
                _fill_merged(dict(rows), archive.read(sheet._worksheet_path))
                sheets[sheet.title] = rows
            names = {title: _names_in(rows, wanted) for title, rows in sheets.items()}
            title = max(sheets, key=lambda name: (names[name], sum(len(cells) for _, cells in sheets[name])))
    except InputError:
        raise
    except Exception as error:  # a damaged workbook fails in zipfile, the XML parser or openpyxl
        raise InputError(f"{path} is not a readable .xlsx workbook ({error}). Save it as CSV.") from error
    rivals = [name for name in sheets if len(sheets[name]) > 1 and names[name] == names[title]]
    if len(rivals) > 1:
        warn([f"{path} has {len(rivals)} sheets that could be the table. The largest, {title!r}, was read."])
    width = max((len(cells) for _, cells in sheets[title]), default=0)
    padded = [(line, cells + [""] * (width - len(cells))) for line, cells in sheets[title]]
    return Sheet(padded, "", frozenset(stored))


def _names_in(rows: list[Row], wanted: set[str]) -> int:
    """The most `wanted` names in any of the first rows."""
    return max((len(wanted.intersection(map(folded, cells))) for _, cells in rows[:200]), default=0)


def _fill_merged(rows: dict[int, list[str]], sheet: bytes) -> None:
    """Repeat a cell in the rows that it is merged over. In read-only mode, openpyxl does not list those."""
    from openpyxl.utils import column_index_from_string

    for letters, first, last in re.findall(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"', sheet):
        column, top = column_index_from_string(letters.decode()) - 1, rows.get(int(first), [])
        for line in range(int(first) + 1, int(last) + 1):
            if column >= min(len(top), len(rows.get(line, ()))) or rows[line][column]:
                break
            rows[line][column] = top[column]
