"""Turn whatever users pass (NumPy, torch on any device, lists) into checked NumPy arrays."""

import sys
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from repdiag.core.errors import InputError

ArrayLike = Any
_CHECKED_AT_ONCE = 1 << 22


def is_tensor(value: object) -> bool:
    """Whether `value` is a torch tensor, found without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(value: ArrayLike, name: str) -> np.ndarray:
    """`value` as a NumPy array, without a copy where possible. Floats that NumPy lacks become float32."""
    if is_tensor(value):
        tensor = value.detach().cpu()  # before any cast: MPS has no float64
        if tensor.is_floating_point() and str(tensor.dtype)[6:] not in ("float16", "float32", "float64"):
            tensor = tensor.float()
        return tensor.numpy()
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from error
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def resolution(value: ArrayLike) -> float:
    """The relative spacing of `value`'s own float type; 0 for exact types. Ask before converting."""
    if is_tensor(value):
        return float(sys.modules["torch"].finfo(value.dtype).eps) if value.is_floating_point() else 0.0
    dtype = np.asarray(value).dtype
    if dtype.name == "bfloat16":
        return 2.0**-7
    return float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0


def as_numbers(value: ArrayLike, name: str) -> np.ndarray:
    """A non-empty array of finite real numbers, in its own dtype. A memory map stays on disk."""
    array = to_numpy(value, name)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, but its type is {array.dtype}.")
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{name} must have rows and values, but its shape is {array.shape}.")
    if array.dtype.kind == "f":
        rows = max(1, _CHECKED_AT_ONCE // array[0].size)
        blocks = (array[start : start + rows] for start in range(0, len(array), rows))
        if bad := sum(block.size - np.count_nonzero(np.isfinite(block)) for block in blocks):
            raise InputError(
                f"{name} (shape {array.shape}) has {bad} NaN or infinite values. "
                "Drop those rows or fix what produced them."
            )
    return array


def as_matrix(value: ArrayLike, name: str) -> np.ndarray:
    """`as_numbers`, as [rows, columns]: a vector becomes one column, and further axes are flattened."""
    array = as_numbers(value, name)
    return array.reshape(len(array), -1)


def same_rows(arrays: Mapping[str, Sized]) -> int:
    """The row count that the named arrays share, or an error that gives each one's."""
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        sizes = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise InputError(f"Row counts must be equal, but {sizes}.")
    return next(iter(counts.values()))
