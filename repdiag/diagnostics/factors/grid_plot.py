"""Draw the cells of a split as the squares of a grid."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from repdiag.core.plots import COLOURS, Axes, plain
from repdiag.diagnostics.factors.sides import Sides
from repdiag.diagnostics.factors.table import Cell, FactorTable, cell_name

_CORNERS = 0.47 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
_MOST_LABELS = 24  # along one side
_MOST_WITH_TEXT = 16
_LONGEST_LABEL = 24


def draw_split(ax: Axes, sides: Sides, leverage: Mapping[Cell, float]) -> None:
    """A square for each cell. The first factors run down the side and the others along the bottom.

    Each held-out cell's `leverage` is written on it, where there is room.
    """
    from matplotlib.collections import PolyCollection

    grid, within_reach = sides.grid, ~sides.trained & ~sides.undetermined
    down = _factors_down(grid.sizes)
    y, y_labels = _side(grid, slice(None, down))
    x, x_labels = _side(grid, slice(down, None))
    centres = np.stack([x, y], axis=1)
    for label, mask, colour, hatch in (
        ("trained", ~sides.heldout, COLOURS[0], ""),
        ("held out, determined (leverage)", within_reach, COLOURS[7], ""),
        ("held out, undetermined", sides.undetermined, COLOURS[1], "xx"),
        ("on both sides", sides.leaked, COLOURS[3], "//"),
    ):
        if mask.any():
            squares = list(centres[mask, None] + _CORNERS)
            style = {"facecolor": colour, "edgecolor": "white", "linewidth": 0, "hatch": hatch}
            ax.add_collection(PolyCollection(squares, label=label, **style))  # type: ignore[arg-type]
    if max(len(x_labels), len(y_labels)) <= _MOST_WITH_TEXT:
        for centre, cell in zip(centres[within_reach], sides.named(within_reach), strict=True):
            ax.text(centre[0], centre[1], f"{leverage[cell]:.1f}", ha="center", va="center", fontsize="small")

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
