"""Softmax over the candidates, for [candidates, rows] scores that are worked on a few rows at a time."""

from collections.abc import Iterator

import numpy as np

_SCORES_AT_ONCE = 1 << 17
_NEGLIGIBLE = -50.0  # below this, float32 products leave the normal range, where arithmetic is very slow


def row_slices(rows: int, candidates: int) -> Iterator[slice]:
    """Slices of the rows whose scores stay in the processor's cache."""
    step = max(512, _SCORES_AT_ONCE // candidates)
    for start in range(0, rows, step):
        yield slice(start, start + step)


def softmax(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The softmax of each column, and its log-sum-exp. SciPy's would exponentiate twice for the two."""
    highest = scores.max(axis=0)
    shares = scores - highest
    np.maximum(shares, _NEGLIGIBLE, out=shares)
    np.exp(shares, out=shares)
    totals = shares.sum(axis=0)
    shares /= totals
    return shares, highest + np.log(totals)
