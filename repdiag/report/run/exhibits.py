"""Drawing a task's exhibits."""

import math

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from repdiag.core.plots import COLOURS
from repdiag.report.canvas import CHARACTER, LINE, NARROW, WIDE, Canvas, canvas
from repdiag.report.document import Block, Tabular
from repdiag.report.labels import distinct_labels, label, longest_line, most_lines
from repdiag.report.palette import line_colours, marker
from repdiag.runs.evaluation import Curves, Exhibit, Gallery, Heatmap, Table

_OUTLINE = COLOURS[1]
_MOST_MARKED_POINTS = 40
_SMALL_CHARACTER = 0.068  # inches, in the 8-point notes and labels


def draw(exhibit: Exhibit) -> Block:
    match exhibit:
        case Table():
            return Tabular(exhibit.rows, exhibit.caption)
        case Gallery():
            drawing = _gallery(exhibit)
        case Heatmap():
            drawing = _heatmap(exhibit)
        case Curves():
            drawing = _curves(exhibit)
    return drawing.picture(exhibit.title, exhibit.caption)


def _gallery(gallery: Gallery) -> Canvas:
    """All the images go on one axes, in inches, which is many times quicker than an axes for each."""
    rows, columns, height, width = gallery.images.shape[:4]
    column_width = min(1.4 if width > 2 * height else 0.95, 6.6 / columns)
    characters = max(8, int(column_width / _SMALL_CHARACTER))
    notes = [[label(text, characters) for text in line] for line in gallery.notes]
    row_labels = distinct_labels(gallery.rows, 20)
    column_labels = distinct_labels(gallery.columns, characters)

    image_width = 0.9 * column_width
    image_height = image_width * height / width
    note_height = LINE * most_lines([text for line in notes for text in line])
    row_height = image_height + note_height + 0.1
    figure_width = columns * column_width + CHARACTER * longest_line(row_labels) + 0.3
    figure_height = rows * row_height + LINE * most_lines(column_labels) + 0.3
    with canvas(figure_width, figure_height) as drawing:
        ax = drawing.figure.subplots()
        for row, column in np.ndindex(rows, columns):
            x, y = column * column_width, row * row_height
            extent = (x, x + image_width, y + image_height, y)
            pixels = gallery.images[row, column].astype(np.float32).clip(0, 1)
            ax.imshow(pixels, cmap="gray", vmin=0, vmax=1, extent=extent, interpolation="nearest")
            if notes:
                ax.text(
                    x + image_width / 2,
                    y + image_height + 0.04,
                    notes[row][column],
                    ha="center",
                    va="top",
                    size=8,
                )
            if gallery.marked and gallery.marked[row][column]:
                _outline(ax, x, y, image_width, image_height)
        ax.set(xlim=(-0.05, columns * column_width), ylim=(rows * row_height, -0.05))
        ax.set_yticks(np.arange(len(row_labels)) * row_height + image_height / 2, row_labels)
        ax.set_xticks(np.arange(len(column_labels)) * column_width + image_width / 2, column_labels, size=8)
        ax.tick_params(labeltop=True, labelbottom=False, length=0)
        ax.grid(False)
        ax.set_frame_on(False)
    return drawing


def _heatmap(heatmap: Heatmap) -> Canvas:
    rows, columns = heatmap.values.shape
    notes = heatmap.notes or [[f"{100 * share:.0f}" for share in line] for line in heatmap.values]
    row_labels = distinct_labels(heatmap.rows, 28)
    column_labels = distinct_labels(heatmap.columns, 24, 1)

    margin = 1.6 + CHARACTER * longest_line(row_labels)  # the rows' names and the colour bar
    width = min(WIDE, margin + 0.45 * max(columns, 6))
    label_width = CHARACTER * longest_line(column_labels)
    slanted = label_width > (width - margin) / columns
    row_height = 0.18 + LINE * most_lines(row_labels)
    height = min(9, 1.1 + row_height * max(rows, 3)) + (label_width * math.sqrt(0.5) if slanted else 0)
    with canvas(width, height) as drawing:
        ax = drawing.figure.subplots()
        sns.heatmap(
            heatmap.values,
            ax=ax,
            vmin=0,
            vmax=1,
            cmap="Blues",
            annot=np.array([[label(text) for text in line] for line in notes]),
            fmt="",
            annot_kws={"size": 8},
            linewidths=0.5,
            xticklabels=False,
            yticklabels=False,
            cbar_kws={"label": label(heatmap.value_title), "format": PercentFormatter(1, decimals=0)},
        )
        for row, column in np.argwhere(heatmap.marked) if heatmap.marked else ():
            _outline(ax, column + 0.08, row + 0.08, 0.84, 0.84)  # inset, or neighbours would box in a cell
        ax.set_yticks(np.arange(len(row_labels)) + 0.5, row_labels, rotation=0)
        ax.set_xticks(np.arange(len(column_labels)) + 0.5, column_labels)
        if slanted:
            ax.set_xticklabels(column_labels, rotation=45, ha="right", rotation_mode="anchor")
        ax.set(xlabel=label(heatmap.column_title), ylabel=label(heatmap.row_title))
        ax.grid(False)
    return drawing


def _curves(curves: Curves) -> Canvas:
    with canvas(NARROW, 3) as drawing:
        ax = drawing.figure.subplots()
        lines, colours = [], line_colours(len(curves.lines))
        for index, points in enumerate(curves.lines.values()):
            x, y = np.array(points, float).reshape(-1, 2).T
            shape = marker(index) if len(x) <= _MOST_MARKED_POINTS else None
            lines += ax.plot(x, y, marker=shape, color=colours[index])
        if all(isinstance(x, int) for points in curves.lines.values() for x, _ in points):
            ax.locator_params(axis="x", integer=True)
        ax.set(xlabel=label(curves.x_title, 60), ylabel=label(curves.y_title, 34))
        if lines:
            drawing.legend(lines, list(curves.lines))
    return drawing


def _outline(ax: Axes, x: float, y: float, width: float, height: float) -> None:
    ax.add_patch(
        Rectangle((x, y), width, height, fill=False, edgecolor=_OUTLINE, linewidth=2.5, clip_on=False)
    )
