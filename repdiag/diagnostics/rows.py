"""Read the parts and the whole a few rows at a time, in float64, wherever they are stored."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

VALUES_AT_ONCE = 1 << 22
ROUNDING = 1e-26  # a variance this far below the squared mean is float64's own noise
_VALUES_IN_CACHE = 1 << 17
_ROWS_FOR_MIDDLE = 32


def batches(index: np.ndarray, columns: int, fewest: int = 0) -> Iterator[np.ndarray]:
    """`index` in pieces whose rows fit in a few tens of megabytes, or are `fewest` if that is more."""
    step = max(256, fewest, VALUES_AT_ONCE // columns)
    return (index[start : start + step] for start in range(0, len(index), step))


def side_by_side(arrays: Sequence[Any], index: np.ndarray | slice) -> np.ndarray:
    """A new float64 matrix of the arrays' rows at `index`."""
    return np.concatenate([array[index] for array in arrays], axis=1, dtype=np.float64)


def middle(arrays: Sequence[Any], index: np.ndarray) -> np.ndarray:
    """A centre for the rows at `index` that no wild row can move. Sums about it lose few digits."""
    sample = side_by_side(arrays, index[:: 1 + len(index) // _ROWS_FOR_MIDDLE])
    return np.sort(sample, axis=0)[len(sample) // 2]


class Lookup:
    """The matrix `table[ids]`, without the memory for it."""

    def __init__(self, table: np.ndarray, ids: np.ndarray) -> None:
        self.table, self.ids, self.shape = table, ids, (len(ids), table.shape[1])

    def __getitem__(self, index: np.ndarray | slice) -> np.ndarray:
        return self.table[self.ids[index]]


class Rows:
    """Parts and wholes, read by sets of groups."""

    def __init__(self, parts: Sequence[Any], whole: Any, group: np.ndarray) -> None:
        self.parts, self.whole, self.group = list(parts), whole, group
        self.widths = [part.shape[1] for part in parts]
        self.columns = sum(self.widths) + whole.shape[1]

    def index(self, mask: np.ndarray) -> np.ndarray:
        """The rows of the groups in `mask`."""
        return np.flatnonzero(mask[self.group])

    def x(self, index: np.ndarray) -> np.ndarray:
        """The parts side by side, for the rows at `index`."""
        return side_by_side(self.parts, index)

    def without(self, part: int) -> "Rows":
        return Rows(self.parts[:part] + self.parts[part + 1 :], self.whole, self.group)


def fingerprints(arrays: Sequence[Any], index: np.ndarray) -> np.ndarray:
    """An integer for each row at `index`: equal for equal rows, almost surely for no others."""
    columns = sum(array.shape[1] for array in arrays)
    odd = np.random.default_rng(0).integers(1 << 62, size=columns, dtype=np.uint64) * np.uint64(2) + 1
    keys, step = [], max(1, _VALUES_IN_CACHE // columns)
    for start in range(0, len(index), step):
        rows = side_by_side(arrays, index[start : start + step]) + 0.0  # which turns -0 into 0
        bits = rows.view(np.uint64)
        bits ^= bits >> np.uint64(32)
        keys.append(np.einsum("ij,j->i", bits, odd))
    return np.concatenate(keys)


def compact(array: np.ndarray) -> Any:
    """The same points in fewer coordinates, if there are fewer distinct rows than columns.

    This is a shift and a rotation, so no ridge fit can tell. QR needs no threshold on small directions.
    """
    rows, columns = array.shape
    if rows * columns > 8 * VALUES_AT_ONCE:
        return array
    # A corner of the array can show that there are too many, which spares most codes a whole pass.
    corner = array[: 4 * columns + 512, :: 1 + columns // 16]
    if len(np.unique(fingerprints([corner], np.arange(len(corner))))) >= columns:
        return array
    _, first, ids = np.unique(fingerprints([array], np.arange(rows)), return_index=True, return_inverse=True)
    return array if len(first) >= columns else Lookup(narrow(side_by_side([array], first)), ids)


def narrow(table: np.ndarray) -> np.ndarray:
    """A table with no more columns than rows, and the same distances between its rows."""
    if len(table) >= table.shape[1]:
        return table
    triangle = np.asarray(np.linalg.qr((table - np.median(table, axis=0)).T, mode="r"))
    return np.ascontiguousarray(triangle.T)
