"""Numbers as people write them: decimal commas, thousands marks, percent signs."""

import math
import re
import unicodedata
from collections.abc import Collection

_MISSING = re.compile(r"|nan|na|n/a|n\.a\.|<na>|null|none|-+|[–—]|#n/a|#[a-z/0]+[!?]")
_WORDS = {"true": 1.0, "false": 0.0, "inf": math.inf, "+inf": math.inf, "-inf": -math.inf}
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '’](?=\d{3}(?!\d))")
_PATTERNS = {
    mark: re.compile(
        rf"(?P<digits>[+-]?(?=[{mark}]?\d)(?:[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+|\d*)(?:[{mark}]\d*)?)"
        r"(?:e(?P<power>[+-]?\d{1,4}))? ?(?P<percent>%)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


def number(cell: str, mark: str = ".") -> float | None:
    """`cell` with `mark` as its decimal mark. NaN if it is missing, and None if it is text."""
    text = _SPACED_THOUSANDS.sub("", unicodedata.normalize("NFKC", cell).replace("−", "-")).strip().lower()
    if not (match := _PATTERNS[mark].fullmatch(text)):
        return math.nan if _MISSING.fullmatch(text) else _WORDS.get(re.sub("infinity|∞", "inf", text))
    digits = match["digits"].replace("," if mark == "." else ".", "").replace(",", ".")
    # Moving the exponent makes 8.1% the same float as 0.081, which dividing by 100 would not
    return float(f"{digits}e{int(match['power'] or 0) - (2 if match['percent'] else 0)}")


def reading(cells: Collection[str], mark: str) -> dict[str, float] | None:
    """Each distinct cell's number, if all have one. Beside 85%, a bare 1 has none: it could be 1% or 100%."""
    values = {cell: value for cell in set(cells) if (value := number(cell, mark)) is not None}
    mixed = len({cell.endswith("%") for cell, value in values.items() if abs(value) > 0}) > 1
    return None if mixed or len(values) < len(set(cells)) else values


def decimal_mark(cells: Collection[str]) -> str | None:
    """The one mark that the cells show. 0.5 and 1,234.5 show a point, and 1.234 shows none."""
    fits = ([mark for mark in ".," if number(cell, mark) is not None] for cell in cells)
    shown = {marks[0] for marks in fits if len(marks) == 1}
    return shown.pop() if len(shown) == 1 else None


def are_names(values: dict[str, float]) -> bool:
    """Whether spelling matters: 007, version 1.10 beside 1.1, or None as the name of a level."""
    padded = {x for cell, x in values.items() if re.fullmatch(r"\d*[.,]\d+0", cell)}
    clash = sum(x in padded for x in values.values()) > len(padded)
    return clash or any(re.fullmatch(r"(?i)0\d+|none", cell) for cell in values)
