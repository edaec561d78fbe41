"""Three learners of the linear operator. All fit the same ridge regression, and each suits other sizes.

The *width* is the number of columns of all the parts, and *large* means over 512. The first that applies:

| Solver   | Is used when                                                 | Sets up each fit from            |
|----------|--------------------------------------------------------------|----------------------------------|
| Dual     | An inner fit's rows are large, and the width is greater      | The products of each part's rows |
| Ridge    | The width exceeds a fit's rows                               | The rows                         |
| Streamed | Otherwise, as for very many rows, which may be a memory map  | Each block's moments             |

Memory overrides this. Where the blocks' moments would take over half a gigabyte, as with the many blocks of
holdout="parts", Dual or Ridge steps in. Dual does not if its products would take over a gigabyte.

One eigendecomposition tries every penalty. Where the width and every fit's rows are large, with at most 16
rows for each column, `search` is quicker.
"""

import numpy as np

from repdiag.diagnostics.he.cross_validation import FoldPlan
from repdiag.diagnostics.he.solvers.in_memory import Dual, Kernel, Ridge, fewest_rows, is_large
from repdiag.diagnostics.he.solvers.streamed import Streamed
from repdiag.diagnostics.linalg import LARGE
from repdiag.diagnostics.rows import Rows

KERNEL_VALUES = 1 << 27  # a gigabyte
MOMENT_VALUES = 1 << 26
_FEW_BLOCKS = 25


def choose_solver(rows: Rows, plan: FoldPlan, seed: int, kernels: list[Kernel] | None = None) -> Ridge:
    """The solver that the table above names. `kernels` are the parts', if they have been computed."""
    count, width = len(rows.group), sum(rows.widths)
    blocks = len(np.unique(plan.block))
    many_blocks = blocks > _FEW_BLOCKS
    moment_values = blocks * width * rows.columns
    moments_fit = moment_values <= MOMENT_VALUES
    kernels_fit = len(rows.widths) * count**2 <= KERNEL_VALUES or count <= 2 * width
    in_inner_fit = fewest_rows(rows, plan.inner)

    if is_large(rows, plan) and kernels_fit and (width > in_inner_fit or not moments_fit):
        return Dual(rows, plan, seed, kernels)
    if width > fewest_rows(rows, plan.fits) or (many_blocks and not moments_fit and in_inner_fit <= LARGE):
        return Ridge(rows, plan, seed)
    reads_every_time = many_blocks and moment_values > 2 * KERNEL_VALUES
    return Streamed(rows, plan, seed, sums={} if reads_every_time else None)
