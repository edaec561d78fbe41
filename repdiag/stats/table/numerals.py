"""Numbers as people write them: decimal commas, thousands marks, percent signs."""

import datetime
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection

_MISSING = re.compile(r"|nan|na|n/a|n\.a\.|<na>|null|none|-+|[–—]|#n/a|#[a-z/0]+[!?]")
_PLAIN = re.compile(r"-?[0-9]+\.?[0-9]*")
_NAME = re.compile(r"(?i)0\d+|none")
_WORDS = {"true": 1.0, "false": 0.0, "inf": math.inf, "+inf": math.inf, "-inf": -math.inf}
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '’](?=\d{3}(?!\d))")
_DIGITS = r"[+-]?(?=\.?\d)(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?"  # such as 1,234.5 or .5
_NUMBER = re.compile(rf"(?P<digits>{_DIGITS})(?:e(?P<power>[+-]?\d{{1,4}}))? ?(?P<percent>%)?", re.ASCII)
_SWAP_MARKS = str.maketrans(".,", ",.")


def number(cell: str, mark: str = ".") -> float | None:
    """`cell` with `mark` as its decimal mark. NaN if it is missing, and None if it is text."""
    if mark == "." and _PLAIN.fullmatch(cell):  # as most cells are
        return float(cell)
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    text = _SPACED_THOUSANDS.sub("", text).strip().lower()
    match = _NUMBER.fullmatch(text if mark == "." else text.translate(_SWAP_MARKS))
    if match is None:
        return math.nan if _MISSING.fullmatch(text) else _WORDS.get(re.sub("infinity|∞", "inf", text))

    digits = match["digits"].replace(",", "")
    exponent = int(match["power"] or 0)
    if match["percent"]:
        exponent -= 2  # makes 8.1% the same float as 0.081, which dividing by 100 would not
    return float(f"{digits}e{exponent}")


def reading(cells: Collection[str], mark: str) -> dict[str, float] | None:
    """Each distinct cell's number, if all have one. Beside 85%, a bare 1 has none: it could be 1% or 100%."""
    values = {}
    for cell in set(cells):
        value = number(cell, mark)
        if value is None:
            return None
        values[cell] = value
    is_percent = [cell.endswith(("%", "％")) for cell, value in values.items() if abs(value) > 0]
    if any(is_percent) and not all(is_percent):
        return None
    return values


def decimal_mark(cells: Collection[str]) -> str | None:
    """The one mark that the cells show. 0.5 and 1,234.5 show a point, and 1.234 shows none."""
    shown = set()
    for cell in cells:
        possible = [mark for mark in ".," if number(cell, mark) is not None]
        if len(possible) == 1:
            shown.add(possible[0])
    return shown.pop() if len(shown) == 1 else None


def are_names(values: dict[str, float]) -> bool:
    """Whether spelling matters: 007, version 1.10 beside 1.1, or None as the name of a level."""
    spellings = Counter(values.values())
    for cell, value in values.items():
        has_twin = spellings[value] > 1 and re.fullmatch(r"\d*[.,]\d+0", cell)
        if has_twin or _NAME.fullmatch(cell):
            return True
    return False


def as_typed(value: object, number_format: str) -> str | None:
    """What was typed into a workbook's cell that holds a number or a date. None if its format hides that."""
    form = number_format.lower().replace("\\", "").removesuffix(";@")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.date) and re.fullmatch(r"(yyyy|mm|dd|[-/.]){5}", form):
        return value.strftime(form.replace("yyyy", "%Y").replace("mm", "%m").replace("dd", "%d"))
    if not isinstance(value, int | float):
        return None
    if re.fullmatch(r"0(\.0+)?%", form):
        return f"{100 * value:.15g}%"
    if re.fullmatch(r"general|@|0+", form):
        return str(value).zfill(form.count("0"))
    if re.fullmatch(r"0\.0+", form):
        shown = f"{value:.{len(form) - 2}f}"
        return shown if float(shown) == value else str(value)
    return None
