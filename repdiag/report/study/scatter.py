"""Figures of the regression: scatter plots, partial plots, the ranking and the residuals."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import stats

from repdiag.core.errors import InputError
from repdiag.core.plots import COLOURS, GREY, plain
from repdiag.report.canvas import canvas
from repdiag.report.study.verdict import show_r2
from repdiag.stats.ols import Effect, Model, robust_fit
from repdiag.stats.regress import draw_ranking
from repdiag.stats.study.findings import Findings
from repdiag.stats.table.columns import as_levels

_MARKERS = "o^sDv"


def primary(findings: Findings) -> bytes:
    """The primary pair alone and, where there are controls, given them."""
    effect = findings.effects[0]
    model = findings.models[effect.outcome, effect.predictor]
    with canvas(7.5, 3.9) as drawing:
        axes = drawing.figure.subplots(1, 2 if findings.design.controls else 1, squeeze=False)[0]
        styles, legend = _styles(findings, model)
        _alone(axes[0], model, effect, findings.design.cluster, styles)
        axes[0].set_ylabel(plain(effect.outcome))
        for ax in axes[1:]:
            _partial(ax, model, effect, styles)
            ax.set_ylabel(plain(f"{effect.outcome}, given the controls"))
        if legend:
            drawing.figure.legend(
                handles=legend,
                loc="outside lower center",
                ncols=min(4, len(legend)),
                frameon=False,
                fontsize=8,
            )
    return drawing.png


def panels(findings: Findings, effects: Sequence[Effect], *, partial: bool) -> bytes:
    """One small plot for each diagnostic of one outcome."""
    columns = min(len(effects), 4 if len(effects) in (4, 7, 8) or len(effects) > 9 else 3)
    rows = math.ceil(len(effects) / columns)
    with canvas(max(4, min(7.5, 2.6 * columns)), 0.3 + 1.9 * rows) as drawing:
        for ax, effect in zip(drawing.panels(len(effects), columns), effects, strict=True):
            model = findings.models[effect.outcome, effect.predictor]
            styles = [(np.ones(len(model.y), bool), COLOURS[0], "o")]
            if partial:
                _partial(ax, model, effect, styles, size=7)
            else:
                _alone(ax, model, effect, findings.design.cluster, styles, size=7)
            ax.set_xlabel(plain(_wrapped(effect.predictor)))
            ax.set_title(f"R² {show_r2(effect.r2)}, added {show_r2(effect.r2_added)}", fontsize=8.5)
            ax.locator_params(nbins=3)
        drawing.figure.supylabel(
            plain(effects[0].outcome + (",\ngiven the controls" if partial else "")), fontsize=9
        )
    return drawing.png


def _wrapped(column: str) -> str:
    """A column's name in lines as wide as a small plot, broken after underscores."""
    return textwrap.fill(column.replace("_", "_ "), 18).replace("_ ", "_")


Styles = list[tuple[np.ndarray, str, str]]  # rows, colour, marker


def _styles(findings: Findings, model: Model) -> tuple[Styles, list[Line2D]]:
    """Colour shows the control with the most levels, and the marker another."""
    rows = findings.rows.loc[model.rows]
    factors = sorted((as_levels(rows, name, "controls") for name in model.categorical), key=pd.Series.nunique)
    factors = [factor for factor in factors if 1 < factor.nunique() <= len(COLOURS)]
    everything = np.ones(len(rows), bool)
    colours, markers, legend = [(everything, COLOURS[0])], [(everything, "o")], []
    if factors:
        factor = factors.pop()
        colours = []
        for level, colour in zip(factor.cat.categories, COLOURS, strict=False):
            colours.append(((factor == level).to_numpy(), colour))
            legend.append(Line2D([], [], ls="", marker="o", color=colour, label=_entry(factor, level)))
    if factors and factors[0].nunique() <= len(_MARKERS):
        factor, markers = factors[0], []
        for level, marker in zip(factor.cat.categories, _MARKERS, strict=False):
            markers.append(((factor == level).to_numpy(), marker))
            legend.append(Line2D([], [], ls="", marker=marker, color=GREY, label=_entry(factor, level)))
    return [(a & b, colour, marker) for a, colour in colours for b, marker in markers], legend


def _entry(factor: pd.Series, level: str) -> str:
    return plain(f"{factor.name} = {level}"[:36])


def _dots(ax: Axes, x: np.ndarray, y: np.ndarray, styles: Styles, size: float) -> None:
    for rows, colour, marker in styles:
        ax.scatter(x[rows], y[rows], s=size, color=colour, marker=marker, alpha=0.8, linewidths=0, zorder=3)


def _alone(ax: Axes, model: Model, effect: Effect, cluster: str, styles: Styles, size: float = 18) -> None:
    _dots(ax, model.x, model.y, styles, size)
    ax.set(xlabel=plain(effect.predictor), title=f"Alone: R² {show_r2(effect.r2)}")

    def design(x: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(x)), (x - model.x.mean()) / model.x.std()])

    try:
        fit = robust_fit(model.y, design(model.x), model.clusters, cluster)
    except InputError:
        return
    grid = np.linspace(model.x.min(), model.x.max(), 50)
    line = fit.t_test(design(grid))
    _line(ax, grid, line.effect, *line.conf_int().T)


def _partial(ax: Axes, model: Model, effect: Effect, styles: Styles, size: float = 18) -> None:
    x = model.beyond_controls(model.x)
    _dots(ax, x, model.beyond_controls(model.y), styles, size)
    grid = np.array([x.min(), 0, x.max()])
    low, high = effect.ci or (0, 0)
    _line(ax, grid, grid * (effect.slope or 0), grid * low, grid * high)
    ax.set_xlabel(plain(f"{effect.predictor}, given the controls"))
    ax.set_title(f"Given the controls: R² added {show_r2(effect.r2_added)}")


def _line(ax: Axes, x: np.ndarray, y: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    ax.fill_between(x, low, high, color=GREY, alpha=0.25, linewidth=0)
    ax.plot(x, y, color="black", linewidth=1.2)
    ax.locator_params(axis="x", nbins=5)


def ranking(by_outcome: Sequence[Sequence[Effect]]) -> bytes:
    """R² alone and R² added, for up to two outcomes side by side."""
    with canvas(7.5, 1.2 + 0.32 * max(map(len, by_outcome))) as drawing:
        axes = drawing.figure.subplots(1, len(by_outcome), squeeze=False)[0]
        for ax, effects in zip(axes, by_outcome, strict=True):
            draw_ranking(ax, effects)
        entries = axes[0].get_legend_handles_labels()
        drawing.figure.legend(*entries, loc="outside upper center", ncols=2, frameon=False)
    return drawing.png


def residuals(left: np.ndarray, model: Model, cluster: str) -> bytes:
    """Residuals against the fitted values, against normal quantiles, and by cluster."""
    with canvas(7.5, 2.6) as drawing:
        axes = drawing.figure.subplots(1, 3, sharey=True)
        quantiles = stats.norm.ppf((stats.rankdata(left, "ordinal") - 0.5) / len(left))
        labels = ("fitted value", "normal quantile", f"{cluster}, in order")
        for ax, x, text in zip(axes, (model.y - left, quantiles, model.clusters + 1), labels, strict=True):
            ax.scatter(x, left, s=9, alpha=0.8, linewidths=0)
            ax.set_xlabel(plain(text))
        axes[0].axhline(0, color="black", linewidth=0.8)
        axes[1].axline((0, 0), slope=left.std(), color="black", linewidth=0.8)
        axes[2].axhline(0, color="black", linewidth=0.8)
        axes[2].locator_params(axis="x", integer=True)
        axes[0].set_ylabel("residual")
    return drawing.png
