"""Checks of the arguments that have one entry for each row: ids, labels and masks."""

import numpy as np

from repdiag.core.arrays import ArrayLike, to_numpy
from repdiag.core.errors import InputError


def as_ids(values: ArrayLike, name: str) -> np.ndarray:
    """An array of numbers or of text, with nothing missing."""
    array = to_numpy(values, name)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        array = np.array(values, object)  # among text, NumPy has turned NaN into the word "nan"
    if array.ndim == 0:
        raise InputError(f"{name} must have one value for each row, but is {values!r}.")
    if array.dtype.kind in "OfMm":
        import pandas as pd

        if (missing := np.argwhere(pd.isna(array))).size:
            raise InputError(
                f"{name} has {len(missing)} missing values in {len(array)} rows, the first in row "
                f"{missing[0, 0]} (counting from 0). Fill in or drop those rows."
            )
    if array.dtype.kind == "O":  # numbers that were kept as objects stay numbers
        plain = [value.item() if hasattr(value, "item") else value for value in array.flat]
        kind = None if all(isinstance(value, int | float) for value in plain) else str
        array = np.array(plain if kind is None else [str(value) for value in plain], kind).reshape(
            array.shape
        )
    return array if array.dtype.kind in "biuf" else array.astype(str)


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
    if array.dtype.kind not in "biufO" or not all(value in (0, 1) for value in set(array.tolist())):
        raise InputError(f"{wanted}, but starts with {array[:4].tolist()}.")
    return array.astype(bool)
