"""Colours and markers for classes and lines, shared by the figures and the explorer."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import CSS4_COLORS, to_hex, to_rgb

from repdiag.core.plots import COLOURS

MARKERS = "osD^vP*X<>"
_TEN = tuple(map(to_hex, colormaps["tab10"](range(10))))
# The ten strong colours, then their pale twins
MANY_COLOURS = _TEN + tuple(map(to_hex, colormaps["tab20"](range(1, 20, 2))))
_ALIKE = 0.35  # the distance in RGB, from 0 to 1 a channel, within which two colours are mistaken


def marker(index: int) -> str:
    return MARKERS[index % len(MARKERS)]


def is_continuous(values: np.ndarray) -> bool:
    """Whether a label takes a gradient: floats do, and more whole numbers than there are colours."""
    distinct = len(np.unique(values))
    if values.dtype.kind == "f":
        return distinct > 1
    return values.dtype.kind in "iu" and distinct > len(MANY_COLOURS)


def class_colours(names: Sequence[object]) -> list[str]:
    """A colour for each class. A class that names a colour, such as "green" or "Dark blue", gets it.

    Beyond `len(MANY_COLOURS)` classes, colours repeat.
    """
    named = [CSS4_COLORS.get(re.sub(r"[\s_-]", "", str(name).lower())) for name in names]
    taken = [str(colour) for colour in named if colour]
    palette = COLOURS[:6] if len(names) <= 6 and not taken else MANY_COLOURS
    # Colours that could pass for a named one come last.
    others = itertools.cycle(sorted(palette, key=lambda colour: _is_like_any(colour, taken)))
    return [str(colour or next(others)) for colour in named]


def line_colours(count: int) -> list[str]:
    """A colour for each line. Many lines, such as a deep network's layers, run from dark to light."""
    if count < len(COLOURS):
        return list(COLOURS[:count])
    return list(map(to_hex, colormaps["viridis"](np.linspace(0, 0.92, count))))


def _is_like_any(colour: str, others: Sequence[str]) -> bool:
    return any(np.linalg.norm(np.subtract(to_rgb(colour), to_rgb(other))) < _ALIKE for other in others)
