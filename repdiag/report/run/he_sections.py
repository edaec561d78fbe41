"""The sections of a run's report that are about HE: by site, by depth and by combination."""

import math
from typing import Any

from repdiag.core.errors import some
from repdiag.report.document import Block, Section, Tabular
from repdiag.report.run.figures import draw, site_curves
from repdiag.report.run.results import Results
from repdiag.report.run.sections import BRACKETS, comma_separated, detail, estimates, rows_of, warnings_of
from repdiag.runs.evaluation import Curves
from repdiag.runs.summary import DEPTH_KINDS, Record

_WORST_GROUPS = 5
_HE_AXIS = "HE (lower is better)"
# What the caption says of each column that the table has
_COLUMN_NOTES = {
    "HE": BRACKETS,
    "floor": "The floor is the part of HE that varies within combinations. The interaction is the rest.",
    "untrained": "Untrained is HE of the same network before training.",
    "transfer": "Transfer HE is scored on the held-out combinations.",
    "without": "If HE without a part is as low as HE, the whole ignores that part.",
    "random parts": "If HE is as low with random codes for the parts, it shows only that wholes are "
    "additive in the parts' identities.",
}


def by_site(results: Results, composition: str) -> Section:
    """One composition's HE at each site: with its controls, over training, and for each operator."""
    run, sites = results.run, results.sites[composition]
    operator = run.plan.at(composition, sites[0]).operator
    trained, transfer, floors, interactions = (
        results.by_site(kind, composition) for kind in ("he", "he_transfer", "floor", "interaction")
    )
    untrained = results.by_site("he", composition, step=run.untrained_step)
    random_parts = detail(trained, "random_parts")

    curves = {"HE": trained, "transfer HE": transfer}
    curves |= {"untrained": untrained, "random parts": random_parts, "floor": floors}
    caption = f"HE of the {operator} operator: 0 is an exact prediction, and 1 is no better than the mean."
    if any(record.ci for record in trained):
        caption += " Bars are 95% intervals."
    blocks: list[Block] = [*site_curves("HE by site", caption, sites, curves, _HE_AXIS)]

    columns = {"site": sites, "HE": estimates(trained), "floor": floors}
    columns |= {"interaction": interactions, "untrained": untrained, "transfer": transfer}
    for part in dict.fromkeys(part for he in trained for part in he.details.get("without", ())):
        columns[f"without {part}"] = [he.details.get("without", {}).get(part) for he in trained]
    rows = rows_of(columns | {"random parts": random_parts})
    notes = [note for name, note in _COLUMN_NOTES.items() if any(key.startswith(name) for key in rows[0])]
    blocks += [Tabular(rows, " ".join(notes)), warnings_of([*trained, *transfer])]

    if len(run.steps) > 2:
        blocks.append(_over_training(results, composition))
    operators = dict.fromkeys((operator, "linear", *run.plan.operators))
    if len(operators) > 1:
        curves = {name: results.by_site("he", composition, operator=name) for name in operators}
        blocks += site_curves("HE by operator", "HE of each operator.", sites, curves, _HE_AXIS)
    return Section(results.titled("Homomorphism Error", composition), blocks)


def _over_training(results: Results, composition: str) -> Block:
    run, steps = results.run, results.summary.steps
    lines: dict[str, Any] = {site: [] for site in results.sites[composition]}
    for step in steps:
        for points, he in zip(lines.values(), results.by_site("he", composition, step=step), strict=True):
            points.append((step, he.value))
    caption = "HE over training."
    if len(steps) < len(run.steps):
        caption = f"HE over training, at {len(steps)} of the {len(run.steps):,} recorded steps."
    if run.untrained_step == 0:
        caption += " Step 0 is the untrained network."
    return draw(Curves("HE over training", caption, lines, "step", "HE"))


def by_depth(results: Results) -> Section:
    """HE for each depth, where the rows are nodes of trees."""
    site, composition = results.headline.site, results.headline.composition
    own, transfer = (results.summary.all(kind=kind, composition=composition) for kind in DEPTH_KINDS)
    transfer_at = {(record.site, record.label): record for record in transfer}
    transfer = [transfer_at.get((record.site, record.label), Record()) for record in own]

    lines: dict[str, Any] = {}
    for name, records in (("HE", own), ("transfer", transfer)):
        for record in records:
            if record.site == site and record.value is not None:
                lines.setdefault(name, []).append((record.details["depth"], record.value))
    figure = [draw(Curves("HE by depth", f"HE at {site}, by depth.", lines, "depth", "HE"))] if lines else []

    columns = {"site": [he.site for he in own], "depth": detail(own, "depth"), "nodes": detail(own, "nodes")}
    rows = rows_of(columns | {"HE": own, "transfer": estimates(transfer)})
    caption = "HE is that of one operator for all depths, taken over each depth's nodes."
    if any(record.value is not None for record in transfer):
        caption += " Transfer HE is fitted on the shallower nodes, so it shows where composition breaks."
        caption += f" {BRACKETS}"
    return Section("HE by depth", [*figure, Tabular(rows, caption), warnings_of(own + transfer)])


def by_combination(results: Results) -> Section:
    """The combinations that the operator predicts worst, and whether those are the ones that fail."""
    he, auc = results.summary.first(kind="he"), results.summary.first(kind="failure_auc")
    scored = [group for group in he.details.get("by_group", ()) if group["error"] is not None]
    worst = sorted(scored, key=lambda group: -group["error"])[:_WORST_GROUPS]
    rows = [{"combination": comma_separated(group["group"]), "its HE": group["error"]} for group in worst]
    caption = (
        f"At {he.site}, the {len(worst)} of {len(scored)} combinations that the operator predicts worst. "
        "This is not about the model's answers. A combination's HE is relative to its own "
        "distance from the mean code, unlike the explorer's row error, which is relative to all rows'."
    )
    unscored = [f"({comma_separated(group)})" for group in he.details.get("unsupported", ())]
    if unscored:
        caption += f" Not scored, for lack of combinations to predict them from: {some(unscored)}."
    return Section("HE by combination", [Tabular(rows, caption), failure_auc_words(auc)])


def failure_auc_words(auc: Record) -> str:
    """Whether transfer HE is higher for the combinations that the model fails on."""
    if not auc.details:
        return ""
    total, failures = auc.details["combinations"], auc.details["failures"]
    text = (
        f"Of the {total} untrained combinations that the trained ones determine, the model fails on "
        f"{failures or 'none'} (exact accuracy below 50%)"
    )
    if auc.value is None:
        return f"{text}, so this run cannot show whether transfer HE points to failures."

    # The AUC's standard error if transfer HE were unrelated to failure (Mann and Whitney)
    chance_error = math.sqrt((total + 1) / (12 * failures * (total - failures)))
    figure = f"AUC {auc.value:.2f}; chance is 0.5"
    direction = "higher" if auc.value > 0.5 else "lower"
    if abs(auc.value - 0.5) < 0.1:
        return f"{text}. Transfer HE hardly tells those from the rest ({figure})."
    text += f". Those tend to have a {direction} transfer HE than the rest ({figure})"
    if auc.value < 0.5:
        text += ", so a high transfer HE does not point to failures here"
    if abs(auc.value - 0.5) < 2 * chance_error:
        return f"{text}. With so few combinations, that may be chance."
    return f"{text}."
