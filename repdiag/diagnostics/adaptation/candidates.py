"""The candidates: the combinations that a new row may be an instance of."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from repdiag.core.arrays import ArrayLike, as_pandas, same_rows
from repdiag.core.columns import as_groups, by_name, column_objects, named_columns
from repdiag.core.errors import InputError, some, suggest
from repdiag.diagnostics.factors.determined import determined, one_hots, value_columns
from repdiag.diagnostics.factors.table import FactorTable, as_cells, cell_name, id_columns, original_values
from repdiag.diagnostics.groups import Groups, read_groups

MOST_CANDIDATES = 50_000
MOST_VALUES = 5_000  # of all factors together
RARE = 1 / 3  # of the mean number of labelled rows in a trained combination


@dataclass(frozen=True, eq=False)
class Candidates:
    """c combinations of k factors. The first t of them are the trained ones.

    factors: the user's name for each factor, or its number where the columns had no names.
    values: each factor's trained values, as numbers or text. originals: the same as the user's own objects.
    cells: [c, k] positions among those values. counts: [t] each trained one's labelled rows.
    """

    factors: tuple[Hashable, ...]
    values: tuple[np.ndarray, ...]
    originals: tuple[np.ndarray, ...]
    cells: np.ndarray
    counts: np.ndarray

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def trained_count(self) -> int:
        return len(self.counts)

    @property
    def sizes(self) -> list[int]:
        """Each factor's number of values."""
        return [len(values) for values in self.values]

    @property
    def trained(self) -> np.ndarray:
        """[c] booleans."""
        return np.arange(len(self)) < self.trained_count

    @cached_property
    def common(self) -> np.ndarray:
        """[c] the trained candidates that are not rare. The rare and the untrained ones are *uncommon*."""
        is_common = self.counts >= RARE * self.counts.mean()
        return np.pad(is_common, (0, len(self) - self.trained_count))

    @property
    def rare(self) -> np.ndarray:
        """[c] the trained candidates that have few of the labelled rows."""
        return self.trained & ~self.common

    @property
    def novelty(self) -> np.ndarray:
        """[c] 0 for a common candidate, 1 for a rare one, and 2 for an untrained one."""
        return 2 - self.trained.astype(np.int8) - self.common

    @cached_property
    def columns(self) -> np.ndarray:
        """[c, k] the numbers of a candidate's values, among those of all factors."""
        return value_columns(self.cells, self.sizes)

    @cached_property
    def one_hots(self) -> sparse.csr_array:
        """[c, values] a one for each value that a candidate has."""
        return one_hots(self.cells, self.sizes).astype(np.float32)

    @cached_property
    def determined(self) -> np.ndarray:
        """[c] whether the trained combinations fix a candidate's additive code."""
        return determined(self.cells[: self.trained_count], self.cells, self.sizes)

    def fitting(self, factors: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """[c, n] whether a candidate has a row's [n, m] positions for these m factors."""
        fits = np.ones((len(self), len(positions)), bool)
        for factor, column in zip(factors, positions.T, strict=True):
            fits &= self.cells[:, [factor]] == column
        return fits

    def as_frame(self, cells: np.ndarray) -> pd.DataFrame:
        """[n, k] positions as a table in the user's own columns and values."""
        columns = zip(self.factors, self.originals, cells.T, strict=True)
        return pd.DataFrame({factor: values[positions] for factor, values, positions in columns})

    def as_tuples(self) -> list[tuple[Any, ...]]:
        """Each candidate in the user's own values."""
        return list(self.as_frame(self.cells).itertuples(index=False, name=None))

    def listed(self, chosen: np.ndarray) -> str:
        """The first few of the chosen candidates, for a message."""
        combinations = self.as_tuples()
        return some([cell_name(combinations[number]) for number in np.flatnonzero(chosen)], 3)


def read_candidates(
    table: np.ndarray, factors: tuple[Hashable, ...], combinations: Any
) -> tuple[Candidates, np.ndarray]:
    """The candidates for [n, k] labelled rows' values, and [n] the candidate of each of those rows."""
    trained = read_groups(table, len(table), None, "codes")
    if len(trained) < 2:
        raise InputError("groups has one combination only. Give rows of two trained combinations or more.")
    for factor in id_columns(trained.ids[trained.of_row]):
        raise InputError(
            f"{factors[factor]!r} has another value in nearly every row, so it seems to name the rows. "
            "Leave it out: each value of a factor needs several labelled rows."
        )
    sizes = [len(values) for values in trained.names]
    if sum(sizes) > MOST_VALUES:
        raise InputError(
            f"The factors have {sum(sizes):,} values in all, and the limit is {MOST_VALUES:,}. "
            "Leave out any column of groups that names rows or holds a quantity."
        )

    originals = _originals(table, trained)
    if combinations is None:
        _require_few(math.prod(sizes))
        wanted = np.indices(sizes).reshape(len(sizes), -1).T
    else:
        wanted = _listed_cells(combinations, factors, originals, trained.ids)
    together = pd.DataFrame(np.concatenate([trained.ids, wanted]))
    cells = together.drop_duplicates().to_numpy()
    _require_few(len(cells))
    return Candidates(factors, trained.names, originals, cells, np.bincount(trained.of_row)), trained.of_row


def read_factors(groups: ArrayLike, rows: int) -> tuple[np.ndarray, tuple[Hashable, ...]]:
    """The `groups` argument as [rows, k] values, which may have gaps, and the factors' names."""
    if isinstance(groups, str):
        raise InputError(f"groups must be a table with a column for each factor, but is {groups!r:.60}.")
    groups = as_pandas(groups)
    named = named_columns(groups)
    by_name(named, "groups")  # refuses a name that is there twice
    if named:
        columns = {f"groups[{key!r}]": column_objects(column, "groups") for key, column in named}
        same_rows(columns)
        table = np.column_stack([column.astype(object) for column in columns.values()])
    else:
        table = column_objects(groups, "groups") if hasattr(groups, "iloc") else groups
    table = as_groups(table, rows, None, "codes").reshape(rows, -1)

    if named:
        return table, tuple(name for name, _ in named)
    if table.shape[1] == 1 and getattr(groups, "name", None) is not None:
        return table, (groups.name,)
    return table, tuple(range(table.shape[1]))


def _originals(table: np.ndarray, trained: Groups) -> tuple[np.ndarray, ...]:
    """Each factor's values. Those that are compared as text, such as dates and intervals, are given back."""
    originals = []
    for column, values, positions in zip(table.T, trained.names, trained.ids[trained.of_row].T, strict=True):
        first_rows = np.unique(positions, return_index=True)[1]
        originals.append(original_values(values, column[first_rows]))
    return tuple(originals)


def _require_few(count: int) -> None:
    if count > MOST_CANDIDATES:
        raise InputError(
            f"There are {count:,} candidate combinations, and the limit is {MOST_CANDIDATES:,}. "
            "List only those that can occur, with combinations=."
        )


def _listed_cells(
    combinations: Any, factors: tuple[Hashable, ...], values: tuple[np.ndarray, ...], trained: np.ndarray
) -> np.ndarray:
    """[m, k] positions for the `combinations` argument."""
    levels = tuple(tuple(column.tolist()) for column in values)
    table = FactorTable(tuple(map(str, factors)), levels, trained)
    named = as_cells(combinations, table.names, "combinations")
    cells = table.positions(named)
    if (cells < 0).any():
        row, factor = np.argwhere(cells < 0)[0]
        value = named[row][factor]
        raise InputError(
            f"combinations lists {named[row]}, but no labelled row has {value!r} as its {factors[factor]!r}. "
            f"Leave it out, or add labelled rows with that value. {suggest(value, levels[factor])}"
        )
    return cells
