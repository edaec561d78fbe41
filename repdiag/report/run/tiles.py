"""Heat maps and galleries. A web page shows them as tables, which are quick to make and sharp at any size."""

import functools
import io
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.patches import Rectangle
from PIL import Image

from repdiag.core.plots import COLOURS
from repdiag.report.canvas import CHARACTER, LINE, canvas
from repdiag.report.document import Picture
from repdiag.report.html_layout import render
from repdiag.report.labels import distinct_labels, fitted, label, longest_line, most_lines
from repdiag.runs.evaluation import Gallery, Heatmap, percent

_SHADES = "Blues"
_DARK = 0.6  # the value above which a cell's text is white
_WIDEST_NAME = 20  # characters. A row's name that is longer is wrapped.


def tiles(exhibit: Gallery | Heatmap) -> Picture:
    caption, down, across = exhibit.caption, "", ""
    if isinstance(exhibit, Heatmap):
        percentages = ["" if np.isnan(share) else percent(share) for share in exhibit.values.flat]
        notes = exhibit.notes or np.reshape(percentages, exhibit.values.shape).tolist()
        down, across, least = exhibit.row_title, exhibit.column_title, 5
        if not any(map(any, notes)):
            caption += f" Darker is more {exhibit.value_title}, from 0 to 1."
    else:
        rows, columns, height, width = exhibit.images.shape[:4]
        notes = exhibit.notes or [[""] * columns] * rows
        least = 12 if width > 2 * height else 7

    # Widths, in characters
    each = max(least, 1 + longest_line([note for line in notes for note in line]))
    heading = longest_line(exhibit.columns)
    upright = heading > (12 if len(exhibit.columns) <= 6 else 7)
    each = each if upright else max(each, heading + 2)
    side = 2 + min(longest_line([*exhibit.rows, *down.split()]), _WIDEST_NAME)

    names = {"rows": exhibit.rows, "columns": fitted(exhibit.columns, 36), "down": down, "across": across}
    tile = functools.partial(_tile, exhibit)
    markup = render("tiles.html", notes=notes, tile_at=tile, side=side, each=each, upright=upright, **names)
    return Picture(exhibit.title, bytes, caption, lambda: _as_pdf(exhibit, notes, each), markup)


def _tile(exhibit: Gallery | Heatmap, row: int, column: int) -> dict[str, Any]:
    """A cell's image or its colours, and whether it is outlined."""
    tile: dict[str, Any] = {"marked": bool(exhibit.marked and exhibit.marked[row][column])}
    if isinstance(exhibit, Gallery):
        file, pixels = io.BytesIO(), np.rint(255 * exhibit.images[row, column].clip(0, 1))
        Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG")
        tile["png"] = file.getvalue()
    elif not np.isnan(value := float(exhibit.values[row, column])):
        shade = mpl.colors.to_hex(mpl.colormaps[_SHADES](value))
        tile["style"] = f"background: {shade}; color: {'white' if value > _DARK else 'black'}"
    return tile


def _as_pdf(exhibit: Gallery | Heatmap, notes: list[list[str]], characters: int) -> bytes:
    """The same figure for a paper. Each cell is one unit wide and one high."""
    rows, columns = len(notes), len(notes[0])
    row_labels, column_labels = distinct_labels(exhibit.rows, 28), distinct_labels(exhibit.columns, 24, 1)
    width = CHARACTER * (characters + 1)  # of a cell, in inches
    height = 0.18 + LINE * most_lines(row_labels)
    if isinstance(exhibit, Gallery):
        image_height = width * exhibit.images.shape[2] / exhibit.images.shape[3]
        note_height = LINE * most_lines([note for line in notes for note in line])
        height = image_height + note_height
    is_upright = longest_line(column_labels) > characters
    heading = CHARACTER * longest_line(column_labels) if is_upright else LINE * most_lines(column_labels)
    margin = CHARACTER * longest_line(row_labels) + (1.6 if isinstance(exhibit, Heatmap) else 0.3)

    with canvas(margin + columns * width, heading + 0.6 + rows * height) as drawing:
        ax = drawing.figure.subplots()
        if isinstance(exhibit, Heatmap):
            mesh = ax.pcolormesh(exhibit.values, cmap=_SHADES, vmin=0, vmax=1, ec="white", lw=0.5)
            drawing.figure.colorbar(mesh, label=label(exhibit.value_title))
            ax.set(xlabel=label(exhibit.column_title), ylabel=label(exhibit.row_title))
        for row, column in np.ndindex(rows, columns):
            if isinstance(exhibit, Heatmap):
                middle, ink = 0.5, "white" if exhibit.values[row, column] > _DARK else "black"
            else:
                middle, ink = 0.95 - note_height / height / 2, "black"
                extent = (column + 0.08, column + 0.92, row + 0.08 + 0.84 * image_height / height, row + 0.08)
                pixels = exhibit.images[row, column].astype(np.float32).clip(0, 1)
                ax.imshow(pixels, "gray", vmin=0, vmax=1, extent=extent, aspect="auto", interpolation="none")
            note = label(notes[row][column])
            ax.text(column + 0.5, row + middle, note, ha="center", va="center", size=8, c=ink)
            if exhibit.marked and exhibit.marked[row][column]:
                corner = (column + 0.06, row + 0.06)
                ax.add_patch(Rectangle(corner, 0.88, 0.88, fill=False, ec=COLOURS[1], lw=2))
        ax.set_yticks(np.arange(len(row_labels)) + 0.5, row_labels)
        ax.set_xticks(np.arange(len(column_labels)) + 0.5, column_labels, rotation=90 * is_upright)
        ax.set(xlim=(0, columns), ylim=(rows, 0), frame_on=False)
        ax.grid(False)
    return drawing.pdf()
