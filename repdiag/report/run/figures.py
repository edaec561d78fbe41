"""The figures of a run's report that Matplotlib draws: bars, curves, and codes on a plane."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from repdiag.core.codes import Codes
from repdiag.core.plots import COLOURS, bars
from repdiag.report.canvas import CHARACTER, NARROW, WIDE, Canvas, canvas
from repdiag.report.cells import show_share, values_and_ends
from repdiag.report.document import Block, Picture, Tabular
from repdiag.report.labels import distinct_labels, label, longest_line, shared_start
from repdiag.report.palette import MANY_COLOURS, class_colours, is_continuous, line_colours, marker
from repdiag.report.projection import project
from repdiag.report.run.tiles import tiles
from repdiag.runs.evaluation import Curves, Exhibit, Table

PHONE = 4.4  # inches: the width of a figure that can be read on a phone as it is
_TICK_SPACE = 0.22  # inches for a slanted name
_SLANT = 45  # degrees
_MOST_MARKED_POINTS = 40
_MOST_LATENTS = 2000
_MOST_CLASSES = 2 * len(MANY_COLOURS)  # a colour comes twice, with another marker
_BAR_COLOURS = {"seen": "#9db8c9", "held out": COLOURS[1], "its estimate": "#f0bf9b", "mended": COLOURS[2]}
_CONTROLS = ("untrained", "random parts", "floor", "chance")  # curves that are drawn dashed

Lines = Mapping[str, Sequence[tuple[float, float | None]]]  # each line's (x, y) points, by its name


def draw(exhibit: Exhibit) -> Block:
    if isinstance(exhibit, Table):
        return Tabular(exhibit.rows, exhibit.caption)
    if isinstance(exhibit, Curves):
        drawing = line_panels({"": exhibit.lines}, exhibit.x_title, exhibit.y_title)
        return drawing.picture(exhibit.title, exhibit.caption)
    return tiles(exhibit)


def line_panels(panels: Mapping[str, Lines], x_title: str, y_title: str) -> Canvas:
    """A panel under each title. All have lines of the same names."""
    across = min(len(panels), 3)
    with canvas(NARROW if across == 1 else WIDE, 0.9 + 2.1 * math.ceil(len(panels) / across)) as drawing:
        axes = drawing.panels(len(panels), across)
        for ax, title, lines in zip(axes, distinct_labels(panels, 22), panels.values(), strict=True):
            colours = line_colours(len(lines))
            for index, points in enumerate(lines.values()):
                x, y = np.array(points, float).reshape(-1, 2).T
                shape = marker(index) if len(x) <= _MOST_MARKED_POINTS else None
                ax.plot(x, y, marker=shape, color=colours[index])
            if all(isinstance(x, int) for points in lines.values() for x, _ in points):
                ax.locator_params(axis="x", integer=True, min_n_ticks=1)
            ax.set(title=title, xlabel=label(x_title, 60), ylabel=label(y_title, 34))
        if lines:
            drawing.legend(list(ax.lines), list(lines))
    return drawing


def accuracy_bars(shares: Mapping[str, float | None], by_combination: Sequence[float]) -> Picture:
    """A bar for each share that is known, with a dot on "held out" for each of its combinations."""
    known = {name: share for name, share in shares.items() if share is not None}
    with canvas(PHONE, 0.55 + 0.3 * len(known)) as drawing:
        ax = drawing.figure.subplots()
        colours = [_BAR_COLOURS[name] for name in known]
        bars(ax, list(known), list(known.values()), xlabel="right answers", colours=colours)
        for row, share in enumerate(known.values()):
            ax.text(1.03, row, show_share(share), va="center", weight="bold")
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(by_combination))
        heights = list(known).index("held out") + jitter
        ax.plot(by_combination, heights, "o", color="black", markersize=3.5, alpha=0.7, clip_on=False)
        ax.set_xlim(0, 1)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.grid(axis="y", visible=False)
    caption = "Each dot is one held-out combination." if by_combination else ""
    return drawing.picture("Result", f"The model's accuracy. {caption}".strip())


def site_curves(
    name: str,
    caption: str,
    sites: Sequence[str],
    curves: Mapping[str, Sequence[Any]],
    y_title: str,
    width: float = NARROW,
    shaded_below: float | None = None,
) -> list[Picture]:
    """Named curves, of a cell or a record for each site. If nothing was measured, there is no figure."""
    numbers = np.array([values_and_ends(cells) for cells in curves.values()], float)  # [curves, 3, sites]
    if np.isnan(numbers).all():
        return []
    title, names = _without_shared_path(sites)
    room = width - 0.8
    stride = math.ceil(len(sites) * _TICK_SPACE / room)
    labels = distinct_labels(names[::stride], 26, 1)
    label_width = CHARACTER * longest_line(labels)
    slant = _SLANT if label_width * len(labels) > room else 0

    with canvas(width, width / 2 + label_width * math.sin(math.radians(slant))) as drawing:
        ax = drawing.figure.subplots()
        for index, (curve, (values, lows, highs)) in enumerate(zip(curves, numbers, strict=True)):
            if np.isnan(values).all():
                continue
            colour = COLOURS[index % len(COLOURS)]
            x = np.arange(len(sites)) + 0.035 * index  # so that no interval hides another
            style: dict[str, Any] = {"ls": "--", "markersize": 4} if curve in _CONTROLS else {"zorder": 3}
            ax.vlines(x, lows, highs, color=colour, linewidth=1)
            ax.plot(x, values, color=colour, marker=marker(index), label=curve, **style)
        if shaded_below is not None:
            ax.axhspan(0, shaded_below, color=COLOURS[2], alpha=0.15, linewidth=0)
            ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        ticks, alignment = range(0, len(sites), stride), "right" if slant else "center"
        ax.set_xticks(ticks, labels, rotation=slant, ha=alignment, rotation_mode="anchor")
        ax.set(xlim=(-0.4, len(sites) - 0.6), ylim=(0, None), ylabel=y_title)
        ax.set_xlabel(label(title, int(room / CHARACTER)))
        drawing.legend(list(ax.lines), [line.get_label() for line in ax.lines])
    return [drawing.picture(name, caption)]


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


def latents(codes: Codes, site: str) -> Iterator[Picture]:
    """The wholes' codes on their first two principal components, once for each of the first two labels."""
    rows = np.unique(np.linspace(0, len(codes) - 1, _MOST_LATENTS).astype(int))
    heldout = codes.heldout[rows]
    points, shares = project(codes.whole[site][rows], ~heldout, None)
    caption = (
        f"The codes at {site} on their first two principal components, with each one's share of the "
        "variance. repdiag.explore shows the other sites, steps and labels."
    )
    labels = list(codes.labels.items())[:2] or [("", np.zeros(len(codes), int))]
    for number, (name, values) in enumerate(labels):
        with canvas(NARROW, 3.6) as drawing:
            ax = drawing.figure.subplots()
            legend = _scatter(ax, points, values[rows], name)
            if heldout.any():
                (legend["held out"],) = ax.plot(*points[heldout].T, "ko", fillstyle="none", ms=7.5, mew=0.5)
            ax.set(xlabel=f"component 1 ({shares[0]:.0%})", ylabel=f"component 2 ({shares[1]:.0%})")
            ax.set_title(label(name, 56))
            if legend:
                drawing.legend(list(legend.values()), list(legend))
        if number == 0:
            yield drawing.picture("Latents", caption)
        else:
            yield drawing.picture(f"Latents by {name}", f"The same points, coloured by {name}.")


def _scatter(ax: Axes, points: np.ndarray, values: np.ndarray, name: str) -> dict[str, Artist]:
    """Draw the points, and return the entries of their legend."""
    if is_continuous(values):
        ax.figure.colorbar(ax.scatter(points[:, 0], points[:, 1], c=values, s=14), label=label(name, 36))
        return {}

    classes, counts = np.unique(values, return_counts=True)
    named = np.sort(classes[np.argsort(-counts, kind="stable")[:_MOST_CLASSES]])
    legend: dict[str, Artist] = {}
    for index, (value, colour) in enumerate(zip(named, class_colours(named.tolist()), strict=True)):
        shape = marker(index + index // len(MANY_COLOURS))
        # The outline keeps a class called white, or yellow, in sight.
        (legend[str(value)],) = ax.plot(*points[values == value].T, shape, color=colour, mec="#555", mew=0.25)
    if len(named) < len(classes):
        others = ax.plot(*points[~np.isin(values, named)].T, ".", color="#cccccc", zorder=1)
        legend[f"{len(classes) - len(named):,} others"] = others[0]
    return legend if name else {}
