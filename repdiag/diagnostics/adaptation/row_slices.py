"""Work on [candidates, rows] scores a slice of the rows at a time, so that they are never held whole."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from repdiag.diagnostics.threads import own_threads

_SCORES_AT_ONCE = 1 << 17
_MOST_THREADS = 8
NEGLIGIBLE = -50.0  # below this, float32 products leave the normal range, where arithmetic is very slow


def row_slices(rows: int, candidates: int, fewest: int = 128) -> list[slice]:
    """Slices of the rows whose scores stay in the processor's cache. With too few, products are slow."""
    step = max(fewest, _SCORES_AT_ONCE // candidates)
    return [slice(start, start + step) for start in range(0, rows, step)]


def softmax(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The softmax of each column, and its log-sum-exp. SciPy's would exponentiate twice for the two."""
    highest = scores.max(axis=0)
    shares = scores - highest
    np.maximum(shares, NEGLIGIBLE, out=shares)
    np.exp(shares, out=shares)
    totals = shares.sum(axis=0)
    shares /= totals
    return shares, highest + np.log(totals)


@contextlib.contextmanager
def mapping_over(pieces: Sequence[Any]) -> Iterator[Callable[[Callable[[Any], Any]], Iterator[Any]]]:
    """Gives `each(function)`: its result for each of the pieces in order, on the threads that BLAS was given.

    BLAS itself keeps to one meanwhile. It divides such small products badly, and the softmax not at all.
    """
    with own_threads(min(len(pieces) or 1, _MOST_THREADS)) as threads, ThreadPoolExecutor(threads) as pool:
        yield lambda function: pool.map(function, pieces) if threads > 1 else map(function, pieces)
