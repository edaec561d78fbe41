"""Additive tree reconstruction error (Andreas, 2019): how far wholes are from sums of learned primitives."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg, splu

from repdiag.core.arrays import ArrayLike, as_matrix, require_same_order
from repdiag.core.errors import InputError, require_choice, warn
from repdiag.core.plots import COLOURS, Axes
from repdiag.core.progress import counted, working
from repdiag.core.result import Result
from repdiag.diagnostics.effective_rank import require_spread
from repdiag.diagnostics.factors.determined import one_hots
from repdiag.diagnostics.groups import Groups, read_groups
from repdiag.diagnostics.threads import threads_for

DISTANCES = ("cosine", "squared")
_NEAR_COMBINATIONS = 0.75
_FEW_PRIMITIVES = 400
_MOST_STEPS = 300
_COLUMNS_AT_ONCE = 16  # few enough to stay in the processor's cache


@dataclass(frozen=True, repr=False, eq=False)
class TreeReconstructionError(Result):
    """How far the wholes are from sums of one vector for each part. This is a result, not an exception.

    Attributes:
        value: 0 if every whole is such a sum.
        baseline: The value when one constant vector stands for every whole. 1 for the squared distance.
        distance: "cosine" or "squared".
        by_group: A row for each combination: `group`, `rows`, and `error`, whose mean over rows is `value`.
        warnings: Reasons to doubt the value.

    Example:
        >>> import numpy as np, repdiag
        >>> ids = np.array([(a, b) for a in range(6) for b in range(6)])
        >>> codes = np.hstack([np.eye(6)[slot] for slot in ids.T])  # a one-hot for each part
        >>> repdiag.tree_reconstruction_error(codes, groups=ids).by_group.shape
        (36, 3)
    """

    value: float
    baseline: float
    distance: str
    by_group: pd.DataFrame = field(repr=False)
    warnings: tuple[str, ...]

    def __float__(self) -> float:
        return self.value

    def to_frame(self) -> pd.DataFrame:
        """One row, with the distance used, the value and its baseline."""
        return pd.DataFrame({"distance": [self.distance], "value": [self.value], "baseline": [self.baseline]})

    def _draw(self, ax: Axes) -> None:
        ax.plot(np.sort(self.by_group["error"])[::-1], ".", color=COLOURS[0])
        ax.axhline(self.baseline, color="black", linestyle=":", label="one constant vector")
        ax.set(xlabel="Combinations, worst first", ylabel=f"Tree reconstruction error ({self.distance})")
        ax.legend()


def tree_reconstruction_error(
    whole: ArrayLike, *, groups: ArrayLike, distance: str = "cosine"
) -> TreeReconstructionError:
    """The least mean distance between each whole and the sum of one free vector for each of its parts.

    Unlike HE it ignores the parts' codes, and it is scored on the rows that it is fitted on.

    Args:
        whole: [n, d] codes.
        groups: [n, k] ids of each row's parts. An id has a vector of its own in each slot.
        distance: "cosine" (1 − the cosine), or "squared" (as a share of the variance, which is HE's scale).

    Returns:
        A `TreeReconstructionError`.

    Example:
        >>> import numpy as np, repdiag
        >>> ids = np.array([(a, b) for a in range(6) for b in range(6)])
        >>> codes = np.hstack([np.eye(6)[slot] for slot in ids.T])  # a one-hot for each part
        >>> round(repdiag.tree_reconstruction_error(codes, groups=ids).value, 6)
        0.0
    """
    require_choice("distance", distance, DISTANCES)
    y = as_matrix(whole, "whole")
    grouping = read_groups(groups, len(y), parts=None)
    if not grouping.has_parts:
        raise InputError(f"groups must have shape ({len(y)}, k), with the ids of k ≥ 2 parts in each row.")
    counts, design = np.bincount(grouping.of_row), one_hots(grouping.ids, grouping.sizes)
    with threads_for(y.size), working("tree reconstruction"):
        mean = y.mean(axis=0, dtype=np.float64)
        centred = y - mean
        variance = np.vdot(centred, centred) / len(y)
        require_spread(variance, mean, y, len(y), "whole")
        if distance == "squared":
            centred -= (design @ _least_squares(design, counts, grouping.members @ centred))[grouping.of_row]
            errors, baseline = np.einsum("ij,ij->i", centred, centred) / variance, 1.0
        else:
            del centred
            errors, baseline = _cosine_errors(y.astype(np.float64), grouping, design)
    require_same_order(whole=whole, groups=groups)
    notes = []
    free = design.shape[1] - len(grouping.names) + 1
    if free >= len(grouping):
        raise InputError(
            f"{free} free vectors can fit any codes of {len(grouping)} combinations, so tree reconstruction "
            "error would say nothing. Add combinations that share parts."
        )
    if free >= _NEAR_COMBINATIONS * len(grouping):
        notes.append(
            f"{free} free vectors are fitted to {len(grouping)} combinations, so even a lookup table gets a "
            "low tree reconstruction error. Add combinations that share parts."
        )
    labels = pd.Series(grouping.labels(), dtype=object)
    table = pd.DataFrame({"group": labels, "rows": counts, "error": grouping.members @ errors / counts})
    return TreeReconstructionError(float(errors.mean()), baseline, distance, table, warn(notes))


def _cosine_errors(y: np.ndarray, groups: Groups, design: sparse.csr_array) -> tuple[np.ndarray, float]:
    """Each row's 1 − cosine with its sum, and the mean of that with one constant vector. y is overwritten."""
    lengths = np.linalg.norm(y, axis=1, keepdims=True)
    if not lengths.all():
        raise InputError(
            f"whole (shape {y.shape}) has {(lengths == 0).sum()} rows of zeros, which have no direction. "
            'Use distance="squared".'
        )
    start = _least_squares(design, np.bincount(groups.of_row), groups.members @ y / lengths.mean())
    y /= lengths
    sums = design @ _align(design, groups.members @ y / len(y), start)
    sums /= np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
    errors = np.maximum(0, 1 - np.einsum("ij,ij->i", y, sums[groups.of_row]))
    return errors, float(1 - np.linalg.norm(y.mean(axis=0)))


def _least_squares(design: sparse.csr_array, counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The primitives whose sums are nearest to the groups' means.

    Where the ids are well mixed, a factorization fills in and conjugate gradients need few steps. Where they
    form long chains, it is the other way round.
    """
    gram, target = design.T @ sparse.diags(counts.astype(float)) @ design, design.T @ totals
    # The slots can trade a constant vector. A vanishing ridge settles that and changes no sum.
    gram = (gram + sparse.diags(1e-10 * gram.diagonal())).tocsc()
    if len(target) > _FEW_PRIMITIVES:
        scale = sparse.diags(gram.diagonal() ** -0.5)
        scaled, solved = (scale @ gram @ scale).tocsr(), []
        for start in counted(range(0, target.shape[1], _COLUMNS_AT_ONCE)):
            block = _conjugate_gradients(scaled, scale @ target[:, start : start + _COLUMNS_AT_ONCE])
            if block is None:
                break
            solved.append(scale @ block)
        else:
            return np.hstack(solved)
    return splu(gram).solve(target)


def _conjugate_gradients(gram: sparse.csr_array, target: np.ndarray) -> np.ndarray | None:
    """The solution for all columns, taken as one vector; None if it does not converge."""
    operator = LinearOperator(
        (target.size,) * 2, lambda flat: (gram @ flat.reshape(target.shape)).ravel(), dtype=float
    )
    solution, unfinished = cg(operator, target.ravel(), rtol=1e-8, maxiter=_MOST_STEPS)
    return None if unfinished else solution.reshape(target.shape)


def _align(design: sparse.csr_array, directions: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Primitives that maximise the mean cosine. The problem is not convex, so the start matters."""
    from scipy import optimize  # which the squared distance need not wait for

    step, tolerance = np.ones((len(start), 1)), 1e-12
    if len(start) > _FEW_PRIMITIVES:  # a common id's loss curves more sharply than a rare one's
        step, tolerance = (design.T @ np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12) ** -0.5, 1e-9
    stretched = design @ sparse.diags(step[:, 0])

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        sums = stretched @ flat.reshape(start.shape)
        lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", sums, sums)), 1e-12)
        cosines = np.einsum("ij,ij->i", sums, directions) / lengths
        sums *= (cosines / lengths)[:, None]
        sums -= directions
        sums /= lengths[:, None]
        return 1 - cosines.sum(), (stretched.T @ sums).ravel()

    options = {"maxiter": _MOST_STEPS, "ftol": tolerance, "gtol": 1e-10}
    optimum = optimize.minimize(loss, (start / step).ravel(), jac=True, method="L-BFGS-B", options=options)
    return optimum.x.reshape(start.shape) * step
