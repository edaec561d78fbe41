"""Figures of estimates with their intervals: conditions, comparisons and the failure forecast."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from repdiag.core.plots import COLOURS, GREY
from repdiag.report.canvas import LINE, NARROW, WIDE, Canvas, canvas
from repdiag.report.cells import Estimate
from repdiag.report.labels import distinct_labels, label, longest_line, most_lines
from repdiag.stats.compare import Difference
from repdiag.stats.inference import Mean

MAX_ROWS = 60
_LONG_LABEL = 30  # characters. Beside longer ones there is room for two panels only.


def forest(
    panels: Mapping[str, Mapping[str, Estimate]], *, ylabel: str, xlabel: str = "", zero: bool = False
) -> Canvas:
    """One panel for each quantity, and one line in it for each named estimate."""
    names = list(dict.fromkeys(name for estimates in panels.values() for name in estimates))
    labels = _row_labels(names)
    across = min(len(panels), 2 if len(panels) == 4 or longest_line(labels) > _LONG_LABEL else 3)
    down = math.ceil(len(panels) / across)
    with canvas(NARROW if across == 1 else WIDE, 0.4 + down * (0.75 + _rows_height(labels))) as drawing:
        axes = drawing.panels(len(panels), across)
        for ax, title, estimates in zip(axes, distinct_labels(panels, 20), panels.values(), strict=True):
            for name, estimate in estimates.items():
                _draw_estimate(ax, names.index(name), estimate)
            if zero:
                ax.axvline(0, color="black", linewidth=0.8)
            ax.set_title(title)
            ax.locator_params(axis="x", nbins=4)
        _name_rows(drawing, axes[0], labels, ylabel)
        if xlabel:
            drawing.figure.supxlabel(label(xlabel, 70), fontsize=10)
    return drawing


def paired(differences: Mapping[str, Difference], *, outcome: str, by: str, ylabel: str) -> Canvas:
    """Each level's mean beside the reference's and, next to that, their difference with its interval."""
    labels, results = _row_labels(list(differences)), list(differences.values())
    rows = np.arange(len(results))
    means = np.array([result.mean for result in results], float)
    references = np.array([result.reference_mean for result in results], float)
    with canvas(WIDE, 1.3 + _rows_height(labels)) as drawing:
        left, right = drawing.panels(2, 2)
        left.hlines(rows, references, means, color=GREY, linewidth=1)
        handles = left.plot(references, rows, "s", color=GREY) + left.plot(means, rows, "o", color=COLOURS[0])
        left.set_xlabel(label(f"mean {outcome}", 26))
        for row, result in enumerate(results):
            _draw_estimate(right, row, Estimate(result.difference, result.ci))
        right.axvline(0, color="black", linewidth=0.8)
        right.set_xlabel("difference")
        # At least as wide a span as on the right, or a difference lost in its interval would fill the panel.
        span = max(np.ptp(ax.get_xlim()) for ax in (left, right))
        centre = np.mean(left.get_xlim())
        left.set_xlim(centre - span / 2, centre + span / 2)
        for ax in (left, right):
            ax.locator_params(axis="x", nbins=4)
        _name_rows(drawing, left, labels, ylabel)
        levels = {result.level for result in results}
        level = f"{by} = {results[0].level}" if len(levels) == 1 else f"the row's {by}"
        drawing.legend(handles, [f"{by} = {results[0].reference}", level])
    return drawing


def _row_labels(names: Sequence[str]) -> list[str]:
    return distinct_labels(names, 40)


def _rows_height(labels: list[str]) -> float:
    return len(labels) * (0.03 + LINE * most_lines(labels))


def _name_rows(drawing: Canvas, ax: Axes, labels: list[str], title: str) -> None:
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    if title:
        drawing.figure.suptitle(label(f"Rows: {title}", 80), x=0.01, ha="left", fontsize=9)


def _draw_estimate(ax: Axes, row: int, estimate: Estimate) -> None:
    if estimate.ci is not None:
        ax.plot(estimate.ci, (row, row), color=COLOURS[0], linewidth=1.5)
    if estimate.value is not None:
        ax.plot(estimate.value, row, "o", color=COLOURS[0], markersize=4.5)


def failure_auc(values: Sequence[float], mean: Mean) -> Canvas:
    """The runs' AUCs, and their mean against chance."""
    with canvas(NARROW, 2.1) as drawing:
        ax = drawing.figure.subplots()
        ax.hist(values, bins=list(np.linspace(-0.025, 1.025, 22)), color=GREY, alpha=0.6)
        ax.axvline(0.5, color="black", linestyle="--", linewidth=1, label="chance")
        if mean.value is not None and mean.ci is not None:
            ax.axvspan(*mean.ci, color=COLOURS[0], alpha=0.25, linewidth=0, label="95% interval")
            ax.axvline(mean.value, color=COLOURS[0], label="mean")
        ax.set(xlim=(-0.03, 1.03), xlabel="AUC within a run", ylabel="runs")
        ax.locator_params(axis="y", integer=True)
        drawing.legend(*ax.get_legend_handles_labels())
    return drawing
