"""What a set of trained cells says about other cells, if a code is a sum of one effect for each value.

Write a cell as a row of one-hots, one for each factor. It is *determined* if its row lies in the span of
the trained rows, and its *leverage* says how loosely.

Cells are [cells, factors] integers: positions among each factor's values. `sizes` has each factor's number
of values. A trained cell that is listed twice counts once.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import lsqr

RIDGE = 0.1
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


def leverage(trained: np.ndarray, cells: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """How loosely the trained cells determine each cell: x (XᵀX + 0.1 I)⁻¹ xᵀ, for one-hot rows x and X.

    It is the variance of an additive prediction for the cell, in units of one trained cell's noise. The
    cost is cubic in the number of values, not counting those of the factor that has most.

    Args:
        trained: [t, k] the trained cells.
        cells: [m, k] the cells in question.
        sizes: [k] each factor's number of values.

    Returns:
        [m] floats: under 1 for a trained cell, and at most 10 k.

    Example:
        >>> import numpy as np
        >>> from repdiag.diagnostics.factors.determined import leverage
        >>> trained = np.array([[0, 0], [0, 1], [1, 1], [2, 2]])
        >>> leverage(trained, np.array([[1, 0], [2, 0]]), [3, 3]).round(1).tolist()
        [2.6, 8.5]
    """
    design = one_hots(np.unique(trained, axis=0), sizes).tocsc()
    columns = value_columns(cells, sizes)

    # A factor's own block of XᵀX is diagonal, so the largest factor is eliminated without an inverse.
    largest = int(np.argmax(sizes))
    in_largest = np.repeat(np.arange(len(sizes)), sizes) == largest
    large, rest = design[:, in_largest], design[:, ~in_largest]
    counts = large.sum(axis=0) + RIDGE
    shared = large.T @ rest
    partners = sparse.csr_array(shared.multiply(1 / counts[:, None]))
    complement = (rest.T @ rest - shared.T @ partners).toarray() + RIDGE * np.eye(rest.shape[1])
    inverse = np.linalg.inv(complement)
    through = partners @ inverse

    value = cells[:, largest]
    others = (np.cumsum(~in_largest) - 1)[np.delete(columns, largest, axis=1)]
    total = (1 / counts + partners.multiply(through).sum(axis=1))[value]
    for column in others.T:
        total += inverse[column[:, None], others].sum(axis=1) - 2 * through[value, column]
    return total


def value_columns(cells: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """[m, k] where each cell's one-hot row has its ones."""
    return cells + np.cumsum([0, *sizes[:-1]])


def one_hots(cells: np.ndarray, sizes: Sequence[int]) -> sparse.csr_array:
    """[m, sum of sizes] each cell's row of one-hots."""
    columns = value_columns(cells, sizes)
    starts = np.arange(len(cells) + 1) * len(sizes)
    return sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), (len(cells), sum(sizes)))


def gram(cells: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """XᵀX for the cells' one-hot rows X: how many of the cells have each two values."""
    columns, values = value_columns(cells, sizes), sum(sizes)
    pairs = columns[:, :, None] * values + columns[:, None, :]
    return np.bincount(pairs.ravel(), minlength=values**2).reshape(values, values).astype(float)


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
