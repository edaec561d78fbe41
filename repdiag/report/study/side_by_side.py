"""Two or three runs beside each other. They allow no test, but their figures can be read."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from repdiag.core.plots import COLOURS
from repdiag.report.canvas import NARROW, WIDE, canvas
from repdiag.report.document import Block, Section, Tabular, show
from repdiag.report.effects import spoken
from repdiag.report.labels import distinct_labels
from repdiag.report.palette import marker
from repdiag.report.run.figures import SiteCurve, site_curves
from repdiag.stats.study.design import Columns
from repdiag.stats.table.columns import labels, listing

# {run: {site: [(step, HE)]}}
HECurves = Mapping[str, Mapping[str, Sequence[tuple[int, float | None]]]]
_PANELS_ACROSS = 3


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

    he: dict[str, dict[str, dict[int, float | None]]] = {}  # by site, run and step
    for run, curves in zip(runs, he_curves.values(), strict=True):
        for site, points in curves.items():
            he.setdefault(site, {name: {} for name in runs})[run] = dict(points)
    last = [SiteCurve(run, [at[run].get(max(at[run], default=0)) for at in he.values()]) for run in runs]
    caption = "HE at each run's last step."
    by_site = site_curves("by-site", caption, list(he), last, "HE") if len(he) > 1 else []
    by_step = {site: pd.DataFrame(by_run, dtype=float).sort_index() for site, by_run in he.items()}
    return [
        Section("Side by side", [Tabular(differing, "What differs between the runs."), Tabular(headline)]),
        Section("By site", [*by_site, at_sites]),
        Section("By step", _by_step(by_step)),
    ]


def _by_step(he: Mapping[str, pd.DataFrame]) -> list[Block]:
    """A panel for each site, with a line for each run; and the same as a table. `he` is [steps, runs]."""
    across, rows = min(len(he), _PANELS_ACROSS), []
    with canvas(NARROW if across == 1 else WIDE, 0.3 + 2.1 * math.ceil(len(he) / across)) as drawing:
        axes = drawing.panels(len(he), across)
        for ax, site, title in zip(axes, he, distinct_labels(he, 22), strict=True):
            for index, run in enumerate(he[site]):
                ax.plot(he[site][run].dropna(), marker=marker(index), color=COLOURS[index])
            ax.set(title=title, xlabel="step", ylabel="HE")
            ax.locator_params(axis="x", integer=True, min_n_ticks=1)
            for step, values in he[site].to_dict("index").items():
                rows.append({"site": site, "step": step} | values)
        drawing.legend(list(ax.lines), list(he[site]))
    caption = "HE at each site and recorded step."
    if {row["step"] for row in rows} == {0, 1}:
        caption += " A saved diagnosis is step 1, and its control step 0."
    return [drawing.picture("by-step", caption), Tabular(rows)]
