"""Drawing a task's exhibits."""

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from repdiag.core.plots import COLOURS, plain
from repdiag.report.canvas import canvas
from repdiag.report.document import Block, Picture, Tabular
from repdiag.runs.evaluation import Curves, Exhibit, Gallery, Heatmap, Table

_MARK = COLOURS[1]
MARKERS = "osD^vP*X<>"


def draw(exhibit: Exhibit) -> Block:
    match exhibit:
        case Table():
            return Tabular(exhibit.rows, exhibit.caption)
        case Gallery():
            return Picture(exhibit.title, _gallery(exhibit), exhibit.caption)
        case Heatmap():
            return Picture(exhibit.title, _heatmap(exhibit), exhibit.caption)
        case Curves():
            return Picture(exhibit.title, _curves(exhibit), exhibit.caption)


def _gallery(gallery: Gallery) -> bytes:
    """All the images go on one axes, which is many times quicker than an axes for each."""
    rows, columns, height, width = gallery.images.shape[:4]
    across = min(1.4 if width > 2 * height else 0.95, 6.6 / columns)  # inches for each column
    note = 0.17 * max((text.count("\n") + 1 for line in gallery.notes for text in line), default=0)
    image_width = 0.9 * across
    image_height = image_width * height / width
    down = image_height + note + 0.1
    with canvas(columns * across + 1.0, rows * down + 0.5) as drawing:
        ax = drawing.figure.subplots()
        for row, column in np.ndindex(rows, columns):
            x, y = column * across, row * down
            extent = (x, x + image_width, y + image_height, y)
            pixels = gallery.images[row, column].astype(np.float32).clip(0, 1)
            ax.imshow(pixels, cmap="gray", vmin=0, vmax=1, extent=extent, interpolation="nearest")
            if gallery.notes:
                text = plain(gallery.notes[row][column])
                ax.text(x + image_width / 2, y + image_height + 0.04, text, ha="center", va="top", size=8)
            if gallery.marked and gallery.marked[row][column]:
                _outline(ax, x, y, image_width, image_height)
        ax.set(xlim=(-0.05, columns * across), ylim=(rows * down, -0.05))
        ax.set_yticks(np.arange(len(gallery.rows)) * down + image_height / 2, map(plain, gallery.rows))
        ax.set_xticks(np.arange(len(gallery.columns)) * across + image_width / 2, map(plain, gallery.columns))
        ax.tick_params(labeltop=True, labelbottom=False, length=0)
        ax.grid(False)
        ax.set_frame_on(False)
    return drawing.png


def _heatmap(heatmap: Heatmap) -> bytes:
    rows, columns = heatmap.values.shape
    notes = heatmap.notes or [[f"{100 * share:.0f}" for share in line] for line in heatmap.values]
    with canvas(min(7.5, 2.2 + 0.45 * max(columns, 6)), min(9, 1.2 + 0.36 * max(rows, 3))) as drawing:
        ax = drawing.figure.subplots()
        sns.heatmap(
            heatmap.values,
            ax=ax,
            vmin=0,
            vmax=1,
            cmap="Blues",
            annot=np.array([[plain(text) for text in line] for line in notes]),
            fmt="",
            annot_kws={"size": 8},
            linewidths=0.5,
            xticklabels=[plain(label) for label in heatmap.columns],
            yticklabels=[plain(label) for label in heatmap.rows],
            cbar_kws={"label": plain(heatmap.value_title)},
        )
        for row, column in np.argwhere(heatmap.marked) if heatmap.marked else ():
            _outline(ax, column, row, 1, 1)
        ax.set(xlabel=plain(heatmap.column_title), ylabel=plain(heatmap.row_title))
        ax.tick_params(axis="y", labelrotation=0)
        ax.grid(False)
    return drawing.png


def _curves(curves: Curves) -> bytes:
    with canvas() as drawing:
        ax = drawing.figure.subplots()
        handles = []
        for index, points in enumerate(curves.lines.values()):
            x, y = np.array(points, float).reshape(-1, 2).T
            handles += ax.plot(x, y, marker=MARKERS[index % len(MARKERS)] if len(x) <= 40 else None)
        if all(isinstance(point[0], int) for points in curves.lines.values() for point in points):
            ax.locator_params(axis="x", integer=True)
        ax.set(xlabel=plain(curves.x_title), ylabel=plain(curves.y_title))
        drawing.figure.legend(handles, map(plain, curves.lines), loc="outside right upper", frameon=False)
    return drawing.png


def _outline(ax: Axes, x: float, y: float, width: float, height: float) -> None:
    ax.add_patch(Rectangle((x, y), width, height, fill=False, edgecolor=_MARK, linewidth=2.5, clip_on=False))
