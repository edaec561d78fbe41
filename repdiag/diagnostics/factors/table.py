"""A table of factors, as integer codes. A cell is one combination of factor values."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repdiag.core.arrays import ArrayLike, as_pandas, require_same_order, same_rows
from repdiag.core.columns import as_column, as_table, by_name, column_names, column_objects, named_columns
from repdiag.core.errors import InputError, some, suggest
from repdiag.diagnostics.factors.values import value_positions

Cell = tuple[Any, ...]
_ROWS_TO_SHOW_IDS = 50


@dataclass(frozen=True)
class FactorTable:
    """`levels[k]` holds factor k's sorted values, and `codes` [n, k] each row's positions in them."""

    names: tuple[Any, ...]
    levels: tuple[tuple[Any, ...], ...]
    codes: np.ndarray

    @property
    def sizes(self) -> list[int]:
        """Each factor's number of values."""
        return [len(levels) for levels in self.levels]

    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The codes of the distinct cells, sorted, and each row's position among them."""
        distinct, index = np.unique(self.codes, axis=0, return_inverse=True)
        return distinct, index.reshape(-1)

    def values(self, codes: Sequence[int] | np.ndarray) -> Cell:
        """The cell with these codes, in the user's own values."""
        return tuple(levels[code] for levels, code in zip(self.levels, codes, strict=True))

    def positions(self, cells: Sequence[Cell]) -> np.ndarray:
        """[m, k] the codes of cells that a user named, with -1 for a value that its factor lacks."""
        columns = zip(self.levels, zip(*cells, strict=True), strict=True)
        return np.stack([value_positions(levels, named) for levels, named in columns], axis=1)

    def known_positions(self, cells: Sequence[Cell], name: str, fix: str) -> np.ndarray:
        """`positions`, or an error about the argument `name` that says how to `fix` an unknown value."""
        codes = self.positions(cells)
        for row, factor in np.argwhere(codes < 0)[:1]:
            value = cells[row][factor]
            raise InputError(
                f"{name} has {self.names[factor]} = {value!r}, which no trained row has. {fix} "
                f"{suggest(value, self.levels[factor])}"
            )
        return codes

    def named(self, codes: np.ndarray) -> tuple[Cell, ...]:
        """The cells with these [m, k] codes, in the user's own values."""
        return tuple(map(self.values, codes.tolist()))

    def listed(self, codes: np.ndarray, limit: int = 3) -> str:
        """The first few of those, for a message."""
        return some(list(map(cell_name, self.named(codes))), limit)


def _given_columns(factors: ArrayLike, name: str) -> dict[str, Any]:
    """The columns of a DataFrame, a mapping of columns, or an [n, k] array, whose are called "factor k"."""
    given = named_columns(factors)
    if not given and not isinstance(factors, Mapping):
        rows = as_table(factors, name)
        if rows.ndim != 2:
            raise InputError(
                f"{name} must be a DataFrame, a mapping of columns or an [n, k] array, "
                f"but its shape is {rows.shape}."
            )
        given = [(f"factor {k}", column) for k, column in enumerate(rows.T)]
    return by_name(given, name)


def factor_columns(factors: ArrayLike, name: str) -> dict[str, np.ndarray]:
    """The table's columns by name, each as numbers or as text."""
    given = _given_columns(factors, name)
    columns = {key: as_column(column, f"{name}[{key!r}]") for key, column in given.items()}
    if not columns or not same_rows({f"{name}[{key!r}]": column for key, column in columns.items()}):
        raise InputError(f"{name} is empty. It needs a column for each factor and a row for each example.")
    return columns


def as_factors(factors: ArrayLike, name: str = "groups") -> FactorTable:
    """The user's table of factors, with each factor's values numbered in sorted order."""
    given = _given_columns(factors, name)
    require_same_order(**{name: factors})
    levels, codes = [], []
    for key, column in factor_columns(given, name).items():
        values, first_rows, positions = np.unique(column, return_index=True, return_inverse=True)
        objects = column_objects(given[key], name).ravel()[first_rows] if values.dtype.kind == "U" else values
        # Dates, bins and mixed values are sorted as text, but come back whole
        is_whole = objects.dtype.kind == "O" and all(isinstance(value, Hashable) for value in objects)
        differ = is_whole and objects.tolist() != values.tolist()
        levels.append(tuple((objects if differ else values).tolist()))
        codes.append(positions)
    return FactorTable(tuple(given), tuple(levels), np.stack(codes, axis=1))


def id_columns(codes: np.ndarray) -> list[int]:
    """The factors of [n, k] codes that seem to name rows: new in nearly each, where the others repeat."""
    rows, factors = codes.shape
    if rows < _ROWS_TO_SHOW_IDS or factors < 2:
        return []
    is_unique = codes.max(axis=0) >= 0.9 * rows
    if not is_unique.any() or is_unique.all():
        return []
    other_cells = len(np.unique(codes[:, ~is_unique], axis=0))
    return np.flatnonzero(is_unique).tolist() if 2 * other_cells <= rows else []


def as_cells(cells: Any, names: Sequence[str], name: str) -> list[Cell]:
    """Cells given as tuples, as {factor: value} mappings, or as a table's rows. Names come before order."""
    form = f"{name} must list one or more cells, each with a value for {', '.join(map(repr, names))}"
    cells = as_pandas(cells)
    if hasattr(cells, "columns"):
        cells = cells.to_dict("records")
    elif not isinstance(cells, Mapping):
        given = column_names(cells)  # of a MultiIndex or a record array
        if sorted(given) == sorted(names):
            cells = [dict(zip(given, cell, strict=True)) for cell in cells]
    if isinstance(cells, str | Mapping) or not isinstance(cells, Iterable):
        raise InputError(f"{form}, but is {cells!r:.80}.")
    listed = []
    for cell in cells:
        values = cell.tolist() if hasattr(cell, "tolist") else cell
        if hasattr(cell, "keys") and sorted(map(str, cell.keys())) == sorted(names):
            by_factor = {str(key): value for key, value in cell.items()}
            values = [by_factor[factor] for factor in names]
        values = values if isinstance(values, list | tuple) else ()
        plain = tuple(value.item() if hasattr(value, "item") else value for value in values)
        if len(plain) != len(names) or not all(isinstance(value, Hashable) for value in plain):
            raise InputError(f"{form}, but has {cell!r:.80}.")
        listed.append(plain)
    if not listed:
        raise InputError(f"{form}, but is empty.")
    return list(dict.fromkeys(listed))


def cell_name(cell: Cell) -> str:
    """A cell as messages and plots write it."""
    return " / ".join(map(str, cell))
