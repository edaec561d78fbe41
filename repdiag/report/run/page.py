"""The sections of a run's report."""

from collections.abc import Sequence
from typing import Any

from repdiag.core.errors import places_of
from repdiag.report.document import (
    Block,
    Bullets,
    Document,
    Paragraph,
    Picture,
    Section,
    Tabular,
    show_interval,
)
from repdiag.report.run import figures
from repdiag.report.run.exhibits import draw
from repdiag.report.run.opening import he_sentence
from repdiag.runs.depth_table import DEPTH_KINDS, depth_table
from repdiag.runs.evaluation import Curves
from repdiag.runs.reader import Run
from repdiag.runs.summary import Record, Summary

_WORST_GROUPS = 5
_OWN_SECTION = (
    "he",
    "floor",
    "interaction",
    "he_transfer",
    "probe",
    "probe_transfer",
    "spectrum",
    *DEPTH_KINDS,
)


def run_document(run: Run, summary: Summary) -> Document:
    evaluation = run.evaluation()

    def exhibits(place: str) -> list[Section]:
        chosen = [item for item in evaluation.exhibits if getattr(item, "place", "outcomes") == place]
        return [Section(item.title, [draw(item)]) for item in chosen]

    outcomes = [{"outcome": name, "value": value} for name, value in evaluation.outcomes.items()]
    sections = [
        *(exhibits("outcomes") or [Section("Outcomes", [Tabular(outcomes)] if outcomes else [])]),
        *(_he(run, summary, composition) for composition in run.compositions),
        _by_depth(run, summary),
        _by_combination(summary),
        *exhibits("he"),
        Section("Probes", [block for name in run.compositions for block in _probes(run, summary, name)]),
        _others(run, summary),
        _spectra(summary),
        *exhibits("spectra"),
        _latents(run),
        _training(run),
        _provenance(run, summary),
    ]
    title = f"repdiag report: {run.path.resolve().name}"
    return Document(title, [*evaluation.sentences, he_sentence(run, summary)], sections)


def _he(run: Run, summary: Summary, composition: str) -> Section:
    sites, last = run.codes(composition=composition).sites, run.steps[-1]
    fit = run.plan.at(composition, sites[0])

    def by_site(**changes: Any) -> list[Record]:
        wanted = fit.model_dump() | {"kind": "he", "step": last} | changes
        return [summary.first(**wanted | {"site": site}) for site in sites]

    final, untrained = by_site(), by_site(step=run.untrained_step)
    transfer = by_site(kind="he_transfer", holdout=None)
    series = {"trained": final, "transfer": transfer, "untrained": untrained}
    parts = dict.fromkeys(part for he in final for part in he.details.get("without", ()))
    rows = [
        {"site": he.site, "HE": he.value, "95% interval": show_interval(he.ci)}
        | {"floor": floor.value, "interaction": interaction.value}
        | {"untrained": before.value, "transfer": moved.value}
        | {f"without {part}": he.details.get("without", {}).get(part) for part in parts}
        | {"random parts": he.details.get("random_parts")}
        for he, floor, interaction, before, moved in zip(
            final, by_site(kind="floor"), by_site(kind="interaction"), untrained, transfer, strict=True
        )
    ]
    blocks: list[Block] = [
        Picture(
            "HE by site",
            figures.he_by_site(sites, {name: records for name, records in series.items() if records[0].kind}),
            f"HE of the {fit.operator} operator at each site, with 95% intervals, over the "
            "combinations that are not held out. Transfer HE is fitted on those and scored on the rest.",
        ),
        Tabular(
            rows,
            "The floor is the part of HE that is noise within combinations, and the interaction is the "
            "rest. If HE without a part is as low as HE, the whole ignores that part. If it is as low with "
            "random parts, it shows only that wholes are additive in the parts' identities.",
        ),
        _warnings([*final, *transfer]),
    ]
    if len(run.steps) > 2:
        at = {step: by_site(step=step) for step in run.steps}
        lines: dict[str, Any] = {
            site: [(step, at[step][k].value) for step in at] for k, site in enumerate(sites)
        }
        caption = "HE over training." + " Step 0 is the untrained network." * (run.untrained_step == 0)
        blocks.append(draw(Curves("HE over training", caption, lines, "step", "HE")))
    if len(operators := dict.fromkeys((fit.operator, "linear", *run.plan.operators))) > 1:
        fits = {name: by_site(operator=name) for name in operators}
        blocks.append(Picture("HE by operator", figures.he_by_site(sites, fits), "HE of each operator."))
    return Section("Homomorphism Error" + (f": {composition}" if len(run.compositions) > 1 else ""), blocks)


def _by_depth(run: Run, summary: Summary) -> Section:
    main = run.plan.he
    records = [r for r in summary.all(composition=main.composition) if r.kind in DEPTH_KINDS]
    table, names = depth_table(records), {"he": "HE", "he_transfer": "transfer"}
    if not table:
        return Section("HE by depth", [])
    lines = {
        name: points
        for key, name in names.items()
        if (points := [(r["depth"], r[key]) for r in table if r["site"] == main.site and r[key] is not None])
    }
    rows = [
        {name: row[name] for name in ("site", "depth", "nodes")}
        | {name: row[key] for key, name in names.items()}
        | {"95% interval of transfer": show_interval(None if ci[0] is None else ci)}
        for row in table
        for ci in [(row["transfer_ci_low"], row["transfer_ci_high"])]
    ]
    caption = (
        "HE is that of one operator for all depths, taken over each depth's nodes. Transfer HE is fitted on "
        "the shallower nodes that are not held out, so it shows where composition breaks."
    )
    curves = Curves("HE by depth", f"HE and transfer HE at {main.site}, by depth.", lines, "depth", "HE")
    return Section(
        "HE by depth", [*([draw(curves)] if lines else []), Tabular(rows, caption), _warnings(records)]
    )


def _by_combination(summary: Summary) -> Section:
    he, blocks = summary.first(kind="he"), list[Block]()
    scored = [group for group in he.details.get("by_group", ()) if group["error"] is not None]
    if worst := sorted(scored, key=lambda group: -group["error"])[:_WORST_GROUPS]:
        caption = f"The {len(worst)} of {len(scored)} combinations predicted worst at {he.site}."
        if unscored := he.details["unsupported"]:
            names = "; ".join(map(_group_name, unscored[:_WORST_GROUPS]))
            caption += f" {len(unscored)} more lack the combinations to be predicted from, and are not scored"
            caption += f" ({names}{'; ...' if len(unscored) > _WORST_GROUPS else ''})."
        blocks.append(
            Tabular([{"combination": _group_name(g["group"]), "error": g["error"]} for g in worst], caption)
        )
    if counts := (auc := summary.first(kind="failure_auc")).details:
        text = f"Of the {counts['combinations']} combinations that were not trained on, but whose parts are "
        text += f"joined by a chain of trained ones, {counts['failures']} fail (exact accuracy below 50%)"
        if auc.value is None:
            text += ", so this run cannot show whether transfer error forecasts failure."
        else:
            text += f". Transfer error picks them out with an AUC of {auc.value:.2f}; chance is 0.5."
        blocks.append(Paragraph(text))
    return Section("HE by combination", blocks)


def _probes(run: Run, summary: Summary, composition: str) -> list[Block]:
    codes = run.codes(composition=composition)
    if not codes.labels:
        return []
    same = {"kind": "probe", "composition": composition}
    by_label = {
        label: [summary.first(label=label, site=site, step=run.steps[-1], **same) for site in codes.sites]
        for label in codes.labels
    }
    caption = (
        f"Linear probes on the {composition} codes, scored on combinations that they were not fitted on, "
        "with 95% intervals. The control is the same probe on labels shuffled by combination; the baseline "
        "always gives the commonest class, or the mean."
    )
    blocks: list[Block] = [Picture("Probes", figures.probes(codes.sites, by_label), caption)]
    if composition == run.plan.he.composition:
        site = run.plan.he.site
        rows = []
        for record in summary.all(site=site, step=run.steps[-1], **same):
            this = {"composition": composition, "site": site, "label": record.label}
            rows.append(
                {"label": record.label, "metric": record.details.get("metric"), "score": record.value}
                | {"95% interval": show_interval(record.ci)}
                | {name: record.details.get(name) for name in ("baseline", "control", "selectivity")}
                | {"untrained": summary.first(kind="probe", step=run.untrained_step, **this).value}
                | {"held out": summary.first(kind="probe_transfer", **this).value}
            )
        blocks.append(Tabular(rows, f"Probes at {site}. The last is scored on the held-out combinations."))
        blocks.append(_warnings(summary.all(kind="probe_transfer", composition=composition, site=site)))
    return [*blocks, _warnings([record for records in by_label.values() for record in records])]


def _others(run: Run, summary: Summary) -> Section:
    """Every diagnostic that has no section of its own."""
    records = [record for record in summary.all(step=run.steps[-1]) if record.kind not in _OWN_SECTION]
    columns = dict.fromkeys(record.column for record in records if record.column)
    rows: dict[str, dict[Any, Any]] = {}
    for composition in run.compositions:
        for site in run.codes(composition=composition).sites:
            values = {
                r.column: r.value
                for r in records
                if r.composition in (composition, None) and r.site in (site, None)
            }
            name = f"{composition}: {site}" if len(run.compositions) > 1 else site
            rows[name] = {"site": name} | {column: values.get(column) for column in columns}
    about = [
        f"{kind}: {summary.definitions[kind]['about']}" for kind in dict.fromkeys(r.kind for r in records)
    ]
    return Section("Other diagnostics", [Tabular(list(rows.values())), Bullets(about), _warnings(records)])


def _spectra(summary: Summary) -> Section:
    records = summary.all(kind="spectrum")
    measured = [record for record in records if record.value is not None]
    blocks: list[Block] = []
    if measured:
        rows = [
            {"images": r.label, "texture share": r.value, "log-log slope": r.details["slope"]}
            | {"distance from real (dB)": r.details["distance"]}
            for r in measured
        ]
        height, width = measured[0].details["size"]
        cutoff = measured[0].details["cutoff"]
        caption = f"Texture is power above {cutoff} cycles a pixel, in {height} × {width} images."
        blocks = [
            Picture("Spectra", figures.spectra(measured), "Ring means of the 2-D power."),
            Tabular(rows, caption),
        ]
    return Section("Spectra", [*blocks, _warnings(records)] if records else [])


def _latents(run: Run) -> Section:
    site, codes = run.plan.he.site, run.codes()
    caption = (
        f"The codes at {site} on their first two principal components, with each one's share of the variance."
    )
    caption += " Held-out combinations are ringed." if codes.heldout.any() else ""
    return Section("Latents", [Picture("Latents", figures.latents(codes, site), caption)])


def _training(run: Run) -> Section:
    history = run.history
    if history.empty:
        return Section("Training", [])
    if any(snapshot.tracked for snapshot in run.manifest.snapshots):
        return Section("Training", _tracked(run) if len(history) > 1 else [])
    window = max(1, len(history) // 100)
    means = history.groupby(history.index // window).mean()
    lines = {name: list(zip(means["step"], means[name], strict=True)) for name in means if name != "step"}
    caption = "The loss and its terms" + (f", as means over {window} steps." if window > 1 else ".")
    return Section("Training", [draw(Curves("Training", caption, lines, "step", "value"))])


def _tracked(run: Run) -> list[Block]:
    """A figure for each of a Tracker's measures, with a line for each site."""
    history, measures = run.history.set_index("step"), dict[str, dict[str, Any]]()
    for column in history:
        name, _, site = column.partition("@")
        measures.setdefault(name, {})[site] = list(history[column].items())
    if len(run.steps) > 2:  # it is under Homomorphism Error
        measures.pop("he", None)
    return [
        draw(Curves(f"{name} over training", f"{name} at each site, over training.", lines, "step", name))
        for name, lines in measures.items()
    ]


def _provenance(run: Run, summary: Summary) -> Section:
    manifest = run.manifest
    options = [{"option": name, "value": _listed(value)} for name, value in manifest.config.items()]
    facts = manifest.versions | {
        "run format": manifest.format,
        "metric definitions": summary.metrics_version,
        "trained on": manifest.device,
        "threads": manifest.threads,
        "data fingerprint": manifest.data_fingerprint,
    }
    rows = [{"item": name, "value": value} for name, value in facts.items()]
    return Section("Config and versions", [Tabular(options), Tabular(rows)])


def _warnings(records: Sequence[Record]) -> Bullets:
    """Each distinct sentence once, after the names of the measurements that raised it."""

    def name(record: Record) -> str:
        detail = record.label if record.kind in ("probe", "he") else record.column
        return (
            f"{record.site} ({detail})"
            if record.site and detail
            else str(record.site or record.label or detail)
        )

    places = places_of((name(record), sentence) for record in records for sentence in record.warnings)
    return Bullets([f"{', '.join(names)}: {sentence}" for sentence, names in places.items()], warning=True)


def _group_name(group: Any) -> str:
    return ", ".join(map(str, group)) if isinstance(group, list) else str(group)


def _listed(value: Any) -> str | None:
    return None if value is None else _group_name(value)
