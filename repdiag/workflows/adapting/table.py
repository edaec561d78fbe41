"""The user's table: each row's factors, which the new rows lack, and the model's answers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from repdiag.core.arrays import as_pandas
from repdiag.core.errors import InputError
from repdiag.core.files import reading
from repdiag.stats.table.columns import find_column
from repdiag.stats.table.reader import read_text_table

_WORDS_FOR_MISSING = ["na", "n/a", "#n/a", "nan", "<na>", "null", "none", "?", "-", "–", "—", "."]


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


def named_values(table: pd.DataFrame, names: Sequence[str], flag: str) -> pd.DataFrame:
    """The named columns as text, with None for a missing value.

    A word such as NA is a value, unless no row is empty, and some rows have only such words.
    """
    columns = [find_column(table, name, flag) for name in names]
    if len(set(columns)) < len(columns):
        raise InputError(f"{flag} names a column twice. Name each once.")
    text = table[columns].astype(object).map(lambda cell: "" if np.all(pd.isna(cell)) else str(cell))
    text = text.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)  # a column of integers with gaps is saved so
    is_missing = text == ""
    if not is_missing.all(axis=1).any():
        has_only_such_words = text.map(str.casefold).isin(_WORDS_FOR_MISSING).all(axis=1)
        is_missing |= text.isin(set(text[has_only_such_words].to_numpy().flat))
    return text.astype(object).where(~is_missing, None)


def for_factors(table: pd.DataFrame, names: Sequence[str], flag: str, factors: pd.Index) -> pd.DataFrame:
    """The named columns, under the names of the first factors, whose values they hold."""
    if len(names) > len(factors):
        raise InputError(f"{flag} names {len(names)} columns, but there are {len(factors)} factors.")
    return named_values(table, names, flag).set_axis(factors[: len(names)], axis=1)


def require_filled(values: pd.DataFrame, flag: str, rows: str) -> None:
    """Refuse gaps. `values` keeps the table's row numbers, and `rows` says which rows those are."""
    empty = values.index[values.isna().any(axis=1)]
    if len(empty):
        raise InputError(
            f"{flag}: {len(empty):,} of the {rows} rows have no answer, first row {empty[0] + 1} below the "
            "header. Fill those cells, or delete the rows."
        )
