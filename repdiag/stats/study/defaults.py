"""The design for a folder of runs that has no study file."""

from collections.abc import Sequence

import pandas as pd

from repdiag.stats.controls import MAX_LEVELS
from repdiag.stats.study.design import Columns, Contrast, Design
from repdiag.stats.study.findings import FAILURE_AUC
from repdiag.stats.table.columns import labels, listing

_MOST_COMPARED = 10  # levels of one setting


def with_outcome(design: Design, roles: Columns) -> Design:
    """`design`, with the runs' own primary outcome if it leaves that to a default which they lack."""
    default = Design.model_fields["outcome"].default
    if design.outcome != default or default in roles.outcomes:
        return design
    if roles.primary or len(roles.outcomes) == 1:
        return design.model_copy(update={"outcome": (roles.primary or roles.outcomes)[0]})
    return design


def default_design(table: pd.DataFrame, roles: Columns) -> Design:
    """Every diagnostic against the primary outcomes given the options that vary, and a paired comparison
    for each of those options. All are exploratory."""
    measured = _measured(table, roles.outcomes)
    outcomes = [name for name in roles.primary if name in measured] or measured
    diagnostics = [name for name in _measured(table, roles.diagnostics) if name != FAILURE_AUC]
    controls = [name for name in roles.config if _is_control(table, name)]
    seeded = "seed" in table.columns and table["seed"].notna().all()

    design: dict[str, object] = {"exploratory": True, "cluster": "seed" if seeded else "run"}
    notes = []
    if not seeded:
        notes.append("Not every run records a seed, so each run counts as independent.")

    design["regression"] = bool(outcomes and diagnostics)
    if design["regression"]:
        design |= {"outcome": outcomes[0], "outcomes": outcomes[1:], "controls": controls}
        design |= {"diagnostic": diagnostics[0], "diagnostics": diagnostics[1:]}
    else:
        lacking = "diagnostics" if outcomes else "outcomes"
        notes.append(f"There is no regression: the runs record no {lacking}.")

    compared = [*outcomes[:3], *diagnostics[:1]]
    averaged = ["seen_exact", *compared] if "seen_exact" in measured else compared
    if compared:
        is_too_many = controls and len(labels(table[controls]).drop_duplicates()) > MAX_LEVELS
        by = [] if is_too_many else controls
        design["conditions"] = {"by": by, "columns": list(dict.fromkeys(averaged))}

    if seeded and compared:
        design["comparisons"], remarks = _comparisons(table, controls, compared)
        notes += remarks
    return Design.parse(design | {"notes": notes})


def _comparisons(
    table: pd.DataFrame, controls: Sequence[str], outcomes: Sequence[str]
) -> tuple[list[Contrast], list[str]]:
    """A comparison for each setting that varies while the others stay put, the largest effect first."""
    levels = labels(table[list(controls)])
    notes, left_out = [], []

    # Settings that divide the runs in the same way are one setting, under the first one's name.
    setting_of_partition: dict[tuple[int, ...], str] = {}
    for name in controls:
        varies_within_a_seed = levels[name].groupby(table["seed"]).nunique().max() >= 2
        if levels[name].nunique() > _MOST_COMPARED or not varies_within_a_seed:
            left_out.append(name)
            continue
        partition = tuple(levels[name].factorize()[0])
        first = setting_of_partition.setdefault(partition, name)
        if first != name:
            notes.append(f"{name} changes only together with {first}, whose comparison is of both.")
    settings = list(setting_of_partition.values())

    values = pd.to_numeric(table[outcomes[0]], errors="coerce")
    contrasts, effect_sizes = [], {}
    for name in settings:
        others = [other for other in settings if other != name]
        strata = [levels[other] for other in others] or [pd.Series(0, table.index)]
        levels_in_stratum = levels[name].groupby(strata).transform("nunique")
        if (levels_in_stratum < 2).all():
            left_out.append(name)
            continue
        # In a full grid the other settings average out. In any other, only like is compared with like.
        is_full_grid = (levels_in_stratum == levels[name].nunique()).all()
        within = [] if is_full_grid else others
        where = {other: list(levels[other][levels_in_stratum > 1].unique()) for other in within}
        contrasts.append(Contrast.parse({"outcomes": outcomes, "by": name, "within": within, "where": where}))
        means = values.groupby(levels[name]).mean()
        effect_sizes[name] = means.max() - means.min()
    if left_out:
        notes.append(
            f"There is no comparison by {listing(left_out)}. That takes up to {_MOST_COMPARED} values, "
            "run with the same seeds and the same other settings."
        )
    return sorted(contrasts, key=lambda contrast: -effect_sizes[contrast.by]), notes


def _measured(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Those of `names` that are columns with at least one number."""
    columns = [name for name in names if name in table.columns]
    return [name for name in columns if pd.to_numeric(table[name], errors="coerce").notna().any()]


def _is_control(table: pd.DataFrame, name: str) -> bool:
    """An option that varies, and is neither the seed by another name nor a text that merely names the run."""
    if name == "seed" or name not in table.columns:
        return False
    column = table[name]
    levels = len(column.drop_duplicates())
    if "seed" in table.columns:
        seeds = table["seed"].nunique()
        pairs = len(table[["seed", name]].drop_duplicates())
        if levels == seeds == pairs and pairs < len(table):  # one level for each seed
            return False
    numeric = pd.to_numeric(column.dropna().map(str), errors="coerce").notna().all()
    names_runs = levels > len(table) / 2 and levels > 4
    return levels > 1 and (numeric or (levels <= MAX_LEVELS and not names_runs))
