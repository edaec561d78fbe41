"""Find a table's columns by name, and read them as numbers or as levels."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from repdiag.core.errors import InputError, suggest, warn
from repdiag.diagnostics.factors.values import value_positions
from repdiag.stats.table import numerals


def find_column(table: pd.DataFrame, name: str, argument: str) -> str:
    """The column that `name` means. Unless one matches exactly, case, accents and spacing do not count."""
    if not isinstance(name, str):
        raise InputError(f"{argument} must be the name of a column, not {name!r:.60}.")
    exact = [column for column in table if column == name]
    matches = exact or [column for column in table if folded(str(column)) == folded(name)]
    if len(matches) > 1:
        raise InputError(f"{argument}: {name!r} could be any of {matches}. Give each column its own name.")
    if not matches:
        raise InputError(f"{argument}: the table has no column {name!r}. {suggest(name, table.columns)}")
    return str(matches[0])


def folded(name: str) -> str:
    """`name` without its case, accents and spacing."""
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return re.sub(r"[\s_]+", "", "".join(letters)).casefold()


def require_distinct(table: pd.DataFrame, **roles: Sequence[str]) -> None:
    """Raise InputError unless every name is a column, and no column is named twice."""
    seen: dict[str, str] = {}
    for argument, names in roles.items():
        for name in names:
            column = find_column(table, name, argument)
            if column in seen:
                raise InputError(f"{column!r} is named in {seen[column]} and again in {argument}.")
            seen[column] = argument


def as_numbers(table: pd.DataFrame, name: str, argument: str) -> pd.Series:
    """A column as floats, with NaN where a value is missing or infinite."""
    column = table[find_column(table, name, argument)]
    if not pd.api.types.is_numeric_dtype(column):
        cells = as_text(column).str.strip()
        values = numerals.reading(cells.tolist(), ".")
        if values is None or "," in "".join(values):  # a file's commas were settled when it was read
            raise InputError(f"{argument}: {_why_no_numbers(cells, name)}")
        column = cells.map(values)
    floats = pd.Series(column.to_numpy(float, na_value=np.nan), index=column.index, name=name)
    return floats.where(np.isfinite(floats))


def _why_no_numbers(cells: pd.Series, name: str) -> str:
    """Sentences that quote a word among the cells, or else one number of each spelling."""
    examples: dict[str, str] = {}  # by the marks that a number has
    for row, cell in cells.items():
        quote = f"row {row + 1} holds {cell!r:.60}"
        value = numerals.number(cell, ".")
        if value is None and numerals.number(cell, ",") is None:
            return f"{name!r} must hold numbers, but {quote}. Correct or empty that cell, or delete the row."
        if value is None or abs(value) > 0:  # a 0 and a missing value have one reading
            examples.setdefault(re.sub("[^.,%％]", "", cell), quote)
    return (
        f"the numbers in {name!r} can be read in two ways: {listing(examples.values())}. Use one decimal "
        "mark, no thousands marks, and a percent sign in every cell or in none."
    )


def repeated_columns(table: pd.DataFrame, names: Sequence[str]) -> dict[str, str]:
    """Each of these columns that holds the very numbers of an earlier one, with that one's name."""
    first_with_values: dict[bytes, str] = {}
    repeats = {}
    for name in names:
        with contextlib.suppress(InputError):  # its own test will say what is wrong with it
            values = as_numbers(table, name, "table")
            first = first_with_values.setdefault(values.to_numpy().tobytes(), name)
            if first != name and values.nunique() > 1:
                repeats[name] = first
    return repeats


def as_text(column: pd.Series) -> pd.Series:
    """Each value as it prints, so a float32 0.1 is "0.1". A missing value is empty."""
    values = column.to_numpy() if column.dtype.kind in "fO" else column.array
    return pd.Series([str(value) for value in values], column.index, object).where(column.notna(), "")


def label(value: object) -> str:
    """A level's name. 5, 5.0 and "5" are one level, and so are True and "true"; "1.10" and "007" are text."""
    text = str(value).strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    number = _float(text)
    if number is None or re.fullmatch(r"-?\d+|\d*\.\d+0", text):
        return text or "none"
    return repr(number + 0.0).removesuffix(".0")


def labels(table: pd.DataFrame) -> pd.DataFrame:
    """Each cell as the name of its level."""
    return table.astype(object).map(lambda value: label("" if pd.isna(value) else value))


def _float(text: str) -> float | None:
    return float(text) if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d\d?)?", text) else None


def find_level(value: object, levels: Iterable[str]) -> str:
    """The level that `value` means: the one spelt so, or else the one that is, or prints as, its number."""
    name = label(value)
    number = numerals.number(name)
    readings = {level: numerals.number(level) for level in levels}
    if number is None or name in readings:
        return name
    # Compared as text, so that one spelling of a missing value (NaN) finds another
    same = [level for level, reading in readings.items() if str(reading) == str(number)]
    if same:
        return same[0] if len(same) == 1 else name
    finite = {value: level for level, value in readings.items() if value is not None and np.isfinite(value)}
    (position,) = value_positions(list(finite), [number])
    return list(finite.values())[position] if position >= 0 else name


def as_levels(table: pd.DataFrame, name: str, argument: str) -> pd.Series:
    """A setting as categories: numbers in their order, then text in its order. Left unset, it is "none"."""
    names = as_text(table[find_column(table, name, argument)]).map(label)
    order = sorted(set(names), key=lambda level: (_float(level) is None, _float(level) or 0, level))
    numbers = [_float(level.replace(",", ".")) for level in order]
    number_of_level = pd.Series(numbers, order, float).dropna()
    twins = list(number_of_level.index[number_of_level.duplicated(keep=False)])  # such as 1.1 and 1.10
    if twins:
        warn([f"The levels {listing(twins)} of {name} are kept apart. If any are one, spell them alike."])
    return pd.Series(pd.Categorical(names, categories=order), index=table.index, name=name)


def as_units(table: pd.DataFrame, name: str, argument: str) -> pd.Series:
    """Seeds or other identifiers as categories. Unlike a setting, one that is left empty is missing."""
    present = table[find_column(table, name, argument)].notna()
    return as_levels(table, name, argument).where(present).cat.remove_unused_categories()


def as_seeds(table: pd.DataFrame, name: str, argument: str) -> pd.Series:
    """`as_units`, for which a word such as None or n/a among numbered seeds is missing too."""
    seeds = as_units(table, name, argument)
    numbers = numerals.reading(seeds.cat.categories, ".") or {}
    return seeds.cat.remove_categories([seed for seed in numbers if np.isnan(numbers[seed])])


def require_seeds(table: pd.DataFrame, name: str, argument: str) -> None:
    """A few words among numbered seeds label rows that are no runs, in whatever language."""
    cells = as_text(table[find_column(table, name, argument)])
    words = cells[[numerals.number(cell) is None for cell in cells]]
    if 0 < len(words) <= sum(_float(cell) is not None for cell in cells):
        raise InputError(
            f"{argument}: {name!r} is mostly numbers, but row {words.index[0] + 1} holds "
            f"{words.iloc[0]!r:.60}. Delete such rows if they are no runs, or else give them a number."
        )


def select(table: pd.DataFrame, where: Mapping[str, Sequence[object]]) -> pd.DataFrame:
    """The rows in which each named column has one of its listed values."""
    keep = pd.Series(True, index=table.index)
    conditions = []
    for name, values in where.items():
        levels = as_levels(table, name, "where")
        wanted = levels.isin([find_level(value, levels.cat.categories) for value in values])
        conditions.append(f"{name} = {' or '.join(map(label, values))}")
        if not wanted.any():
            known = suggest(label(values[0]), levels.cat.categories)
            raise InputError(f"No run has {conditions[-1]}. {known}")
        keep &= wanted
    if where and not keep.any():
        raise InputError(f"No run has {', '.join(conditions)}.")
    return table[keep]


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
    if column is None:
        return count(number, "run")
    if column.lower() == "seed":
        return count(number, "seed")
    return f"{count(number, 'value')} of {column}"


def listing(names: Iterable[str]) -> str:
    """'a, b and c'."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def as_column_names(value: str | Iterable[str] | None) -> tuple[str, ...]:
    """An argument that names no column, one or several, as a tuple. `find_column` refuses what is no name."""
    if value is None:
        return ()
    return (value,) if isinstance(value, str) or not isinstance(value, Iterable) else tuple(value)


def spelling_warnings(parts: pd.DataFrame) -> list[str]:
    """A warning for each part with values such as "car", "CAR" and "car.", which may be slips of typing."""
    warnings = []
    for name, column in parts.items():
        values = column.dropna().drop_duplicates().astype(str)
        spellings = values.groupby(values.map(folded).str.removesuffix(".")).agg(list)
        twins = [alike for alike in spellings if len(alike) > 1]
        if twins:
            warnings.append(
                f"The values {listing(map(repr, twins[0]))} of {name} are kept apart. "
                "If they are one, spell them alike."
            )
    return warnings
