"""A study's tables of means and its paired comparisons."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from repdiag.core.errors import InputError
from repdiag.stats.compare import Difference, paired_differences
from repdiag.stats.inference import Mean, corrected, cut_to_range, seed_mean
from repdiag.stats.study.design import Conditions, Contrast, Design
from repdiag.stats.table.columns import as_levels, as_numbers, as_seeds, complete, repeated_columns, select


@dataclass(frozen=True)
class Condition:
    """The runs that share one level of each setting: their number, their seeds', and each column's mean."""

    levels: dict[str, str]
    n: int
    n_units: int
    means: dict[str, Mean]


@dataclass(frozen=True)
class ConditionTable:
    """A table of means, with a row for each condition, and the part of the design that asked for it."""

    design: Conditions
    rows: tuple[Condition, ...]
    warnings: tuple[str, ...]


@dataclass
class PairedTest:
    """One level against the reference, on one outcome, among the runs that have the levels in `within`."""

    outcome: str
    within: dict[str, str]
    primary: bool
    result: Difference


@dataclass(frozen=True)
class ContrastTable:
    """The paired tests of one comparison, and the part of the design that asked for them."""

    design: Contrast
    rows: tuple[PairedTest, ...]
    warnings: tuple[str, ...]


def condition_table(table: pd.DataFrame, design: Conditions, cluster: str) -> ConditionTable:
    """The means of each condition. What cannot be computed is explained in `warnings`."""
    try:
        rows = select(table, design.where)
        unit = as_seeds(rows, cluster, "cluster")
        strata = _strata(rows, design.by, "by")
    except InputError as error:
        return ConditionTable(design, (), (str(error),))
    columns, notes = {}, []
    for name in design.columns:
        try:
            columns[name] = as_numbers(rows, name, "columns")
            notes += complete([columns[name], unit])[1]
        except InputError as error:
            notes.append(str(error))
    if not columns:
        return ConditionTable(design, (), tuple(notes))
    conditions = []
    for levels, part in strata:
        seeds, means = unit[part.index], {}
        for name, values in columns.items():
            mean = seed_mean(values[part.index], seeds)
            means[name] = replace(mean, ci=cut_to_range(mean.ci, values))
        conditions.append(Condition(levels, len(part), seeds.nunique(), means))
    return ConditionTable(design, tuple(conditions), tuple(notes))


def contrast_tables(table: pd.DataFrame, design: Design) -> tuple[ContrastTable, ...]:
    """Every comparison, with Holm's correction over the primary tests and, apart, over all the others."""
    tables = [_contrast_table(table, contrast, design) for contrast in design.comparisons]
    for primary in (True, False):
        family = [test for item in tables for test in item.rows if test.primary == primary]
        for test, result in zip(family, corrected([test.result for test in family]), strict=True):
            test.result = result
    return tuple(tables)


def _contrast_table(table: pd.DataFrame, contrast: Contrast, design: Design) -> ContrastTable:
    try:
        rows = select(table, contrast.where)
        strata = _strata(rows, contrast.within, "within")
        first = next(iter(as_levels(rows, contrast.by, "by").cat.categories), None)
    except InputError as error:
        return ContrastTable(contrast, (), (str(error),))
    # Chosen once, so that a stratum which lacks it is not compared with something else
    reference = first if contrast.reference is None else contrast.reference
    repeats = repeated_columns(rows, contrast.outcomes)
    tests, notes = [], []
    for outcome in dict.fromkeys(contrast.outcomes):
        if outcome in repeats:
            notes.append(f"{outcome} is the same column as {repeats[outcome]}, and is tested once.")
            continue
        primary = contrast.primary and outcome == contrast.outcomes[0] and not design.exploratory
        for levels, part in strata:
            try:
                results, remarks = paired_differences(part, outcome, contrast.by, design.cluster, reference)
            except InputError as error:
                results, remarks = [], [str(error)]
            tests += [PairedTest(outcome, levels, primary, result) for result in results]
            notes += [f"With {describe_levels(levels)}: {note}" if levels else note for note in remarks]
    return ContrastTable(contrast, tuple(tests), tuple(dict.fromkeys(notes)))


def _strata(rows: pd.DataFrame, names: Sequence[str], key: str) -> list[tuple[dict[str, str], pd.DataFrame]]:
    """Each combination of the levels of the columns `names`, with its rows."""
    if not names:
        return [({}, rows)]
    groups = rows.groupby([as_levels(rows, name, key) for name in names], observed=True)
    return [(dict(zip(names, map(str, levels), strict=True)), part) for levels, part in groups]


def describe_levels(levels: dict[str, str]) -> str:
    """'teacher = pedagogical, train_pairs = 22'."""
    return ", ".join(f"{name} = {level}" for name, level in levels.items())
