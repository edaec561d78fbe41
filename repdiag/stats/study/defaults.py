"""The design for a folder of runs that has no study file."""

from collections.abc import Sequence

import pandas as pd

from repdiag.stats.ols import MAX_LEVELS
from repdiag.stats.study.design import Columns, Conditions, Design
from repdiag.stats.study.findings import FAILURE_AUC


def default_design(table: pd.DataFrame, roles: Columns) -> Design:
    """Every diagnostic against the primary outcomes, given the options that vary; all exploratory."""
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
    cluster = "seed" if seeded else "run"
    return Design.parse(
        tested
        | {
            "regression": bool(tested),
            "exploratory": True,
            "cluster": cluster,
            "conditions": means,
            "notes": notes,
        }
    )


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
