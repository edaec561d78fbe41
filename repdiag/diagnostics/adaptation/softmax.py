"""Softmax over the candidates, for [candidates, rows] scores."""

import numpy as np

_NEGLIGIBLE = -50.0  # below this, float32 products leave the normal range, where arithmetic is very slow


def softmax(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The softmax of each column, and its log-sum-exp. SciPy's would exponentiate twice for the two."""
    highest = scores.max(axis=0)
    shares = scores - highest
    np.maximum(shares, _NEGLIGIBLE, out=shares)
    np.exp(shares, out=shares)
    totals = shares.sum(axis=0)
    shares /= totals
    return shares, highest + np.log(totals)
