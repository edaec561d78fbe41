"""The candidates: the combinations that a new row may be an instance of."""

import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.columns import as_column
from repdiag.core.errors import InputError
from repdiag.diagnostics.factors.determined import determined, one_hots, value_columns
from repdiag.diagnostics.factors.table import FactorTable, as_cells, as_factors, id_columns

MOST_CANDIDATES = 50_000
MOST_VALUES = 5_000  # of all factors together
RARE = 1 / 3  # of the mean number of labelled rows in a trained combination


class Candidates:
    """The c combinations of k factors in `table`. The first t are trained, with `counts` [t] labelled rows.

    Attributes:
        factors: the user's name for each factor, or its number where the columns had no names.
        values: each factor's trained values, as numbers or text. originals: as the user's own objects.
        cells: [c, k] positions among those values. sizes: [k] their numbers.
        columns: [c, k] positions among the values of all factors. one_hots: [c, values] a one at each.
        trained, rare, common: [c] booleans. A trained candidate is rare if it has few of the labelled rows,
            and otherwise common. The rare and the untrained ones are *uncommon*.
        novelty: [c] 0 for a common candidate, 1 for a rare one, and 2 for an untrained one.
    """

    def __init__(self, table: FactorTable, counts: np.ndarray) -> None:
        self.table, self.factors, self.cells, self.sizes = table, table.names, table.codes, table.sizes
        self.counts, self.trained_count = counts, len(counts)
        self.values, self.originals = [], []
        for levels in table.levels:
            objects = np.fromiter(levels, object)
            self.values.append(values := as_column(objects, "groups"))
            self.originals.append(values if tuple(values.tolist()) == levels else objects)
        self.columns = value_columns(self.cells, self.sizes)
        self.one_hots = one_hots(self.cells, self.sizes).astype(np.float32)
        self.trained = np.arange(len(self)) < len(counts)
        self.common = np.pad(counts >= RARE * counts.mean(), (0, len(self) - len(counts)))
        self.rare = self.trained & ~self.common
        self.novelty = 2 - self.trained.astype(np.int8) - self.common

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def determined(self) -> np.ndarray:
        """[c] whether the trained combinations fix a candidate's additive code."""
        return determined(self.cells[: self.trained_count], self.cells, self.sizes)

    def fitting(self, factors: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """[c, n] whether a candidate has a row's [n, m] positions for these m factors."""
        fits = np.ones((len(self), len(positions)), bool)
        short = np.int16  # holds MOST_VALUES, and compares faster
        for factor, column in zip(factors, positions.T.astype(short), strict=True):
            fits &= self.cells[:, [factor]].astype(short) == column
        return fits

    def require_untrained(self) -> None:
        """Raise InputError unless there is a candidate for rows that are said to be all new."""
        if self.trained.all():
            raise InputError("all_new says that the new rows are untrained, but every candidate is trained.")

    def described(self) -> pd.DataFrame:
        """Each candidate's values as `group`, and whether it is `trained`, `rare` and `determined`."""
        flags = {"trained": self.trained, "rare": self.rare, "determined": self.determined}
        return pd.DataFrame({"group": list(self.table.named(self.cells)), **flags})

    def as_frame(self, cells: np.ndarray) -> pd.DataFrame:
        """[n, k] positions as a table in the user's own columns and values."""
        columns = zip(self.factors, self.originals, cells.T, strict=True)
        return pd.DataFrame({factor: values[positions] for factor, values, positions in columns})


def read_candidates(columns: dict[Hashable, np.ndarray], combinations: Any) -> tuple[Candidates, np.ndarray]:
    """The candidates for n labelled rows' values of each factor, and [n] the candidate of each row."""
    table, factors = as_factors(columns), tuple(columns)
    trained, of_row = table.cells()
    if len(trained) < 2:
        raise InputError("groups has one combination only. Give rows of two trained combinations or more.")
    for factor in id_columns(table.codes):
        raise InputError(
            f"{factors[factor]!r} has another value in nearly every row, so it seems to name the rows. "
            "Leave it out: each value of a factor needs several labelled rows."
        )
    if sum(table.sizes) > MOST_VALUES:
        raise InputError(
            f"The factors have {sum(table.sizes):,} values in all, and the limit is {MOST_VALUES:,}. "
            "Leave out any column of groups that names rows or holds a quantity."
        )

    if combinations is None:
        _require_few(math.prod(table.sizes))
        wanted = np.indices(table.sizes).reshape(len(factors), -1).T
    else:
        fix = "Leave it out, or add labelled rows with that value."
        listed = as_cells(combinations, table.names, "combinations")
        wanted = table.known_positions(listed, "combinations", fix)
    cells = pd.DataFrame(np.concatenate([trained, wanted])).drop_duplicates().to_numpy()
    _require_few(len(cells))
    return Candidates(FactorTable(factors, table.levels, cells), np.bincount(of_row)), of_row


def _require_few(count: int) -> None:
    if count > MOST_CANDIDATES:
        raise InputError(
            f"There are {count:,} candidate combinations, and the limit is {MOST_CANDIDATES:,}. "
            "List only those that can occur, with combinations=."
        )
