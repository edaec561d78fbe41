"""A softmax over combinations whose scores are sums, without a score for each combination and row.

Each combination is cut into a left half and a right half, and is then a cell of a matrix. Since
exp(left + right) is a product, a sum over all the cells is a matrix product, which takes few exponentials.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from repdiag.diagnostics.factors.determined import one_hots

_NEGLIGIBLE = -300.0  # a product of two such exponentials is still a normal float
_CELLS_PER_EXPONENTIAL = 50  # how many cells of a matrix product take as long as one exponential


@dataclass(frozen=True, eq=False)
class Half:
    """Some factors of c combinations.

    one_hots: [h, values] the distinct halves, among the values of all factors. of_combination: [c] its half.
    """

    one_hots: sparse.csr_array
    of_combination: np.ndarray

    def __len__(self) -> int:
        return self.one_hots.shape[0]

    def exponentials(self, value_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[h, n] exp(score − shift) for each half and row, and [n] the shifts that keep those finite."""
        scores = (self.one_hots @ value_scores).astype(np.float64)
        shifts = scores.max(axis=0)
        return np.exp(np.maximum(scores - shifts, _NEGLIGIBLE)), shifts


def halves(cells: np.ndarray, sizes: list[int]) -> tuple[Half, Half]:
    """[c, k] combinations, cut between the factors where that is cheapest. The left half may be empty."""
    ones = one_hots(cells, sizes).astype(np.float32)
    factor_of_value = np.repeat(np.arange(len(sizes)), sizes)

    def half(factors: np.ndarray) -> Half:
        _, first, of_combination = np.unique(cells * factors, axis=0, return_index=True, return_inverse=True)
        return Half(ones[first].multiply(factors[factor_of_value]).tocsr(), of_combination.ravel())

    def cost(pair: tuple[Half, Half]) -> float:
        left, right = map(len, pair)
        return left + right + left * right / _CELLS_PER_EXPONENTIAL

    on_the_left = np.tri(len(sizes), k=-1, dtype=bool)  # a row for each place to cut
    return min(((half(factors), half(~factors)) for factors in on_the_left), key=cost)


class ProductSoftmax:
    """The softmax of score + offset over the first combinations, for some rows.

    Args:
        left, right: the halves of c combinations.
        offsets: [t] of the first t of them. The others have no share.
        value_scores: [values, n].

    Attributes:
        log_totals: [n] each row's log-sum-exp.
    """

    def __init__(self, left: Half, right: Half, offsets: np.ndarray, value_scores: np.ndarray) -> None:
        self._left, self._right = left, right
        self._cells = left.of_combination, right.of_combination
        self._weights = np.zeros((len(left), len(right)))
        self._weights[self._cells[0][: len(offsets)], self._cells[1][: len(offsets)]] = np.exp(offsets)

        left_terms, left_shifts = left.exponentials(value_scores)
        self._right_terms, right_shifts = right.exponentials(value_scores)
        left_sums = left_terms * (self._weights @ self._right_terms)
        totals = left_sums.sum(axis=0)
        self._left_terms, self._left_shares = left_terms / totals, left_sums / totals
        self.log_totals = np.log(totals) + left_shifts + right_shifts

    def value_shares(self) -> np.ndarray:
        """[values, n] each row's probability of each value."""
        right_shares = self._right_terms * (self._weights.T @ self._left_terms)
        return self._left.one_hots.T @ self._left_shares + self._right.one_hots.T @ right_shares

    def summed_over_rows(self) -> np.ndarray:
        """[c] Σ exp(score − log_totals) for every combination. With its offset, that is its expected rows."""
        return (self._left_terms @ self._right_terms.T)[self._cells]
