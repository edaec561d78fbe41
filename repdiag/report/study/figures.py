"""The figures of a study's report. Where there is nothing to draw, or too much, a list of them is empty."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import stats

from repdiag.core.plots import COLOURS, GREY
from repdiag.report.canvas import LINE, NARROW, WIDE, Canvas, canvas
from repdiag.report.cells import Estimate, r_squared, values_and_ends
from repdiag.report.document import Block
from repdiag.report.labels import distinct_labels, label, longest_line, most_lines
from repdiag.report.palette import class_colours, marker
from repdiag.report.study import verdict
from repdiag.stats.inference import Mean, t_interval
from repdiag.stats.ols import Effect, Model
from repdiag.stats.regress import draw_ranking
from repdiag.stats.study.contrasts import ConditionTable, ContrastTable, describe_levels
from repdiag.stats.study.findings import FAILURE_AUC, Findings
from repdiag.stats.table.columns import as_numbers

_MOST_ROWS = 60
_MOST_DIAGNOSTICS = 12
_LONG_LABEL = 30  # characters. Beside longer ones there is room for two panels only.

Panels = Mapping[str, Mapping[str, Estimate | Mean]]  # for each quantity, its estimates by name


def evidence(findings: Findings) -> list[Block]:
    """The figures that follow the verdict: of the leading comparison, and of the first regression."""
    blocks: list[Block] = []
    for table in verdict.leading_comparisons(findings)[:1]:
        wider = _wider_view(table, findings)
        if wider is None:
            blocks = differences(table, "primary-comparison", findings.design.cluster)
        else:
            blocks = conditions(wider, "primary-comparison", table.design.outcomes[:1])
    return blocks + _first_regression(findings)


def _wider_view(table: ContrastTable, findings: Findings) -> ConditionTable | None:
    """For a comparison of just two levels, the means of its outcome at those and at more levels."""
    by, outcome = table.design.by, table.design.outcomes[0]
    tests = [test.result for test in table.rows if test.outcome == outcome]
    for means in findings.conditions if len(tests) == 1 else ():
        levels = {row.levels.get(by) for row in means.rows if outcome in row.means}
        if levels > {tests[0].level, tests[0].reference} and len(means.rows) <= _MOST_ROWS:
            return means
    return None


def conditions(table: ConditionTable, name: str, columns: Sequence[str] = ()) -> list[Block]:
    """The means: as curves over a numeric setting with three values or more, or else one to a row."""
    by, caption = table.design.by, f"Means with 95% intervals.{verdict.only(table.design.where)}"
    if not by or not 0 < len(table.rows) <= _MOST_ROWS:
        return []
    columns = columns or list(table.rows[0].means)
    levels = pd.DataFrame([condition.levels for condition in table.rows])
    numbers = levels.apply(pd.to_numeric, errors="coerce").dropna(axis=1).nunique()
    if numbers.max() >= 3:
        setting = str(numbers.idxmax())
        lines = [describe_levels(dict(others)) for _, others in levels.drop(columns=setting).iterrows()]
        if len(set(lines)) < len(COLOURS):
            caption += f" The values of {setting} are in order, and evenly spaced."
            return [_curves(table, columns, levels[setting], pd.Series(lines)).picture(name, caption)]
    rows = {", ".join(condition.levels.values()): condition.means for condition in table.rows}
    panels = {column: {row: means[column] for row, means in rows.items()} for column in columns}
    return [_forest(panels, by).picture(name, caption)]


def _curves(table: ConditionTable, columns: Sequence[str], setting: pd.Series, lines: pd.Series) -> Canvas:
    """A panel for each column. `setting` and `lines` give each condition's place, and the line it is on."""
    ticks, names = sorted(set(setting), key=float), list(lines.unique())
    across = min(len(columns), 2)
    with canvas(NARROW if across == 1 else WIDE, 0.3 + 2.5 * math.ceil(len(columns) / across)) as drawing:
        for ax, column in zip(drawing.panels(len(columns), across, sharey=False), columns, strict=True):
            for index, name in enumerate(names):
                places = setting[lines == name].map(ticks.index).sort_values()
                means = [table.rows[row].means[column] for row in places.index]
                values, *ends = np.array(values_and_ends(means), float)
                margins = np.abs(np.subtract(ends, values))
                x = places + 0.07 * (index - (len(names) - 1) / 2)  # so that intervals do not hide each other
                ax.errorbar(x, values, margins, color=COLOURS[index], marker=marker(index), markersize=4.5)
            ax.set_xticks(range(len(ticks)), ticks, rotation=90 if len("  ".join(ticks)) > 36 else 0)
            ax.set(xlabel=label(setting.name, 36), ylabel=label(column, 26))
        if len(names) > 1:
            drawing.legend([container[0] for container in ax.containers], names)
    return drawing


def differences(table: ContrastTable, name: str, cluster: str) -> list[Block]:
    """A panel for each outcome, with each level's difference from the reference."""
    design = table.design
    panels: dict[str, dict[str, Estimate]] = {}
    for test in table.rows:
        row = ", ".join([*test.within.values(), test.result.level])
        panels.setdefault(test.outcome, {})[row] = Estimate(test.result.difference, test.result.ci)
    if not 0 < max(map(len, panels.values()), default=0) <= _MOST_ROWS:
        return []
    against = f"difference from {design.by} = {table.rows[0].result.reference}"
    caption = f"Differences paired by {cluster}, with 95% intervals that are not corrected."
    return [_forest(panels, [*design.within, design.by], against).picture(name, caption)]


def _forest(panels: Panels, settings: Sequence[str], against: str = "") -> Canvas:
    """A panel for each quantity, with a row for each estimate. `against` names what 0 is, for differences."""
    names = list(dict.fromkeys(name for estimates in panels.values() for name in estimates))
    labels, rows = distinct_labels(names, 40), range(len(names))
    across = min(len(panels), 2 if len(panels) == 4 or longest_line(labels) > _LONG_LABEL else 3)
    panel_height = 0.75 + len(labels) * (0.03 + LINE * most_lines(labels))
    height = 0.5 + math.ceil(len(panels) / across) * panel_height
    with canvas(NARROW if across == 1 else WIDE, height) as drawing:
        axes = drawing.panels(len(panels), across)
        for ax, title, by_name in zip(axes, distinct_labels(panels, 20), panels.values(), strict=True):
            values, lows, highs = np.array(values_and_ends([by_name.get(name) for name in names]), float)
            ax.hlines(rows, lows, highs, color=COLOURS[0], linewidth=1.5)
            ax.plot(values, rows, "o", markersize=4.5)
            ax.locator_params(axis="x", nbins=4)
            ax.set_title(title)
            if against:
                ax.axvline(0, color="black", linewidth=0.8)
        axes[0].set_yticks(rows, labels)
        axes[0].set_ylim(len(labels) - 0.4, -0.6)
        drawing.figure.suptitle(label(f"Rows: {', '.join(settings)}", 80), x=0.01, ha="left", fontsize=9)
        if against:
            drawing.figure.supxlabel(label(against, 70), fontsize=10)
    return drawing


def _first_regression(findings: Findings) -> list[Block]:
    """The first pair alone and, where there are controls, given them."""
    if not findings.effects or findings.effects[0].reason or findings.regressor is None:
        return []
    effect = findings.effects[0]
    model = findings.model(effect)
    # Colours show the categorical control that has most levels, and markers the one that has fewest.
    factors = [term[model.rows] for term in findings.regressor.terms if term.dtype == "category"]
    factors = sorted((f for f in factors if 1 < f.nunique() <= len(COLOURS)), key=pd.Series.nunique)
    colours, markers, legend = pd.Series(COLOURS[0], model.rows), pd.Series("o", model.rows), {}
    if factors:
        factor = factors.pop()
        levels = list(factor.sort_values().unique())
        for level, colour in zip(levels, class_colours(levels), strict=True):
            colours[factor == level] = colour
            legend[f"{factor.name} = {level}"] = Line2D([], [], ls="", marker="o", color=colour)
    if factors:
        factor = factors[0]
        for index, level in enumerate(factor.sort_values().unique()):
            markers[factor == level] = marker(index)
            legend[f"{factor.name} = {level}"] = Line2D([], [], ls="", marker=marker(index), color=GREY)

    caption = "Each dot is a run, and the band is the line's 95% interval."
    across = 2 if findings.design.controls else 1
    if across == 2:
        caption += " On the right, what the controls explain has been taken out of both axes."
    with canvas(WIDE if across == 2 else NARROW, 3.4) as drawing:
        for ax, partial in zip(drawing.panels(across, across, sharey=False), (False, True), strict=False):
            x, y = _draw_fit(ax, model, effect, partial=partial)
            for shape in markers.unique():
                rows = markers == shape
                ax.scatter(x[rows], y[rows], 18, list(colours[rows]), marker=shape, alpha=0.8, linewidths=0)
            given = ", given the controls" if partial else ""
            ax.set(xlabel=label(effect.predictor + given, 36, 3), ylabel=label(effect.outcome + given, 34, 3))
            ax.set_title("Given the controls" if partial else f"Alone: R² {r_squared(effect.r2)}")
        if legend:
            drawing.legend(list(legend.values()), list(legend))
    return [drawing.picture("primary", caption)]


def _draw_fit(ax: Axes, model: Model, effect: Effect, *, partial: bool) -> tuple[np.ndarray, np.ndarray]:
    """Draw the line with its band, alone or given the controls. Return where the runs lie on these axes."""
    if partial:
        x, y = model.beyond_controls(model.x), model.beyond_controls(model.y)
        grid = np.array([x.min(), 0, x.max()])
        line, low, high = np.outer([effect.slope, *(effect.ci or ())], grid)
    else:
        x, y, fit = model.x, model.y, model.alone
        grid = np.linspace(x.min(), x.max(), 50)
        design = np.column_stack([np.ones(len(grid)), (grid - x.mean()) / x.std()]) / np.sqrt(len(x))
        line = y.mean() + design @ fit.coefficients
        errors = np.sqrt((design @ fit.covariance * design).sum(axis=1))
        low, high = line + np.outer(t_interval(0, 1, fit.freedom + 1), errors)
    ax.fill_between(grid, low, high, color=GREY, alpha=0.25, linewidth=0)
    ax.plot(grid, line, color="black", linewidth=1.2, zorder=1)
    ax.locator_params(axis="x", nbins=5)
    return x, y


def marked(findings: Findings, effect: Effect) -> str:
    """The diagnostic's name, with a dagger if it was chosen after the runs."""
    return f"{effect.predictor} †" if effect.predictor in findings.added else effect.predictor


def ranking(findings: Findings, ranked: Sequence[Effect], number: int) -> list[Block]:
    """For one outcome's best diagnostics: their R², and a small plot of each, given any controls."""
    effects, outcome = ranked[:_MOST_DIAGNOSTICS], ranked[0].outcome
    names = distinct_labels((marked(findings, effect) for effect in effects), 18)
    with canvas(NARROW, 0.9 + (0.27 + 0.05 * most_lines(names)) * len(effects)) as drawing:
        ax = drawing.figure.subplots()
        draw_ranking(ax, effects)
        ax.set_yticks(range(len(names)), names)
        ax.set_xlabel(label(f"R² for {outcome}", 48))
        drawing.legend(*ax.get_legend_handles_labels())
    caption = "A long grey bar beside a short blue one is a diagnostic that mostly follows the controls."
    bars = drawing.picture(f"ranking-{number}", caption)

    partial = bool(findings.design.controls)
    down = math.ceil(len(effects) / 4)
    with canvas(WIDE, 0.3 + 1.9 * down) as plots:
        axes = plots.panels(len(effects), math.ceil(len(effects) / down))
        for ax, effect, name in zip(axes, effects, names, strict=True):
            x, y = _draw_fit(ax, findings.model(effect), effect, partial=partial)
            ax.scatter(x, y, 7, COLOURS[0], alpha=0.8, linewidths=0)
            ax.set_xlabel(name)
            ax.locator_params(nbins=3)
        plots.figure.supylabel(label(outcome, 26 * down), fontsize=9)
    caption = f"{outcome} against the first {len(effects)} diagnostics, with 95% bands."
    caption += " What the controls explain has been taken out of both axes." if partial else ""
    return [bars, plots.picture(f"scatter-{number}", caption)]


def residuals(model: Model) -> Block:
    """Residuals against the fitted values, against normal quantiles, and by cluster."""
    errors = model.full.residuals
    quantiles = stats.norm.ppf((stats.rankdata(errors, "ordinal") - 0.5) / len(errors))
    panels = {"fitted value": model.y - errors, "normal quantile": quantiles}
    panels[f"{model.cluster}, in order"] = model.clusters + 1
    with canvas(WIDE, 2.6) as drawing:
        axes = drawing.panels(3, 3)
        for ax, (name, x) in zip(axes, panels.items(), strict=True):
            ax.scatter(x, errors, s=9, alpha=0.8, linewidths=0)
            ax.set_xlabel(label(name, 24))
            slope = errors.std() if x is quantiles else 0
            ax.axline((x.mean(), 0), slope=slope, color="black", linewidth=0.8)
        axes[0].set_ylabel("residual")
        axes[2].locator_params(axis="x", integer=True)
    caption = "A curve on the left would mean that a straight line is the wrong shape."
    return drawing.picture("residuals", caption)


def failure_aucs(findings: Findings) -> list[Block]:
    """The runs' AUCs, and their mean against chance."""
    auc = findings.failure_auc
    if auc is None or auc.ci is None or auc.value is None:
        return []
    with canvas(NARROW, 2.1) as drawing:
        ax = drawing.figure.subplots()
        values = as_numbers(findings.rows, FAILURE_AUC, "table").dropna()
        ax.hist(values, bins=21, range=(-0.025, 1.025), color=GREY, alpha=0.6)
        ax.axvline(0.5, color="black", linestyle="--", label="chance")
        ax.axvline(auc.value, color=COLOURS[0], label="mean")
        ax.axvspan(*auc.ci, color=COLOURS[0], alpha=0.25, linewidth=0, label="95% interval")
        ax.set(xlabel="AUC within a run", ylabel="runs")
        drawing.legend(*ax.get_legend_handles_labels())
    caption = (
        "A combination's transfer HE is how badly the operator predicts its codes. The AUC is the chance "
        "that this is higher for a combination that the model fails on than for one that it does not. "
        "A run in which none or all fail has no AUC."
    )
    return [drawing.picture("failure-auc", caption)]
