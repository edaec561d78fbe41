"""The floor of HE: the part that is noise among the rows of a group.

It presumes that each group draws its noise afresh. If every combination has the same few wordings, their
effects cancel in each group's mean, and the floor would come out too high.
"""

from typing import Any

import numpy as np
from scipy.special import fdtr

from repdiag.diagnostics.rows import side_by_side

SAME_IN_EVERY_GROUP = (
    "There is no floor: the combinations' means vary less than noise in their rows would make them. If each "
    "has the same set of wordings, that is no noise: make the wording a part."
)
_PAIRS = 128
_BEYOND_CHANCE = 1e-4
_LEAST_RATIO = 0.5


def noise_direction(whole: Any, group: np.ndarray) -> np.ndarray:
    """[d] the direction in which the rows of an even-numbered group differ most. Zeros if none has two."""
    order = np.argsort(group, kind="stable")
    pairs = np.flatnonzero((np.diff(group[order]) == 0) & (group[order[1:]] % 2 == 0))
    if not len(pairs):
        return np.zeros(whole.shape[1])
    pairs = pairs[:: 1 + len(pairs) // _PAIRS]
    steps = side_by_side([whole], order[pairs + 1]) - side_by_side([whole], order[pairs])
    return np.linalg.eigh(steps @ steps.T)[1][:, -1] @ steps


def noise_cancels(residuals: np.ndarray, group: np.ndarray) -> bool:
    """Whether the groups' means vary far less than fresh noise would make them, by an F test.

    Args:
        residuals: [n] along `noise_direction`. The odd groups, which did not choose it, give its size.
        group: [n] each row's group.
    """
    numbers, index, sizes = np.unique(group, return_inverse=True, return_counts=True)
    means = np.bincount(index, residuals) / sizes
    freedom = (sizes - 1)[numbers % 2 == 1].sum()
    within = np.square(residuals - means[index])[group % 2 == 1].sum()
    if not within > 1e-12 * np.square(residuals).sum():
        return False
    ratio = np.mean(sizes * means**2) / (within / freedom)
    return bool(ratio < _LEAST_RATIO and fdtr(len(sizes), freedom, ratio) < _BEYOND_CHANCE)
