"""The wholes' codes on their first two principal components, coloured by a label."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from repdiag.core.codes import Codes
from repdiag.report.canvas import NARROW, canvas
from repdiag.report.document import Picture
from repdiag.report.labels import label
from repdiag.report.palette import MANY_COLOURS, class_colours, is_continuous, marker
from repdiag.report.projection import project

_MOST_POINTS = 2000
_MOST_LABELS = 2
_MOST_CLASSES = 2 * len(MANY_COLOURS)  # a colour comes twice, with another marker
_OTHERS = "#cccccc"


def latent_figures(codes: Codes, site: str) -> list[Picture]:
    """A figure for each of the first labels, or a plain one if there is none."""
    rows = np.unique(np.linspace(0, len(codes) - 1, _MOST_POINTS).astype(int))
    heldout = codes.heldout[rows]
    points, shares = project(codes.whole[site][rows], ~heldout, None)
    labels = list(codes.labels.items())[:_MOST_LABELS] or [("", np.zeros(len(codes), int))]

    pictures: list[Picture] = []
    for name, values in labels:
        with canvas(NARROW, 3.6) as drawing:
            ax = drawing.figure.subplots()
            legend = _scatter(ax, points, values[rows], name)
            if heldout.any():
                ring = {"s": 55, "facecolors": "none", "edgecolors": "black", "linewidths": 0.5}
                legend.append((ax.scatter(*points[heldout].T, **ring), "held out"))  # type: ignore[arg-type]
            ax.set(xlabel=f"component 1 ({shares[0]:.0%})", ylabel=f"component 2 ({shares[1]:.0%})")
            ax.set_title(label(name, 56))
            if legend:
                drawing.legend(*zip(*legend, strict=True))
        if pictures:
            pictures.append(drawing.picture(f"Latents by {name}", f"The same points, coloured by {name}."))
        else:
            caption = (
                f"The codes at {site} on their first two principal components, with each one's share of "
            )
            caption += "the variance."
            pictures.append(drawing.picture("Latents", caption))
    return pictures


def _scatter(ax: Axes, points: np.ndarray, values: np.ndarray, name: str) -> list[tuple[Artist, str]]:
    """Draw the points, and return the entries of their legend."""
    if is_continuous(values):
        ax.figure.colorbar(ax.scatter(points[:, 0], points[:, 1], c=values, s=14), label=label(name, 36))
        return []

    classes, counts = np.unique(values, return_counts=True)
    named = np.sort(classes[np.argsort(-counts, kind="stable")[:_MOST_CLASSES]])
    others = ~np.isin(values, named)
    ax.scatter(points[others, 0], points[others, 1], color=_OTHERS, s=8)

    legend: list[tuple[Artist, str]] = []
    for index, (value, colour) in enumerate(zip(named, class_colours(named.tolist()), strict=True)):
        shape = marker(index + index // len(MANY_COLOURS))
        # The outline keeps a class called white, or yellow, in sight.
        style = {"color": colour, "marker": shape, "linestyle": "", "mec": "#555555", "mew": 0.25}
        own = points[values == value]
        ax.plot(own[:, 0], own[:, 1], markersize=4, **style)  # type: ignore[arg-type]
        legend.append((Line2D([], [], markersize=6, **style), str(value)))  # type: ignore[arg-type]
    if others.any():
        legend.append(
            (Line2D([], [], color=_OTHERS, marker="o", ls=""), f"{len(classes) - len(named):,} others")
        )
    return legend if name else []
