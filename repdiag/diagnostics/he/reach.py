"""What the fitting rows can tell an operator. Beyond that, even an exactly linear code is mispredicted."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from repdiag.diagnostics.factors.determined import one_hots
from repdiag.diagnostics.groups import Groups
from repdiag.diagnostics.he import ridge
from repdiag.diagnostics.he.cross_validation import FoldPlan
from repdiag.diagnostics.he.learner import PENALTIES, squared_errors
from repdiag.diagnostics.linalg import LARGE, solver
from repdiag.diagnostics.rows import Rows, narrow, side_by_side

_OUTSIDE = 1e-4  # the share of a combination's parts that may lie outside the span of the fitting ones
_TRIAL_COLUMNS = 16
_TRIAL_FITS = 8
_TRIAL_GROUPS = 100
_TRIAL_ROWS = 1024


def undetermined(groups: Groups, parts: Sequence[np.ndarray], plan: FoldPlan) -> np.ndarray:
    """The scored groups that follow from their fitting groups neither by their ids nor by their codes.

    From a+x and b+y nobody can work out a+y, unless the parts' codes are so narrow that those span them.
    """
    by_ids = groups.determined([fit.train for fit in plan.fits])
    doubted = [fit.scored & ~determined for fit, determined in zip(plan.fits, by_ids, strict=True)]
    found = np.zeros(len(groups), bool)
    if not np.any(doubted):
        return found

    sizes = groups.sizes
    cells = one_hots(groups.ids, sizes)
    tables = [
        _code_of_each_id(part, ids[groups.of_row]) for part, ids in zip(parts, groups.ids.T, strict=True)
    ]
    # The last column adds up to 1 in every cell, and stands for the operator's bias.
    codes = np.column_stack([scipy.linalg.block_diag(*tables), np.full(sum(sizes), 1 / len(sizes))])
    for fit, mask in zip(plan.fits, doubted, strict=True):
        if mask.any():
            fitting = cells[np.flatnonzero(fit.train)]
            gram = codes.T @ ((fitting.T @ fitting) @ codes)
            penalty = PENALTIES[0] * fit.train.sum()
            outside = penalty * solver(gram, penalty, np.float64)((cells[np.flatnonzero(mask)] @ codes).T)
            found[mask] = np.square(outside).sum(axis=0) > _OUTSIDE * len(sizes)
    return found


def _code_of_each_id(part: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """[ids, d] the standardized code of each id's first row."""
    first_rows = np.unique(ids, return_index=True)[1]
    table = narrow(side_by_side([part], first_rows))
    return ridge.standardize(table, [table.shape[1]])[0]


def linear_code_he(rows: Rows, plan: FoldPlan) -> float:
    """The HE of a whole that is an exact, random linear map of these parts, on some of the plan's fits."""
    rng = np.random.default_rng(0)
    width = sum(rows.widths)

    def sample(index: np.ndarray, most: int) -> np.ndarray:
        return np.sort(rng.permutation(index)[:most])

    scale = ridge.standardize(rows.x(sample(np.arange(len(rows.group)), _TRIAL_ROWS)), rows.widths)[2]
    weights = scale[:, None] * rng.standard_normal((width, _TRIAL_COLUMNS))
    totals = np.zeros(2)
    one_is_enough = width > LARGE or plan.fits[0].scored.sum() >= _TRIAL_GROUPS
    for number in rng.permutation(len(plan.fits))[: 1 if one_is_enough else _TRIAL_FITS]:
        fit = plan.fits[number]
        fitted = sample(rows.index(fit.train), _TRIAL_ROWS + 2 * width)
        scored = sample(rows.index(fit.scored), _TRIAL_ROWS)
        system = ridge.system_of_rows(rows.x, fitted, rows.x(fitted) @ weights, rows.widths)
        arrays, x = system.arrays(PENALTIES[0] * len(fitted)), rows.x(scored)
        totals += squared_errors(x @ weights, ridge.predict_linear(x, arrays), system.y_mean)
    return float(totals[0] / totals[1]) if totals[1] else 0.0
