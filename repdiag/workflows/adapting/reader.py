"""Read the user's files: each row's factors, which the new rows lack, the model's answers, and the codes."""

import fnmatch
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError

from repdiag.core.arrays import as_matrix, as_pandas
from repdiag.core.errors import InputError, suggest
from repdiag.core.files import reading
from repdiag.stats.table import numerals
from repdiag.stats.table.columns import find_column
from repdiag.stats.table.reader import read_text_table

_WORDS_FOR_MISSING = ["na", "n/a", "#n/a", "nan", "<na>", "null", "none", "?", "-", "–", "—", "."]
_FEWEST_NUMBERED = 4  # columns that share a name but for its number, to be taken for the units of a layer
_ROWS_TO_JUDGE = 50


def read_any_table(path: Path, names: Sequence[str]) -> pd.DataFrame:
    """A Parquet file's columns as they are stored, or another table's as text. `names` find the header."""
    if path.suffix.lower() not in (".parquet", ".pq"):
        return read_text_table(path, names)
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise InputError("Reading Parquet takes pyarrow: pip install 'repdiag[parquet]'.") from error
    try:
        with reading(path):
            return as_pandas(pyarrow.parquet.read_table(path))
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is damaged, or is no Parquet file.") from error


def named_values(
    table: pd.DataFrame, names: Sequence[str], flag: str, factors: pd.DataFrame | None = None
) -> pd.DataFrame:
    """The named columns as text, with None for a missing value.

    A word such as NA is a value, unless no row is empty, and some rows have only such words.

    factors: those whose values the columns hold, in order. They give their names, and the words that they
        have as values make no row a missing one.
    """
    columns = [find_column(table, name, flag) for name in names]
    if len(set(columns)) < len(columns):
        raise InputError(f"{flag} names a column twice. Name each once.")
    text = table[columns].astype(object).map(lambda cell: "" if np.all(pd.isna(cell)) else str(cell))
    text = text.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)  # a column of integers with gaps is saved so
    has_only_such_words = text.map(str.casefold).isin(_WORDS_FOR_MISSING).all(axis=1)
    if factors is not None:
        if len(names) > factors.shape[1]:
            raise InputError(f"{flag} names {len(names)} columns, but there are {factors.shape[1]} factors.")
        text.columns = factors.columns[: len(names)]
        has_only_such_words &= ~text.isin(factors.to_dict("list")).all(axis=1)
    is_missing = text == ""
    if not is_missing.all(axis=1).any():
        is_missing |= text.isin(set(text[has_only_such_words].to_numpy().flat))
    return text.astype(object).where(~is_missing, None)


def codes_in_file(path: Path, key: str | None, rows: int) -> np.ndarray:
    """[rows, d] an array in a .npy, .npz or .safetensors file. No pickle is read."""
    with reading(path):
        try:
            arrays = _arrays_in(path)
        except (ValueError, EOFError, zipfile.BadZipFile, SafetensorError) as error:
            raise InputError(f"{path} is damaged, or is no .npy, .npz or .safetensors of numbers.") from error
    if key is None and len(arrays) == 1:
        (key,) = arrays
    if key not in arrays:
        raise InputError(f"--key must name one of the arrays in {path}. {suggest(key or '', arrays)}")
    codes = as_matrix(arrays[key], str(path))
    if len(codes) != rows:
        raise InputError(f"{path} has {len(codes):,} rows, but the table has {rows:,}. Give a code for each.")
    return codes


def _arrays_in(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".safetensors":
        from safetensors.torch import load_file  # NumPy has no bfloat16

        return load_file(path)
    with path.open("rb") as file:
        stored = np.load(file, allow_pickle=False)
        return {path.stem: stored} if isinstance(stored, np.ndarray) else dict(stored)


def code_columns(table: pd.DataFrame, patterns: Sequence[str], taken: Sequence[str]) -> list[str]:
    """The columns that hold the codes: those that `patterns` name, or else those that look the part.

    Those are a column of vectors, or else a run of numbered columns, or else all columns of measurements.
    """
    others = [name for name in table if name not in taken]
    if patterns:
        chosen: list[str] = []
        for pattern in patterns:
            matches = [name for name in others if fnmatch.fnmatchcase(name, pattern)]
            chosen += matches or [find_column(table[others], pattern, "--code-columns")]
        return list(dict.fromkeys(chosen))

    runs: dict[str, list[str]] = {}
    for name in others:
        runs.setdefault(re.sub(r"\d+", "*", name), []).append(name)
    choices = {name: [name] for name in others if _holds_vectors(table[name])}
    choices |= {pattern: names for pattern, names in runs.items() if len(names) >= _FEWEST_NUMBERED}
    if len(choices) > 1:
        raise InputError(f"The codes could be {' or '.join(map(repr, choices))}. Choose with --code-columns.")
    if choices:
        return choices.popitem()[1]
    if not (columns := [name for name in others if _holds_measurements(table[name])]):
        raise InputError("The table has no columns of codes. Name them with --code-columns, or give --codes.")
    return columns


def _holds_vectors(column: Any) -> bool:
    return isinstance(column, pd.Series) and isinstance(column.iloc[0], list | np.ndarray)


def _holds_measurements(column: Any) -> bool:
    """Whether most of a column's first cells are numbers, and not distinct whole ones, as ids are."""
    if not isinstance(column, pd.Series):  # its name is there twice
        return False
    numbers = _as_numbers(column.head(_ROWS_TO_JUDGE).to_frame())[:, 0]
    is_id = (numbers % 1 == 0).all() and column.is_unique
    return bool(np.isfinite(numbers).mean() > 0.5 and not is_id)


def codes_in_columns(table: pd.DataFrame) -> np.ndarray:
    """[n, d] the numbers in all of these columns."""
    if _holds_vectors(table.iloc[:, 0]):
        return np.hstack([as_matrix(column, f"The column {name!r}") for name, column in table.items()])
    codes = _as_numbers(table)
    for row, column in np.argwhere(~np.isfinite(codes))[:1]:
        raise InputError(
            f"The codes' column {table.columns[column]!r} holds {table.iat[row, column]!r:.40} in row "
            f"{row + 1} below the header, which is no number. Mend it, or name others with --code-columns."
        )
    return codes


def _as_numbers(table: pd.DataFrame) -> np.ndarray:
    """The cells as floats, with NaN for any that is no number."""
    try:
        return table.to_numpy(object).astype(float)
    except (ValueError, TypeError):
        cells = table.to_numpy(object).astype(str)
    mark = numerals.decimal_mark(set(cells[:_ROWS_TO_JUDGE].flat)) or ","
    mark = mark if "," in "".join(cells[:_ROWS_TO_JUDGE].flat) else "."
    return np.array([numerals.number(cell, mark) for cell in cells.flat], float).reshape(cells.shape)
