"""Small axes-level plots. None of them changes Matplotlib's settings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:
    Axes = Any  # Matplotlib is imported only to draw

# Okabe and Ito's colour-blind-safe palette
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
GREY = "#777777"


def plain(text: object) -> str:
    """A user's text, made safe for a figure label: Matplotlib would read $...$ as mathematics."""
    return str(text).replace("$", r"\$")


def bars(
    ax: Axes,
    labels: Sequence[object],
    values: Sequence[float],
    intervals: Sequence[tuple[float, float] | None] = (),
    *,
    xlabel: str,
    colours: Sequence[str] | str = COLOURS[0],
) -> None:
    """Horizontal bars from top to bottom, each with its interval where it has one."""
    ax.barh(range(len(values)), values, color=colours)
    for row, interval in enumerate(intervals):
        if interval is not None:
            ax.plot(interval, (row, row), color="black", marker="|")
    ax.set_yticks(range(len(labels)), [plain(label) for label in labels])
    ax.yaxis.set_inverted(True)
    ax.set_xlabel(plain(xlabel))
