"""Small tests and intervals whose unit is the seed."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import stats

ALPHA = 0.05
POWER = 0.8
MAX_EXACT = 40  # two halves of 2**20 sums each

Interval = tuple[float, float]
Test = TypeVar("Test", bound=Any)


@dataclass(frozen=True)
class Mean:
    """The mean of the seeds' means. It has no value without runs, and no interval with one seed."""

    value: float | None
    ci: Interval | None
    n_units: int
    n: int


def t_interval(centre: float, error: float, n: int) -> Interval:
    """The 95% interval from a standard error that `n` independent units gave."""
    half = float(stats.t.ppf(1 - ALPHA / 2, n - 1)) * error
    return float(centre - half), float(centre + half)


def significant(p: float | None) -> bool:
    return p is not None and p < ALPHA


def seeds_needed(effect: float, ci: Interval, n_units: int) -> int:
    """How many fresh seeds detect a true `effect` with probability POWER, given a pilot's interval.

    A pilot of few seeds knows their spread only roughly. So the power is averaged over what the spread may
    be, given the pilot's. For n seeds, that average is the noncentral t distribution's CDF at
    effect × √n ÷ spread, with the pilot's degrees of freedom, and the critical value as its noncentrality.
    """
    standard_error = (ci[1] - ci[0]) / 2 / stats.t.ppf(1 - ALPHA / 2, n_units - 1)
    spread = standard_error * math.sqrt(n_units)

    def needed(critical_value: float) -> float:
        return (spread / effect * stats.nct.ppf(POWER, n_units - 1, critical_value)) ** 2

    seeds = max(3, math.ceil(needed(stats.norm.ppf(1 - ALPHA / 2))))
    while seeds < needed(stats.t.ppf(1 - ALPHA / 2, seeds - 1)):  # a t-test on few seeds asks for more
        seeds += 1
    return seeds


def is_share(values: np.ndarray | pd.Series) -> bool:
    """Whether the values all lie between 0 and 1, as an accuracy's do."""
    return bool(((values >= 0) & (values <= 1)).all())


def cut_to_range(ci: Interval | None, values: pd.Series) -> Interval | None:
    """The interval of a mean of `values`, cut off at 0 and 1 if they are shares."""
    return (max(ci[0], 0.0), min(ci[1], 1.0)) if ci and is_share(values.dropna()) else ci


def is_constant(values: np.ndarray, scale: float | None = None) -> bool:
    """Whether the values differ by no more than rounding at `scale`, by default their own size."""
    return bool(np.ptp(values) <= 1e-12 * (np.abs(values).max() if scale is None else scale))


def seed_mean(values: pd.Series, unit: pd.Series) -> Mean:
    """Average within each unit, then across units. Missing values are left out."""
    present = values.notna() & unit.notna()
    means = values[present].groupby(unit[present], observed=True).mean().to_numpy()
    n_units, n_runs = len(means), int(present.sum())
    if n_units < 2:
        return Mean(float(means[0]) if n_units else None, None, n_units, n_runs)
    error = 0.0 if is_constant(means) else float(stats.sem(means))
    return Mean(float(means.mean()), t_interval(means.mean(), error, n_units), n_units, n_runs)


def sign_flip(differences: np.ndarray) -> float | None:
    """The exact two-sided p of the sign-flip test: the share of sign patterns with a sum as far from 0."""
    if len(differences) > MAX_EXACT:
        return None
    observed = abs(differences.sum()) - 1e-12 * np.abs(differences).sum()  # ties count, despite rounding
    if observed <= 0:
        return 1.0
    # Each pattern's sum is a sum of the left half plus a sum of the right, so only those are listed.
    left_half, right_half = np.array_split(differences, 2)
    left, right = np.sort(_signed_sums(left_half)), np.sort(_signed_sums(right_half))
    as_high = (len(right) - np.searchsorted(right, observed - left)).sum()
    return float(2 * as_high / 2 ** len(differences))


def _signed_sums(values: np.ndarray) -> np.ndarray:
    """The sum of the values under each of their 2**n patterns of signs."""
    sums = np.zeros(1)
    for value in values:
        sums = np.concatenate([sums + value, sums - value])
    return sums


def corrected(tests: Sequence[Test]) -> tuple[Test, ...]:
    """Dataclasses that have a `p`, with Holm's correction as `p_holm`, over the tests that could be made."""
    made = sorted((test.p, index) for index, test in enumerate(tests) if test.p is not None)
    adjusted, highest = list(tests), 0.0
    for rank, (p, index) in enumerate(made):
        highest = max(highest, min(1.0, p * (len(made) - rank)))
        adjusted[index] = replace(tests[index], p_holm=highest)
    return tuple(adjusted)


def as_row(test: Any, fields: Iterable[str]) -> dict[str, Any]:
    """These fields of a test, as a table's row. Each end of its interval gets a column."""
    row = {}
    for name in fields:
        if name == "ci":
            row["ci_low"], row["ci_high"] = test.ci or (None, None)
        else:
            row[name] = getattr(test, name)
    return row
