"""Figures for reports. They never go through pyplot, and the style lasts only as long as the drawing."""

import contextlib
import copy
import io
import math
from collections.abc import Iterator, Sequence

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image

from repdiag.core.plots import COLOURS
from repdiag.report.document import Picture
from repdiag.report.labels import FONT, distinct_labels, longest_line, most_lines

# Sizes in inches
NARROW, WIDE = 6.0, 7.5  # a figure of one panel, and of several
CHARACTER, LINE = 0.08, 0.17  # of a label
_LEGEND_SYMBOL = 0.55
_DPI = 120


class Canvas:
    """A figure being drawn."""

    def __init__(self, figure: Figure) -> None:
        self.figure = figure

    def panels(self, count: int, across: int, *, sharey: bool = True) -> list[Axes]:
        """`count` axes in rows of `across`."""
        axes = self.figure.subplots(math.ceil(count / across), across, sharey=sharey, squeeze=False).ravel()
        for ax in axes[count:]:
            ax.remove()
        return list(axes[:count])

    def legend(self, handles: Sequence[Artist], names: Sequence[object]) -> None:
        """A legend under the plots. The figure grows to hold it, so it covers no data."""
        # The space keeps a name that starts with an underscore, which Matplotlib would leave out.
        labels = [f" {text}" for text in distinct_labels(names, 56)]
        column_width = _LEGEND_SYMBOL + CHARACTER * longest_line(labels)
        columns = max(1, min(len(labels), int(self.figure.get_figwidth() / column_width)))
        rows = math.ceil(len(labels) / columns)
        self.figure.set_figheight(self.figure.get_figheight() + rows * (0.04 + LINE * most_lines(labels)))
        spacing = {"handletextpad": 0.3, "columnspacing": 1.2}
        self.figure.legend(handles, labels, loc="outside lower center", ncols=columns, **spacing)

    def picture(self, name: str, caption: str) -> Picture:
        """The finished figure, as a block of a report."""
        return Picture(name, self.png, caption, self.pdf)

    def png(self) -> bytes:
        """The finished figure as pixels. A palette makes the file about a third of the size."""
        with _report_style():
            pixels, size = FigureCanvasAgg(self.figure).print_to_buffer()
        image = Image.frombytes("RGBA", size, pixels).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
        file = io.BytesIO()
        image.save(file, "PNG")
        return file.getvalue()

    def pdf(self) -> bytes:
        """The finished figure as vectors, with its text as text."""
        file = io.BytesIO()
        with _report_style():
            figure = copy.deepcopy(self.figure)  # drawing moves the layout, which would change the PNG
            figure.savefig(file, format="pdf", dpi=300, metadata={"CreationDate": None})
        return file.getvalue()


@contextlib.contextmanager
def canvas(width: float = WIDE, height: float = 3.4) -> Iterator[Canvas]:
    """A figure of that size in inches, in the reports' style. Pass users' text through `labels.label`."""
    with _report_style():
        yield Canvas(Figure(figsize=(width, height), dpi=_DPI, layout="constrained"))


def _report_style() -> contextlib.AbstractContextManager[None]:
    style = {
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.titlesize": "medium",
        "font.sans-serif": [FONT],
        "grid.color": "#e6e6e6",
        "image.cmap": "viridis",
        "legend.fontsize": 9.5,
        "lines.linewidth": 1.2,
        "lines.markersize": 4.8,
        "pdf.fonttype": 42,  # TrueType. Many publishers refuse the default, Type 3.
        "text.hinting": "no_hinting",  # it is slow, and a browser scales the figure anyway
    }
    return matplotlib.style.context(["seaborn-v0_8-whitegrid", style], after_reset=True)
