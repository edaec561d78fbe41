"""Compare the levels of a column, paired by seed."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np
import pandas as pd
from scipy import stats

from repdiag.core.errors import InputError, collecting, suggest, warn
from repdiag.core.plots import Axes, bars
from repdiag.core.progress import counted, working
from repdiag.core.result import Result
from repdiag.stats.controls import MAX_LEVELS
from repdiag.stats.inference import MAX_EXACT, Interval, as_row, corrected, is_constant, is_share, sign_flip
from repdiag.stats.settings import is_matched, other_settings
from repdiag.stats.table.columns import (
    as_column_names,
    as_levels,
    as_numbers,
    as_seeds,
    complete,
    count,
    find_column,
    find_level,
    listing,
    require_distinct,
    units,
)
from repdiag.stats.table.reader import Table, read_with_warnings


@dataclass(frozen=True)
class Difference:
    """One level minus the reference. Where there is no test, `reason` says why.

    Attributes:
        n_units: The number of units, such as seeds, that were run at both.
        mean, reference_mean, difference: Over those units.
        ci, p: The difference's 95% interval, and the two-sided paired t-test.
        p_exact: The two-sided sign-flip test over all sign patterns.
        p_holm: p, corrected for the other tests in its family.
        is_share: Whether the outcome always lies between 0 and 1.
    """

    level: str
    reference: str
    n_units: int
    mean: float | None = None
    reference_mean: float | None = None
    difference: float | None = None
    ci: Interval | None = None
    p: float | None = None
    p_exact: float | None = None
    p_holm: float | None = None
    reason: str | None = None
    is_share: bool = False


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """Each level of a setting against the reference level: `result[level]`.

    With just two levels, `difference`, `ci`, `p` and `p_exact` can be read from the result itself.

    Attributes:
        outcome, by, unit: As they were asked for.
        reference: The level that was subtracted.
        levels: For each other level, its `difference` with `ci`, the paired t-test's `p`, the sign-flip
            test's `p_exact`, `p_holm`, `mean`, `reference_mean` and `n_units`.
        warnings: Rows that were left out, and reasons to doubt the tests.

    Example:
        >>> import pandas as pd, repdiag
        >>> accuracy = [0.5, 0.6, 0.7, 0.7, 0.7, 1.0]
        >>> runs = pd.DataFrame({"seed": [0, 1, 2] * 2, "reg": [0] * 3 + [1] * 3, "accuracy": accuracy})
        >>> repdiag.compare(runs, outcome="accuracy", by="reg", unit="seed")[1].p_exact
        0.25
    """

    outcome: str
    by: str
    unit: str
    reference: str
    levels: tuple[Difference, ...] = field(repr=False)
    warnings: tuple[str, ...] = ()

    def __getitem__(self, level: object) -> Difference:
        known = {item.level: item for item in self.levels}
        name = find_level(level, [self.reference, *known])
        if name not in known:
            raise KeyError(f"{level!r} was not compared with the reference. {suggest(name, known)}")
        return known[name]

    __iter__ = None  # iterate over .levels: without this, Python would try result[0], result[1], ...

    def _only(self) -> Difference:
        if len(self.levels) > 1:
            choice = f"Choose one, as in result[{self.levels[0].level!r}]."
            raise InputError(f"{len(self.levels)} levels of {self.by} were compared. {choice}")
        return self.levels[0]

    @property
    def difference(self) -> float | None:
        """The mean of the other level minus that of the reference, where there are just two levels."""
        return self._only().difference

    @property
    def ci(self) -> Interval | None:
        """The 95% interval of `difference`."""
        return self._only().ci

    @property
    def p(self) -> float | None:
        """The p-value of the two-sided paired t-test of `difference`."""
        return self._only().p

    @property
    def p_exact(self) -> float | None:
        """The p-value of the two-sided sign-flip test of `difference`."""
        return self._only().p_exact

    def __repr__(self) -> str:
        return self._repr_with(self.to_frame().drop(columns=["reference", "reason"]))

    def to_frame(self) -> pd.DataFrame:
        """A row for each level but the reference, with its difference, interval and p-values."""
        names = [item.name for item in fields(Difference) if item.name != "is_share"]
        return pd.DataFrame([as_row(item, names) for item in self.levels])

    def _draw(self, ax: Axes) -> None:
        values = [np.nan if item.difference is None else item.difference for item in self.levels]
        names, intervals = [item.level for item in self.levels], [item.ci for item in self.levels]
        against = f"{self.outcome}: difference from {self.by} = {self.reference}"
        bars(ax, names, values, intervals, xlabel=against)


def compare(
    table: Table,
    *,
    outcome: str,
    by: str,
    unit: str,
    reference: object = None,
    controls: str | Iterable[str] | None = None,
) -> Comparison:
    """Test each level against the reference, among runs that have the same unit and other settings.

    Args:
        table: One row a run: a DataFrame, or the path of a CSV, TSV or .xlsx file.
        outcome: The column to compare.
        by: The column whose levels are compared.
        unit: The independent unit, usually "seed".
        reference: The level that is subtracted. Default: the first in sort order.
        controls: The other settings. Default: the columns that tell apart a unit's runs at one level.

    Returns:
        A `Comparison`. A level that cannot be tested has a `reason`. If no level has two pairs, that is an
        InputError.

    Example:
        >>> import pandas as pd, repdiag
        >>> accuracy = [0.5, 0.6, 0.7, 0.7, 0.7, 1.0]
        >>> runs = pd.DataFrame({"seed": [0, 1, 2] * 2, "reg": [0] * 3 + [1] * 3, "accuracy": accuracy})
        >>> round(repdiag.compare(runs, outcome="accuracy", by="reg", unit="seed").difference, 3)
        0.2
    """
    frame, about_table = read_with_warnings(table, [outcome], unit=unit)
    named = None if controls is None else as_column_names(controls)
    with working("compare"), collecting() as about_levels:
        differences, notes = paired_differences(frame, outcome, by, unit, reference, named)
    if all(item.difference is None for item in differences):
        raise InputError(" ".join([str(differences[0].reason), *notes]))
    notes += [item.reason for item in differences if item.reason]
    if any(item.n_units > MAX_EXACT for item in differences):
        notes.append(f"The exact test is not computed for more than {MAX_EXACT} pairs.")
    warnings = about_table + warn(about_levels + notes)
    return Comparison(outcome, by, unit, differences[0].reference, corrected(differences), warnings)


def paired_differences(
    table: pd.DataFrame,
    outcome: str,
    by: str,
    unit: str,
    reference: object,
    controls: Sequence[str] | None = None,
) -> tuple[list[Difference], list[str]]:
    """Each level's uncorrected Difference, and sentences on the rows that were left out."""
    require_distinct(table, outcome=[outcome], by=[by], unit=[unit], controls=controls or ())
    y = as_numbers(table, outcome, "outcome")
    level, seed = as_levels(table, by, "by"), as_seeds(table, unit, "unit")
    keep, notes = complete([y, level, seed])
    # A row that is no run, such as a row of units, must not bring the unset level into being
    levels = [name for name in level.cat.categories if name != "none" or (level[keep] == name).any()]
    if not 2 <= len(levels) <= MAX_LEVELS:
        raise InputError(f"by: a comparison needs 2 to {MAX_LEVELS} levels, and {by!r} has {len(levels)}.")
    base = levels[0] if reference is None else find_level(reference, levels)
    if base not in levels:
        raise InputError(f"reference: no run has {by} = {base}. {suggest(base, levels)}")
    candidates = table.drop(columns=[find_column(table, name, "table") for name in (outcome, by, unit)])
    values, unit_of_run, is_base = y.to_numpy(), seed.cat.codes.to_numpy(), (level == base).to_numpy()
    setting = functools.cache(lambda name: as_levels(table, name, "controls").cat.codes.to_numpy())
    differences = []
    levels.remove(base)
    for name in counted(levels):
        both = f"{by} = {name} and {base}"
        rows = np.flatnonzero(keep & level.isin([name, base]))
        paired = rows[is_matched(is_base[rows], unit_of_run[rows])]
        unpaired = len(np.setdiff1d(unit_of_run[rows], unit_of_run[paired]))
        if unpaired:
            notes.append(f"Left out {units(unpaired, unit)} that had only one of {both}.")
        try:
            fixed = controls
            if fixed is None:
                fixed = other_settings(candidates.iloc[paired], unit_of_run[paired], is_base[paired])
        except InputError as error:
            differences.append(Difference(name, base, 0, reason=str(error)))
            continue
        cells = np.array([unit_of_run, *map(setting, fixed)])
        matched = paired[is_matched(is_base[paired], *cells[:, paired])]
        if len(matched) < len(paired):
            notes.append(
                f"Left out {count(len(paired) - len(matched), 'run')} whose {listing(fixed)} had only one "
                f"of {both} with that {unit}."
            )
        sides = matched[~is_base[matched]], matched[is_base[matched]]
        at_level, at_base = (_unit_means(values[side], cells[:, side]) for side in sides)
        untested = Difference(name, base, len(at_base), is_share=is_share(y[keep]))
        differences.append(_tested(untested, at_level, at_base, by, unit))
    return differences, notes


def _unit_means(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Each unit's mean over its combinations of settings. `cells` has the units, then the settings."""
    return pd.Series(values).groupby(list(cells)).mean().groupby(level=0).mean().to_numpy()


def _tested(result: Difference, values: np.ndarray, base: np.ndarray, by: str, unit: str) -> Difference:
    """`result` with the paired tests of `values` against `base`, which have one mean for each unit."""
    n, gaps, both = len(values), values - base, f"{by} = {result.level} and {result.reference}"
    if n < 2:
        return replace(result, reason=f"Too few pairs: {both} share {units(n, unit)}, and a test needs 2.")
    scale = max(np.abs(values).max(), np.abs(base).max())
    gaps = np.where(np.abs(gaps) <= 1e-12 * scale, 0.0, gaps)  # what averaging left behind is no difference
    gap, mean, base_mean = float(gaps.mean()), float(values.mean()), float(base.mean())
    result = replace(result, mean=mean, reference_mean=base_mean, difference=gap, p_exact=sign_flip(gaps))
    if is_constant(gaps, scale):
        reason = f"{both} differ by {gap:.4g} with every {unit}, so there is no t-test."
        return replace(result, ci=(gap, gap), reason=reason)
    t_test = stats.ttest_1samp(gaps, 0)
    low, high = t_test.confidence_interval()
    return replace(result, ci=(float(low), float(high)), p=float(t_test.pvalue))
