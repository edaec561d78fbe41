"""The design for a folder of runs that has no study file."""

import re
from collections.abc import Sequence

import pandas as pd

from repdiag.stats.ols import MAX_LEVELS
from repdiag.stats.study.design import Conditions, Design
from repdiag.stats.study.findings import FAILURE_AUC

_HELD_OUT = re.compile(r"held.?out|ood|unseen", re.IGNORECASE)


def default_design(
    table: pd.DataFrame,
    config_columns: Sequence[str],
    outcome_columns: Sequence[str],
    diagnostic_columns: Sequence[str],
) -> Design:
    """Every diagnostic against the held-out outcomes, given the options that vary; all exploratory."""
    measured = _measured(table, outcome_columns)
    # The judge's scores repeat the auditor's, and would only weaken the correction
    outcomes: list[str] = [name for name in ("heldout_exact", "heldout_relation") if name in measured]
    outcomes = outcomes or sorted(measured, key=lambda name: not _HELD_OUT.search(name))
    diagnostics = [n for n in _measured(table, diagnostic_columns) if n != FAILURE_AUC and n not in outcomes]
    diagnostics.sort(key=lambda name: name != "he")
    controls = [n for n in config_columns if n not in (*outcomes, *diagnostics) and _is_control(table, n)]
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
    roles: dict[str, object] = {}
    if outcomes and diagnostics:
        roles = {"outcome": outcomes[0], "outcomes": outcomes[1:], "controls": controls}
        roles |= {"diagnostic": diagnostics[0], "diagnostics": diagnostics[1:]}
    cluster = "seed" if seeded else "run"
    return Design.parse(
        roles
        | {
            "regression": bool(roles),
            "exploratory": True,
            "cluster": cluster,
            "conditions": means,
            "notes": notes,
        }
    )


def _measured(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    return [n for n in names if n in table.columns and pd.to_numeric(table[n], errors="coerce").notna().any()]


def _is_control(table: pd.DataFrame, name: str) -> bool:
    """An option that varies, and is neither a seed nor a text that merely names the run."""
    if name not in table.columns or re.search(r"(^|[_.])seed$", name):
        return False
    column = table[name]
    levels = column.astype(object).where(column.notna(), "").map(str).nunique()
    numeric = pd.to_numeric(column.dropna().map(str), errors="coerce").notna().all()
    names_runs = levels > len(table) / 2 and levels > 4
    return levels > 1 and (numeric or (levels <= MAX_LEVELS and not names_runs))
