"""The one reading of arguments that have an entry for each row: ids, tables of ids, labels and masks."""

import contextlib
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from repdiag.core.arrays import ArrayLike, as_pandas, same_rows, to_numpy
from repdiag.core.errors import InputError


def named_columns(table: Any) -> list[tuple[Any, Any]]:
    """(name, column) pairs of a mapping, DataFrame, MultiIndex or record array; of anything else, none."""
    table = as_pandas(table)
    if isinstance(table, Mapping) or (hasattr(table, "iloc") and table.ndim == 2):
        return list(table.items())
    if hasattr(table, "levels") and None not in table.names:
        return [(name, table.get_level_values(k)) for k, name in enumerate(table.names)]
    field_names = getattr(getattr(table, "dtype", None), "names", None) or ()
    return [(name, table[name]) for name in field_names]


def by_name(columns: list[tuple[Any, Any]], name: str) -> dict[str, Any]:
    """The columns by their names as text, none of which may hide another."""
    named = {str(key): column for key, column in columns}
    if len(named) < len(columns):
        raise InputError(f"{name} has a column name twice: {[key for key, _ in columns]}. Rename one.")
    return named


def column_names(table: Any) -> tuple[str, ...]:
    """What the user called the columns of `table`, if each has a name of its own."""
    names = tuple(name for name, _ in named_columns(table))
    all_text = all(isinstance(name, str) for name in names)
    return names if all_text and len(set(names)) == len(names) else ()


def is_categorical(values: ArrayLike) -> bool:
    """Whether pandas marks this one column as classes, whatever the type of its values."""
    columns = named_columns(values)
    column = columns[0][1] if columns else values
    return str(getattr(as_pandas(column), "dtype", "")) == "category"


def column_objects(column: ArrayLike, name: str) -> np.ndarray:
    """A column with each value as the object that it is, so that a date reads the same in every table."""
    column = as_pandas(column)
    if getattr(getattr(column, "dtype", None), "kind", None) in ("M", "m"):
        import pandas as pd

        column = pd.Series(column)
    return column.to_numpy(object) if hasattr(column, "iloc") else to_numpy(column, name, objects=True)


def as_table(values: ArrayLike, name: str) -> np.ndarray:
    """Ids as an array in which each keeps its own type. A column of equally long tuples becomes [n, k]."""
    values = as_pandas(values)
    columns = named_columns(values)
    if columns:
        arrays = {f"{name}[{key!r}]": as_column(column, f"{name}[{key!r}]") for key, column in columns}
        same_rows(arrays)
        if hasattr(values, "iloc"):
            # pandas would make floats of the integers beside a column of floats, and large ones would merge.
            return values.to_numpy(object if values.to_numpy().dtype == float else None)
        return np.stack([array.astype(object) for array in arrays.values()], axis=1)
    array = to_numpy(values, name, objects=True)
    if array.ndim == 1 and array.dtype.kind == "O":
        lengths = {len(v) if isinstance(v, tuple | list | np.ndarray) else 0 for v in array}
        if len(lengths) == 1 and 0 not in lengths:
            return to_numpy(array.tolist(), name, objects=True)
        if len(lengths) > 1 and isinstance(values, list | tuple):
            raise InputError(f"{name} has {len(array)} tuples of unequal lengths.")
    return array


def as_groups(groups: ArrayLike, rows: int, parts: int | None, codes: str = "whole") -> np.ndarray:
    """The `groups` argument as a table: [rows] ids, or [rows, parts]. None allows any number of parts."""
    if isinstance(groups, str) and groups == "rows":
        return np.arange(rows)
    forms = f'({rows},) ids of combinations, ({rows}, {parts or "k"}) ids of parts, or "rows"'
    table = as_table(groups, "groups")
    if table.ndim == 0:
        raise InputError(f"groups cannot be {groups!r:.80}. Pass {forms}.")
    if table.shape[1:] == (1,) and parts != 1:
        table = table[:, 0]
    if table.ndim > 2 or (table.ndim == 2 and parts not in (None, table.shape[1])):
        raise InputError(f"groups has shape {table.shape}. Pass {forms}.")
    same_rows({codes: range(rows), "groups": table})
    return table


def as_ids(values: ArrayLike, name: str) -> np.ndarray:
    """An array of numbers or of text, with nothing missing, in which different values stay different."""
    array = to_numpy(values, name, objects=True)
    if array.ndim == 0:
        raise InputError(f"{name} must have one value for each row, but is {values!r:.80}.")
    if array.dtype.kind in "OfMm":
        import pandas as pd

        missing = np.argwhere(pd.isna(array))
        if missing.size:
            raise InputError(
                f"{name} has {len(missing)} missing values in {len(array)} rows, the first in row "
                f"{missing[0, 0]} (counting from 0). Fill in or drop those rows."
            )
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "backslashreplace")
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "O" and array.size > 0:
        return _with_one_type(array, name)
    return array.astype(str)


def _with_one_type(objects: np.ndarray, name: str) -> np.ndarray:
    """An array of objects as numbers if all are numbers, and otherwise as text."""
    values = [number_or_text(value) for value in objects.flat]
    ids = None
    if not any(isinstance(value, str) for value in values):
        ids = to_numpy(list(objects.flat), name)
    if ids is None or ids.dtype.kind not in "biuf":
        ids = np.array([str(value) for value in values])

    n_columns = objects[:1].size
    for column in range(n_columns):
        distinct_before = set(values[column::n_columns])
        distinct_after = set(ids[column::n_columns].tolist())
        if len(distinct_after) < len(distinct_before):
            raise InputError(
                f"{name} mixes types, and different values would merge, as 1 does with '1'. "
                "Give them one type."
            )
    return ids.reshape(objects.shape)


def number_or_text(value: Any) -> int | float | str:
    """One id as a plain value, whatever stands beside it."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return value if isinstance(value, int | float) else str(value)


def as_column(values: ArrayLike, name: str) -> np.ndarray:
    """`as_ids`, with exactly one value for each row."""
    array = as_ids(values, name)
    if array.ndim > 1 and array.size != len(array):
        raise InputError(
            f"{name} must have one value for each row, but has shape {array.shape}. "
            "Turn one-hot rows into classes with argmax, and take several columns one at a time."
        )
    return array.reshape(-1)


def as_mask(values: ArrayLike, name: str, rows: int) -> np.ndarray:
    """One boolean for each of `rows` rows."""
    array = to_numpy(values, name)
    wanted = f"{name} must be one true or false for each of the {rows} rows"
    if array.shape != (rows,):
        raise InputError(f"{wanted}, but has shape {array.shape}.")
    ids = as_ids(values, name)
    if ids.dtype.kind == "U" or not np.isin(ids, (0, 1)).all():
        raise InputError(f"{wanted}, but starts with {array[:4].tolist()}.")
    return ids.astype(bool)


def as_heldout(values: ArrayLike, name: str, groups: ArrayLike, rows: int) -> np.ndarray:
    """The mask of held-out rows: from such a mask, or from a list of combinations as `groups` names them.

    A combination is a tuple of part ids or, where `groups` has one text for each row, that text. A list of
    single numbers is always a mask.
    """
    if isinstance(values, numbers.Real):
        raise InputError(
            f"{name} must be one true or false for each row, or a list of combinations, but is {values!r}. "
            "To hold out a share of the combinations, pass split_factors(groups, heldout=share).heldout."
        )
    is_list = isinstance(values, list | tuple | set | frozenset)
    if not is_list or not all(isinstance(item, tuple | list | str) for item in values):
        return as_mask(values, name, rows)
    ids = as_ids(as_groups(groups, rows, None), "groups").reshape(rows, -1)
    levels = [np.unique(column) for column in ids.T]
    positions = list(map(np.searchsorted, levels, ids.T))
    mask = np.zeros(rows, bool)
    for item in values:
        combination = [item] if isinstance(item, str) else list(item)
        if len(combination) != ids.shape[1] or (ids.shape[1] == 1 and ids.dtype.kind != "U"):
            example = tuple(ids[0].tolist()) if ids.shape[1] > 1 else ids[0, 0].item()
            raise InputError(
                f"{name} must be one true or false for each of the {rows} rows, or a list of combinations "
                f"such as {example!r}, but holds {item!r:.60}."
            )
        matches = np.flatnonzero(positions[0] == id_position(levels[0], combination[0]))
        for k in range(1, len(combination)):
            matches = matches[positions[k][matches] == id_position(levels[k], combination[k])]
        if not len(matches):
            raise InputError(f"{name} names {item!r:.60}, but no row of groups has that combination.")
        mask[matches] = True
    return mask


def id_position(levels: np.ndarray, value: Any) -> int:
    """Where `value` is among distinct ids, or -1. A float may be named as it prints, 0.3 for 0.1 + 0.2.

    `as_ids` writes numbers as text if any id is text, so 1, 1.0 and True also name "1", "1.0" and "True".
    """
    value = value.item() if hasattr(value, "item") else value
    is_text = levels.dtype.kind == "U"
    if is_text and str(value) in levels:
        return int(np.argmax(levels == str(value)))
    number = id_as_number(value)
    if number != number:  # NaN
        return -1
    if is_text:
        levels = np.array(list(map(id_as_number, levels.tolist())))
    matches = np.flatnonzero(levels == number)
    if levels.dtype.kind == "f" and not len(matches):
        matches = np.flatnonzero(np.isclose(levels, float(number), rtol=1e-6, atol=0))
    return int(matches[0]) if len(matches) == 1 else -1


def id_as_number(value: Any) -> Any:
    """The number that `value` is, or that Python would write so. Anything else, such as "007", is NaN."""
    if not isinstance(value, str):
        return value if isinstance(value, numbers.Real) else np.nan
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            if str(kind(value)) == value:
                return kind(value)
    return {"True": 1, "False": 0}.get(value, np.nan)
