"""Binding: whether a code says which value is in which slot, for sets of values that the fit has not seen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import scipy.special

from repdiag.core.arrays import ArrayLike, as_matrix, require_same_order
from repdiag.core.columns import column_names
from repdiag.core.errors import InputError, require_seed, warn
from repdiag.core.plots import COLOURS, GREY, Axes
from repdiag.core.progress import counted, working
from repdiag.core.result import Result
from repdiag.diagnostics.factors.determined import gram, one_hots, value_columns
from repdiag.diagnostics.groups import Groups, read_groups
from repdiag.diagnostics.linalg import solver
from repdiag.diagnostics.orders import Orders

FEWEST_SETS_FOR_INTERVAL = 3
MOST_SETS = 5000  # of more, a random sample is scored
MOST_VALUES = 5000  # of all slots together
_ONE_AT_A_TIME_UP_TO = 50  # sets of values
_FOLDS = 10
_PENALTY = 1e-6  # only to make the fit unique: shrinkage would blur small roles
_TIED = 1e-10  # as a share of the codes' variance
_NEAR_CHANCE = 1 / 3  # of the way from chance to 1
_NO_INTERVAL = "which is too few for an interval. Add combinations in two orders."


@dataclass(frozen=True, repr=False, eq=False)
class Binding(Result):
    """How often a code is nearest to the prediction for its own order of values.

    Attributes:
        value: the share of rows that bind. Sets of values weigh the same, and so do a set's orders.
        ci: the 95% interval, for other sets of values like these. None with fewer than 3 sets.
        chance: the value of a code that ignores order: 1/2 for two orders of each set, 1/6 for six.
        at_chance: the interval reaches chance, and the value is under a third of the way from there to 1.
        sets: how many sets of values were scored.
        slots: the slots that share their values.
        by_set: a table with a row for each set: its `values`, `orders`, `rows`, `binding` and `chance`.
        warnings: reasons to doubt the value.

    Example:
        >>> import itertools, numpy as np, repdiag
        >>> pairs = np.array(list(itertools.permutations(range(5), 2)))
        >>> bag = repdiag.binding(np.eye(5)[pairs].sum(axis=1), pairs)
        >>> bag.value, bag.chance, bag.at_chance
        (0.5, 0.5, True)
    """

    value: float
    ci: tuple[float, float] | None
    chance: float
    at_chance: bool
    sets: int
    slots: tuple[str, ...]
    by_set: pd.DataFrame = field(repr=False)
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """`by_set`."""
        return self.by_set.copy()

    def _draw(self, ax: Axes) -> None:
        ax.hist(self.by_set["binding"], bins=np.linspace(-0.025, 1.025, 22).tolist(), color=COLOURS[5])
        ax.axvline(self.chance, color=GREY, linestyle="--", label="chance")
        ax.axvline(self.value, color=COLOURS[1], label="binding")
        if self.ci is not None:
            ax.axvspan(*self.ci, color=COLOURS[1], alpha=0.15, label="95% interval")
        ax.locator_params(axis="y", integer=True)
        ax.set(xlabel="share of a set's rows that bind", ylabel="sets of values")
        ax.legend()


def binding(
    codes: ArrayLike, groups: ArrayLike, *, slots: Sequence[str | int] | None = None, seed: int = 0
) -> Binding:
    """Whether the codes tell "dog chases cat" from "cat chases dog", by a rule that carries to new pairs.

    Each set of values is left out in all its orders, and a linear operator is fitted from one-hots by slot to
    the other codes. A left-out row binds if its code is nearer the prediction for its own order than for any
    other order that occurs. A bag of parts is at chance, and so is a table of unrelated codes.

    Args:
        codes: [n, d] the codes of the wholes.
        groups: [n, k] the value in each slot, such as a DataFrame. A value has the same id in every slot.
        slots: the names or positions of the columns that share their values. By default they are those with
            ids in common, other than two that count up from 0 or 1 to different ends. The rest are context.
        seed: divides the sets into ten folds, where there are over 50, and samples them where over 5,000.

    Returns:
        A `Binding`.

    Example:
        >>> import itertools, numpy as np, repdiag
        >>> pairs = np.array(list(itertools.permutations(range(5), 2)))
        >>> side_by_side = np.eye(5)[pairs].reshape(20, 10)
        >>> repdiag.binding(side_by_side, pairs).value
        1.0
    """
    matrix = as_matrix(codes, "codes")
    require_seed(seed)
    grouping = read_groups(groups, len(matrix), None, "codes")
    require_same_order(codes=codes, groups=groups)
    return measure_binding(matrix, grouping, column_names(groups), slots, int(seed))


def measure_binding(
    codes: np.ndarray, groups: Groups, names: Sequence[str], slots: Sequence[str | int] | None, seed: int
) -> Binding:
    """`binding` for checked codes and groups. `names` are the slots', if they have any."""
    names = tuple(names) or tuple(f"slot {k}" for k in range(len(groups.names)))
    orders = Orders(groups, names, slots)
    folds, scored = _folds(groups, orders, seed)
    if sum(groups.sizes) > MOST_VALUES:
        raise InputError(
            f"The slots have {sum(groups.sizes):,} values in all, and binding's limit is {MOST_VALUES:,}. "
            "Keep the rows of the commonest values."
        )
    if (codes.min(axis=0) == codes.max(axis=0)).all():
        raise InputError("codes is the same in every row, so there is nothing to bind. Choose another site.")
    with working("binding"):
        shares = _shares_that_bind(codes, groups, orders, folds, scored)
    by_set, set_values = _by_set(shares, groups, orders, scored)
    value, chance = float(by_set["binding"].mean()), float(by_set["chance"].mean())
    ci = _interval(by_set["binding"].to_numpy(), set_values)
    at_chance = ci is not None and ci[0] <= chance and value < chance + _NEAR_CHANCE * (1 - chance)
    shared = tuple(names[slot] for slot in orders.shared)
    notes = [] if ci else [f"Only {len(by_set)} sets of values can be scored, {_NO_INTERVAL}"]
    return Binding(value, ci, chance, at_chance, len(by_set), shared, by_set, warn(notes))


def _folds(groups: Groups, orders: Orders, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """[folds, groups] masks of the groups that are left out together, and the mask of those with a score."""
    reordered = orders.counts(np.ones(len(groups), bool)) > 1
    if not reordered.any():
        raise InputError(
            "No set of values occurs in two orders, so binding cannot be measured. For three or more "
            "combinations, add the same values in another order, with the other slots unchanged: both "
            '"dog chases cat" and "cat chases dog".'
        )
    sets = np.unique(orders.value_set[reordered])
    count = len(sets) if len(sets) <= _ONE_AT_A_TIME_UP_TO else _FOLDS
    shuffled = np.random.default_rng(seed).permutation(sets)[:MOST_SETS]
    folds = np.array([np.isin(orders.value_set, shuffled[start::count]) for start in range(count)])
    determined = (folds & groups.determined(list(~folds))).any(axis=0)
    scored = determined & (orders.counts(determined) > 1)
    if not scored.any():
        raise InputError(
            f"None of the {len(sets)} sets of values in two orders can be scored: the other sets "
            "do not determine it. Add combinations, so that each value has several partners."
        )
    return folds, scored


def _shares_that_bind(
    codes: np.ndarray, groups: Groups, orders: Orders, folds: np.ndarray, scored: np.ndarray
) -> np.ndarray:
    """[groups] the share of each scored group's rows that bind. A tie is shared between the tied orders."""
    means = groups.means(codes)
    origin = codes[0] + means.mean(axis=0)
    means -= means.mean(axis=0)
    tolerance = _TIED * np.square(means).sum(axis=1).mean()
    rows_of = _equal(groups.of_row, np.arange(len(codes)))
    ids, sizes = groups.ids, groups.sizes
    x = one_hots(ids, sizes)
    all_gram, all_sums = gram(ids, sizes), x.T @ means

    shares = np.full(len(groups), np.nan)
    for fold in counted(folds):
        left_out = np.flatnonzero(fold)
        solve = solver(all_gram - gram(ids[left_out], sizes), _PENALTY, np.float64)
        effects = solve(all_sums - x[left_out].T @ means[left_out])
        for rivals in _equal(orders.rivals, np.flatnonzero(fold & scored)):
            predictions = effects[value_columns(ids[rivals], sizes)].sum(axis=1)
            centre = predictions.mean(axis=0)
            offsets = predictions - centre
            for own, group in enumerate(rivals):
                rows = codes[rows_of[group]] - (origin + centre)
                distances = np.square(offsets).sum(axis=1) - 2 * rows @ offsets.T  # less the row's own square
                nearest = distances <= distances.min(axis=1, keepdims=True) + tolerance
                shares[group] = np.mean(nearest[:, own] / nearest.sum(axis=1))
    return shares


def _equal(labels: np.ndarray, positions: np.ndarray) -> list[np.ndarray]:
    """The positions, divided by their labels."""
    order = positions[np.argsort(labels[positions], kind="stable")]
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []


def _by_set(
    shares: np.ndarray, groups: Groups, orders: Orders, scored: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """The table of scored sets, and the numbers [sets, shared slots] of each one's values."""
    labels, rows, rivals = groups.labels(), np.bincount(groups.of_row), orders.counts(scored)
    table, values = [], []
    for own in _equal(orders.value_set, np.flatnonzero(scored)):
        names = tuple(labels[own[0]][slot] for slot in orders.shared)
        distinct = len(set(map(tuple, orders.values[own].tolist())))
        table.append((names, distinct, rows[own].sum(), shares[own].mean(), np.mean(1 / rivals[own])))
        values.append(orders.values[own[0]])
    return pd.DataFrame(table, columns=["values", "orders", "rows", "binding", "chance"]), np.array(values)


def _interval(scores: np.ndarray, values: np.ndarray) -> tuple[float, float] | None:
    """A t interval for the mean of the sets' scores.

    Sets with a value in common are alike, so the variance is a jackknife's that drops one value at a time.
    It is at least twice that of independent sets, because each set also helps to fit the others' operator.
    As in Agresti and Coull's interval, one imagined set at either extreme adds to it and moves the centre, so
    that a few perfect sets do not claim certainty.
    """
    if len(scores) < FEWEST_SETS_FOR_INTERVAL:
        return None
    mean = float(scores.mean())
    without = []
    for value in np.unique(values):
        kept = (values != value).all(axis=1)
        if kept.any():
            without.append(scores[kept].mean())
    if not without:  # every set has every value, so nothing shows what other values would do
        return 0.0, 1.0
    jackknife = (len(without) - 1) * np.var(without)
    variance = max(jackknife, 2 * scores.var(ddof=1) / len(scores))
    variance += (mean**2 + (1 - mean) ** 2) / (len(scores) + 2) ** 2
    degrees = min(len(np.unique(values)), len(scores)) - 1
    half = float(scipy.special.stdtrit(degrees, 0.975)) * math.sqrt(variance)
    centre = (float(scores.sum()) + 1) / (len(scores) + 2)
    return max(0.0, centre - half), min(1.0, centre + half)
