"""Two or three runs beside each other. They allow no test, but their figures can be read."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from repdiag.core.plots import COLOURS
from repdiag.report.canvas import NARROW, WIDE, canvas
from repdiag.report.document import Block, Picture, Section, Tabular, show
from repdiag.report.labels import distinct_labels
from repdiag.report.palette import marker
from repdiag.report.run.figures import SiteCurve, site_curves
from repdiag.report.study.words import spoken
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
    he_curves = dict(zip(runs, he_curves.values(), strict=True))
    settings = pd.concat([table["run"], _settings(table, columns)], axis=1)
    differing = [{"setting": key} | dict(zip(runs, settings[key], strict=True)) for key in settings]
    by_site = []
    for row in figures(table, columns, columns.by_site):
        measure, _, site = row.pop("measure").partition("@")
        by_site.append({"measure": measure, "site": site} | row)
    order = list(dict.fromkeys(row["measure"] for row in by_site))
    by_site.sort(key=lambda row: order.index(row["measure"]))
    headline = figures(table, columns, [*columns.outcomes, *columns.diagnostics])
    return [
        Section("Side by side", [Tabular(differing, "What differs between the runs."), Tabular(headline)]),
        Section("By site", [*_he_by_site(he_curves), Tabular(by_site, "At each run's last step.")]),
        Section("By step", _by_step(he_curves)),
    ]


def _sites(he_curves: HECurves) -> list[str]:
    """Every site that any run has, in order."""
    sites: list[str] = []
    for run_curves in he_curves.values():
        sites += run_curves.keys()
    return list(dict.fromkeys(sites))


def _he_by_site(he_curves: HECurves) -> list[Picture]:
    """A curve for each run, over the sites, at the run's last step."""
    sites = _sites(he_curves)
    if len(sites) < 2:
        return []
    curves = []
    for run, run_curves in he_curves.items():
        last = {site: points[-1][1] for site, points in run_curves.items() if points}
        curves.append(SiteCurve(run, [last.get(site) for site in sites]))
    return site_curves("by-site", "HE at each run's last step.", sites, curves, "HE")


def _by_step(he_curves: HECurves) -> list[Block]:
    """A panel for each site, with a line for each run; and the same as a table."""
    sites = _sites(he_curves)
    by_site = {}  # {site: {run: {step: HE}}}
    for site in sites:
        by_site[site] = {run: dict(run_curves.get(site, ())) for run, run_curves in he_curves.items()}
    across = min(len(sites), _PANELS_ACROSS)
    lines = {}
    with canvas(NARROW if across == 1 else WIDE, 0.3 + 2.1 * math.ceil(len(sites) / across)) as drawing:
        axes = drawing.panels(len(sites), across)
        for ax, site, title in zip(axes, sites, distinct_labels(sites, 22), strict=True):
            for index, (run, he_by_step) in enumerate(by_site[site].items()):
                he = pd.Series(he_by_step, dtype=float)
                (lines[run],) = ax.plot(he.index, he, marker=marker(index), color=COLOURS[index])
            ax.set(title=title, xlabel="step", ylabel="HE")
            ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        drawing.legend(list(lines.values()), list(lines))

    rows = []
    for site, by_run in by_site.items():
        for step in sorted({step for he_by_step in by_run.values() for step in he_by_step}):
            values = {run: he_by_step.get(step) for run, he_by_step in by_run.items()}
            rows.append({"site": site, "step": step} | values)
    caption = "HE at each site and recorded step."
    if {row["step"] for row in rows} == {0, 1}:
        caption += " A saved diagnosis is step 1, and its control step 0."
    return [drawing.picture("by-step", caption), Tabular(rows)]
