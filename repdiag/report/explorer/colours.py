"""A label as colours: a number for each row, the palette that they index, and a legend."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from bokeh.palettes import Viridis256

from repdiag.core.plots import COLOURS
from repdiag.report.explorer.inputs import shortened
from repdiag.report.palette import MANY_COLOURS, class_colours, is_continuous

UNKNOWN = "#bbbbbb"
_GRADIENT = Viridis256[:241]  # its last yellows are lost on white
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Colouring:
    """The palette is spread evenly over the values from `low` to `high`."""

    values: np.ndarray | None  # None for the row error, which differs from view to view
    palette: tuple[str, ...]
    low: float
    high: float
    legend: str  # HTML


def by_label(values: np.ndarray) -> Colouring:
    """A gradient for a quantity, and otherwise a colour for each class."""
    if is_continuous(values):
        low, high = float(values.min()), float(values.max())
        return Colouring(values.astype(float), _GRADIENT, low, high, _gradient(f"{low:.4g}", f"{high:.4g}"))
    classes, index = np.unique(values, return_inverse=True)
    names = list(map(str, classes))
    return _by_class(index, names, class_colours(names))


def by_correctness(correct: Sequence[bool | None]) -> Colouring:
    names, colours = ["right", "wrong"], [COLOURS[0], COLOURS[1]]
    if None in correct:
        names, colours = [*names, "not scored"], [*colours, UNKNOWN]
    index = np.array([(True, False, None).index(right) for right in correct])
    return _by_class(index, names, colours)


def by_error(errors: np.ndarray) -> Colouring:
    """`errors` are a view's. The scale ends at their 99th percentile, lest a few rows take all of it."""
    known = errors[np.isfinite(errors)]
    high = float(f"{np.percentile(known, 99):.2g}") if known.any() else 0
    high = high or 1
    meaning = "<span>How far a code is from the operator's prediction. It is not about the answer.</span>"
    return Colouring(None, _GRADIENT, 0, high, _gradient("0", f"{high:g} or more") + meaning)


def _by_class(index: np.ndarray, names: Sequence[str], colours: Sequence[str]) -> Colouring:
    listed = len(MANY_COLOURS)
    entries = [_entry(colour, name) for colour, name in zip(colours[:listed], names, strict=False)]
    if len(names) > listed:
        entries.append(f"<span>and {len(names) - listed:,} more: point at a row to see its value</span>")
    return Colouring(index.astype(np.int32), tuple(colours), -0.5, len(colours) - 0.5, " ".join(entries))


def _entry(colour: str, name: str) -> str:
    swatch = f'<span style="color:{colour};text-shadow:0 0 1px #000">■</span>'
    text = html.escape(shortened(name, _LONGEST_NAME))
    return f'<span style="display:inline-block;margin-right:1em">{swatch} {text}</span>'


def _gradient(low: str, high: str) -> str:
    stops = ",".join(_GRADIENT[::24])
    bar = f"display:inline-block;width:130px;height:12px;background:linear-gradient(to right,{stops})"
    return f'<span style="margin-right:1em">{low} <span style="{bar}"></span> {high}</span> '
