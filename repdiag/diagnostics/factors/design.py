"""Leverage, and the choice of cells that lowers it most (greedy A-optimal design).

Write the trained cells as the rows of X, and let C = (XᵀX + 0.1 I)⁻¹. The *leverage* of a cell with the row x
is x C xᵀ: the variance of an additive prediction for it, in units of one trained cell's noise.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import linalg, sparse

from repdiag.core.progress import counted
from repdiag.diagnostics.factors.determined import value_columns

RIDGE = 0.1
PAIR_SCALE = 0.7
_TIED = 1e-7  # as a share of the best gain
_DENSE_UP_TO = 4  # entries of C for each entry of the candidates. Up to there, writing C out is quickest
_ROWS_AT_ONCE, _COLUMNS_AT_ONCE = 512, 128  # so that their products stay in the processor's cache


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
    """C as D + U K Uᵀ, where D is diagonal, U is sparse, and K is the inverse of a smaller matrix.

    Every row of X has one entry in each of some terms, such as a factor. No two columns of a term meet, so
    those of the largest term can be eliminated. If X has fewer rows than that leaves, K is by Woodbury's
    identity instead.
    """

    def __init__(self, trained: sparse.csr_array) -> None:
        rows, columns = trained.shape
        is_kept = np.zeros(columns, bool)
        for term in sorted(map(np.unique, trained.indices.reshape(rows or 1, -1).T), key=len)[:-1]:
            is_kept[term] = True
        if rows < is_kept.sum():
            self.diagonal = np.full(columns, 1 / RIDGE)
            self.outer = sparse.csc_array(trained.T)
            self.inner = _inverse(trained @ trained.T) / -RIDGE
        else:
            gram = trained.T @ trained
            self.diagonal = ~is_kept / (gram.diagonal() + RIDGE)
            kept = sparse.eye_array(columns, format="csc")[:, is_kept]
            self.outer = sparse.csc_array(kept - sparse.diags_array(self.diagonal) @ gram @ kept)
            self.inner = _inverse(kept.T @ gram @ self.outer)  # of the Schur complement

    def times(self, columns: np.ndarray) -> np.ndarray:
        """C times a vector or a matrix."""
        return (self.diagonal * columns.T).T + self.outer @ (self.inner @ (self.outer.T @ columns))

    def leverages(self, rows: sparse.csr_array) -> np.ndarray:
        """x C xᵀ for each row: under 1 for a trained cell, and at most 10 for each of its terms."""
        leverages, pieces = rows.power(2) @ self.diagonal, _pieces(rows)
        for band in _bands(len(self.inner)):
            product = self.outer @ self.inner[:, band]
            leverages += _row_products(pieces, product, self.outer[:, band].toarray())[0]
        return leverages

    def reaches(self, rows: sparse.csr_array, gram: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, float]:
        """Each row's leverage and its *reach*, and the summed leverage of targets T, where M = `gram` = TᵀT.

        The reach is the summed squared covariance with the targets: x C M C xᵀ, or
        x D M D xᵀ + (x U K) · (x U K UᵀM U + 2 x D M U).
        """
        if len(self.diagonal) ** 2 <= _DENSE_UP_TO * rows.nnz:
            matrix = np.diag(self.diagonal)
            for band in _bands(len(matrix)):
                matrix[band] += self.outer[band] @ self.inner @ self.outer.T
            leverages, of_targets = _quadratic(rows, matrix), gram.multiply(matrix).sum()
            for band in _bands(len(matrix)):  # C becomes C M C, without a second matrix
                matrix[:, band] = self.times(gram @ matrix[:, band])
            return leverages, _quadratic(rows, matrix), float(of_targets)
        pieces = _pieces(rows)
        gram.sum_duplicates()  # sorts the indices, so that each look-up is a binary search
        figures = np.stack([rows.power(2) @ self.diagonal, _quadratic(rows, gram, self.diagonal)])
        of_targets = self.diagonal @ gram.diagonal()
        for band in _bands(len(self.inner)):
            outer, product = self.outer[:, band], self.outer @ self.inner[:, band]
            weighted = (outer.T @ gram).toarray().T  # M U
            partner = self.times(weighted) + self.diagonal[:, None] * weighted
            figures += _row_products(pieces, product, outer.toarray(), partner)
            of_targets += (product * weighted).sum()
        return figures[0], figures[1], float(of_targets)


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
    covariance = Covariance(trained)
    target_gram = sparse.csr_array(targets.T @ targets)
    leverages, reaches, of_targets = covariance.reaches(candidates, target_gram)
    mean_leverages = [of_targets / targets.shape[0]]
    taken = np.zeros((count, trained.shape[1]))  # the u of each step so far

    def current_times(vector: np.ndarray) -> np.ndarray:
        return covariance.times(vector) - (taken @ vector) @ taken

    chosen: list[int] = []
    for step in counted(range(count)):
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


def _inverse(gram: sparse.csr_array) -> np.ndarray:
    """(gram + 0.1 I)⁻¹."""
    matrix = (gram + RIDGE * sparse.eye_array(gram.shape[0])).toarray(order="F")
    if matrix.size:
        lower = linalg.cholesky(matrix, lower=True, overwrite_a=True)
        matrix = linalg.lapack.dpotri(lower, lower=True, overwrite_c=True)[0].T
        matrix += np.triu(matrix, 1).T  # LAPACK fills in one triangle
    return matrix


def _bands(columns: int) -> Iterator[slice]:
    return counted(slice(start, start + _COLUMNS_AT_ONCE) for start in range(0, columns, _COLUMNS_AT_ONCE))


def _pieces(rows: sparse.csr_array) -> list[sparse.csr_array]:
    return [rows[start : start + _ROWS_AT_ONCE] for start in range(0, rows.shape[0] or 1, _ROWS_AT_ONCE)]


def _row_products(pieces: list[sparse.csr_array], left: np.ndarray, *rights: np.ndarray) -> np.ndarray:
    """[rights, rows] (x left) · (x right), for each row x of the pieces."""
    together = np.ascontiguousarray(np.hstack([left, *rights]))
    products = []
    for piece in pieces:
        projected = (piece @ together).reshape(-1, 1 + len(rights), left.shape[1])
        products.append(np.einsum("ij,ikj->ki", projected[:, 0], projected[:, 1:]))
    return np.hstack(products)


def _quadratic(rows: sparse.csr_array, matrix: Any, diagonal: np.ndarray | None = None) -> np.ndarray:
    """x D A D xᵀ for each row x of `design_rows`, where A is a symmetric matrix and D by default I."""
    columns, scales = (entries.reshape(rows.shape[0], -1).T.copy() for entries in (rows.indices, rows.data))
    if diagonal is not None:
        scales *= diagonal[columns]
    total = np.zeros(rows.shape[0])
    for i, j in itertools.combinations_with_replacement(np.flatnonzero(scales.any(axis=1)), 2):
        total += (1 if i == j else 2) * scales[i] * scales[j] * matrix[columns[i], columns[j]]
    return total
