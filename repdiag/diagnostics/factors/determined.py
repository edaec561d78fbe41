"""What a set of trained cells says about other cells, if a code is a sum of one effect for each value.

Write a cell as a row of one-hots, one for each factor. It is *determined* if its row lies in the span of
the trained rows.

Cells are [cells, factors] integers: positions among each factor's values. `sizes` has each factor's number
of values. A trained cell that is listed twice counts once.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import lsqr

_DENSE_UP_TO = 500  # values of all factors together
_ZERO_EIGENVALUE = 1e-12  # as a share of the largest
_ZERO_EFFECT = 1e-7
_DRAWS = 2


def determined(trained: np.ndarray, cells: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Whether each cell's one-hot row lies in the span of the trained cells' rows.

    Args:
        trained: [t, k] the trained cells.
        cells: [m, k] the cells in question.
        sizes: [k] each factor's number of values.

    Returns:
        [m] booleans. A cell with a value that no trained cell has is never determined.

    Example:
        >>> import numpy as np
        >>> from repdiag.diagnostics.factors.determined import determined
        >>> trained = np.array([[0, 0], [0, 1], [1, 1], [2, 2]])
        >>> determined(trained, np.array([[1, 0], [2, 0]]), [3, 3]).tolist()
        [True, False]
    """
    if not len(trained):
        return np.zeros(len(cells), bool)
    if len(sizes) == 1:
        return np.isin(cells[:, 0], trained[:, 0])
    columns = value_columns(cells, sizes)
    if len(sizes) == 2:
        island = islands(trained, sizes)
        return island[columns[:, 0]] == island[columns[:, 1]]
    effects = _unseen_effects(trained, sizes)
    return (np.abs(effects[columns].sum(axis=1)) < _ZERO_EFFECT).all(axis=1)


def value_columns(cells: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """[m, k] where each cell's one-hot row has its ones."""
    return cells + np.cumsum([0, *sizes[:-1]])


def one_hots(cells: np.ndarray, sizes: Sequence[int]) -> sparse.csr_array:
    """[m, sum of sizes] each cell's row of one-hots."""
    columns = value_columns(cells, sizes)
    starts = np.arange(len(cells) + 1) * len(sizes)
    return sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), (len(cells), sum(sizes)))


def gram(cells: np.ndarray, sizes: Sequence[int], weights: np.ndarray | None = None) -> np.ndarray:
    """XᵀX for the cells' one-hot rows X: the number of cells that have each two values, or their weight."""
    columns, values = value_columns(cells, sizes), sum(sizes)
    pairs = columns[:, :, None] * values + columns[:, None, :]
    of_pairs = np.ones(pairs.size) if weights is None else weights.repeat(len(sizes) ** 2)
    return np.bincount(pairs.ravel(), of_pairs, values**2).reshape(values, values)


def islands(trained: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """For two factors, a label for each value: the same for those that a chain of trained cells joins."""
    left, right = value_columns(trained, sizes).T
    graph = sparse.coo_matrix((np.ones(len(trained)), (left, right)), shape=(sum(sizes),) * 2)
    return connected_components(graph, directed=False)[1]


def _unseen_effects(trained: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """[values, draws] random effects of the values that add up to zero in every trained cell.

    Training cannot tell them from no effect, so a cell is determined just if they add up to zero there too.
    """
    values = sum(sizes)
    draws = np.random.default_rng(0).standard_normal((values, _DRAWS))
    if values <= _DENSE_UP_TO:
        eigenvalues, directions = np.linalg.eigh(gram(trained, sizes))
        unseen = directions[:, eigenvalues < _ZERO_EIGENVALUE * eigenvalues[-1]]
        return unseen @ (unseen.T @ draws)
    design = one_hots(trained, sizes)
    for draw in draws.T:
        draw -= lsqr(design, design @ draw, atol=0, btol=0, conlim=0, iter_lim=50 * values)[0]
    return draws
