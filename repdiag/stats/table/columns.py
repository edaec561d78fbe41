"""Find a table's columns by name, and read them as numbers or as levels."""

import math
import numbers
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from repdiag.core.errors import InputError, suggest
from repdiag.stats.table import numerals


def find_column(table: pd.DataFrame, name: str, argument: str) -> str:
    """The column that `name` means. Unless one matches exactly, case, accents and spacing do not count."""
    if not isinstance(name, str):
        raise InputError(f"{argument} must be the name of a column, not {name!r:.60}.")
    if name in table.columns:
        return name
    matches = [column for column in table.columns if _folded(column) == _folded(name)]
    if len(matches) > 1:
        raise InputError(
            f"{argument}: {name!r} could be {' or '.join(map(repr, matches))}. Spell it exactly."
        )
    if not matches:
        raise InputError(f"{argument}: the table has no column {name!r}. {suggest(name, table.columns)}")
    return matches[0]


def _folded(name: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return re.sub(r"[\s_]+", "", "".join(letters)).casefold()


def as_numbers(table: pd.DataFrame, name: str, argument: str) -> pd.Series:
    """A column as floats, with NaN where a value is missing or infinite."""
    column = table[find_column(table, name, argument)]
    if not pd.api.types.is_numeric_dtype(column):
        cells = ["" if pd.isna(value) else str(value).strip() for value in column]
        cells = [{"none": "", "true": "1", "false": "0"}.get(cell.lower(), cell) for cell in cells]
        # Commas were settled when the whole table was read; one that is left is ambiguous
        values = None if any("," in cell for cell in cells) else numerals.readings(cells).get(".")
        if values is None:
            raise InputError(f"{argument}: {name!r} must hold numbers, but {numerals.why_not_numbers(cells)}")
        column = pd.Series(values, index=column.index)
    floats = pd.Series(column.to_numpy(float, na_value=np.nan), index=column.index, name=name)
    return floats.where(np.isfinite(floats))


def label(value: object) -> str:
    """A level's name. 5, 5.0 and "5" are one level, and so are True and "true"."""
    text = str(value).strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    if isinstance(value, numbers.Integral) or text.isdigit():
        return text
    number = _float(text)
    return text if number is None else repr(number + 0.0).removesuffix(".0")


def _float(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def as_levels(table: pd.DataFrame, name: str, argument: str) -> pd.Series:
    """A column as categories: numbers in their order, then text in its order."""
    labels = table[find_column(table, name, argument)].astype(object).map(label, na_action="ignore")
    order = sorted(set(labels.dropna()), key=lambda text: (_float(text) is None, _float(text) or 0, text))
    return pd.Series(pd.Categorical(labels, categories=order), index=table.index, name=name)


def select(table: pd.DataFrame, where: Mapping[str, Sequence[object]]) -> pd.DataFrame:
    """The rows in which each named column has one of its listed values."""
    keep = pd.Series(True, index=table.index)
    for name, values in where.items():
        levels = as_levels(table, name, "where")
        wanted = levels.isin([label(value) for value in values])
        if not wanted.any():
            known = suggest(label(values[0]), levels.cat.categories)
            raise InputError(f"No run has {describe_where({name: values})}. {known}")
        keep &= wanted
    if where and not keep.any():
        raise InputError(f"No run has {describe_where(where)}.")
    return table[keep]


def describe_where(where: Mapping[str, Sequence[object]]) -> str:
    """A filter in words."""
    return ", ".join(f"{name} = {' or '.join(map(label, values))}" for name, values in where.items())


def complete(columns: Sequence[pd.Series]) -> tuple[pd.Series, list[str]]:
    """Which rows have a value in every column, and a sentence that counts the others."""
    keep = pd.concat([column.notna() for column in columns], axis=1).all(axis=1)
    if keep.all():
        return keep, []
    gaps = ", ".join(f"{c.isna().sum()} in {c.name}" for c in columns if c.isna().any())
    return keep, [f"Dropped {(~keep).sum()} of {len(keep)} rows for missing or infinite values ({gaps})."]


def count(number: int, noun: str) -> str:
    """'1 run', '2 runs'."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def units(number: int, column: str | None) -> str:
    """'3 seeds' for the usual unit, and '3 values of lab' for any other."""
    if column is None or column.lower() == "seed":
        return count(number, "run" if column is None else "seed")
    return f"{count(number, 'value')} of {column}"


def listing(names: Iterable[str]) -> str:
    """'a, b and c'."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
