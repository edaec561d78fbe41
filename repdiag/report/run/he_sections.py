"""The sections of a run's report that are about HE: by site, by depth and by combination."""

import math
from collections.abc import Sequence
from typing import Any

from repdiag.report.cells import Interval, without_empty_columns
from repdiag.report.document import Block, Paragraph, Section, Tabular
from repdiag.report.run import figures
from repdiag.report.run.exhibits import draw
from repdiag.report.run.figures import SiteCurve
from repdiag.report.run.sections import comma_separated, warnings_of
from repdiag.runs.depth_table import DEPTH_KINDS, depth_table
from repdiag.runs.evaluation import Curves
from repdiag.runs.reader import Run
from repdiag.runs.summary import Record, Summary

_WORST_GROUPS = 5
_HE_AXIS = "HE (lower is better)"
# What the caption says of each column that the table has
_COLUMN_NOTES = {
    "floor": "The floor is the part of HE that is variation within combinations. "
    "The interaction is the rest.",
    "untrained": "Untrained is HE of the same network before training.",
    "transfer": "Transfer HE is scored on the held-out combinations.",
    "without": "If HE without a part is as low as HE, the whole ignores that part.",
    "random parts": "If HE is as low with random codes for the parts, it shows only that wholes are "
    "additive in the parts' identities.",
}


def by_site(run: Run, summary: Summary, composition: str) -> Section:
    """One composition's HE at each site: with its controls, over training, and for each operator."""
    sites = run.codes(composition=composition).sites
    measure = run.plan.at(composition, sites[0])

    def at_each_site(**changes: Any) -> list[Record]:
        wanted = measure.model_dump() | {"kind": "he", "step": run.steps[-1]} | changes
        return [summary.first(**wanted | {"site": site}) for site in sites]

    trained, untrained = at_each_site(), at_each_site(step=run.untrained_step)
    transfer = at_each_site(kind="he_transfer", holdout=None)
    floors, interactions = at_each_site(kind="floor"), at_each_site(kind="interaction")

    curves = [
        SiteCurve.of("HE", trained),
        SiteCurve.of("transfer HE", transfer),
        SiteCurve.of("untrained", untrained, control=True),
        SiteCurve("random parts", [he.details.get("random_parts") for he in trained], control=True),
        SiteCurve.of("floor", floors, control=True),
    ]
    caption = (
        f"HE of the {measure.operator} operator at each site: 0 is an exact prediction, and 1 is no better "
    )
    caption += "than the mean."
    if any(record.ci for record in trained):
        caption += " Bars are 95% intervals."
    if any(record.value is not None for record in transfer):
        caption += " Transfer HE is scored on the held-out combinations, and the rest on the others."
    blocks: list[Block] = [
        *figures.site_curves("HE by site", caption, sites, curves, _HE_AXIS),
        _table(trained, floors, interactions, untrained, transfer),
        warnings_of([*trained, *transfer]),
    ]

    if len(run.steps) > 2:
        by_step = {step: at_each_site(step=step) for step in summary.steps or run.steps}
        lines: dict[str, Any] = {}
        for k, site in enumerate(sites):
            lines[site] = [(step, records[k].value) for step, records in by_step.items()]
        caption = "HE over training."
        if len(by_step) < len(run.steps):
            caption = f"HE over training, at {len(by_step)} of the {len(run.steps):,} recorded steps."
        if run.untrained_step == 0:
            caption += " Step 0 is the untrained network."
        blocks.append(draw(Curves("HE over training", caption, lines, "step", "HE")))

    operators = dict.fromkeys((measure.operator, "linear", *run.plan.operators))
    if len(operators) > 1:
        curves = [SiteCurve.of(operator, at_each_site(operator=operator)) for operator in operators]
        blocks += figures.site_curves("HE by operator", "HE of each operator.", sites, curves, _HE_AXIS)

    title = f"Homomorphism Error: {composition}" if len(run.compositions) > 1 else "Homomorphism Error"
    return Section(title, blocks)


def _table(
    trained: Sequence[Record],
    floors: Sequence[Record],
    interactions: Sequence[Record],
    untrained: Sequence[Record],
    transfer: Sequence[Record],
) -> Tabular:
    parts = dict.fromkeys(part for he in trained for part in he.details.get("without", ()))
    rows = []
    for k, he in enumerate(trained):
        without = he.details.get("without", {})
        rows.append(
            {
                "site": he.site,
                "HE": he.value,
                "95% interval": Interval(he.ci),
                "floor": floors[k].value,
                "interaction": interactions[k].value,
                "untrained": untrained[k].value,
                "transfer": transfer[k].value,
                **{f"without {part}": without.get(part) for part in parts},
                "random parts": he.details.get("random_parts"),
            }
        )
    rows = without_empty_columns(rows)
    notes = [
        note for name, note in _COLUMN_NOTES.items() if any(column.startswith(name) for column in rows[0])
    ]
    return Tabular(rows, " ".join(notes))


def by_depth(run: Run, summary: Summary) -> Section:
    """HE for each depth, where the rows are nodes of trees."""
    headline = run.plan.he
    records = [
        record for record in summary.all(composition=headline.composition) if record.kind in DEPTH_KINDS
    ]
    rows = []
    for row in depth_table(records):
        ends = (row["transfer_ci_low"], row["transfer_ci_high"])
        rows.append(
            {
                "site": row["site"],
                "depth": row["depth"],
                "nodes": row["nodes"],
                "HE": row["he"],
                "transfer": row["he_transfer"],
                "95% interval of transfer": Interval(None if None in ends else ends),
            }
        )

    lines: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        for name in ("HE", "transfer"):
            if row["site"] == headline.site and row[name] is not None:
                lines.setdefault(name, []).append((row["depth"], row[name]))
    blocks: list[Block] = []
    if lines:
        blocks.append(draw(Curves("HE by depth", f"HE at {headline.site}, by depth.", lines, "depth", "HE")))

    caption = "HE is that of one operator for all depths, taken over each depth's nodes."
    if any(row["transfer"] is not None for row in rows):
        caption += " Transfer HE is fitted on the shallower nodes, so it shows where composition breaks."
    return Section(
        "HE by depth", [*blocks, Tabular(without_empty_columns(rows), caption), warnings_of(records)]
    )


def by_combination(summary: Summary) -> Section:
    """The combinations that the operator predicts worst, and whether those are the ones that fail."""
    he, failure_auc = summary.first(kind="he"), summary.first(kind="failure_auc")
    return Section("HE by combination", [_worst_predicted(he), Paragraph(failure_auc_words(failure_auc))])


def _worst_predicted(he: Record) -> Tabular:
    scored = [group for group in he.details.get("by_group", ()) if group["error"] is not None]
    worst = sorted(scored, key=lambda group: -group["error"])[:_WORST_GROUPS]
    caption = (
        f"At {he.site}, the {len(worst)} of {len(scored)} combinations that the operator predicts worst. "
        "This is not about the model's answers. A combination's HE is relative to its own "
        "distance from the mean code, unlike the explorer's row error, which is relative to all rows'."
    )
    unscored = he.details.get("unsupported")
    if unscored:
        names = "; ".join(map(comma_separated, unscored[:_WORST_GROUPS]))
        more = "; ..." if len(unscored) > _WORST_GROUPS else ""
        caption += (
            f" Not scored, for lack of combinations to predict them from: {len(unscored)} ({names}{more})."
        )
    rows = [{"combination": comma_separated(group["group"]), "its HE": group["error"]} for group in worst]
    return Tabular(rows, caption)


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
