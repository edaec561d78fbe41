"""Work on [candidates, rows] scores a slice of the rows at a time, so that they are never held whole."""

import numpy as np

_SCORES_AT_ONCE = 1 << 17
NEGLIGIBLE = -50.0  # below this, float32 products leave the normal range, where arithmetic is very slow


def row_slices(rows: int, candidates: int, fewest: int = 128) -> list[slice]:
    """Slices of the rows whose scores stay in the processor's cache. With too few, products are slow."""
    step = max(fewest, _SCORES_AT_ONCE // candidates)
    return [slice(start, start + step) for start in range(0, rows, step)]


def softmax(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The softmax of each column, and its log-sum-exp. SciPy's would exponentiate twice for the two."""
    highest = scores.max(axis=0)
    shares = scores - highest
    shares.clip(NEGLIGIBLE, 0, out=shares)  # with both bounds, three times as fast as with one
    np.exp(shares, out=shares)
    totals = shares.sum(axis=0)
    shares /= totals
    return shares, highest + np.log(totals)
