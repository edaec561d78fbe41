"""Decide a source's claim from the table of runs, by the rule that the study declared."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from repdiag.core.errors import InputError
from repdiag.stats.compare import paired_differences
from repdiag.stats.inference import Interval, cut_to_range, seed_mean, t_interval
from repdiag.stats.ols import MIN_CLUSTERS, Model, Regressor
from repdiag.stats.study.design import Claim, Design
from repdiag.stats.table.columns import as_numbers, as_seeds, complete, label, select, units


@dataclass(frozen=True)
class Verdict:
    """Our figure for a claim, and what follows from it."""

    claim: Claim
    verdict: Literal["holds", "does not hold", "undecided", "not tested"]
    value: float | None = None
    ci: Interval | None = None
    n_units: int | None = None
    reason: str | None = None
    """Why there is no interval."""
    warnings: tuple[str, ...] = ()


def decide(table: pd.DataFrame, claim: Claim, design: Design) -> Verdict:
    """A claim holds if its whole interval is inside the bounds, and does not if none of it is."""
    if claim.statistic is None:
        return Verdict(claim, "not tested", reason=claim.not_tested)
    try:
        value, ci, n, notes = _figure(select(table, claim.where), claim, design)
    except InputError as error:
        return Verdict(claim, "undecided", reason=str(error))
    if ci is None or n < MIN_CLUSTERS:
        reason = f"It rests on {units(n, design.cluster)}, and a verdict needs {MIN_CLUSTERS}."
        return Verdict(claim, "undecided", value, None, n, reason, tuple(notes))
    above = -np.inf if claim.above is None else claim.above
    below = np.inf if claim.below is None else claim.below
    holds, fails = above < ci[0] and ci[1] < below, ci[1] <= above or ci[0] >= below
    if claim.statistic == "mean":
        ci = cut_to_range(ci, as_numbers(table, str(claim.outcome), "outcome"))
    if holds or fails:
        return Verdict(claim, "holds" if holds else "does not hold", value, ci, n, None, tuple(notes))
    return Verdict(claim, "undecided", value, ci, n, None, tuple(notes))


def _figure(
    rows: pd.DataFrame, claim: Claim, design: Design
) -> tuple[float | None, Interval | None, int, Sequence[str]]:
    """The claim's statistic, its interval, the number of units behind it, and its warnings."""
    outcome, cluster = str(claim.outcome), design.cluster
    if claim.statistic == "mean":
        values, unit = as_numbers(rows, outcome, "outcome"), as_seeds(rows, cluster, "cluster")
        mean = seed_mean(values, unit)
        return mean.value, mean.ci, mean.n_units, complete([values, unit])[1]
    if claim.statistic == "difference":
        by = str(claim.by)
        select(rows, {by: [claim.level]})  # says so if the level was never run
        both = select(rows, {by: [label(claim.level), label(claim.reference)]})
        (pair,), notes = paired_differences(both, outcome, by, cluster, claim.reference)
        return pair.difference, pair.ci, pair.n_units, notes
    regressor = Regressor(rows, claim.controls, cluster, crossed=design.crossed)
    effect = regressor.fit(outcome, str(claim.predictor), design.higher_is_better.get(outcome))
    if effect.reason:
        raise InputError(effect.reason)
    (model,) = regressor.models.values()
    if claim.statistic == "r2":
        return effect.r2, r2_interval(model), model.n_clusters, effect.warnings
    return effect.slope, effect.ci, model.n_clusters, effect.warnings


def r2_interval(model: Model) -> Interval:
    """An interval for the predictor's own R², from a jackknife over clusters on Fisher's z."""

    def fisher_z(rows: np.ndarray) -> float:
        correlation = np.corrcoef(model.x[rows], model.y[rows])[0, 1]
        return float(np.arctanh(np.clip(correlation, -1 + 1e-12, 1 - 1e-12)))

    n_clusters = model.n_clusters
    z = fisher_z(np.ones(len(model.y), bool))
    with np.errstate(invalid="ignore", divide="ignore"):
        z_without = np.array([fisher_z(model.clusters != cluster) for cluster in range(n_clusters)])
    if not np.isfinite(z_without).all():  # one cluster holds all the variation
        return 0.0, 1.0
    standard_error = np.sqrt((n_clusters - 1) * np.mean((z_without - z) ** 2))
    low, high = np.tanh(t_interval(z, standard_error, n_clusters))  # of the correlation
    smaller, larger = sorted([float(low**2), float(high**2)])
    return (0.0 if low < 0 < high else smaller), larger
