"""Two or three runs beside each other. They allow no test, but their figures can be read."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from repdiag.core.plots import COLOURS, plain
from repdiag.report.canvas import canvas
from repdiag.report.document import Block, Picture, Section, Tabular, show
from repdiag.report.run.exhibits import MARKERS
from repdiag.report.study.verdict import spoken
from repdiag.stats.study.design import Columns
from repdiag.stats.table.columns import labels, listing

# {run: {site: [(step, HE)]}}
Courses = Mapping[str, Mapping[str, Sequence[tuple[int, float | None]]]]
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
    said = ["They are set side by side. A difference between single runs may be due to the seed alone."]
    main = [*(columns.primary or columns.outcomes)[:2], *columns.diagnostics[:1]]
    for row in figures(table, columns, main):
        name = spoken(row.pop("measure"))
        said.append(f"{name}: {listing(f'{show(value)} ({run})' for run, value in row.items())}.")
    return said


def sections(table: pd.DataFrame, columns: Columns, courses: Courses) -> list[Section]:
    runs = names(table, columns)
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
        Section("By site", [Tabular(by_site, "At each run's last step.")] if by_site else []),
        Section("By step", _by_step(dict(zip(runs, courses.values(), strict=True)))),
    ]


def _by_step(courses: Courses) -> list[Block]:
    sites = list(dict.fromkeys(site for course in courses.values() for site in course))
    across = min(len(sites), _PANELS_ACROSS)
    down = -(-len(sites) // across)
    rows, handles = [], {}
    with canvas(height=0.6 + 2.1 * down) as drawing:
        for ax, site in zip(drawing.panels(len(sites), across), sites, strict=True):
            values = {run: dict(course.get(site, ())) for run, course in courses.items()}
            for index, (run, points) in enumerate(values.items()):
                line = pd.Series(points, dtype=float)
                (handles[run],) = ax.plot(line.index, line, marker=MARKERS[index], color=COLOURS[index])
            ax.set(title=plain(site), xlabel="step", ylabel="HE")
            ax.locator_params(axis="x", integer=True, min_n_ticks=1)
            for step in sorted({step for points in values.values() for step in points}):
                rows.append({"site": site, "step": step} | {run: at.get(step) for run, at in values.items()})
        drawing.figure.legend(
            handles.values(), map(plain, handles), loc="outside lower center", ncols=3, frameon=False
        )
    caption = "HE at each site and recorded step. A saved diagnosis is step 1, and its control step 0."
    return [Picture("by-step", drawing.png, caption), Tabular(rows)]
