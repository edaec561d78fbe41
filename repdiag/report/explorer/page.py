"""A scene as one HTML file, with Bokeh inside it. The scripts beside this file run its controls.

Users' text reaches the page only as data that Bokeh or those scripts escape, or escaped here. None of it goes
into a title or an axis label, where Bokeh would read $$...$$ as mathematics.
"""

import html
from importlib import resources
from typing import Any

import numpy as np
from bokeh import models
from bokeh.document import Document
from bokeh.embed import file_html
from bokeh.layouts import column, row
from bokeh.plotting import figure
from bokeh.resources import Resources

from repdiag.report.explorer import choices
from repdiag.report.explorer.scene import HELD_OUT, UNUSED, Scene, View
from repdiag.report.labels import fitted

ROW_ERROR = "the operator's row error"
_MOST_LARGE_POINTS = 2000
_TEMPLATE = """
{% block preamble %}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:;
  style-src 'unsafe-inline'; script-src 'unsafe-inline' 'unsafe-eval'">
<link rel="icon" href="data:,">
{% endblock %}
{% block postamble %}<style>body { background: #fff; color: #1c1c1c; padding: 0 8px; }</style>{% endblock %}
"""
_IMAGE_STYLE = "height:84px;max-width:252px;object-fit:contain;image-rendering:pixelated"
# A line of a row's description, in which @name stands for its entry in a column, under that column's name
_DESCRIPTION = {
    "image": f'<img src="@image" alt="" style="{_IMAGE_STYLE}">',
    "text": "<i>@text</i>",
    "combination": "<b>@combination</b>",
    "status": "row @row, @status",
    "truth": "true answer: @truth",
    "answer": "model's answer: @answer",
    "adapted": "adapted answer: @adapted",
    "broken": "rule broken: @broken",
}
# Thousands of points can lie under the pointer. Only those on top get a tooltip.
_ON_TOP = "return points.inspected.indices.slice(-2).includes(cb_data.value)"
_FORMAT_ERROR = (
    'const error = points.data.error[value]; return isNaN(error) ? "not scored" : error.toPrecision(3)'
)
# Under half the screen, so that it fits on one side of the pointer or the other
_TOOLTIP_STYLE = "max-width:min(280px,45vw);margin:3px;overflow-wrap:anywhere"
_FEW_LINES = "display:-webkit-box;-webkit-box-orient:vertical;-webkit-line-clamp:5;overflow:hidden"


def render(scene: Scene) -> str:
    """The page. It opens on the headline site at the last step, with the first choice of the other menus."""
    sites, colourings, subsets = list(scene.views), choices.colourings(scene), choices.subsets(scene)
    combinations, combination_of = choices.combinations(scene)
    menus = {
        "site": _select("Site", sites, sites.index(scene.first_site)),
        "step": _select("Step", list(scene.steps.values()), len(scene.steps) - 1),
        "colour": _select("Colour by", [*(name for name, _ in colourings), f"({ROW_ERROR})"]),
        "subset": _select("Show", list(subsets)),
        "combination": _select("Combination", ["all", *combinations]),
    }
    first = _view(scene.views[scene.first_site][list(scene.steps)[-1]])["columns"]
    points = models.ColumnDataSource(_columns(scene) | first | {"value": first["error"]})
    lines = [line for name, line in _DESCRIPTION.items() if name in points.data]
    parts = _plot(points, lines) | {name: _text("") for name in ("count", "legend", "picked", "caption")}

    def script(file: str, **data: Any) -> models.CustomJS:
        """A script that knows the page's parts by their names here."""
        code = resources.files("repdiag.report.explorer").joinpath(file).read_text("utf-8")
        return models.CustomJS(args={"points": points} | menus | parts | data, code=code, module=False)

    views = [[_view(by_step[step]) for step in scene.steps] for by_step in scene.views.values()]
    change_view = script("change_view.js", views=views, colourings=[colouring for _, colouring in colourings])
    marks = {"right": scene.marked("correct", True), "wrong": scene.marked("correct", False)}
    filter_rows = script("filter_rows.js", subsets=[*subsets.values()], combinationOf=combination_of, **marks)
    for name, menu in menus.items():
        menu.js_on_change("value", filter_rows if name in ("subset", "combination") else change_view)
    pick_row = script("pick_row.js", template=_divs([*lines, f"{ROW_ERROR}: @error"], "white-space:pre-wrap"))
    for event in ("tap", "doubletap"):  # Bokeh calls any quick second tap a double one, wherever it lands
        parts["plot"].js_on_event(event, pick_row)

    title = f"<h2 style='margin:8px 0 0'>{html.escape(scene.title)}</h2>"
    layout = column(
        _text(title + _divs(list(map(html.escape, scene.notes)))),
        row(*menus.values(), styles={"flex-wrap": "wrap"}, sizing_mode="stretch_width"),
        *(parts[name] for name in ("count", "legend", "plot", "picked", "caption")),
        _text(_key(scene)),
        sizing_mode="stretch_width",
        max_width=1100,
    )
    document = Document()
    document.add_root(layout)
    document.js_on_event("document_ready", change_view, filter_rows)
    return file_html(document, Resources("inline", log_level="warn"), scene.title, template=_TEMPLATE)


def _columns(scene: Scene) -> dict[str, Any]:
    """The columns of the points' table that no control changes."""
    columns: dict[str, Any] = scene.rows.drop(columns="ids").to_dict("list")
    for name, judge in (("truth", ""), ("answer", "correct"), ("adapted", "adapted_correct")):
        if name in scene.answers or judge in scene.answers:
            given = scene.answers.reindex(columns=[name])[name].astype("string")
            right, wrong = scene.marked(judge, True), scene.marked(judge, False)
            marks = np.select([right, wrong], [" (right)", " (wrong)"], "")
            columns[name] = (given.replace("", "(empty)").fillna("not recorded") + marks).tolist()
    if "broken" in scene.answers:
        columns["broken"] = scene.answers["broken"].fillna("none found").tolist()

    heldout, unused = (scene.rows["status"].to_numpy() == status for status in (HELD_OUT, UNUSED))
    size = 7 if len(scene.rows) <= _MOST_LARGE_POINTS else 4
    return columns | {
        "marker": np.select([heldout, unused], ["diamond", "square"], "circle").tolist(),
        "size": np.select([heldout, unused], [2 * size, size + 2], size).astype(np.uint8),
        "outline": np.where(heldout | unused, 1, 0.25).astype(np.float32),
    }


def _view(view: View) -> dict[str, Any]:
    """A view as change_view.js takes it."""
    return {
        "columns": {"x": view.points[:, 0].copy(), "y": view.points[:, 1].copy(), "error": view.errors},
        "by_error": choices.by_error(view.errors),
        "caption": html.escape(view.caption),
        "axes": [f"Component {k} ({share:.0%} of the variance)" for k, share in enumerate(view.variance, 1)],
    }


def _plot(points: models.ColumnDataSource, lines: list[str]) -> dict[str, Any]:
    """The plot and its parts. It has the rows that are filtered out, faded; the others; and the crosses."""
    tools = {"tools": "pan,wheel_zoom,box_zoom,reset,save", "active_scroll": "wheel_zoom"}
    plot = figure(height=480, sizing_mode="stretch_width", name="plot", toolbar_location="above", **tools)
    plot.toolbar.logo = None
    plot.axis.axis_label = " "
    plot.axis.axis_label_text_font_style = "normal"

    def layer(name: str, shown: list[int] | None, **style: Any) -> Any:
        view = models.CDSView(filter=models.IndexFilter(shown))
        return plot.scatter("x", "y", source=points, view=view, name=name, **{"size": "size"} | style)

    mapper = models.LinearColorMapper(palette=[choices.UNKNOWN], nan_color=choices.UNKNOWN)
    fill = {"fill_color": {"field": "value", "transform": mapper}, "fill_alpha": 0.8}
    faded = layer("faded", None, size=4, color="#e0e0e0", visible=False)
    dots = layer("points", None, marker="marker", line_color="black", line_alpha="outline", **fill)
    crosses = layer("crosses", [], marker="x", color="black")

    description = _divs([*lines, f"{ROW_ERROR}: $index{{custom}}"], _FEW_LINES)
    hover = models.HoverTool(
        renderers=[dots],
        tooltips=f'<div class="row" style="{_TOOLTIP_STYLE}">{description}</div>',
        formatters={"$index": models.CustomJSHover(args={"points": points}, code=_FORMAT_ERROR)},
        filters={"$index": models.CustomJS(args={"points": points}, code=_ON_TOP, module=False)},
    )
    plot.add_tools(hover)
    return {"plot": plot, "mapper": mapper, "faded": faded, "dots": dots, "crosses": crosses}


def _key(scene: Scene) -> str:
    marks, statuses = [], set(scene.rows["status"])
    if HELD_OUT in statuses:
        marks.append("Diamonds are held-out rows.")
    if UNUSED in statuses:
        marks.append(f"Squares were {UNUSED}, and the report's seen accuracy omits them.")
    if scene.marked("correct", False).any():
        marks.append("A cross marks a wrong answer.")
    if len(scene.steps) > 1 and not scene.answers.empty:
        marks.append("Answers are those of the trained model, at every step.")
    use = "Point at a row to see it, or tap it to read it in full. Scroll or pinch to zoom, and drag to move."
    return " ".join([*marks, use])


def _divs(lines: list[str], style: str = "") -> str:
    return "".join(f'<div style="{style}">{line}</div>' for line in lines)


def _select(title: str, names: list[str], chosen: int = 0) -> models.Select:
    """A menu whose value is the place of its choice. Two fit side by side on a phone."""
    options = [(str(k), name) for k, name in enumerate(fitted(names, 130))]
    flexible = ":host { flex: 1 1 150px !important; min-width: 0; }"
    return models.Select(title=title, options=options, value=str(chosen), width=150, stylesheets=[flexible])


def _text(markup: str) -> models.Div:
    styles = {"overflow-wrap": "anywhere"}
    return models.Div(text=markup, disable_math=True, sizing_mode="stretch_width", styles=styles)
