"""Hold out whole cells of a grid of factors, while training keeps every value of every factor."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize, sparse

from repdiag.core.arrays import ArrayLike
from repdiag.core.errors import InputError, require_seed, some
from repdiag.diagnostics.factors.check_split import Split, describe_split
from repdiag.diagnostics.factors.determined import determined
from repdiag.diagnostics.factors.sides import Sides, heldout_rows
from repdiag.diagnostics.factors.table import FactorTable, as_factors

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
    _require_grid(table)
    require_seed(seed)
    if isinstance(heldout, numbers.Real):
        cells, cell_of_row = table.cells()
        chosen = _choose(table, cells, _count(heldout, len(cells)), np.random.default_rng(int(seed)))
        return describe_split(table, np.isin(cell_of_row, chosen))
    mask = heldout_rows(table, heldout, groups=groups)
    _require_fair(table, mask)
    return describe_split(table, mask)


def covering(cells: np.ndarray, limit: int, rng: np.random.Generator) -> list[int]:
    """Rows of `cells` [m, k] that show every value: at most `limit`, or else the fewest that were found."""
    values = _value_ids(cells)
    order = rng.permutation(len(cells))
    shuffled, missing, picked = values[order], np.ones(values.max() + 1, bool), []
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
    values = _value_ids(cells)
    picked, shuffled = list(start), values[order]
    uses, taken = np.bincount(values[picked].ravel(), minlength=values.max() + 1), np.zeros(len(order))
    while len(picked) < count:
        row = int((uses[shuffled].sum(axis=1) + taken).argmin())
        uses[shuffled[row]] += 1
        taken[row] = np.inf
        picked.append(int(order[row]))
    return picked


def _value_ids(cells: np.ndarray) -> np.ndarray:
    """One numbering for the values of all factors."""
    apart = cells + np.arange(cells.shape[1]) * (cells.max() + 1)
    return np.unique(apart, return_inverse=True)[1].reshape(cells.shape)


def _smallest_cover(values: np.ndarray) -> np.ndarray:
    """Set cover as an integer program, since the greedy choice can miss a split that exists."""
    rows, width = values.shape
    shows = sparse.csr_matrix((np.ones(values.size), (values.ravel(), np.repeat(np.arange(rows), width))))
    solution = optimize.milp(
        np.ones(rows),
        integrality=np.ones(rows),
        bounds=optimize.Bounds(0, 1),
        constraints=optimize.LinearConstraint(shows, lb=1),
        options={"time_limit": _SEARCH_SECONDS},
    )
    return np.arange(rows) if solution.x is None else np.flatnonzero(solution.x > 0.5)


def _require_grid(table: FactorTable) -> None:
    if sum(len(levels) > 1 for levels in table.levels) < 2:
        sizes = ", ".join(f"{n!r} has {len(v)}" for n, v in zip(table.names, table.levels, strict=True))
        raise InputError(
            f"The grid cannot be split: it needs two factors with two values or more, but {sizes}."
        )


def _count(heldout: Any, cells: int) -> int:
    if isinstance(heldout, numbers.Integral) and not isinstance(heldout, bool) and int(heldout) > 0:
        return int(heldout)
    if 0 < heldout < 1:
        return max(1, round(heldout * cells))
    raise InputError(f"heldout must be a share between 0 and 1 or a whole number of cells, not {heldout!r}.")


def _choose(table: FactorTable, cells: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    kept = covering(cells, len(cells) - count, rng)
    free = np.setdiff1d(np.arange(len(cells)), kept)
    if len(free) < count:
        name, levels = max(zip(table.names, table.levels, strict=True), key=lambda pair: len(pair[1]))
        fix = f"Hold out at most {len(free)}." if len(free) else "Add combinations, or leave that factor out."
        raise InputError(
            f"The grid cannot be split with {count} of its {len(cells)} cells held out: training needs "
            f"{len(kept)} cells to show every value, and the factor {name!r} has {len(levels)} values. {fix}"
        )
    heldout = np.isin(np.arange(len(cells)), free[spread(cells[free], count, rng)])
    return np.flatnonzero(_within_reach(cells, table.sizes, heldout, rng.permutation(free)))


def _within_reach(
    cells: np.ndarray, sizes: Sequence[int], heldout: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """The mask `heldout`, with undetermined cells traded for those among `free` that training can spare."""
    count, heldout = heldout.sum(), heldout.copy()
    while not (known := determined(cells[~heldout], cells, sizes)).all():
        heldout[free[~known[free]][0]] = False
    for cell in free[~heldout[free]]:
        if heldout.sum() == count:
            break
        heldout[cell] = True  # on trial
        heldout[cell] = determined(cells[~heldout], cells[[cell]], sizes)[0]
    if heldout.sum() < count:
        fix = f"Hold out at most {heldout.sum()}." if heldout.any() else "Add combinations."
        raise InputError(
            f"The grid cannot be split with {count} of its {len(cells)} cells held out: training needs "
            f"{(~heldout).sum()} cells to determine the others. {fix}"
        )
    return heldout


def _require_fair(table: FactorTable, heldout: np.ndarray) -> None:
    sides = Sides.of(table, heldout)
    if sides.leaked.any():
        raise InputError(
            f"heldout is true for only some rows of {sides.listed(sides.leaked)}. "
            "Hold out whole cells, or pass this split to check_split."
        )
    if uncovered := sides.uncovered():
        raise InputError(
            f"The grid cannot be split so: without {sides.listed(sides.heldout)}, training never sees "
            f"{some([f'{name} = {value}' for name, value in uncovered])}. Hold out fewer of those."
        )
