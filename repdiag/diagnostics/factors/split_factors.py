"""Hold out whole cells of a grid of factors, while training keeps every value of every factor."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize, sparse

from repdiag.core.arrays import ArrayLike
from repdiag.core.errors import InputError, require_seed
from repdiag.diagnostics.factors.check_split import Split, describe_split
from repdiag.diagnostics.factors.determined import determined, value_columns
from repdiag.diagnostics.factors.sides import heldout_rows
from repdiag.diagnostics.factors.table import as_factors

_BALANCED_UP_TO = 50_000_000  # cells × picks; a sample beyond that is even enough by chance
_SEARCH_SECONDS = 30


def split_factors(groups: ArrayLike, *, heldout: float | ArrayLike = 0.25, seed: int = 0) -> Split:
    """Hold out whole cells, so that each test row is a new combination of values that training has seen.

    If it chooses the cells, those that are left for training determine all the held-out ones.

    Args:
        groups: a DataFrame, a mapping of columns, or an [n, k] array, with one row for each example.
        heldout: a share of the cells; a number of cells; the cells themselves, such as [("cube", "blue")];
            or [n] booleans that are true for all the rows of those cells.
        seed: chooses the cells, which are spread evenly over each factor's values. Row order does not matter.

    Returns:
        A `Split`, whose `heldout` is the mask of test rows.

    Example:
        >>> import itertools, repdiag
        >>> groups = list(itertools.product(["cube", "ball"], ["red", "blue"]))
        >>> repdiag.split_factors(groups, heldout=[("cube", "blue")]).heldout.tolist()
        [False, True, False, False]
    """
    table = as_factors(groups)
    require_seed(seed)
    if sum(size > 1 for size in table.sizes) < 2:
        sizes = ", ".join(f"{name!r} has {size}" for name, size in zip(table.names, table.sizes, strict=True))
        raise InputError(f"The grid cannot be split: two factors need two values or more, but {sizes}.")
    if not isinstance(heldout, numbers.Real):
        return describe_split(table, heldout_rows(table, heldout, groups=groups), must_be_fair=True)

    cells, cell_of_row = table.cells()
    count = _count(heldout, len(cells))
    is_chosen = _choose(cells, table.sizes, count, np.random.default_rng(int(seed)))
    if (spare := is_chosen.sum()) < count:
        widest = int(np.argmax(table.sizes))
        fix = f"Hold out at most {spare}." if spare else "Add combinations, or leave that factor out."
        raise InputError(
            f"The grid cannot be split with {count} of its {len(cells)} cells held out: training must show "
            f"every value and determine the other cells, and {table.names[widest]!r} has {max(table.sizes)} "
            f"values. {fix}"
        )
    return describe_split(table, is_chosen[cell_of_row])


def covering(cells: np.ndarray, limit: int, rng: np.random.Generator) -> list[int]:
    """Rows of `cells` [m, k] that show every value: at most `limit`, or else the fewest that were found."""
    order = rng.permutation(len(cells))
    shuffled = value_columns(cells[order], cells.max(axis=0) + 1)
    missing, picked = np.bincount(shuffled.ravel()) > 0, []
    while missing.any():
        row = int(missing[shuffled].sum(axis=1).argmax())
        missing[shuffled[row]] = False
        picked.append(int(order[row]))
    if len(picked) <= limit or len(picked) == max(len(np.unique(column)) for column in cells.T):
        return picked
    return min(picked, order[_smallest_cover(shuffled)].tolist(), key=len)


def spread(cells: np.ndarray, count: int, rng: np.random.Generator, start: Sequence[int] = ()) -> list[int]:
    """`start` and further rows of `cells`, `count` in all. Each has the values that were picked least."""
    order = rng.permutation(np.setdiff1d(np.arange(len(cells)), start))
    if count * len(cells) > _BALANCED_UP_TO:
        return [*start, *order[: count - len(start)].tolist()]
    values = value_columns(cells, cells.max(axis=0) + 1)
    picked, shuffled = list(start), values[order]
    uses, taken = np.bincount(values[picked].ravel(), minlength=values.max() + 1), np.zeros(len(order))
    while len(picked) < count:
        row = int((uses[shuffled].sum(axis=1) + taken).argmin())
        uses[shuffled[row]] += 1
        taken[row] = np.inf
        picked.append(int(order[row]))
    return picked


def _smallest_cover(values: np.ndarray) -> np.ndarray:
    """Set cover as an integer program, since the greedy choice can miss a split that exists."""
    rows, width = values.shape
    ids = np.unique(values.ravel(), return_inverse=True)[1]
    shows = sparse.csr_matrix((np.ones(values.size), (ids, np.repeat(np.arange(rows), width))))
    solution = optimize.milp(
        np.ones(rows),
        integrality=np.ones(rows),
        bounds=optimize.Bounds(0, 1),
        constraints=optimize.LinearConstraint(shows, lb=1),
        options={"time_limit": _SEARCH_SECONDS},
    )
    return np.arange(rows) if solution.x is None else np.flatnonzero(solution.x > 0.5)


def _count(heldout: Any, cells: int) -> int:
    if isinstance(heldout, numbers.Integral) and not isinstance(heldout, bool) and int(heldout) > 0:
        return int(heldout)
    if 0 < heldout < 1:
        return max(1, round(heldout * cells))
    raise InputError(f"heldout must be a share between 0 and 1 or a whole number of cells, not {heldout!r}.")


def _choose(cells: np.ndarray, sizes: Sequence[int], count: int, rng: np.random.Generator) -> np.ndarray:
    """The mask of `count` cells that the others determine, or of fewer if training cannot spare so many."""
    every = np.arange(len(cells))
    # Any greedy cover will do: each of its cells adds a value, so training can spare no more without them.
    free = np.setdiff1d(every, covering(cells, len(cells), rng))
    picked = free if len(free) < count else free[spread(cells[free], count, rng)]
    heldout = np.isin(every, picked)

    # Undetermined cells go back to training, in exchange for those that it can spare
    free = rng.permutation(free)
    while not (known := determined(cells[~heldout], cells, sizes)).all():
        heldout[free[~known[free]][0]] = False
    for cell in free[~heldout[free]]:
        if heldout.sum() == count:
            break
        heldout[cell] = True  # on trial
        heldout[cell] = determined(cells[~heldout], cells[[cell]], sizes)[0]
    return heldout
