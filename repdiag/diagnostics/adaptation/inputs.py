"""The arrays and tables that `adapt` is given, checked and put into the form that it computes with."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike, as_matrix, as_pandas, to_numpy
from repdiag.core.columns import (
    as_column,
    as_table,
    by_name,
    column_names,
    column_objects,
    named_columns,
    number_or_text,
)
from repdiag.core.errors import InputError, some, suggest
from repdiag.diagnostics.adaptation.candidates import Candidates, read_candidates
from repdiag.diagnostics.adaptation.row_slices import row_slices
from repdiag.diagnostics.factors.values import value_positions

Columns = dict[Hashable, np.ndarray]
WIDEST = 1024  # wider codes are reduced to this many principal components
_ROWS_FOR_COMPONENTS = 5000
_FEW_BLANKS = 0.01  # as a share of the rows
_ENOUGH_TO_JUDGE = 20  # rows, to tell a table in other terms from a few odd values
_SAY_WHICH_ROWS = "Pass their positions as check's rows=, or put None or NaN where there is no label."


def read_new_codes(codes: ArrayLike | None, name: str, width: int, columns: tuple[str, ...]) -> np.ndarray:
    """[n, width] codes, where n may be 0. columns: the names that the labelled codes' columns had, if any."""
    if columns and column_names(codes) not in ((), columns):
        raise InputError(
            f"{name} has the columns {some(column_names(codes), 3)}, but the labelled codes have "
            f"{some(columns, 3)}. Give the same ones, in the same order."
        )
    if codes is None or to_numpy(codes, name).shape[:1] == (0,):
        return np.zeros((0, width), np.float32)
    matrix = as_matrix(codes, name)
    if matrix.shape[1] != width:
        raise InputError(
            f"{name} has {matrix.shape[1]} columns, but the labelled codes have {width}. Take both from the "
            "same layer, with the same pooling, and give a single row the shape [1, columns]."
        )
    return matrix


def blank_rows(codes: np.ndarray, name: str) -> np.ndarray:
    """[n] the rows of zeros, which have no direction. Enough to pass for a combination are refused."""
    is_blank = np.asarray(~codes.any(axis=1))
    if is_blank.sum() > max(2, _FEW_BLANKS * len(codes)):
        raise InputError(
            f"{name} has {is_blank.sum():,} rows of zeros, the first of them row {is_blank.argmax()} "
            "(counting from 0). If they are failed embeddings, drop them. If zeros are a true code, add a "
            "column of ones."
        )
    return is_blank


def unit_rows(codes: np.ndarray, components: np.ndarray | None = None) -> np.ndarray:
    """Each row at unit length, as float32, and projected on `components` [width, d] if there are any."""
    width = codes.shape[1] if components is None else components.shape[1]
    scaled = np.empty((len(codes), width), np.float32)
    for rows in row_slices(*codes.shape):
        block = codes[rows]
        lengths = np.sqrt(np.einsum("ij,ij->i", block, block, dtype=np.float64, casting="unsafe"))
        lengths = np.where(lengths > 0, lengths, 1).astype(np.result_type(block, np.float32))
        block = (block / lengths[:, None]).astype(np.float32, copy=False)
        scaled[rows] = block if components is None else block @ components
    return scaled


def principal_components(labelled: np.ndarray, new: np.ndarray, seed: int) -> np.ndarray | None:
    """[width, d] the directions to keep of very wide codes. None if all of their columns are kept."""
    if labelled.shape[1] <= WIDEST:
        return None
    from sklearn.utils.extmath import randomized_svd

    rng = np.random.default_rng(seed)
    samples = [codes[rng.permutation(len(codes))[:_ROWS_FOR_COMPONENTS]] for codes in (labelled, new)]
    rows = unit_rows(np.concatenate(samples))
    rows -= rows.mean(axis=0)
    count = min(WIDEST, len(rows) - 1)
    _, _, directions = randomized_svd(rows, count, n_iter=2, random_state=rng.integers(2**32))
    return np.ascontiguousarray(directions.T)


def row_index(rows: int, *tables: Any) -> pd.Index:
    """The index of the first pandas object among `tables` or their columns, for results to line up."""
    for table in tables:
        for candidate in table.values() if isinstance(table, Mapping) else [table]:
            if hasattr(candidate, "iloc"):
                return candidate.index
    return pd.RangeIndex(rows)


@dataclass(frozen=True, eq=False)
class Values:
    """A user's table of answers or of labels, for m of the factors.

    factors: [m] their numbers. positions: [n, m] among each factor's trained values, or -1 for another value.
    given: [n, m] the values themselves, or None for a gap. present: [n] whether a row has any.
    """

    factors: np.ndarray
    positions: np.ndarray
    given: np.ndarray
    present: np.ndarray

    @property
    def untrained(self) -> np.ndarray:
        """[n] the rows that hold a value which no labelled row has."""
        return self.present & (self.positions < 0).any(axis=1)

    def of(self, rows: np.ndarray) -> "Values":
        """Some of the rows."""
        return Values(self.factors, self.positions[rows], self.given[rows], self.present[rows])

    def examples_of_untrained(self) -> str:
        """A few of those values, for a message."""
        strangers = self.given[self.present[:, None] & (self.positions < 0)]
        return some(list(dict.fromkeys(map(repr, strangers))), 3)


def read_columns(table: ArrayLike, name: str, rows: int, factors: Sequence[Hashable] = ()) -> Columns:
    """A table's columns by name, with any gaps. Unnamed ones are the `factors` in order, or else numbered."""
    table = as_pandas(table)
    named = named_columns(table)
    if not named:
        array = as_table(column_objects(table, name) if hasattr(table, "iloc") else table, name)
        unnamed = list(array.T) if array.ndim > 1 else [array]
        names, own_name = factors, getattr(table, "name", None)
        if len(unnamed) == 1 and own_name is not None and (own_name in factors or not factors):
            names = [own_name]
        if names and len(names) != len(unnamed):
            raise InputError(
                f"{name} has shape {array.shape}, but groups has {len(names)} columns. Give a value for "
                f"each, not logits, or say which factors you give, as in {name}={{{names[0]!r}: ...}}."
            )
        named = list(zip(names or range(len(unnamed)), unnamed, strict=True))
    by_name(named, name)  # refuses a name that is there twice

    columns = {key: column_objects(column, name) for key, column in named}
    if not columns or not all(column.shape[:1] == (column.size,) for column in columns.values()):
        raise InputError(f"{name} must be a table with a column for each factor. Take the argmax of logits.")
    for count in {len(column) for column in columns.values()} - {rows}:
        fix = _SAY_WHICH_ROWS if name == "labels" else "Give one for each row of codes."
        raise InputError(f"{name} has {count} rows, where {rows} are needed. {fix}")
    return {key: column.ravel() for key, column in columns.items()}


def read_values(table: ArrayLike, name: str, candidates: Candidates, rows: int, gaps: bool = False) -> Values:
    """The `answers` or `labels` argument. gaps: whether values may be missing."""
    named = read_columns(table, name, rows, candidates.factors)
    for key in named.keys() - set(candidates.factors):
        raise InputError(f"{name} has {key!r}, which groups lacks. {suggest(str(key), candidates.factors)}")
    columns = {number: named[key] for number, key in enumerate(candidates.factors) if key in named}

    positions = np.full((rows, len(columns)), -1)
    given = np.full((rows, len(columns)), None, object)
    present = np.zeros(rows, bool)
    for place, (factor, column) in enumerate(columns.items()):
        filled = ~pd.isna(column) if gaps else slice(None)
        values, found = _look_up(column[filled], name, candidates, factor)
        if len(values) >= _ENOUGH_TO_JUDGE and (found < 0).mean() > 0.5:
            known = candidates.values[factor].tolist()
            raise InputError(
                f"Most of {name} for {candidates.factors[factor]!r} are values that groups lacks, such as "
                f"{values[found.argmin()]!r}. Write them as groups does: {some(list(map(repr, known)), 3)}."
            )
        given[filled, place], positions[filled, place] = values, found
        present[filled] = True
    return Values(np.array(list(columns)), positions, given, present)


def _look_up(
    column: np.ndarray, name: str, candidates: Candidates, factor: int
) -> tuple[list[Any], np.ndarray]:
    """A column's values, and their positions among the factor's trained ones, or -1."""
    values = as_column(column, name).tolist()
    found = value_positions(candidates.values[factor].tolist(), values)
    if (found < 0).any() and column.dtype.kind != "S":  # one text, here or there, makes text of all numbers
        values = list(map(number_or_text, column))
        known = list(map(number_or_text, candidates.table.levels[factor]))
        found = np.where(found < 0, value_positions(known, values), found)
    return values, found


class Labels:
    """The `groups` argument. The rows that have every factor's value say which combinations are trained.

    The others lack one, such as a nuisance that is costly to label.

    Attributes:
        of_row: [n] each row's candidate, or -1 for a row with gaps.
        partial: [those others, k] their positions among each factor's values, with -1 for a gap.
    """

    def __init__(self, groups: ArrayLike, rows: int, combinations: Any) -> None:
        columns = read_columns(groups, "groups", rows)
        is_filled = ~np.stack(list(map(pd.isna, columns.values())), axis=1)
        is_complete = is_filled.all(axis=1)
        if (empty := np.flatnonzero(~is_filled.any(axis=1))).size:
            raise InputError(
                f"groups has no value in {len(empty):,} rows, first in row {empty[0]} (counting from 0). "
                "Pass the codes of such rows as new_codes."
            )
        if not is_complete.any():
            raise InputError("No row of groups has a value for every factor. Label all factors in some rows.")
        self.of_row = np.full(rows, -1)
        complete = {name: column[is_complete] for name, column in columns.items()}
        self.candidates, self.of_row[is_complete] = read_candidates(complete, combinations)

        self.partial = np.full(is_filled[~is_complete].shape, -1)
        for factor, (name, column) in enumerate(columns.items()):
            filled = is_filled[~is_complete, factor]
            values, positions = _look_up(column[~is_complete][filled], "groups", self.candidates, factor)
            if (positions < 0).any():
                raise InputError(
                    f"{name!r} is {values[positions.argmin()]!r} only in rows that lack another "
                    "factor. Label all factors in some of those rows."
                )
            self.partial[filled, factor] = positions
