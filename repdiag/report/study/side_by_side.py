"""Two or three runs beside each other. They allow no test, but their figures can be read."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from repdiag.report.cells import show
from repdiag.report.document import Block, Section, Tabular
from repdiag.report.effects import spoken
from repdiag.report.run.figures import Lines, line_panels, site_curves
from repdiag.stats.study.design import Columns
from repdiag.stats.table.columns import labels, listing

# {run: {site: [(step, HE)]}}
HECurves = Mapping[str, Mapping[str, Sequence[tuple[int, float | None]]]]


def names(table: pd.DataFrame, columns: Columns) -> list[str]:
    """Each run by the settings in which they differ or, where that is long or ambiguous, by its folder."""
    settings = _settings(table, columns)
    short = [", ".join(f"{key} = {row[key]}" for key in settings) for _, row in settings.iterrows()]
    usable = len(set(short)) == len(short) and max(map(len, short)) <= 40
    return short if usable else [f"run {name}" for name in table["run"]]


def _settings(table: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    levels = labels(table[list(columns.config)])
    return levels.loc[:, levels.nunique() > 1]


def figures(table: pd.DataFrame, columns: Columns, wanted: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each of the `wanted` columns that some run has a value in, and a column for each run."""
    runs = names(table, columns)
    return [
        {"measure": name} | dict(zip(runs, table[name].astype(float), strict=True))
        for name in wanted
        if table[name].notna().any()
    ]


def sentences(table: pd.DataFrame, columns: Columns) -> list[str]:
    summary = ["They are set side by side. A difference between single runs may be due to the seed alone."]
    main = [*(columns.primary or columns.outcomes)[:2], *columns.diagnostics[:1]]
    for row in figures(table, columns, main):
        name = spoken(row.pop("measure"))
        values = [f"{show(value)} ({run})" for run, value in row.items()]
        summary.append(f"{name}: {listing(values)}.")
    return summary


def sections(table: pd.DataFrame, columns: Columns, he_curves: HECurves) -> list[Section]:
    runs = names(table, columns)
    settings = pd.concat([table["run"], _settings(table, columns)], axis=1)
    differing = [{"setting": key} | dict(zip(runs, settings[key], strict=True)) for key in settings]
    headline = figures(table, columns, [*columns.outcomes, *columns.diagnostics])
    by_measure: dict[str, list[dict[str, Any]]] = {}
    for row in figures(table, columns, columns.by_site):
        measure, _, site = row.pop("measure").partition("@")
        by_measure.setdefault(measure, []).append({"measure": measure, "site": site} | row)
    at_sites = Tabular([row for rows in by_measure.values() for row in rows], "At each run's last step.")

    he: dict[str, dict[str, Any]] = defaultdict(lambda: dict.fromkeys(runs, ()))  # points, by site and run
    for run, curves in zip(runs, he_curves.values(), strict=True):
        for site, points in curves.items():
            he[site][run] = points
    last = {run: [at[run][-1][1] if at[run] else None for at in he.values()] for run in runs}
    caption = "HE at each run's last step."
    by_site = site_curves("by-site", caption, list(he), last, "HE") if len(he) > 1 else []
    return [
        Section("Side by side", [Tabular(differing, "What differs between the runs."), Tabular(headline)]),
        Section("By site", [*by_site, at_sites]),
        Section("By step", _by_step(he)),
    ]


def _by_step(he: Mapping[str, Lines]) -> list[Block]:
    """A panel for each site, with a line for each run; and the same as a table."""
    rows = []
    for site, lines in he.items():
        by_run = pd.DataFrame({run: dict(points) for run, points in lines.items()}, dtype=float)
        for step, values in by_run.sort_index().to_dict("index").items():
            rows.append({"site": site, "step": step} | values)
    caption = "HE at each site and recorded step."
    if {row["step"] for row in rows} == {0, 1}:
        caption += " A saved diagnosis is step 1, and its control step 0."
    return [line_panels(he, "step", "HE").picture("by-step", caption), Tabular(rows)]
