"""Accuracy by labels: the spot check, and the worst group.

The spot check is a few rows drawn at random and labelled, which give figures that assume nothing.
The new rows fall into two strata: those whose answers changed, and the rest. Each is sampled at random,
and weighted by its size, so the figures hold however wrong the mixture is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike, as_numbers, require_same_order
from repdiag.core.errors import InputError
from repdiag.core.estimate import Estimate, wilson
from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.inputs import Values, read_values
from repdiag.diagnostics.factors.table import cell_name

CHECKED = "spot check"  # as the `source` of a worst group
CHANGED_SHARE = 0.6  # of the rows to check
FEWEST_ROWS = 5  # to say anything of a group
_FEWEST_SCORED = 10  # in every group. With fewer, the lowest share says more about luck than about the group
_PRIOR_ROWS = 1 / 3  # for each score
_SIMULATIONS = 4000


@dataclass(frozen=True)
class SpotCheck:
    """What the labelled new rows say about all new rows. Each figure has a `value` and a 95% interval, `ci`.

    Attributes:
        rows: How many were labelled.
        accuracy: The share of the model's answers that are right. None without answers.
        adapted_accuracy: The share of the proposed answers that are right. They are the adapted answers,
            unless those fell back on the model's.
        gain: The second less the first. None without answers.
        as_drawn: Whether the labelled rows are those that `to_check` names.

    Example:
        >>> import repdiag
        >>> codes, groups = [[1, 0], [0, 1]] * 20, ["left", "right"] * 20
        >>> repdiag.adapt(codes, groups, codes, labels=groups).spot_check.adapted_accuracy
        Estimate(value=1.0, ci=(1.0, 1.0))
    """

    rows: int
    accuracy: Estimate | None
    adapted_accuracy: Estimate
    gain: Estimate | None
    as_drawn: bool


def checking_order(changed: np.ndarray, seed: int) -> np.ndarray:
    """All rows in the order in which to label them. However many are taken, each stratum's are random."""
    rng = np.random.default_rng(seed)
    turn = np.zeros(len(changed))
    for stratum, share in ((changed, CHANGED_SHARE), (~changed, 1 - CHANGED_SHARE)):
        rows = rng.permutation(np.flatnonzero(stratum))
        turn[rows] = np.arange(len(rows)) / share
    return np.argsort(turn, kind="stable")


def read_labels(
    labels: ArrayLike, rows: ArrayLike | None, candidates: Candidates, new: pd.DataFrame
) -> Values:
    """The arguments of `Adaptation.check`, as labels with gaps for all the rows of `new`."""
    positions = np.arange(len(new)) if rows is None else as_numbers(rows, "rows")
    is_within = positions.dtype.kind in "iu" and positions.min() >= 0 and positions.max() < len(new)
    if not is_within or positions.shape != np.unique(positions).shape:
        raise InputError(f"rows must be distinct positions from 0 to {len(new) - 1}, as to_check gives them.")
    truth = read_values(labels, "labels", candidates, len(positions), gaps=True)
    if (partial := np.flatnonzero(truth.present & pd.isna(truth.given).any(axis=1))).size:
        raise InputError(
            f"Row {partial[0]} of labels (counting from 0) has some of its columns only. "
            "Fill in the others, or leave those columns out."
        )
    if not truth.present.any():
        raise InputError("labels is missing in every row. Label the rows that to_check names.")
    chosen = new.iloc[positions]
    if rows is None:
        require_same_order(answers=new, labels=labels)
    elif hasattr(labels, "iloc") and labels.index.isin(chosen.index).all():  # or the index is another
        require_same_order(rows=chosen, labels=labels)

    source = np.full(len(new), -1)
    source[positions] = np.arange(len(positions))
    return replace(truth.of(source), present=truth.present[source] & (source >= 0))


def spot_check(
    labels: Values, answers: Values | None, cells: np.ndarray, changed: np.ndarray, order: np.ndarray
) -> tuple[SpotCheck, dict[str, "WorstGroup"]]:
    """Score the model's answers and the proposed `cells` [n, k], on the factors that both tables have.

    changed: [n] the first stratum. Without answers, it is the rows that were taken for new combinations.
    order: from `checking_order`. Also returns the worst group "before" and "after", if the labels show it.
    """
    factors = labels.factors if answers is None else np.intersect1d(labels.factors, answers.factors)
    if not len(factors):
        raise InputError("labels and answers have no column in common. Label what the model answers.")
    scored = np.isin(labels.factors, factors)
    truth = labels.positions[:, scored]
    adapted_right = ((cells[:, factors] == truth) & (truth >= 0)).all(axis=1).astype(int)

    weights = np.zeros(len(changed))
    for stratum, kind in ((changed, "changed"), (~changed, "kept")):
        weights[stratum] = stratum.sum() / max(labels.present[stratum].sum(), 1)
        if stratum.any() and not labels.present[stratum].any():
            raise InputError(
                f"labels has none of the {stratum.sum():,} rows whose answers were {kind}, so it says "
                "nothing about them. Label the rows that to_check names."
            )

    def mean(scores: np.ndarray, if_changed: Sequence[int], if_kept: Sequence[int]) -> Estimate:
        strata = []
        for stratum, possible in ((changed, if_changed), (~changed, if_kept)):
            if stratum.any():
                strata.append(Stratum(int(stratum.sum()), possible, scores[stratum & labels.present]))
        return stratified_mean(strata)

    scores, accuracy, gain = pd.DataFrame({"after": adapted_right}), None, None
    if answers is not None:
        answered = np.isin(answers.factors, factors)
        same_trained_value = (answers.positions[:, answered] == truth) & (truth >= 0)
        same_value = answers.given[:, answered] == labels.given[:, scored]
        model_right = (same_trained_value | same_value).all(axis=1).astype(int)
        scores.insert(0, "before", model_right)
        accuracy = mean(model_right, (0, 1), (0, 1))
        gain = mean(adapted_right - model_right, (-1, 0, 1), (0,))
    rows, count = labels.present, int(labels.present.sum())
    as_drawn = bool(rows[order[:count]].all())
    check = SpotCheck(count, accuracy, mean(adapted_right, (0, 1), (0, 1)), gain, as_drawn)
    return check, worst_groups(labels.given[rows], scores[rows], weights[rows], CHECKED)


class Stratum(NamedTuple):
    """size: its rows. possible: the scores that a row there can have. drawn: those of its sampled rows."""

    size: int
    possible: Sequence[int]
    drawn: np.ndarray


def stratified_mean(strata: Sequence[Stratum]) -> Estimate:
    """The mean score of all rows, with a 95% interval, where each stratum was sampled without replacement.

    Within a stratum, the scores' shares get a Dirichlet posterior, and the rows that were not drawn are
    simulated from it. So a stratum in which every checked row agrees still adds to the width, and one that
    was checked whole adds nothing. The prior was chosen so that intervals cover 95% in simulation:
    Wilson's and Jeffreys's are too wide where a few rows nearly all agree, as they do here.
    """
    rng = np.random.default_rng(0)
    totals = np.zeros(_SIMULATIONS)
    for stratum in strata:
        counts = np.array([np.count_nonzero(stratum.drawn == score) for score in stratum.possible])
        shares = rng.dirichlet(counts + _PRIOR_ROWS, _SIMULATIONS)
        undrawn_counts = rng.multinomial(stratum.size - len(stratum.drawn), shares)
        totals += (counts + undrawn_counts) @ stratum.possible

    rows = sum(stratum.size for stratum in strata)
    value = float(sum(stratum.size * stratum.drawn.mean() for stratum in strata) / rows)
    low, high = np.quantile(totals / rows, (0.025, 0.975)).tolist()
    return Estimate(value, (min(low, value), max(high, value)))


@dataclass(frozen=True)
class WorstGroup:
    """A group's name, its accuracy with a 95% interval if it was measured, and where that comes from."""

    group: str
    accuracy: float
    ci: tuple[float, float] | None
    source: str


def worst_groups(
    groups: np.ndarray, scores: pd.DataFrame, weights: np.ndarray, source: str
) -> dict[str, WorstGroup]:
    """The worst group by each column of `scores`, 0 or 1. There is none if a group has too few rows.

    groups: [n, k] the rows' values. weights: [n] how many rows each stands for.
    """
    rows = scores.mul(weights, axis=0).assign(rows=1, weight=weights, square=weights**2)
    sums = rows.groupby(np.array([cell_name(group) for group in groups.tolist()])).sum()
    if sums["rows"].min() < _FEWEST_SCORED:
        return {}
    effective_rows = sums["weight"] ** 2 / sums["square"]  # Kish's
    worst = {}
    for when in scores:
        accuracies = sums[when] / sums["weight"]
        # A small group that did well by luck may still be the worst, so each end is the lowest of any group
        low, high = np.min(list(map(wilson, accuracies * effective_rows, effective_rows)), axis=0).tolist()
        worst[when] = WorstGroup(str(accuracies.idxmin()), float(accuracies.min()), (low, high), source)
    return worst
