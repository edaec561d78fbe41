"""Large products and decompositions, on a GPU where one has been chosen. NumPy arrays go in and come out.

The work grows with the cube of a matrix's side and the copying with its square, so each operation copies
what it needs. On the device, everything is in float64.
"""

import functools
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from repdiag.core.arrays import ArrayLike, is_tensor
from repdiag.core.context import setting
from repdiag.core.errors import InputError

LARGE = 512  # a system with more unknowns than this is worth a method of its own
LEAST_WORK = 1 << 28  # multiplications; fewer are done before a copy would be
_BLOCK = 128
_THINNEST = 256  # a product with a shorter side is mostly copying
# A full card is an OutOfMemoryError from torch's allocator, but a plain RuntimeError from CUDA's libraries.
_DEVICE_IS_FULL = re.compile("out of memory|STATUS_ALLOC_FAILED|cusolverDnCreate")

Solver = Callable[[np.ndarray], np.ndarray]

_DEVICE: ContextVar[Any] = ContextVar("device", default=None)


def computing_on(device: Any) -> AbstractContextManager[Any]:
    """device: from `choose_device`."""
    return setting(_DEVICE, device)


def choose_device(device: Any, *codes: ArrayLike) -> Any:
    """The torch device that a user's `device` names, or None for NumPy on the CPU.

    By default it is the GPU of the first of `codes`, or of the lists among them, that is on one. Failing
    that, it is the device of the work that this is part of.
    """
    if device is None:
        given = (item for value in codes for item in (value if isinstance(value, list | tuple) else [value]))
        return next((item.device for item in given if is_tensor(item) and item.is_cuda), _DEVICE.get())
    kind, colon, number = str(device).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not number.isdecimal()):
        raise InputError(
            f"device must be 'cpu', 'cuda' or one such as 'cuda:1', but is {device!r}. The fits need "
            "float64, which MPS lacks."
        )
    if kind == "cpu":
        return None
    import torch

    if int(number or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"device is {device!r}, but torch finds {count} CUDA devices. Pass device='cpu'.")
    return torch.device(str(device))


def on_device() -> bool:
    return _DEVICE.get() is not None


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The product of two matrices."""
    work = a.size * b.shape[1] if min(*a.shape, b.shape[1]) >= _THINNEST else 0
    product = _offload(
        work, lambda torch: _fetch(torch.linalg.matmul(_send(a), _send(b)), np.result_type(a, b))
    )
    return a @ b if product is None else product


def eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A symmetric matrix's eigenvalues, smallest first, and its eigenvectors as columns."""

    def on_the_device(torch: Any) -> list[np.ndarray]:
        return [_fetch(tensor, matrix.dtype) for tensor in torch.linalg.eigh(_send(matrix))]

    decomposition = _offload(len(matrix) ** 3, on_the_device)
    if decomposition is None and matrix.dtype == np.float32:  # NumPy would work in float64, at half the speed
        decomposition = scipy.linalg.eigh(matrix, driver="evd", check_finite=False)
    values, vectors = np.linalg.eigh(matrix) if decomposition is None else decomposition
    return values, vectors


def eigvalsh(matrix: np.ndarray) -> np.ndarray:
    """A symmetric matrix's eigenvalues, smallest first."""
    values = _offload(
        len(matrix) ** 3, lambda torch: _fetch(torch.linalg.eigvalsh(_send(matrix)), matrix.dtype)
    )
    return np.linalg.eigvalsh(matrix) if values is None else values


def solver(gram: np.ndarray, shift: float, dtype: DTypeLike) -> Solver:
    """Multiplies matrices by (gram + shift I)⁻¹ in `dtype`, from a Cholesky factor."""
    cpu_solver = _blocked_solver if len(gram) > LARGE else _lapack_solver
    work = len(gram) ** 3
    lower = _offload(work, lambda torch: torch.linalg.cholesky(_send(_shifted(gram, shift, np.float64))))
    if lower is None:
        return cpu_solver(gram, shift, dtype)
    on_the_cpu = functools.cache(lambda: cpu_solver(gram, shift, dtype))

    def solve(target: np.ndarray) -> np.ndarray:
        solution = _offload(work, lambda _: _fetch(_send(target).cholesky_solve(lower), dtype))
        return on_the_cpu()(target) if solution is None else solution

    return solve


def _shifted(gram: np.ndarray, shift: float, dtype: DTypeLike) -> np.ndarray:
    shifted = gram.astype(dtype, order="C")
    shifted.ravel()[:: len(gram) + 1] += shift
    return shifted


def _lapack_solver(gram: np.ndarray, shift: float, dtype: DTypeLike) -> Solver:
    """For small matrices, on which the checks in SciPy's cho_factor and cho_solve outlast the work."""
    matrix = _shifted(gram, shift, dtype)
    potrf, potrs = scipy.linalg.get_lapack_funcs(("potrf", "potrs"), [matrix])
    factor, failed = potrf(matrix.T, lower=True, overwrite_a=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    return lambda target: potrs(factor, target, lower=True)[0]


def _blocked_solver(gram: np.ndarray, shift: float, dtype: DTypeLike) -> Solver:
    """The same from NumPy's products. SciPy's solver is slower, and stops all other threads while it runs.

    Each block on the factor's diagonal is stored as its inverse.
    """
    lower = np.empty(gram.shape, dtype)
    potrf, trtri = scipy.linalg.get_lapack_funcs(("potrf", "trtri"), [lower])
    side = _BLOCK if len(gram) > 16 * _BLOCK else _BLOCK // 2
    blocks = [(start, min(start + side, len(gram))) for start in range(0, len(gram), side)]
    for i, j in blocks:
        panel = gram[i:, i:j].astype(dtype, order="C")
        panel -= lower[i:, :i] @ lower[i:j, :i].T
        corner, failed = potrf(panel[: j - i] + shift * np.eye(j - i), lower=True)
        if failed:
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        lower[i:j, i:j] = trtri(corner, lower=True)[0]
        np.matmul(panel[j - i :], lower[i:j, i:j].T, out=lower[j:, i:j])

    def solve(target: np.ndarray) -> np.ndarray:
        x = np.empty(target.shape, dtype)
        for i, j in blocks:
            x[i:j] = lower[i:j, i:j] @ (target[i:j] - lower[i:j, :i] @ x[:i])
        for i, j in reversed(blocks):
            x[i:j] = lower[i:j, i:j].T @ (x[i:j] - lower[j:, i:j].T @ x[j:])
        return x

    return solve


def _offload(work: int, compute: Callable[[Any], Any]) -> Any:
    """`compute(torch)`; or None where the work is left to the CPU, as when the model fills the device."""
    if not on_device() or work < LEAST_WORK:
        return None
    import torch

    try:
        return compute(torch)
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or _DEVICE_IS_FULL.search(str(error)):
            return None
        raise


def _send(array: np.ndarray) -> Any:
    import torch

    return torch.tensor(array, device=_DEVICE.get()).double()


def _fetch(tensor: Any, dtype: DTypeLike) -> np.ndarray:
    return tensor.cpu().numpy().astype(dtype, copy=False)
