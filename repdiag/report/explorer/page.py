"""A scene as one HTML file, with Bokeh inside it.

Users' text reaches the page only as data that Bokeh escapes, or escaped here. None of it goes into a title
or an axis label, where Bokeh would read $$...$$ as mathematics.
"""

import html
from typing import Any

import numpy as np
from bokeh.embed import file_html
from bokeh.layouts import column, row
from bokeh.models import ColumnDataSource, CustomJS, CustomJSHover, Div, HoverTool, LinearColorMapper, Select
from bokeh.plotting import figure
from bokeh.resources import Resources

from repdiag.report.explorer.colours import Colouring, by_error, by_label
from repdiag.report.explorer.inputs import shortened
from repdiag.report.explorer.scene import Scene, View

_TEMPLATE = """
{% block preamble %}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:;
  style-src 'unsafe-inline'; script-src 'unsafe-inline' 'unsafe-eval'">
<link rel="icon" href="data:,">
{% endblock %}
{% block postamble %}<style>body { background: #fff; color: #1c1c1c; padding: 0 12px; }</style>{% endblock %}
"""
_SHOW = """
const view = views[Number(site.value)][Number(step.value)]
const colouring = colourings[Number(colour.value)] ?? view.by_error
const {x, y, error} = view.source.data
mapper.setv({palette: palettes[colouring.palette], low: colouring.low, high: colouring.high})
points.data = {...points.data, x, y, error, value: colouring.source?.data.value ?? error}
legend.text = colouring.legend
caption.text = view.caption
axes.forEach((axis, k) => axis.axis_label = view.axes[k])
if (cb_obj !== colour) plot.reset.emit()
"""
# Thousands of points can lie under the pointer. Only those on top get a tooltip.
_ON_TOP = "return points.inspected.indices.slice(-2).includes(cb_data.value)"
_ERROR = """
const error = points.data.error[value]
return isNaN(error) ? "not scored" : error.toPrecision(3)
"""
_TOOLTIP_STYLE = "max-width:280px;margin:3px;overflow-wrap:anywhere"
_IMAGE_STYLE = "height:84px;max-width:252px;object-fit:contain;image-rendering:pixelated"
_KEY = "● not held out &nbsp; ◆ held out. Scroll to zoom, drag to move, and point at a row to see it."


def render(scene: Scene) -> str:
    sites, steps = list(scene.views), list(scene.steps)
    colourings = [by_label(values) for values in scene.labels.values()]
    view = scene.views[scene.first_site][steps[-1]]
    first = colourings[0] if colourings else by_error(view.errors)

    points = ColumnDataSource(
        _rows(scene) | _positions(view) | {"value": view.errors if first.values is None else first.values}
    )
    mapper = LinearColorMapper(palette=first.palette, low=first.low, high=first.high, nan_color="#bbbbbb")
    plot = _plot(scene, view, points, mapper)
    controls = {
        "site": _select("Site", sites, sites.index(scene.first_site)),
        "step": _select("Step", list(scene.steps.values()), len(steps) - 1),
        "colour": _select("Colour by", [*scene.labels, "(each row's error)"], 0),
    }
    legend = Div(
        text=first.legend, width=170, disable_math=True, name="legend", styles={"overflow-wrap": "anywhere"}
    )
    caption = Div(text=view.caption, render_as_text=True, disable_math=True, name="caption")

    palettes: dict[tuple[str, ...], int] = {}

    def colouring_for_script(colouring: Colouring) -> dict[str, Any]:
        source = None if colouring.values is None else ColumnDataSource({"value": colouring.values})
        palette = palettes.setdefault(colouring.palette, len(palettes))
        return {
            "source": source,
            "palette": palette,
            "low": colouring.low,
            "high": colouring.high,
            "legend": colouring.legend,
        }

    def view_for_script(view: View) -> dict[str, Any]:
        return {
            "source": ColumnDataSource(_positions(view)),
            "by_error": colouring_for_script(by_error(view.errors)),
            "caption": view.caption,
            "axes": _axis_labels(view),
        }

    choices = {
        "views": [[view_for_script(scene.views[site][step]) for step in steps] for site in sites],
        "colourings": list(map(colouring_for_script, colourings)),
        "palettes": list(palettes),
    }
    changing = {"points": points, "mapper": mapper, "legend": legend, "caption": caption, "plot": plot}
    show = CustomJS(args=controls | choices | changing | {"axes": list(plot.axis)}, code=_SHOW, module=False)
    for control in controls.values():
        control.js_on_change("value", show)

    notes = "".join(f"<div>{html.escape(note)}</div>" for note in scene.notes)
    layout = column(
        Div(text=f"<h2 style='margin:8px 0 0'>{html.escape(scene.title)}</h2>", disable_math=True),
        row(*controls.values(), styles={"flex-wrap": "wrap"}, sizing_mode="stretch_width"),
        caption,
        row(plot, legend, sizing_mode="stretch_width"),
        Div(text=f"<div>{_KEY}</div>{notes}", disable_math=True, name="notes"),
        sizing_mode="stretch_width",
        max_width=1100,
    )
    return file_html(layout, Resources("inline", log_level="warn"), scene.title, template=_TEMPLATE)


def _plot(scene: Scene, view: View, points: ColumnDataSource, mapper: LinearColorMapper) -> Any:
    tools = {"tools": "pan,wheel_zoom,box_zoom,reset,save", "active_scroll": "wheel_zoom"}
    plot = figure(height=500, sizing_mode="stretch_width", name="plot", **tools)
    plot.toolbar.logo = None
    plot.xaxis.axis_label, plot.yaxis.axis_label = _axis_labels(view)
    plot.axis.axis_label_text_font_style = "normal"
    plot.scatter(
        "x",
        "y",
        source=points,
        marker="marker",
        size="size",
        fill_color={"field": "value", "transform": mapper},
        fill_alpha=0.8,
        line_color="black",
        line_alpha="outline",
        name="points",
    )
    lines = [
        f'<img src="@image" alt="" style="{_IMAGE_STYLE}">' * bool(scene.images),
        "<i>@text</i>" * bool(scene.texts),
        "<b>@combination</b>",
        "row @row, @status",
        "error: $index{custom}",
    ]
    body = "".join(f"<div>{line}</div>" for line in lines if line)
    plot.add_tools(
        HoverTool(
            tooltips=f'<div class="row" style="{_TOOLTIP_STYLE}">{body}</div>',
            formatters={"$index": CustomJSHover(args={"points": points}, code=_ERROR)},
            filters={"$index": CustomJS(args={"points": points}, code=_ON_TOP, module=False)},
        )
    )
    return plot


def _rows(scene: Scene) -> dict[str, Any]:
    """The columns that no control changes."""
    size = 7 if len(scene.rows) <= 2000 else 4
    previews = {"text": scene.texts, "image": scene.images}
    return {name: values for name, values in previews.items() if values} | {
        "row": scene.rows.astype(np.int32),
        "combination": scene.combinations,
        "status": np.where(scene.heldout, "held out", "not held out").tolist(),
        "marker": np.where(scene.heldout, "diamond", "circle").tolist(),
        "size": np.where(scene.heldout, 2 * size, size).astype(np.uint8),
        "outline": scene.heldout.astype(np.uint8),
    }


def _positions(view: View) -> dict[str, Any]:
    return {"x": view.points[:, 0].copy(), "y": view.points[:, 1].copy(), "error": view.errors}


def _axis_labels(view: View) -> list[str]:
    return [
        f"Principal component {k} ({share:.0%} of the variance)" for k, share in enumerate(view.variance, 1)
    ]


def _select(title: str, names: list[str], chosen: int) -> Select:
    options = [(str(k), shortened(name, 80)) for k, name in enumerate(names)]
    return Select(title=title, options=options, value=str(chosen), width=220, name=title)
