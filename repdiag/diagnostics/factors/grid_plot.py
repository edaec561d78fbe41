"""Draw cells as the squares of a grid."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from repdiag.core.plots import Axes, plain
from repdiag.diagnostics.factors.table import FactorTable, cell_name

_CORNERS = 0.47 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
_MOST_LABELS = 24  # along one side
_MOST_WITH_TEXT = 16
_LONGEST_LABEL = 24


class Kind(NamedTuple):
    """Cells that are drawn alike. `mask` is over the grid's cells."""

    label: str
    mask: np.ndarray
    colour: str
    hatch: str = ""


def draw_grid(ax: Axes, grid: FactorTable, kinds: Sequence[Kind], texts: Mapping[int, str]) -> None:
    """A square for each cell of `grid`. The first factors run down the side and the others along the bottom.

    `texts` are written on the cells that they number, where there is room.
    """
    from matplotlib.collections import PolyCollection

    down = _factors_down(grid.sizes)
    y, y_labels = _side(grid, slice(None, down))
    x, x_labels = _side(grid, slice(down, None))
    centres = np.stack([x, y], axis=1)
    for kind in kinds:
        if kind.mask.any():
            squares = list(centres[kind.mask, None] + _CORNERS)
            style = {"facecolor": kind.colour, "edgecolor": "white", "linewidth": 0, "hatch": kind.hatch}
            ax.add_collection(PolyCollection(squares, label=kind.label, **style))  # type: ignore[arg-type]
    if max(len(x_labels), len(y_labels)) <= _MOST_WITH_TEXT:
        for number, text in texts.items():
            ax.text(x[number], y[number], text, ha="center", va="center", fontsize="small")

    for axis, labels, names in (
        (ax.xaxis, x_labels, grid.names[down:]),
        (ax.yaxis, y_labels, grid.names[:down]),
    ):
        step = math.ceil(len(labels) / _MOST_LABELS)
        axis.set_ticks(range(0, len(labels), step), labels[::step])
        axis.set_label_text(plain(" / ".join(names)))
    if sum(map(len, x_labels)) > 50:
        ax.tick_params(axis="x", labelrotation=90)
    ax.set(xlim=(-0.5, len(x_labels) - 0.5), ylim=(len(y_labels) - 0.5, -0.5))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def _factors_down(sizes: Sequence[int]) -> int:
    """How many factors go down the side, for the squarest grid."""
    longer_side = [max(math.prod(sizes[:k]), math.prod(sizes[k:])) for k in range(1, len(sizes) + 1)]
    return 1 + longer_side.index(min(longer_side))


def _side(grid: FactorTable, factors: slice) -> tuple[np.ndarray, list[str]]:
    """Each cell's place along the side that shows these factors, and the label of each place."""
    part = FactorTable(grid.names[factors], grid.levels[factors], grid.codes[:, factors])
    if not part.names:
        return np.zeros(len(grid.codes)), [""]
    distinct, place = part.cells()
    labels = []
    for codes in distinct:
        values = tuple(f"{v:g}" if isinstance(v, float) else _shortened(str(v)) for v in part.values(codes))
        labels.append(plain(cell_name(values)))
    return place, labels


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
