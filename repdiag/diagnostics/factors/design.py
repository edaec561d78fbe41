"""Choose cells one at a time, each to lower the targets' summed leverage most (greedy A-optimal design)."""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy.linalg
from scipy import sparse

from repdiag.diagnostics.factors.determined import RIDGE, value_columns
from repdiag.diagnostics.rows import batches

PAIR_SCALE = 0.7
_TIED = 1e-7  # as a share of the best gain
_DIRECT_UP_TO = 1000  # columns
_COLUMNS_AT_ONCE = 256


def design_rows(cells: np.ndarray, sizes: Sequence[int]) -> sparse.csr_array:
    """A row for each cell: its one-hots and, with three factors or more, one for each pair of its values.

    A value or pair that none of the cells has gets no column.
    """
    terms, term_sizes, scales = list(cells.T), list(sizes), [1.0] * len(sizes)
    if len(sizes) >= 3:
        for first, second in itertools.combinations(range(len(sizes)), 2):
            terms.append(cells[:, first] * sizes[second] + cells[:, second])
            term_sizes.append(sizes[first] * sizes[second])
            scales.append(PAIR_SCALE)
    used, columns = np.unique(value_columns(np.stack(terms, axis=1), term_sizes).ravel(), return_inverse=True)
    starts = np.arange(len(cells) + 1) * len(terms)
    return sparse.csr_array((np.tile(scales, len(cells)), columns, starts), (len(cells), len(used)))


class Covariance:
    """C = (XᵀX + 0.1 I)⁻¹ for the trained rows X, so that a row x has the leverage x C xᵀ."""

    def __init__(self, trained: sparse.csr_array) -> None:
        lower = _cholesky(trained.T @ trained)
        self.matrix = scipy.linalg.lapack.dpotri(lower, lower=True, overwrite_c=True)[0].T
        self.matrix += np.triu(self.matrix, 1).T  # LAPACK fills in one triangle

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.matrix @ vector

    def leverages(self, rows: sparse.csr_array) -> np.ndarray:
        """x C xᵀ for each row."""
        return _quadratic(rows, self.matrix)

    def reaches(self, rows: sparse.csr_array, target_gram: sparse.csr_array) -> np.ndarray:
        """Each row's summed squared covariance with the targets: x C M C xᵀ, with M = TᵀT for their rows."""
        upper = np.zeros_like(self.matrix)  # the upper triangle of C M C
        for start in range(0, len(upper), _COLUMNS_AT_ONCE):
            end = start + _COLUMNS_AT_ONCE
            upper[:end, start:end] = self.matrix[:end] @ (target_gram @ self.matrix[:, start:end])
        return _quadratic(rows, upper)


class WideCovariance:
    """The same where X has more columns than rows. By Woodbury's identity, C = (I − F Fᵀ) / 0.1."""

    def __init__(self, trained: sparse.csr_array) -> None:
        lower = _cholesky(trained @ trained.T)
        self.factor = trained.T @ scipy.linalg.lapack.dtrtri(lower, lower=True, overwrite_c=True)[0].T

    def times(self, vector: np.ndarray) -> np.ndarray:
        return (vector - self.factor @ (vector @ self.factor)) / RIDGE

    def leverages(self, rows: sparse.csr_array) -> np.ndarray:
        lengths = rows.multiply(rows).sum(axis=1)
        return (lengths - _row_products(rows, self.factor, self.factor)) / RIDGE

    def reaches(self, rows: sparse.csr_array, target_gram: sparse.csr_array) -> np.ndarray:
        weighted = target_gram @ self.factor
        partner = self.factor @ (self.factor.T @ weighted)
        partner -= 2 * weighted
        return (_quadratic(rows, target_gram) + _row_products(rows, self.factor, partner)) / RIDGE**2


def choose(
    trained: sparse.csr_array,
    candidates: sparse.csr_array,
    targets: sparse.csr_array,
    count: int,
    rng: np.random.Generator,
) -> tuple[list[int], list[float]]:
    """The numbers of `count` candidates, and the targets' mean leverage at the start and after each.

    Adding the row x takes u uᵀ from C, where u = C xᵀ / √(1 + x C xᵀ). So it lowers the summed leverage by
    its reach over 1 + its leverage, and every candidate's two figures follow from that one vector.
    """
    is_wide = trained.shape[1] > max(trained.shape[0], _DIRECT_UP_TO)
    covariance = WideCovariance(trained) if is_wide else Covariance(trained)
    target_gram = sparse.csr_array(targets.T @ targets)
    target_gram.sum_duplicates()  # sorts the indices, so that each look-up is a binary search
    leverages = covariance.leverages(candidates)
    reaches = covariance.reaches(candidates, target_gram)
    mean_leverages = [float(covariance.leverages(targets).mean())]
    taken = np.zeros((count, trained.shape[1]))  # the u of each step so far

    def current_times(vector: np.ndarray) -> np.ndarray:
        return covariance.times(vector) - (taken @ vector) @ taken

    chosen: list[int] = []
    for step in range(count):
        gains = np.maximum(reaches / (1 + leverages), 0)
        gains[chosen] = -1
        best = int(rng.choice(np.flatnonzero(gains >= (1 - _TIED) * gains.max())))
        chosen.append(best)

        direction = current_times(candidates[[best]].toarray()[0]) / np.sqrt(1 + leverages[best])
        on_targets = target_gram @ direction
        gain = float(direction @ on_targets)
        overlaps = candidates @ direction
        reaches += overlaps * (gain * overlaps - 2 * (candidates @ current_times(on_targets)))
        leverages -= overlaps**2
        taken[step] = direction
        mean_leverages.append(mean_leverages[-1] - gain / targets.shape[0])
    return chosen, mean_leverages


def _cholesky(gram: sparse.csr_array) -> np.ndarray:
    """The lower triangular L with L Lᵀ = gram + 0.1 I."""
    ridged = gram.toarray(order="F")
    ridged[np.diag_indices_from(ridged)] += RIDGE
    return scipy.linalg.cholesky(ridged, lower=True, overwrite_a=True)


def _row_products(rows: sparse.csr_array, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(x left) · (x right) for each row x."""
    products = np.empty(rows.shape[0])
    for batch in batches(np.arange(rows.shape[0]), 16 * left.shape[1]):
        block = rows[batch]
        projected = block @ left
        products[batch] = np.einsum("ij,ij->i", projected, projected if right is left else block @ right)
    return products


def _quadratic(rows: sparse.csr_array, matrix: sparse.csr_array | np.ndarray) -> np.ndarray:
    """x matrix xᵀ for each row x of `design_rows`. Only the symmetric matrix's upper triangle is read."""
    columns, scales = rows.indices.reshape(rows.shape[0], -1).T, rows.data.reshape(rows.shape[0], -1).T
    total = np.zeros(rows.shape[0])
    for i, j in itertools.combinations_with_replacement(range(len(columns)), 2):
        entries = np.asarray(matrix[columns[i], columns[j]]).ravel()
        total += (1 if i == j else 2) * scales[i] * scales[j] * entries
    return total
