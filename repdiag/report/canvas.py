"""Figures for reports. They never go through pyplot, and the style lasts only as long as the drawing."""

import contextlib
import io
import math
from collections.abc import Iterator

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image

from repdiag.core.plots import COLOURS

_DPI = 120


class Canvas:
    """A figure being drawn. `png` is set when its `with canvas(...)` block ends."""

    png: bytes

    def __init__(self, figure: Figure) -> None:
        self.figure = figure

    def panels(self, count: int, across: int) -> list[Axes]:
        """`count` axes in rows of `across`, which share their y-axis."""
        axes = self.figure.subplots(math.ceil(count / across), across, sharey=True, squeeze=False).ravel()
        for ax in axes[count:]:
            ax.remove()
        return list(axes[:count])


@contextlib.contextmanager
def canvas(width: float = 7.5, height: float = 3.4) -> Iterator[Canvas]:
    """A figure of that size in inches, in the reports' style. Pass users' text through core.plots.plain."""
    style = {
        **sns.axes_style("whitegrid"),
        **sns.plotting_context("paper", font_scale=1.1),
        "axes.prop_cycle": cycler(color=COLOURS),
        "font.sans-serif": ["DejaVu Sans"],
        "grid.color": "#e6e6e6",
        "image.cmap": "viridis",
        "text.usetex": False,
    }
    with mpl.rc_context(style):  # type: ignore[arg-type]
        drawing = Canvas(Figure(figsize=(width, height), dpi=_DPI, layout="constrained"))
        renderer = FigureCanvasAgg(drawing.figure)
        yield drawing
        pixels, size = renderer.print_to_buffer()
    # A palette makes the file about a third of the size, and plots have few colours.
    image = Image.frombytes("RGBA", size, pixels).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    file = io.BytesIO()
    image.save(file, "PNG")
    drawing.png = file.getvalue()
