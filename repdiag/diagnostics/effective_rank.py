"""How many directions a code really uses."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike, as_matrix
from repdiag.core.errors import InputError
from repdiag.core.plots import COLOURS, Axes
from repdiag.core.progress import counted, working
from repdiag.core.result import Result
from repdiag.diagnostics.linalg import eigh, eigvalsh, matmul
from repdiag.diagnostics.rows import ROUNDING, batches, middle, side_by_side
from repdiag.diagnostics.threads import threads_for


@dataclass(frozen=True, repr=False, eq=False)
class EffectiveRank(Result):
    """How many directions a set of codes uses.

    Attributes:
        value: From 1 to `columns`.
        columns: The codes' width.
        variance_share: Each principal direction's share of the variance, largest first.
        warnings: Reasons to doubt the value.

    Example:
        >>> import numpy as np, repdiag
        >>> codes = np.random.default_rng(0).normal(size=(500, 4))
        >>> repdiag.effective_rank(codes * [10, 1, 1, 1]).variance_share[0].round(2).item()
        0.97
    """

    value: float
    columns: int
    variance_share: np.ndarray = field(repr=False)
    warnings: tuple[str, ...] = ()

    def __float__(self) -> float:
        return self.value

    def to_frame(self) -> pd.DataFrame:
        """One row, with the effective rank and the codes' number of columns."""
        return pd.DataFrame({"effective_rank": [self.value], "columns": [self.columns]})

    def _draw(self, ax: Axes) -> None:
        ax.semilogy(np.arange(len(self.variance_share)) + 1, self.variance_share, ".-", color=COLOURS[0])
        ax.axvline(self.value, color=COLOURS[1], linestyle="--", label=f"effective rank {self.value:.3g}")
        ax.set(xlabel="Principal direction", ylabel="Share of variance")
        ax.legend()


def effective_rank(codes: ArrayLike) -> EffectiveRank:
    """The exponential of the entropy of the centred codes' singular values (Roy and Vetterli, 2007).

    Args:
        codes: [n, d]. A memory map is read in pieces.

    Returns:
        An `EffectiveRank`. Codes that are spread evenly over r directions give r.

    Example:
        >>> import numpy as np, repdiag
        >>> codes = np.random.default_rng(0).normal(size=(500, 4))
        >>> round(repdiag.effective_rank(np.hstack([codes, codes])).value, 1)
        4.0
    """
    matrix = as_matrix(codes, "codes")
    with threads_for(matrix.size), working("effective rank"):
        return rank_of_rows(matrix, np.arange(len(matrix)), "codes")


def rank_of_rows(matrix: np.ndarray, index: np.ndarray, name: str) -> EffectiveRank:
    """The effective rank of the rows at `index`. Directions without variance are left out."""
    scatter = _scatter(matrix, index, name)[0]
    with threads_for(scatter.size):
        values = eigvalsh(scatter)[::-1]
    variances = values[values > 1e-13 * values[0]] / len(index)
    share = np.sqrt(variances) / np.sqrt(variances).sum()
    entropy = -share @ np.log(share)
    return EffectiveRank(float(np.exp(entropy)), matrix.shape[1], variances / variances.sum())


def whitened(matrix: np.ndarray, index: np.ndarray, directions: int) -> np.ndarray:
    """All rows, along the leading principal directions of those at `index`, each scaled to variance 1."""
    scatter, mean = _scatter(matrix, index, "whole")
    values, vectors = eigh(scatter)
    rank = np.count_nonzero(values > 1e-10 * values[-1])
    if directions > rank:
        raise InputError(
            f"whiten is {directions}, but whole (shape {matrix.shape}) varies in only {rank} directions."
        )
    values, basis = values[-directions:], vectors[:, -directions:]
    if len(index) < matrix.shape[1]:
        basis = (side_by_side([matrix], index) - mean).T @ basis / np.sqrt(values)
    basis = basis * np.sqrt(len(index) / values)
    pieces = batches(np.arange(len(matrix)), matrix.shape[1])
    return np.vstack([(side_by_side([matrix], piece) - mean) @ basis for piece in pieces])


def _scatter(matrix: np.ndarray, index: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The smaller of the centred rows' two Gram matrices, and their mean."""
    columns = matrix.shape[1]
    if len(index) < columns:
        rows = side_by_side([matrix], index)
        mean = rows.mean(axis=0)
        rows -= mean
        scatter = matmul(rows, rows.T)
    else:
        centre, total, scatter = middle([matrix], index), np.zeros(columns), np.zeros((columns, columns))
        for piece in counted(batches(index, columns)):
            rows = matrix[piece] - centre
            scatter += matmul(rows.T, rows)
            total += rows.sum(axis=0)
        scatter -= np.outer(total, total / len(index))
        mean = centre + total / len(index)
    require_spread(scatter.trace() / len(index), mean, matrix, len(index), name)
    return scatter, mean


def require_spread(variance: float, mean: np.ndarray, matrix: np.ndarray, rows: int, name: str) -> None:
    """Raise InputError unless the total variance over `rows` of `matrix` is finite and more than rounding."""
    if not np.isfinite(variance):
        raise InputError(f"{name} (shape {matrix.shape}) has values too large to square. Rescale it.")
    if variance <= ROUNDING * (mean @ mean):
        raise InputError(
            f"{name} (shape {matrix.shape}) is constant over {rows} rows, so there is no spread to "
            "measure. Check the site and the pooling."
        )
