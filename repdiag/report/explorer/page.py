"""A scene as one HTML file, with Bokeh inside it. The scripts beside this file run its controls.

Users' text reaches the page only as data that Bokeh or those scripts escape, or escaped here. None of it goes
into a title or an axis label, where Bokeh would read $$...$$ as mathematics.
"""

import html
from collections.abc import Collection
from importlib import resources
from typing import Any

import numpy as np
from bokeh.embed import file_html
from bokeh.layouts import column, row
from bokeh.models import (
    CDSView,
    ColumnDataSource,
    CustomJS,
    CustomJSHover,
    Div,
    HoverTool,
    IndexFilter,
    LinearColorMapper,
    Select,
)
from bokeh.plotting import figure
from bokeh.resources import Resources

from repdiag.report.explorer import rows
from repdiag.report.explorer.colours import UNKNOWN, Colouring, by_correctness, by_error, by_label
from repdiag.report.explorer.inputs import shortened
from repdiag.report.explorer.scene import Scene, View

ROW_ERROR = "the operator's row error"
_TEMPLATE = """
{% block preamble %}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:;
  style-src 'unsafe-inline'; script-src 'unsafe-inline' 'unsafe-eval'">
<link rel="icon" href="data:,">
{% endblock %}
{% block postamble %}<style>body { background: #fff; color: #1c1c1c; padding: 0 8px; }</style>{% endblock %}
"""
# Thousands of points can lie under the pointer. Only those on top get a tooltip.
_ON_TOP = "return points.inspected.indices.slice(-2).includes(cb_data.value)"
_FORMAT_ERROR = """
const error = points.data.error[value]
return isNaN(error) ? "not scored" : error.toPrecision(3)
"""
# Under half the screen, so that it fits on one side of the pointer or the other
_TOOLTIP_STYLE = "max-width:min(280px,45vw);margin:3px;overflow-wrap:anywhere"


def render(scene: Scene) -> str:
    """The page. It opens on the headline site at the last step, with the first colouring."""
    view = scene.views[scene.first_site][list(scene.steps)[-1]]
    colourings = _colourings(scene)
    colouring = colourings[0][1] if colourings else by_error(view.errors)
    values = view.errors if colouring.values is None else colouring.values
    points = ColumnDataSource(rows.columns(scene) | _positions(view) | {"value": values})
    mapper = LinearColorMapper(
        palette=colouring.palette, low=colouring.low, high=colouring.high, nan_color=UNKNOWN
    )
    plot = _plot(scene, view, points, mapper)

    # What the scripts change, under the names that they use
    changing = {
        "points": points,
        "mapper": mapper,
        "plot": plot,
        "axes": list(plot.axis),
        **{layer: plot.select_one({"name": layer}) for layer in ("faded", "crosses")},
        "dots": plot.select_one({"name": "points"}),
        "count": _text(_count(scene), "count"),
        "legend": _text(colouring.legend, "legend"),
        "picked": _text("", "picked"),
        "caption": _text(html.escape(view.caption), "caption"),
    }
    menus = [*_view_menus(scene, colourings, changing), *_filter_menus(scene, changing)]
    template = f"{rows.description(list(points.data))}<div>{ROW_ERROR}: @error</div>"
    pick_row = _script("pick_row.js", template=template, **changing)
    for event in ("tap", "doubletap"):  # Bokeh calls any quick second tap a double one, wherever it lands
        plot.js_on_event(event, pick_row)

    notes = "".join(f"<div>{html.escape(note)}</div>" for note in (_key(scene), *scene.notes))
    layout = column(
        _text(f"<h2 style='margin:8px 0 0'>{html.escape(scene.title)}</h2>", "title"),
        row(*menus, styles={"flex-wrap": "wrap"}, sizing_mode="stretch_width"),
        *(changing[name] for name in ("count", "legend", "plot", "picked", "caption")),
        _text(notes, "notes"),
        sizing_mode="stretch_width",
        max_width=1100,
    )
    return file_html(layout, Resources("inline", log_level="warn"), scene.title, template=_TEMPLATE)


def _view_menus(
    scene: Scene, colourings: list[tuple[str, Colouring]], changing: dict[str, Any]
) -> list[Select]:
    sites = list(scene.views)
    menus = {
        "site": _select("Site", sites, sites.index(scene.first_site)),
        "step": _select("Step", list(scene.steps.values()), len(scene.steps) - 1),
        "colour": _select("Colour by", [*(name for name, _ in colourings), f"({ROW_ERROR})"], 0),
    }
    choices = _choices(scene, [colouring for _, colouring in colourings])
    return _running(_script("change_view.js", **menus, **choices, **changing), menus.values())


def _filter_menus(scene: Scene, changing: dict[str, Any]) -> list[Select]:
    subsets, combinations = rows.subsets(scene), rows.combinations(scene)
    menus = {
        "subset": _select("Show", list(subsets), 0),
        "combination": _select("Combination", ["all", *combinations.names], 0),
    }
    masks = {
        **{str(choice): mask for choice, mask in enumerate(subsets.values())},
        "combination": combinations.of_row,
        "right": rows.flagged(scene, scene.answers.correct, True),
        "wrong": rows.flagged(scene, scene.answers.correct, False),
    }
    return _running(
        _script("filter_rows.js", masks=ColumnDataSource(masks), **menus, **changing), menus.values()
    )


def _running(script: CustomJS, menus: Collection[Select]) -> list[Select]:
    """The menus, each of which runs `script` when its choice changes."""
    for menu in menus:
        menu.js_on_change("value", script)
    return list(menus)


def _colourings(scene: Scene) -> list[tuple[str, Colouring]]:
    """The choices under Colour by that are the same in every view, with their names."""
    judged = {
        "(right or wrong)": scene.answers.correct,
        "(right or wrong, adapted)": scene.answers.adapted_correct,
    }
    by_answers = [(name, by_correctness(correct)) for name, correct in judged.items() if correct]
    by_labels = [(name, by_label(values)) for name, values in scene.labels.items()]
    # The page opens on the first: the failures, unless there are none to show.
    return by_answers + by_labels if False in scene.answers.correct else by_labels + by_answers


def _choices(scene: Scene, colourings: list[Colouring]) -> dict[str, Any]:
    """Every view and colouring, as change_view.js takes them. A palette that several use is stored once."""
    palettes: dict[tuple[str, ...], int] = {}

    def colouring_data(colouring: Colouring) -> dict[str, Any]:
        return {
            "source": None if colouring.values is None else ColumnDataSource({"value": colouring.values}),
            "palette": palettes.setdefault(colouring.palette, len(palettes)),
            "low": colouring.low,
            "high": colouring.high,
            "legend": colouring.legend,
        }

    def view_data(view: View) -> dict[str, Any]:
        return {
            "source": ColumnDataSource(_positions(view)),
            "by_error": colouring_data(by_error(view.errors)),
            "caption": html.escape(view.caption),
            "axes": _axis_labels(view),
        }

    return {
        "views": [[view_data(by_step[step]) for step in scene.steps] for by_step in scene.views.values()],
        "colourings": list(map(colouring_data, colourings)),
        "palettes": list(palettes),
    }


def _plot(scene: Scene, view: View, points: ColumnDataSource, mapper: LinearColorMapper) -> Any:
    """Three layers: the rows that are filtered out, faded; the others; and a cross on each wrong one."""
    plot = figure(
        height=480,
        sizing_mode="stretch_width",
        name="plot",
        tools="pan,wheel_zoom,box_zoom,reset,save",
        active_scroll="wheel_zoom",
        toolbar_location="above",
    )
    plot.toolbar.logo = None
    plot.xaxis.axis_label, plot.yaxis.axis_label = _axis_labels(view)
    plot.axis.axis_label_text_font_style = "normal"

    plot.scatter("x", "y", source=points, size=4, color="#e0e0e0", visible=False, name="faded")
    dots = plot.scatter(
        "x",
        "y",
        source=points,
        view=CDSView(filter=IndexFilter(None)),
        marker="marker",
        size="size",
        fill_color={"field": "value", "transform": mapper},
        fill_alpha=0.8,
        line_color="black",
        line_alpha="outline",
        name="points",
    )
    wrong = np.flatnonzero(rows.flagged(scene, scene.answers.correct, False))
    wrong_rows = CDSView(filter=IndexFilter(wrong.tolist()))
    plot.scatter(
        "x", "y", source=points, view=wrong_rows, marker="x", size="size", color="black", name="crosses"
    )

    description = f"{rows.description(list(points.data))}<div>{ROW_ERROR}: $index{{custom}}</div>"
    hover = HoverTool(
        renderers=[dots],
        tooltips=f'<div class="row" style="{_TOOLTIP_STYLE}">{description}</div>',
        formatters={"$index": CustomJSHover(args={"points": points}, code=_FORMAT_ERROR)},
        filters={"$index": CustomJS(args={"points": points}, code=_ON_TOP, module=False)},
    )
    plot.add_tools(hover)
    return plot


def _count(scene: Scene) -> str:
    """What filter_rows.js says when every row is shown."""
    text = f"Showing all {len(scene.rows):,} rows."
    right, wrong = (scene.answers.correct.count(flag) for flag in (True, False))
    return f"{text} The model gets {right:,} right and {wrong:,} wrong." if right or wrong else text


def _key(scene: Scene) -> str:
    marks = []
    if scene.heldout.any():
        marks.append("Diamonds are held-out rows.")
    if False in scene.answers.correct:
        marks.append("A cross marks a wrong answer.")
    if len(scene.steps) > 1 and (scene.answers.model or scene.answers.correct):
        marks.append("Answers are those of the trained model, at every step.")
    return " ".join(
        [*marks, "Point at a row, or tap it, to see it. Scroll or pinch to zoom, and drag to move."]
    )


def _positions(view: View) -> dict[str, Any]:
    return {"x": view.points[:, 0].copy(), "y": view.points[:, 1].copy(), "error": view.errors}


def _axis_labels(view: View) -> list[str]:
    return [f"Component {k} ({share:.0%} of the variance)" for k, share in enumerate(view.variance, 1)]


def _select(title: str, names: list[str], chosen: int) -> Select:
    """A menu whose value is the place of its choice. Two fit side by side on a phone."""
    options = [(str(k), shortened(name, 130)) for k, name in enumerate(names)]
    flexible = ":host { flex: 1 1 150px !important; min-width: 0; }"
    return Select(
        title=title, options=options, value=str(chosen), width=150, name=title, stylesheets=[flexible]
    )


def _text(markup: str, name: str) -> Div:
    styles = {"overflow-wrap": "anywhere"}
    return Div(text=markup, name=name, disable_math=True, sizing_mode="stretch_width", styles=styles)


def _script(file: str, **arguments: Any) -> CustomJS:
    code = resources.files("repdiag.report.explorer").joinpath(file).read_text("utf-8")
    return CustomJS(args=arguments, code=code, module=False)
