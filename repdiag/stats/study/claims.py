"""Decide a source's claim from the table of runs, by the rule that the study declared."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from repdiag.core.errors import InputError
from repdiag.stats.compare import paired_differences
from repdiag.stats.inference import Interval, seed_mean
from repdiag.stats.ols import MIN_CLUSTERS, build_model, estimate, r2_interval
from repdiag.stats.study.design import Claim, Design
from repdiag.stats.table.columns import as_numbers, as_units, complete, label, select, units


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
    above = -float("inf") if claim.above is None else claim.above
    below = float("inf") if claim.below is None else claim.below
    inside, outside = above < ci[0] and ci[1] < below, ci[1] <= above or ci[0] >= below
    if inside or outside:
        return Verdict(claim, "holds" if inside else "does not hold", value, ci, n, None, tuple(notes))
    return Verdict(claim, "undecided", value, ci, n, None, tuple(notes))


def _figure(
    rows: pd.DataFrame, claim: Claim, design: Design
) -> tuple[float | None, Interval | None, int, list[str]]:
    outcome, cluster = str(claim.outcome), design.cluster
    if claim.statistic == "mean":
        values, unit = as_numbers(rows, outcome, "outcome"), as_units(rows, cluster, "cluster")
        mean = seed_mean(values, unit)
        return mean.value, mean.ci, mean.n_units, complete([values, unit])[1]
    if claim.statistic == "difference":
        by = str(claim.by)
        select(rows, {by: [claim.level]})  # says so if the level was never run
        both = select(rows, {by: [label(claim.level), label(claim.reference)]})
        (pair,), notes = paired_differences(both, outcome, by, cluster, claim.reference)
        return pair.difference, pair.ci, pair.n_units, notes
    predictor = str(claim.predictor)
    model = build_model(
        rows,
        outcome,
        predictor,
        claim.controls,
        cluster,
        crossed=design.crossed,
        higher_is_better=design.higher_is_better.get(outcome),
    )
    effect = estimate(model, outcome, predictor, cluster)
    if claim.statistic == "r2":
        return effect.r2, r2_interval(model), model.n_clusters, list(effect.warnings)
    return effect.slope, effect.ci, model.n_clusters, list(effect.warnings)
