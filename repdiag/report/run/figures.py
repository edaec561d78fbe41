"""The figures of a run's measurements: curves over the sites, and spectra."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from repdiag.core.plots import COLOURS, GREY
from repdiag.report.canvas import CHARACTER, NARROW, WIDE, canvas
from repdiag.report.document import Picture
from repdiag.report.labels import distinct_labels, label, longest_line, shared_start
from repdiag.report.palette import marker
from repdiag.runs.summary import Record

_PANELS_ACROSS = 3
_TICK_SPACE = 0.22  # inches for a slanted name
_SLANT = 40  # degrees


@dataclass(frozen=True)
class SiteCurve:
    """A value at each site, or None where there is none. A control is drawn dashed."""

    name: str
    values: Sequence[float | None]
    intervals: Sequence[Sequence[float] | None] = ()
    control: bool = False

    @classmethod
    def of(cls, name: str, records: Sequence[Record], *, control: bool = False) -> Self:
        return cls(name, [record.value for record in records], [record.ci for record in records], control)

    @property
    def empty(self) -> bool:
        return all(value is None for value in self.values)


class _SiteAxis:
    """Sites along the x-axis of a panel that is `width` inches wide."""

    def __init__(self, sites: Sequence[str], width: float) -> None:
        self.count = len(sites)
        title, names = _without_shared_path(sites)
        self.title = label(title, int(width / CHARACTER))

        stride = math.ceil(len(sites) * _TICK_SPACE / width)
        self.places = range(0, len(sites), stride)
        self.labels = distinct_labels(names[::stride], 26, 1)
        label_width = CHARACTER * longest_line(self.labels)
        self.slanted = label_width * len(self.places) > width
        self.extra_height = label_width * math.sin(math.radians(_SLANT)) if self.slanted else 0

    def apply(self, ax: Axes) -> None:
        ax.set_xticks(self.places, self.labels)
        if self.slanted:
            ax.set_xticks(self.places, self.labels, rotation=_SLANT, ha="right", rotation_mode="anchor")
        ax.set(xlim=(-0.4, self.count - 0.6), xlabel=self.title)


def _without_shared_path(sites: Sequence[str]) -> tuple[str, list[str]]:
    """A title for the axis, and each site's name on it: "layer.*.mlp", "0" and "1" for two blocks' MLPs."""
    paths = [site.split(".") for site in sites]
    spare = min(map(len, paths)) - 1  # every site keeps a name
    start = min(shared_start(paths), spare)
    end = min(shared_start([path[::-1] for path in paths]), spare - start)
    if len(sites) == 1 or start + end == 0:
        return "site", list(sites)
    pattern = ".".join([*paths[0][:start], "*", *paths[0][len(paths[0]) - end :]])
    return pattern, [".".join(path[start : len(path) - end]) for path in paths]


def site_curves(
    name: str, caption: str, sites: Sequence[str], curves: Sequence[SiteCurve], y_title: str
) -> list[Picture]:
    """Curves over the sites, in their order. If nothing was measured, there is no figure."""
    if all(curve.empty for curve in curves):
        return []
    site_axis = _SiteAxis(sites, NARROW - 0.8)
    with canvas(NARROW, 3 + site_axis.extra_height) as drawing:
        ax = drawing.figure.subplots()
        lines = _draw_curves(ax, curves)
        site_axis.apply(ax)
        ax.set_ylabel(y_title)
        ax.set_ylim(bottom=0)
        drawing.legend(list(lines.values()), list(lines))
    return [drawing.picture(name, caption)]


def probes(caption: str, sites: Sequence[str], by_label: Mapping[str, Sequence[Record]]) -> Picture:
    """A panel for each label, with the probe's score, its control and its baseline over the sites."""
    across = 2 if len(by_label) == 4 else min(len(by_label), _PANELS_ACROSS)
    down = math.ceil(len(by_label) / across)
    width = NARROW if across == 1 else WIDE
    site_axis = _SiteAxis(sites, width / across - 0.7)
    lines: dict[str, Line2D] = {}
    with canvas(width, down * (2.3 + site_axis.extra_height)) as drawing:
        axes = drawing.panels(len(by_label), across, sharey=False)
        for ax, title, records in zip(axes, distinct_labels(by_label, 22), by_label.values(), strict=True):
            curves = [SiteCurve.of("probe", records)]
            for field in ("control", "baseline"):
                curves.append(
                    SiteCurve(field, [record.details.get(field) for record in records], control=True)
                )
            lines |= _draw_curves(ax, curves)
            site_axis.apply(ax)
            metric = next((record.details["metric"] for record in records if record.details), "score")
            ax.set(title=title, ylabel="R²" if metric == "r2" else metric)
            ax.set_ylim(min(ax.get_ylim()[0], -0.04), 1.04)
        if lines:
            drawing.legend(list(lines.values()), list(lines))
    return drawing.picture("Probes", caption)


def _draw_curves(ax: Axes, curves: Sequence[SiteCurve]) -> dict[str, Line2D]:
    """Draw those that have a value, and return their lines by name."""
    lines = {}
    for index, curve in enumerate(curves):
        if curve.empty:
            continue
        colour = COLOURS[index % len(COLOURS)]
        # Side by side, so that the intervals at one site do not hide each other
        x = np.arange(len(curve.values)) + 0.035 * index
        style = {"linestyle": "--", "linewidth": 1.1, "markersize": 4} if curve.control else {"zorder": 3}
        values = np.array(curve.values, float)
        (lines[curve.name],) = ax.plot(x, values, color=colour, marker=marker(index), **style)  # type: ignore[arg-type]
        for place, interval in zip(x, curve.intervals, strict=False):
            if interval:
                ax.plot((place, place), np.array(interval, float), color=colour, linewidth=1)
    return lines


def spectra(records: Sequence[Record]) -> Picture:
    with canvas(NARROW, 3) as drawing:
        ax = drawing.figure.subplots()
        lines = []
        for index, record in enumerate(records):
            lines += ax.plot(record.details["frequency"], record.details["power"], marker=marker(index))
        lines.append(ax.axvline(records[0].details["cutoff"], color=GREY, linestyle="--"))
        ax.set(yscale="log", xlabel="frequency (cycles per pixel)", ylabel="mean power")
        drawing.legend(lines, [*(record.label for record in records), "cutoff: shape | texture"])
    return drawing.picture("Spectra", "The images' power at each frequency, averaged over directions.")
