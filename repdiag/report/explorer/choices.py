"""What the explorer's menus offer: ways to colour the rows, and ways to narrow the view to some of them."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from bokeh.palettes import Viridis256

from repdiag.core.plots import COLOURS
from repdiag.report.explorer.scene import HELD_OUT, Scene
from repdiag.report.labels import fitted
from repdiag.report.palette import MANY_COLOURS, class_colours, is_continuous

UNKNOWN = "#bbbbbb"
_ENTRY_STYLE = "display:inline-block;margin-right:1em"
_GRADIENT = Viridis256[:241:8]  # its last yellows are lost on white
# The `values`, the `palette` that is spread evenly over those from `low` to `high`, and a `legend` in HTML
Colouring = dict[str, Any]


def colourings(scene: Scene) -> list[tuple[str, Colouring]]:
    """Those that are the same in every view, with their names. Failures come first, if there are any."""
    by_answers = []
    for name, column in (("(right or wrong)", "correct"), ("(right or wrong, adapted)", "adapted_correct")):
        if column in scene.answers:
            index = np.select([scene.marked(column, True), scene.marked(column, False)], [0, 1], 2)
            names = ["right", "wrong", "not scored"][: max(2, index.max() + 1)]
            by_answers.append((name, _by_class(index, names, [*COLOURS[:2], UNKNOWN])))
    by_labels = [(name, by_label(values)) for name, values in scene.labels.items()]
    return by_answers + by_labels if scene.marked("correct", False).any() else by_labels + by_answers


def by_label(values: np.ndarray) -> Colouring:
    """A gradient for a quantity, and otherwise a colour for each class."""
    if is_continuous(values):
        return _by_quantity(values.astype(float), float(values.min()), float(values.max()))
    classes, index = np.unique(values, return_inverse=True)
    names = list(map(str, classes))
    return _by_class(index, names, class_colours(names))


def by_error(errors: np.ndarray) -> Colouring:
    """The scale ends at the 99th percentile, lest a few rows take all of it. The view has the values."""
    known = errors[np.isfinite(errors)]
    high = float(f"{np.percentile(known, 99):.2g}") if known.any() else 0
    meaning = "or more. How far a code is from the operator's prediction. It is not about the answer."
    return _by_quantity(None, 0, high or 1, meaning)


def _by_quantity(values: np.ndarray | None, low: float, high: float, ending: str = "") -> Colouring:
    stops = ",".join(_GRADIENT)
    bar = f"display:inline-block;width:130px;height:12px;background:linear-gradient(to right,{stops})"
    legend = f'{low:.4g} <span style="{bar}"></span> {high:.4g} {ending}'
    return {"values": values, "palette": _GRADIENT, "low": low, "high": high, "legend": legend}


def _by_class(index: np.ndarray, names: Sequence[str], colours: Sequence[str]) -> Colouring:
    listed = names[: len(MANY_COLOURS)]
    entries = []
    for colour, name in zip(colours, fitted(listed, 60), strict=False):
        swatch = f'<span style="color:{colour};text-shadow:0 0 1px #000">■</span>'
        entries.append(f'<span style="{_ENTRY_STYLE}">{swatch} {html.escape(name)}</span>')
    if len(listed) < len(names):
        entries.append(f"and {len(names) - len(listed):,} more: point at a row to see its value")
    scale = {"palette": colours, "low": -0.5, "high": len(colours) - 0.5}
    return {"values": index.astype(np.int32), "legend": " ".join(entries)} | scale


def subsets(scene: Scene) -> dict[str, np.ndarray]:
    """The choices under Show, each with a mask of its rows."""
    right, wrong = scene.marked("correct", True), scene.marked("correct", False)
    masks = {"all rows": np.ones(len(scene.rows), bool)}
    if "correct" in scene.answers:
        masks |= {"the model's failures": wrong, "the model's successes": right}
    if "adapted_correct" in scene.answers:
        masks["failures after adapting"] = scene.marked("adapted_correct", False)
        if "correct" in scene.answers:
            masks["mended by adapting"] = wrong & scene.marked("adapted_correct", True)
            masks["spoiled by adapting"] = right & scene.marked("adapted_correct", False)
    status = scene.rows["status"]
    if status.nunique() > 1:
        masks |= {name: (status == name).to_numpy() for name in sorted(status.unique())}
    return masks


def combinations(scene: Scene) -> tuple[list[str], np.ndarray]:
    """The choices under Combination, with the most failures first, and each row's place among them."""
    rows = scene.rows.assign(wrong=scene.marked("correct", False), right=scene.marked("correct", True))
    totals = {"ids": "first", "status": _side, "wrong": "sum", "right": "sum"}
    table = rows.groupby("combination").agg(totals)
    table["scored"] = table["wrong"] + table["right"]
    table = table.iloc[np.argsort(-table["wrong"] / table["scored"].clip(lower=1), kind="stable")]
    has_sides = table["status"].nunique() > 1
    names = []
    for name, row in zip(fitted(table["ids"].tolist(), 60), table.itertuples(), strict=True):
        side = f" ({row.status})" if has_sides else ""
        names.append(f"{name}{side}: {row.wrong} of {row.scored} wrong" if row.scored else name + side)
    return names, table.index.get_indexer(rows["combination"]).astype(np.int32)


def _side(statuses: Iterable[str]) -> str:
    """A combination's side of the split, from those of its rows."""
    side, *others = set(statuses)
    return f"partly {HELD_OUT}" if others else side
