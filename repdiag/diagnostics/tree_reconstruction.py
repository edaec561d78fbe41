"""Additive tree reconstruction error (Andreas, 2019): how far wholes are from sums of learned primitives."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import optimize, sparse
from scipy.sparse.linalg import splu

from repdiag.core.arrays import ArrayLike, as_matrix, index_warnings
from repdiag.core.errors import InputError, require_choice, warn
from repdiag.core.plots import COLOURS
from repdiag.core.result import Result
from repdiag.diagnostics.effective_rank import principal_variances
from repdiag.diagnostics.groups import Groups, read_groups
from repdiag.diagnostics.threads import threads_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DISTANCES = ("cosine", "squared")
_NEAR_COMBINATIONS = 0.75


@dataclass(frozen=True, repr=False, eq=False)
class TreeReconstructionError(Result):
    """value: 0 if every whole is a sum of primitives. This is a result, not an exception.

    baseline: the value when one constant vector stands for every whole; 1 for the squared distance.
    by_group: `group`, `rows`, and `error`, whose mean over all rows is `value`.
    """

    value: float
    baseline: float
    distance: str
    by_group: pd.DataFrame = field(repr=False)
    warnings: tuple[str, ...]

    def __float__(self) -> float:
        return self.value

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"distance": [self.distance], "value": [self.value], "baseline": [self.baseline]})

    def _draw(self, ax: "Axes") -> None:
        ax.plot(np.sort(self.by_group["error"])[::-1], ".", color=COLOURS[0])
        ax.axhline(self.baseline, color="black", linestyle=":", label="one constant vector")
        ax.set(xlabel="Combinations, worst first", ylabel=f"Tree reconstruction error ({self.distance})")
        ax.legend()


def tree_reconstruction_error(
    whole: ArrayLike, *, groups: ArrayLike, distance: str = "cosine"
) -> TreeReconstructionError:
    """The least mean distance between each whole and the sum of one free vector for each of its parts.

    Unlike HE it ignores the parts' codes, and it is scored on the rows that it is fitted on.

    whole: [n, d] codes.
    groups: [n, k] ids of each row's parts. An id has a vector of its own in each slot.
    distance: "cosine" (1 − the cosine), or "squared" (as a share of the variance, which is HE's scale).
    """
    require_choice("distance", distance, DISTANCES)
    y = as_matrix(whole, "whole").astype(np.float64)
    grouping = read_groups(groups, len(y), parts=None)
    if not grouping.has_parts:
        raise InputError(f"groups must have shape ({len(y)}, k), with the ids of k ≥ 2 parts in each row.")
    counts, design, members = np.bincount(grouping.of_row), _design(grouping), grouping.members
    with threads_for(y.size):
        principal_variances(y, np.arange(len(y)), "whole")  # refuses a constant whole
        if distance == "squared":
            y -= y.mean(axis=0)
            sums = design @ _least_squares(design, counts, members @ y)
            errors, baseline = np.square(y - sums[grouping.of_row]).sum(axis=1) / y.var(axis=0).sum(), 1.0
        else:
            lengths = np.linalg.norm(y, axis=1, keepdims=True)
            if zeros := int((lengths == 0).sum()):
                raise InputError(
                    f"whole (shape {y.shape}) has {zeros} rows of zeros, which have no direction. "
                    'Use distance="squared".'
                )
            start = _least_squares(design, counts, members @ y / lengths.mean())
            y /= lengths
            sums = _unit(design @ _align(design, members @ y / len(y), start))[0]
            errors = np.maximum(0, 1 - np.einsum("ij,ij->i", y, sums[grouping.of_row]))
            baseline = float(1 - np.linalg.norm(y.mean(axis=0)))
    notes = index_warnings(whole=whole, groups=groups)
    if (free := design.shape[1] - len(grouping.names) + 1) >= _NEAR_COMBINATIONS * len(grouping):
        notes.append(
            f"{free} free vectors are fitted to {len(grouping)} combinations, so even a lookup table gets a "
            "low tree reconstruction error. Add combinations that share parts."
        )
    labels = pd.Series(grouping.labels(np.ones(len(grouping), bool)), dtype=object)
    table = pd.DataFrame({"group": labels, "rows": counts, "error": members @ errors / counts})
    return TreeReconstructionError(float(errors.mean()), baseline, distance, table, warn(notes))


def _design(groups: Groups) -> sparse.csr_matrix:
    """[groups, primitives]: which primitives each combination sums."""
    ones, rows = np.ones(len(groups)), np.arange(len(groups))
    return sparse.hstack([sparse.csr_matrix((ones, (rows, ids))) for ids in groups.ids.T], format="csr")


def _least_squares(design: sparse.csr_matrix, counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    # The slots can trade a constant vector. A vanishing ridge settles that and changes no sum.
    gram = design.T @ sparse.diags(counts.astype(float)) @ design
    return splu((gram + sparse.diags(1e-10 * gram.diagonal())).tocsc()).solve(design.T @ totals)


def _unit(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return vectors / lengths, lengths


def _align(design: sparse.csr_matrix, directions: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Primitives that maximise the mean cosine. The problem is not convex, so the start matters."""

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        unit, lengths = _unit(design @ flat.reshape(start.shape))
        cosines = (unit * directions).sum(axis=1, keepdims=True)
        return 1 - cosines.sum(), (design.T @ ((cosines * unit - directions) / lengths)).ravel()

    options = {"maxiter": 300, "ftol": 1e-12, "gtol": 1e-10}
    found = optimize.minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(start.shape)
