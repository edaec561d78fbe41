"""A label as colours: a number for each row, the palette that they index, and a legend."""

import html
from dataclasses import dataclass

import numpy as np
from bokeh.palettes import Category10, Category20, Viridis256

from repdiag.core.plots import COLOURS
from repdiag.report.explorer.inputs import shortened

_GRADIENT = Viridis256[:241]  # its last yellows are lost on white
_MANY = Category20[20][::2] + Category20[20][1::2]
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Colouring:
    values: np.ndarray | None  # None for the error, which differs from view to view
    palette: tuple[str, ...]
    low: float
    high: float
    legend: str  # HTML


def by_label(values: np.ndarray) -> Colouring:
    """Floats, and more whole numbers than there are colours, get a gradient. The rest are classes."""
    classes, index = np.unique(values, return_inverse=True)
    if len(classes) > 1 and (
        values.dtype.kind == "f" or (values.dtype.kind in "iu" and len(classes) > len(_MANY))
    ):
        low, high = float(classes[0]), float(classes[-1])
        legend = _gradient(f"{low:.4g}", f"{high:.4g}")
        return Colouring(values.astype(float), _GRADIENT, low, high, legend)
    palette = next((p for p in (COLOURS[:6], Category10[10]) if len(classes) <= len(p)), _MANY)
    entries = [_entry(colour, str(name)) for colour, name in zip(palette, classes, strict=False)]
    if len(classes) > len(palette):
        entries.append(f"<div>and {len(classes) - len(palette):,} more, which reuse these colours</div>")
    return Colouring(
        (index % len(palette)).astype(np.uint8), palette, -0.5, len(palette) - 0.5, "".join(entries)
    )


def by_error(errors: np.ndarray) -> Colouring:
    """`errors` are a view's. The scale ends at their 99th percentile, lest a few rows take all of it."""
    known = errors[np.isfinite(errors)]
    high = float(f"{np.percentile(known, 99):.2g}") if known.any() else 0
    return Colouring(None, _GRADIENT, 0, high or 1, _gradient("0", f"{high or 1:g} or more"))


def _entry(colour: str, name: str) -> str:
    return f'<div><span style="color:{colour}">■</span> {html.escape(shortened(name, _LONGEST_NAME))}</div>'


def _gradient(low: str, high: str) -> str:
    stops = ",".join(_GRADIENT[::24])
    return (
        f'<div style="width:150px;height:12px;background:linear-gradient(to right,{stops})"></div>'
        f'<div style="display:flex;justify-content:space-between"><span>{low}</span><span>{high}</span></div>'
    )
