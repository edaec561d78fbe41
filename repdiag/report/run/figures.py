"""The figures that every run's report has."""

from collections.abc import Mapping, Sequence

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes

from repdiag.core.codes import Codes
from repdiag.core.plots import COLOURS, GREY, plain
from repdiag.report.canvas import canvas
from repdiag.report.run.exhibits import MARKERS
from repdiag.runs.summary import Record

_MOST_POINTS = 2000
_MOST_CLASSES = 10
_PANELS_ACROSS = 3


def he_by_site(sites: Sequence[str], series: Mapping[str, Sequence[Record]]) -> bytes:
    """One row for each site, and one mark with its interval for each series."""
    with canvas(height=1.1 + 0.42 * len(sites)) as drawing:
        ax = drawing.figure.subplots()
        for index, (name, records) in enumerate(series.items()):
            offset = 0.6 * ((index + 0.5) / len(series) - 0.5)
            colour = GREY if name == "untrained" else COLOURS[index % len(COLOURS)]
            _marks(ax, records, offset, colour, MARKERS[index % len(MARKERS)], name)
        _name_rows(ax, sites)
        ax.set_xlim(left=0)
        ax.set_xlabel("HE (0: predicted exactly; 1: no better than the mean)")
        drawing.figure.legend(loc="outside right upper", frameon=False)
    return drawing.png


def probes(sites: Sequence[str], by_label: Mapping[str, Sequence[Record]]) -> bytes:
    across = min(len(by_label), _PANELS_ACROSS)
    down = -(-len(by_label) // across)
    with canvas(height=0.4 + down * (0.9 + 0.3 * len(sites))) as drawing:
        axes = drawing.panels(len(by_label), across)
        for ax, (label, records) in zip(axes, by_label.items(), strict=True):
            _marks(ax, records, 0, COLOURS[0], "o", "probe")
            for field, marker, colour in (("control", "x", COLOURS[1]), ("baseline", "|", GREY)):
                values = np.array([record.details.get(field) for record in records], float)
                ax.plot(values, range(len(sites)), marker, color=colour, label=field, ms=8, mew=1.5)
            metric = next((record.details["metric"] for record in records if record.details), "score")
            ax.set(title=plain(label), xlabel="R²" if metric == "r2" else metric)
            _name_rows(ax, sites)
        handles, names = axes[0].get_legend_handles_labels()
        drawing.figure.legend(handles, names, loc="outside lower center", ncols=3, frameon=False)
    return drawing.png


def spectra(records: Sequence[Record]) -> bytes:
    with canvas() as drawing:
        ax = drawing.figure.subplots()
        for record, marker in zip(records, MARKERS, strict=False):
            label = plain(record.label)
            sns.lineplot(
                x=record.details["frequency"], y=record.details["power"], marker=marker, label=label, ax=ax
            )
        ax.axvline(records[0].details["cutoff"], color=GREY, linestyle="--", label="cutoff: shape | texture")
        ax.set(yscale="log", xlabel="frequency (cycles per pixel)", ylabel="mean power")
        ax.legend(frameon=False)
    return drawing.png


def latents(codes: Codes, site: str) -> bytes:
    """The wholes on their first two principal components, once for each of the first labels."""
    rows = np.unique(np.linspace(0, len(codes) - 1, _MOST_POINTS).astype(int))
    whole = codes.whole[site][rows].astype(float)
    vectors, sizes, _ = np.linalg.svd(whole - whole.mean(axis=0), full_matrices=False)
    points, shares = np.zeros((len(rows), 2)), np.zeros(2)
    points[:, : len(sizes)] = (vectors * sizes)[:, :2]
    shares[: len(sizes)] = (sizes**2 / max(np.sum(sizes**2), np.finfo(float).tiny))[:2]
    labels = dict(list(codes.labels.items())[:2]) or {"": np.zeros(len(codes), int)}
    heldout = codes.heldout[rows]
    with canvas(height=3.5) as drawing:
        axes = drawing.figure.subplots(1, len(labels), squeeze=False)[0]
        for ax, (name, values) in zip(axes, labels.items(), strict=True):
            _scatter(ax, points, values[rows])
            ax.scatter(
                points[heldout, 0],
                points[heldout, 1],
                s=55,
                facecolors="none",
                edgecolors="black",
                linewidths=0.6,
            )
            ax.set(title=plain(name), xlabel=f"component 1 ({shares[0]:.0%})")
            ax.set_ylabel(f"component 2 ({shares[1]:.0%})")
    return drawing.png


def _scatter(ax: Axes, points: np.ndarray, values: np.ndarray) -> None:
    x, y = points.T
    classes, index = np.unique(values, return_inverse=True)
    if not 1 < len(classes) <= _MOST_CLASSES:
        ax.scatter(x, y, c=values if values.dtype.kind == "f" else index, s=12)
        return
    # Colours repeat after eight classes, so each class also has a shape of its own.
    for k in range(len(classes)):
        ax.scatter(
            x[index == k], y[index == k], color=COLOURS[k % len(COLOURS)], marker=MARKERS[k], s=12, lw=0
        )
    handles = list(ax.collections)
    ax.legend(
        handles, map(plain, classes), bbox_to_anchor=(1, 1), loc="upper left", frameon=False, handlelength=0.6
    )


def _marks(ax: Axes, records: Sequence[Record], offset: float, colour: str, marker: str, label: str) -> None:
    rows = np.arange(len(records)) + offset
    ax.plot(np.array([record.value for record in records], float), rows, marker, color=colour, label=label)
    for row, record in zip(rows, records, strict=True):
        if record.ci:
            ax.plot(np.array(record.ci, float), (row, row), color=colour)


def _name_rows(ax: Axes, sites: Sequence[str]) -> None:
    ax.set_yticks(range(len(sites)), [plain(site) for site in sites])
    ax.set_ylim(len(sites) - 0.5, -0.5)
