"""Turn whatever users pass (NumPy, torch on any device, frames, sparse, lists) into checked NumPy arrays."""

import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from repdiag.core.errors import InputError, NotFinite

ArrayLike = Any
_CHECKED_AT_ONCE = 1 << 22  # values, so that no large copy is made
_MOST_PARTS = 256  # a longer list holds rows


def is_tensor(value: object) -> bool:
    """Whether `value` is a torch tensor, found without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_pandas(value: Any) -> Any:
    """A polars or Arrow frame or column as the pandas one. Anything else is returned as it is."""
    if type(value).__module__.partition(".")[0] not in ("polars", "pyarrow"):
        return value
    import narwhals
    import pandas as pd

    def converted(column: Any) -> pd.Series:
        # NumPy would make floats of the integers beside a missing value, and large ones would merge
        as_objects = column.dtype.is_nested() or (column.null_count() and not column.dtype.is_float())
        values = pd.Series(column.to_list(), dtype=object) if as_objects else pd.Series(column.to_numpy())
        if column.dtype in (narwhals.Categorical, narwhals.Enum):
            values = values.astype("category")
        return values.rename(column.name or None)

    frame = narwhals.from_native(value, allow_series=True, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, narwhals.DataFrame):
        return pd.DataFrame({name: converted(frame[name]) for name in frame.columns})
    if isinstance(frame, narwhals.Series):
        return converted(frame)
    return value.to_pandas() if hasattr(value, "to_pandas") else value  # Arrow's arrays and record batches


def to_numpy(value: ArrayLike, name: str, *, objects: bool = False) -> np.ndarray:
    """`value` as a dense NumPy array, if possible without a copy.

    Floats that NumPy lacks become float32, and long doubles, which LAPACK and files lack, become float64.
    objects: keep the type of each value in a list. NumPy would make text of the 3 in ("red", 3), and of NaN.
    """
    if is_tensor(value):
        return _tensor_to_numpy(value, name)
    value = as_pandas(value)
    if np.ma.isMaskedArray(value) and (masked := np.count_nonzero(value.mask)):
        raise InputError(f"{name} has {masked} masked values. Fill them in, or drop those rows.")

    dtype = None
    if isinstance(value, list | tuple):
        if all(hasattr(row, "ndim") for row in value):
            value = [to_numpy(row, name) for row in value]
        elif objects:
            dtype = object
    is_sparse = hasattr(value, "toarray")
    try:
        array = value.toarray() if is_sparse else np.asarray(value, dtype)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from error

    if array.dtype.kind == "T":  # NumPy's variable-width text
        return array.astype(object)
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.type is np.longdouble:
        return array.astype(np.float64)
    return array


def _tensor_to_numpy(tensor: Any, name: str) -> np.ndarray:
    if tensor.is_nested or hasattr(tensor, "get_mask"):
        raise InputError(f"{name} is a nested or masked tensor. Pool it, or pass a plain one.")
    tensor = tensor.detach().cpu().to_dense()  # on the CPU before any cast: MPS has no float64
    numpy_has_type = str(tensor.dtype) in ("torch.float16", "torch.float32", "torch.float64")
    if tensor.is_floating_point() and not numpy_has_type:
        tensor = tensor.float()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    return tensor.numpy()


def _unboxed(value: ArrayLike, name: str) -> np.ndarray:
    """`to_numpy`, also for numbers held as objects: nullable or mixed columns, or a column of vectors."""
    value = as_pandas(value)
    array = to_numpy(value, name)
    if array.dtype.kind != "O" or array.size == 0 or array.ndim == 0:
        return array
    if array.ndim == 2 and hasattr(value, "iloc"):  # by column, which keeps their float type
        return np.column_stack([_unboxed(column, name) for _, column in value.items()])
    import pandas as pd

    return to_numpy(np.where(pd.isna(array), np.nan, array).tolist(), name)


def resolution(value: ArrayLike) -> float:
    """The relative spacing of `value`'s own float type; 0 for exact types. Ask before converting."""
    if isinstance(value, list | tuple) and is_tensor(value[0]):
        value = value[0]
    if is_tensor(value):
        return float(sys.modules["torch"].finfo(value.dtype).eps) if value.is_floating_point() else 0.0
    if str(getattr(value, "dtype", "")) == "bfloat16":
        return 2.0**-7
    dtype = _unboxed(value, "codes").dtype
    return float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0


def as_numbers(value: ArrayLike, name: str) -> np.ndarray:
    """A non-empty array of finite real numbers, in its own dtype. A memory map stays on disk."""
    array = _unboxed(value, name)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, but its type is {array.dtype}.")
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{name} must have rows and values, but its shape is {array.shape}.")
    blocks = np.array_split(array, 1 + array.size // _CHECKED_AT_ONCE) if array.dtype.kind == "f" else []
    bad = sum(block.size - np.count_nonzero(np.isfinite(block)) for block in blocks)
    if bad:
        raise NotFinite(
            f"{name} (shape {array.shape}) has {bad} NaN or infinite values. "
            "Drop those rows or fix what produced them."
        )
    return array


def as_matrix(value: ArrayLike, name: str) -> np.ndarray:
    """`as_numbers`, as [rows, columns]: a vector becomes one column, and further axes are flattened."""
    array = as_numbers(value, name)
    return array.reshape(len(array), -1)


def as_parts(parts: Sequence[ArrayLike], name: str) -> list[np.ndarray]:
    """A matrix for each part, all with the same number of rows."""
    if not isinstance(parts, list | tuple) or not parts:
        shape = f" of shape {tuple(parts.shape)}" if hasattr(parts, "shape") else ""
        found = "empty" if isinstance(parts, list | tuple) else type(parts).__name__ + shape
        raise InputError(f"{name} must be a list with one [n, d] array for each part, but is {found}.")
    matrices = {f"{name}[{k}]": as_matrix(part, f"{name}[{k}]") for k, part in enumerate(parts)}
    same_rows(matrices)
    return list(matrices.values())


def same_rows(arrays: Mapping[str, Sized]) -> int:
    """The row count that the named arrays share, or an error that gives each one's."""
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        sizes = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise InputError(f"Row counts must be equal, but {sizes}.")
    return next(iter(counts.values()))


def require_same_order(**arguments: Any) -> None:
    """Raise InputError if pandas objects among the arguments label the same rows, but at different positions.

    Either the labels or the positions may be right: a new table of codes is numbered from 0 in any case.
    """
    indexes = itertools.chain.from_iterable(_indexes(value, name) for name, value in arguments.items())
    for (name, index), (other_name, other) in itertools.combinations(indexes, 2):
        if len(index) != len(other) or index.equals(other):
            continue
        shared = index.isin(other) & other.isin(index)
        # 0, 1, 2, ... may be mere positions, which overlap the index of any filtered table by accident.
        numbered = any(list(labels) == list(range(len(labels))) for labels in (index, other))
        if shared.all() or (index.isin(other).any() and not numbered):
            raise InputError(
                f"The indexes of {name} and {other_name} put the same rows at different positions. Reorder "
                "one with .loc, or pass .to_numpy() if the order is right."
            )


def _indexes(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The index of each pandas object in `value`, with how to name that object in a message."""
    if hasattr(value, "iloc"):
        yield name, value.index.to_flat_index()
        return
    if isinstance(value, list | tuple) and len(value) <= _MOST_PARTS:
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, item in value.items():
            if not np.isscalar(item):
                yield from _indexes(item, f"{name}[{key!r}]")
