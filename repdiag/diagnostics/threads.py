"""Use the threads that BLAS has been given, and no more, in the way that suits the size of the work."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS before the controller lists the libraries)
from threadpoolctl import ThreadpoolController

from repdiag.core.progress import counted, showing_progress
from repdiag.diagnostics.linalg import on_device

SMALL = 1 << 21
WIDE = 4096
_MOST_WORKERS = 8

Item = TypeVar("Item")
Output = TypeVar("Output")


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def threads_for(values: int) -> contextlib.AbstractContextManager[Any]:
    """A context for work on this many values. For few, waking other threads costs more than they save."""
    return _blas().limit(limits=1) if values <= SMALL else contextlib.nullcontext()


def each(function: Callable[[Item], Output], items: Sequence[Item], columns: int) -> list[Output]:
    """`function` of each item, one item to a thread where that beats BLAS's own threading.

    It does for matrices of some hundreds of `columns`, whose eigendecomposition hardly divides.
    """
    threads = 1 if len(items) < 2 or columns > WIDE or on_device() else min(_thread_counts(), default=1)
    if not 1 < threads <= _MOST_WORKERS:
        return list(counted(map(function, items)))

    def quietly(item: Item) -> Output:
        with showing_progress(False):  # the caller's line counts the items
            return function(item)

    with mapping_over(items) as mapped:
        return list(counted(mapped(quietly)))


@contextlib.contextmanager
def mapping_over(items: Sequence[Any]) -> Iterator[Callable[[Callable[[Any], Any]], Iterator[Any]]]:
    """Gives `mapped(function)`: its result for each item in order, on the threads that BLAS was given.

    BLAS itself keeps to one meanwhile. It divides small products badly, and a softmax not at all.
    """
    with own_threads(min(len(items) or 1, _MOST_WORKERS)) as threads, ThreadPoolExecutor(threads) as pool:
        yield lambda function: pool.map(function, items) if threads > 1 else map(function, items)


@contextlib.contextmanager
def own_threads(most: int) -> Iterator[int]:
    """Keep BLAS to one thread, and give the number that it had, up to `most`, for the caller to use."""
    threads = min([most, *_thread_counts()])
    with _blas().limit(limits=1):
        yield threads


def _thread_counts() -> list[int]:
    return [library.num_threads for library in _blas().lib_controllers]
