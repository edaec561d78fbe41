"""Four learners of the linear operator. All fit the same ridge regression, and each suits other sizes.

The *width* is the number of columns of all the parts, and *large* means over 512. The first that applies:

| Solver   | Is used when                                 | Keeps                  | Tries the penalties by  |
|----------|----------------------------------------------|------------------------|-------------------------|
| Dual     | The width and every fit's rows are large,    | The products of each   | A search, with a        |
|          | and the width exceeds an inner fit's rows    | part's rows            | Cholesky factor each    |
| InMemory | The width exceeds a fit's rows               | The rows               | One eigendecomposition  |
| Primal   | The width and every fit's rows are large,    | Each block's moments   | A search, with a        |
|          | with at most 16 rows for each column         |                        | Cholesky factor each    |
| Streamed | None of those: narrow parts, or very many    | Each block's moments   | One eigendecomposition  |
|          | rows, which may be a memory map              |                        |                         |

Memory overrides this. Where the blocks' moments would take over half a gigabyte, as with the many blocks of
holdout="parts", Dual or InMemory steps in. Dual does not if its products would take over a gigabyte.
"""

import numpy as np

from repdiag.diagnostics.he.cross_validation import FoldPlan
from repdiag.diagnostics.he.learner import Learner
from repdiag.diagnostics.he.solvers.dual import Dual, Kernel
from repdiag.diagnostics.he.solvers.in_memory import InMemory
from repdiag.diagnostics.he.solvers.primal import from_moments
from repdiag.diagnostics.he.solvers.streamed import Streamed
from repdiag.diagnostics.he.solvers.wide import fewest_rows
from repdiag.diagnostics.linalg import LARGE
from repdiag.diagnostics.rows import Rows

KERNEL_VALUES = 1 << 27  # a gigabyte
MOMENT_VALUES = 1 << 26
_FEW_BLOCKS = 25


def choose_solver(
    rows: Rows, penalties: np.ndarray, seed: int, plan: FoldPlan, kernels: list[Kernel] | None = None
) -> Learner:
    """The solver that the table above names. `kernels` are the parts', if they have been computed."""
    count, width = len(rows.group), sum(rows.widths)
    in_fit, in_inner_fit = fewest_rows(rows, plan)
    blocks = len(np.unique(plan.block))
    many_blocks = blocks > _FEW_BLOCKS
    moment_values = blocks * width * rows.columns
    moments_fit = moment_values <= MOMENT_VALUES
    kernels_fit = len(rows.widths) * count**2 <= KERNEL_VALUES or count <= 2 * width

    if min(width, in_inner_fit) > LARGE and kernels_fit and (width > in_inner_fit or not moments_fit):
        return Dual(rows, penalties, seed, plan, kernels, choose_solver)
    if width > in_fit or (many_blocks and not moments_fit and in_inner_fit <= LARGE):
        return InMemory(rows, penalties, seed)
    if many_blocks and moment_values > 2 * KERNEL_VALUES:  # so every training set is read from the rows
        return from_moments(Streamed(rows, penalties, plan.block, sums={}), seed, plan)
    return from_moments(Streamed(rows, penalties, plan.block), seed, plan)
