"""The design for a folder of runs that has no study file."""

from collections.abc import Sequence

import pandas as pd

from repdiag.stats.ols import MAX_LEVELS
from repdiag.stats.study.design import Columns, Conditions, Contrast, Design
from repdiag.stats.study.findings import FAILURE_AUC
from repdiag.stats.table.columns import labels, listing

_MOST_COMPARED = 10  # levels of one setting


def with_outcome(design: Design, roles: Columns) -> Design:
    """`design`, with the runs' own primary outcome if it leaves that to a default which they lack."""
    own = roles.primary or (roles.outcomes if len(roles.outcomes) == 1 else ())
    default = Design.model_fields["outcome"].default
    if own and design.outcome == default and default not in roles.outcomes:
        return design.model_copy(update={"outcome": own[0]})
    return design


def default_design(table: pd.DataFrame, roles: Columns) -> Design:
    """Every diagnostic against the primary outcomes given the options that vary, and a paired comparison
    for each of those options. All are exploratory."""
    measured = _measured(table, roles.outcomes)
    outcomes = [name for name in roles.primary if name in measured] or measured
    diagnostics = [name for name in _measured(table, roles.diagnostics) if name != FAILURE_AUC]
    controls = [name for name in roles.config if _is_control(table, name)]
    seeded = "seed" in table.columns and table["seed"].notna().all()
    notes = [] if seeded else ["Not every run records a seed, so each run counts as independent."]
    if not (outcomes and diagnostics):
        notes.append(
            f"There is no regression: the runs record no {'diagnostics' if outcomes else 'outcomes'}."
        )
    columns = [*(["seen_exact"] if "seen_exact" in measured else []), *outcomes[:3], *diagnostics[:1]]
    few = len(table[controls].astype(str).drop_duplicates()) <= MAX_LEVELS if controls else True
    means = (
        [Conditions(by=tuple(controls) if few else (), columns=tuple(dict.fromkeys(columns)))]
        if columns
        else []
    )
    tested: dict[str, object] = {}
    if outcomes and diagnostics:
        tested = {"outcome": outcomes[0], "outcomes": outcomes[1:], "controls": controls}
        tested |= {"diagnostic": diagnostics[0], "diagnostics": diagnostics[1:]}
    compared = [*outcomes[:3], *diagnostics[:1]]
    comparisons, remarks = _comparisons(table, controls, compared) if seeded and compared else ([], [])
    cluster = "seed" if seeded else "run"
    return Design.parse(
        tested
        | {
            "regression": bool(tested),
            "exploratory": True,
            "cluster": cluster,
            "conditions": means,
            "comparisons": comparisons,
            "notes": notes + remarks,
        }
    )


def _comparisons(
    table: pd.DataFrame, controls: Sequence[str], outcomes: Sequence[str]
) -> tuple[list[Contrast], list[str]]:
    """A comparison for each setting that varies while the others stay put, the largest effect first."""
    levels = labels(table[list(controls)])
    kept: dict[tuple[int, ...], str] = {}
    notes, left_out, contrasts = [], [], {}
    for name in controls:
        if levels[name].nunique() > _MOST_COMPARED or levels[name].groupby(table["seed"]).nunique().max() < 2:
            left_out.append(name)
        elif (first := kept.setdefault(tuple(levels[name].factorize()[0]), name)) != name:
            notes.append(
                f"{name} changes only together with {first}, so the comparison by {first} is of both."
            )
    values = pd.to_numeric(table[outcomes[0]], errors="coerce")
    for name in kept.values():
        others = [other for other in kept.values() if other != name]
        strata = [levels[other] for other in others] or [pd.Series(0, table.index)]
        present = levels[name].groupby(strata).transform("nunique")
        if (present < 2).all():
            left_out.append(name)
            continue
        # In a full grid the other settings average out. In any other, only like is compared with like.
        within = [] if (present == levels[name].nunique()).all() else others
        where = {other: list(levels[other][present > 1].unique()) for other in within}
        contrast = Contrast.parse({"outcomes": outcomes, "by": name, "within": within, "where": where})
        means = values.groupby([*strata, levels[name]]).mean()
        by_stratum = means.groupby(level=list(range(len(strata))))
        contrasts[name] = (by_stratum.max() - by_stratum.min()).fillna(0).mean(), contrast
    if left_out:
        notes.append(
            f"There is no comparison by {listing(left_out)}. That takes up to {_MOST_COMPARED} values, "
            "run with the same seeds and the same other settings."
        )
    return [contrast for _, contrast in sorted(contrasts.values(), key=lambda pair: -pair[0])], notes


def _measured(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    return [n for n in names if n in table.columns and pd.to_numeric(table[n], errors="coerce").notna().any()]


def _is_control(table: pd.DataFrame, name: str) -> bool:
    """An option that varies, and is neither the seed by another name nor a text that merely names the run."""
    if name == "seed" or name not in table.columns:
        return False
    column = table[name]
    levels = len(column.drop_duplicates())
    if "seed" in table.columns and levels == table["seed"].nunique() == len(
        table[["seed", name]].drop_duplicates()
    ) < len(table):
        return False
    numeric = pd.to_numeric(column.dropna().map(str), errors="coerce").notna().all()
    names_runs = levels > len(table) / 2 and levels > 4
    return levels > 1 and (numeric or (levels <= MAX_LEVELS and not names_runs))
