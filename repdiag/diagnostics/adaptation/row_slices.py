"""Work on the rows a slice at a time, so that no [candidates, rows] matrix is ever held whole."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from repdiag.diagnostics.threads import own_threads

_SCORES_AT_ONCE = 1 << 17
_FEWEST_ROWS = 64  # in a slice; with fewer, matrix products are slow
_LANES = 8  # fixed, so that sums are taken in the same order on any number of threads

Terms = Callable[[slice], Sequence[Any]]


def row_slices(rows: int, candidates: int) -> list[slice]:
    """Slices of the rows whose scores stay in the processor's cache."""
    step = max(_FEWEST_ROWS, _SCORES_AT_ONCE // candidates)
    return [slice(start, start + step) for start in range(0, rows, step)]


@contextlib.contextmanager
def summing_over(slices: Sequence[slice]) -> Iterator[Callable[[Terms], Sequence[Any]]]:
    """Gives a function that adds up some terms over the slices, on the threads that BLAS was given.

    BLAS itself keeps to one meanwhile. It divides such small products badly, and the softmax not at all.
    """
    lanes = [slices[start::_LANES] for start in range(min(_LANES, len(slices)))]
    with own_threads(len(lanes)) as threads, ThreadPoolExecutor(threads) as pool:

        def total(terms: Terms) -> Sequence[Any]:
            def of_lane(lane: Sequence[slice]) -> Sequence[Any]:
                return functools.reduce(_add, map(terms, lane))

            return functools.reduce(_add, pool.map(of_lane, lanes) if threads > 1 else map(of_lane, lanes))

        yield total


def _add(left: Sequence[Any], right: Sequence[Any]) -> Sequence[Any]:
    return [one + other for one, other in zip(left, right, strict=True)]
