"""Figures of the regression: scatter plots, partial plots, the ranking and the residuals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import stats

from repdiag.core.errors import InputError
from repdiag.core.plots import COLOURS, GREY
from repdiag.report.canvas import NARROW, WIDE, Canvas, canvas
from repdiag.report.cells import RSquared
from repdiag.report.labels import distinct_labels, label, most_lines
from repdiag.report.palette import class_colours
from repdiag.stats.ols import Effect, Model, robust_fit
from repdiag.stats.regress import draw_ranking
from repdiag.stats.study.findings import Findings
from repdiag.stats.table.columns import as_levels

_MARKERS = "o^sDv"


class _Dots(NamedTuple):
    """Some of the runs, and how they are drawn."""

    runs: np.ndarray  # a mask
    colour: str = COLOURS[0]
    marker: str = "o"


def primary(findings: Findings) -> Canvas:
    """The primary pair alone and, where there are controls, given them."""
    effect = findings.effects[0]
    model = findings.models[effect.outcome, effect.predictor]
    across = 2 if findings.design.controls else 1
    with canvas(WIDE if across == 2 else NARROW, 3.4) as drawing:
        axes = drawing.panels(across, across, sharey=False)
        styles, legend = _styles(findings, model)
        _alone(axes[0], model, effect, findings.design.cluster, styles)
        axes[0].set_ylabel(label(effect.outcome, 34))
        for ax in axes[1:]:
            _partial(ax, model, effect, styles)
            ax.set_ylabel(label(f"{effect.outcome}, given the controls", 34, 3))
        if legend:
            drawing.legend(list(legend.values()), list(legend))
    return drawing


def panels(findings: Findings, effects: Sequence[Effect], *, partial: bool) -> Canvas:
    """One small plot for each diagnostic of one outcome."""
    fewer_rows_with_four = math.ceil(len(effects) / 4) < math.ceil(len(effects) / 3)
    columns = 4 if fewer_rows_with_four else min(len(effects), 3)
    rows = math.ceil(len(effects) / columns)
    with canvas(max(4, min(WIDE, 2.6 * columns)), 0.3 + 1.9 * rows) as drawing:
        names = distinct_labels((effect.predictor for effect in effects), 18)
        for ax, effect, name in zip(drawing.panels(len(effects), columns), effects, names, strict=True):
            model = findings.models[effect.outcome, effect.predictor]
            styles = [_Dots(np.ones(len(model.y), bool))]
            if partial:
                _partial(ax, model, effect, styles, size=7)
            else:
                _alone(ax, model, effect, findings.design.cluster, styles, size=7)
            ax.set_xlabel(name)
            ax.set_title(f"R² {RSquared(effect.r2)}, added {RSquared(effect.r2_added)}", fontsize=8.5)
            ax.locator_params(nbins=3)
        y_title = f"{effects[0].outcome},\ngiven the controls" if partial else effects[0].outcome
        drawing.figure.supylabel(label(y_title, 26 * rows), fontsize=9)
    return drawing


def _styles(findings: Findings, model: Model) -> tuple[list[_Dots], dict[str, Line2D]]:
    """How each run is drawn, and the legend. Colours show the control with most levels, markers another."""
    runs = findings.rows.loc[model.rows]
    factors = [as_levels(runs, name, "controls") for name in model.categorical]
    factors = sorted((f for f in factors if 1 < f.nunique() <= len(COLOURS)), key=pd.Series.nunique)
    styles = [_Dots(np.ones(len(runs), bool))]
    legend = {}

    if factors:
        factor = factors.pop()
        levels = list(factor.cat.categories)
        styles = []
        for level, colour in zip(levels, class_colours(levels), strict=True):
            styles.append(_Dots((factor == level).to_numpy(), colour))
            legend[f"{factor.name} = {level}"] = Line2D([], [], ls="", marker="o", color=colour)

    if factors and factors[0].nunique() <= len(_MARKERS):
        factor, by_colour, styles = factors[0], styles, []
        for level, marker in zip(factor.cat.categories, _MARKERS, strict=False):
            at_level = (factor == level).to_numpy()
            styles += [_Dots(dots.runs & at_level, dots.colour, marker) for dots in by_colour]
            legend[f"{factor.name} = {level}"] = Line2D([], [], ls="", marker=marker, color=GREY)
    return styles, legend


def _dots(ax: Axes, x: np.ndarray, y: np.ndarray, styles: list[_Dots], size: float) -> None:
    for rows, colour, marker in styles:
        ax.scatter(x[rows], y[rows], s=size, color=colour, marker=marker, alpha=0.8, linewidths=0, zorder=3)


def _alone(
    ax: Axes, model: Model, effect: Effect, cluster: str, styles: list[_Dots], size: float = 18
) -> None:
    _dots(ax, model.x, model.y, styles, size)
    ax.set(xlabel=label(effect.predictor, 36), title=f"Alone: R² {RSquared(effect.r2)}")

    def design(x: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(x)), (x - model.x.mean()) / model.x.std()])

    try:
        fit = robust_fit(model.y, design(model.x), model.clusters, cluster)
    except InputError:
        return
    grid = np.linspace(model.x.min(), model.x.max(), 50)
    line = fit.t_test(design(grid))
    _line(ax, grid, line.effect, *line.conf_int().T)


def _partial(ax: Axes, model: Model, effect: Effect, styles: list[_Dots], size: float = 18) -> None:
    x = model.beyond_controls(model.x)
    _dots(ax, x, model.beyond_controls(model.y), styles, size)
    grid = np.array([x.min(), 0, x.max()])
    low, high = effect.ci or (0, 0)
    _line(ax, grid, grid * (effect.slope or 0), grid * low, grid * high)
    ax.set_xlabel(label(f"{effect.predictor}, given the controls", 36, 3))
    ax.set_title(f"Given the controls: R² added {RSquared(effect.r2_added)}")


def _line(ax: Axes, x: np.ndarray, y: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    ax.fill_between(x, low, high, color=GREY, alpha=0.25, linewidth=0)
    ax.plot(x, y, color="black", linewidth=1.2)
    ax.locator_params(axis="x", nbins=5)


def ranking(by_outcome: Sequence[Sequence[Effect]]) -> Canvas:
    """R² alone and R² added, for up to two outcomes side by side."""
    names = [distinct_labels((effect.predictor for effect in effects), 25) for effects in by_outcome]
    row_height = 0.27 + 0.05 * max(map(most_lines, names))
    across = len(by_outcome)
    with canvas(WIDE if across == 2 else NARROW, 0.9 + row_height * max(map(len, by_outcome))) as drawing:
        axes = drawing.panels(across, across, sharey=False)
        for ax, effects, labels in zip(axes, by_outcome, names, strict=True):
            draw_ranking(ax, effects)
            ax.set_yticks(range(len(labels)), labels)
            ax.set_xlabel(label(f"R² for {effects[0].outcome}", 24, 3))
        drawing.legend(*axes[0].get_legend_handles_labels())
    return drawing


def residuals(errors: np.ndarray, model: Model, cluster: str) -> Canvas:
    """Residuals against the fitted values, against normal quantiles, and by cluster."""
    with canvas(WIDE, 2.6) as drawing:
        axes = drawing.figure.subplots(1, 3, sharey=True)
        quantiles = stats.norm.ppf((stats.rankdata(errors, "ordinal") - 0.5) / len(errors))
        labels = ("fitted value", "normal quantile", f"{cluster}, in order")
        for ax, x, text in zip(axes, (model.y - errors, quantiles, model.clusters + 1), labels, strict=True):
            ax.scatter(x, errors, s=9, alpha=0.8, linewidths=0)
            ax.set_xlabel(label(text, 24))
        axes[0].axhline(0, color="black", linewidth=0.8)
        axes[1].axline((0, 0), slope=errors.std(), color="black", linewidth=0.8)
        axes[2].axhline(0, color="black", linewidth=0.8)
        axes[2].locator_params(axis="x", integer=True)
        axes[0].set_ylabel("residual")
    return drawing
