"""Figures of estimates with their intervals: conditions, comparisons and the failure forecast."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np

from repdiag.core.plots import COLOURS, GREY, plain
from repdiag.report.canvas import canvas
from repdiag.stats.inference import Interval, Mean

MAX_ROWS = 60

Estimate = tuple[float | None, Interval | None]


def forest(
    panels: Mapping[str, Mapping[str, Estimate]], *, ylabel: str, xlabel: str = "", zero: bool = False
) -> bytes:
    """One panel for each quantity, and one line in it for each label."""
    labels = list(dict.fromkeys(label for estimates in panels.values() for label in estimates))
    columns = min(len(panels), 2 if len(panels) == 4 else 3)
    rows = math.ceil(len(panels) / columns)
    with canvas(7.5, 0.4 + rows * (0.75 + 0.2 * len(labels))) as drawing:
        axes = drawing.panels(len(panels), columns)
        for ax, (title, estimates) in zip(axes, panels.items(), strict=True):
            for label, (value, ci) in estimates.items():
                row = labels.index(label)
                if ci is not None:
                    ax.plot(ci, (row, row), color=COLOURS[0], linewidth=1.5)
                if value is not None:
                    ax.plot(value, row, "o", color=COLOURS[0], markersize=4.5)
            if zero:
                ax.axvline(0, color="black", linewidth=0.8)
            ax.set_title(plain(textwrap.fill(title, 24)))
            ax.locator_params(axis="x", nbins=4)
        axes[0].set_yticks(range(len(labels)), [plain(_short(label)) for label in labels])
        axes[0].set_ylim(len(labels) - 0.4, -0.6)
        if ylabel:
            drawing.figure.suptitle(
                plain(textwrap.fill(f"Rows: {ylabel}", 100)), x=0.01, ha="left", fontsize=9
            )
        if xlabel:
            drawing.figure.supxlabel(plain(textwrap.fill(xlabel, 90)), fontsize=10)
    return drawing.png


def _short(label: str) -> str:
    return label if len(label) <= 48 else f"{label[:24]}…{label[-23:]}"


def failure_auc(values: Sequence[float], mean: Mean) -> bytes:
    """The runs' AUCs, and their mean against chance."""
    with canvas(7.5, 2.2) as drawing:
        ax = drawing.figure.subplots()
        ax.hist(values, bins=list(np.linspace(-0.025, 1.025, 22)), color=GREY, alpha=0.6)
        ax.axvline(0.5, color="black", linestyle="--", linewidth=1, label="chance")
        if mean.value is not None and mean.ci is not None:
            ax.axvspan(*mean.ci, color=COLOURS[0], alpha=0.25, linewidth=0, label="95% interval")
            ax.axvline(mean.value, color=COLOURS[0], label="mean")
        ax.set(xlim=(-0.03, 1.03), xlabel="AUC within a run", ylabel="runs")
        ax.locator_params(axis="y", integer=True)
        drawing.figure.legend(loc="outside right upper", frameon=False)
    return drawing.png
