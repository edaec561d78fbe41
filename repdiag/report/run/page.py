"""The sections of a run's report."""

from collections.abc import Sequence
from typing import Any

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
from repdiag.report.run.findings import Record, RunFindings
from repdiag.runs.evaluation import Curves

_WORST_GROUPS = 5


def run_document(findings: RunFindings) -> Document:
    run, evaluation = findings.run, findings.run.evaluation()

    def exhibits(place: str) -> list[Section]:
        chosen = [item for item in evaluation.exhibits if getattr(item, "place", "outcomes") == place]
        return [Section(item.title, [draw(item)]) for item in chosen]

    outcomes = [{"outcome": name, "value": value} for name, value in evaluation.outcomes.items()]
    sections = [
        *(exhibits("outcomes") or [Section("Outcomes", [Tabular(outcomes)] if outcomes else [])]),
        *(_he(findings, composition) for composition in run.compositions),
        _by_combination(findings),
        *exhibits("he"),
        Section("Probes", [block for name in run.compositions for block in _probes(findings, name)]),
        _spectra(findings),
        *exhibits("spectra"),
        _latents(findings),
        _training(findings),
        _provenance(findings),
    ]
    title = f"repdiag report: {run.path.resolve().name}"
    return Document(title, [*evaluation.sentences, *findings.he_sentences()], sections)


def _he(findings: RunFindings, composition: str) -> Section:
    run, final = findings.run, findings.by_site(composition)
    sites = [record["site"] for record in final]
    untrained = [findings.at_step(record, run.untrained_step) for record in final]
    transfer = [findings.transfer(record) for record in final]
    series = {"trained": final, "transfer": transfer, "untrained": untrained}
    rows = [
        {"site": he["site"], "HE": he["value"], "95% interval": show_interval(he["ci"])}
        | {"untrained": before.get("value"), "transfer": moved.get("value")}
        | {f"without {part}": he.get("without", {}).get(part) for part in _part_names(final)}
        | {"random parts": he.get("random_parts"), "effective rank": he.get("effective_rank")}
        for he, before, moved in zip(final, untrained, transfer, strict=True)
    ]
    blocks: list[Block] = [
        Picture(
            "HE by site",
            figures.he_by_site(sites, {name: records for name, records in series.items() if any(records)}),
            f"HE of the {final[0]['operator']} operator at each site, with 95% intervals, over the "
            "combinations that are not held out. Transfer HE is fitted on those and scored on the rest.",
        ),
        Tabular(
            rows,
            "If HE without a part is as low as HE, the whole ignores that part. If it is as low with random "
            "parts, it shows only that wholes are additive in the parts' identities.",
        ),
        _warnings([*final, *transfer]),
    ]
    if len(run.steps) > 2:
        lines = {
            he["site"]: [(float(s), findings.at_step(he, s)["value"]) for s in run.steps] for he in final
        }
        caption = "HE over training. Step 0 is the untrained network."
        blocks.append(draw(Curves("HE over training", caption, lines, "step", "HE")))
    same = {"kind": "he", "composition": composition, "step": findings.last, "holdout": final[0]["holdout"]}
    operators = dict.fromkeys((final[0]["operator"], "linear", *run.plan.operators))
    if len(operators) > 1:
        fits = {
            name: [findings.first(site=site, operator=name, **same) for site in sites] for name in operators
        }
        blocks.append(Picture("HE by operator", figures.he_by_site(sites, fits), "HE of each operator."))
    return Section("Homomorphism Error" + (f": {composition}" if len(run.compositions) > 1 else ""), blocks)


def _by_combination(findings: RunFindings) -> Section:
    he, blocks = findings.headline, list[Block]()
    scored = [group for group in he.get("by_group", ()) if group["error"] is not None]
    if worst := sorted(scored, key=lambda group: -group["error"])[:_WORST_GROUPS]:
        caption = f"The {len(worst)} of {len(scored)} combinations predicted worst at {he['site']}."
        if unscored := he["unsupported"]:
            names = "; ".join(map(_group_name, unscored[:_WORST_GROUPS]))
            caption += f" {len(unscored)} more lack the combinations to be predicted from, and are not scored"
            caption += f" ({names}{'; ...' if len(unscored) > _WORST_GROUPS else ''})."
        blocks.append(
            Tabular([{"combination": _group_name(g["group"]), "error": g["error"]} for g in worst], caption)
        )
    if "failures" in (auc := findings.first(kind="failure_auc")):
        text = f"Of the {auc['combinations']} combinations that were not trained on, but whose parts are "
        text += f"joined by a chain of trained ones, {auc['failures']} fail (exact accuracy below 50%)"
        if auc["value"] is None:
            text += ", so this run cannot show whether transfer error forecasts failure."
        else:
            text += f". Transfer error picks them out with an AUC of {auc['value']:.2f}; chance is 0.5."
        blocks.append(Paragraph(text))
    return Section("HE by combination", blocks)


def _probes(findings: RunFindings, composition: str) -> list[Block]:
    codes = findings.run.codes(composition=composition)
    if not codes.labels:
        return []
    same = {"kind": "probe", "composition": composition}
    by_label = {
        label: [findings.first(label=label, site=site, step=findings.last, **same) for site in codes.sites]
        for label in codes.labels
    }
    caption = (
        f"Linear probes on the {composition} codes, scored on combinations that they were not fitted on, "
        "with 95% intervals. The control is the same probe on labels shuffled by combination; the baseline "
        "always gives the commonest class, or the mean."
    )
    blocks: list[Block] = [Picture("Probes", figures.probes(codes.sites, by_label), caption)]
    if composition == findings.run.plan.he.composition:
        site = findings.run.plan.he.site
        rows = [
            {"label": record["label"], "metric": record.get("metric"), "score": record["value"]}
            | {"95% interval": show_interval(record["ci"])}
            | {name: record.get(name) for name in ("baseline", "control", "selectivity")}
            | {"untrained": untrained.get("value")}
            for record in findings.all(site=site, step=findings.last, **same)
            for untrained in [
                findings.first(site=site, step=findings.run.untrained_step, label=record["label"])
            ]
        ]
        blocks.append(Tabular(rows, f"Probes at {site}."))
    return [*blocks, _warnings([record for records in by_label.values() for record in records])]


def _spectra(findings: RunFindings) -> Section:
    records = findings.all(kind="spectrum")
    measured = [record for record in records if record["value"] is not None]
    blocks: list[Block] = []
    if measured:
        rows = [
            {"images": r["images"], "texture share": r["value"], "log-log slope": r["slope"]}
            | {"distance from real (dB)": r["distance"]}
            for r in measured
        ]
        height, width = measured[0]["size"]
        caption = (
            f"Texture is power above {measured[0]['cutoff']} cycles a pixel, in {height} × {width} images."
        )
        blocks = [
            Picture("Spectra", figures.spectra(measured), "Ring means of the 2-D power."),
            Tabular(rows, caption),
        ]
    return Section("Spectra", [*blocks, _warnings(records)] if records else [])


def _latents(findings: RunFindings) -> Section:
    site, codes = findings.run.plan.he.site, findings.run.codes()
    caption = (
        f"The codes at {site} on their first two principal components, with each one's share of the variance."
    )
    caption += " Held-out combinations are ringed." if codes.heldout.any() else ""
    return Section("Latents", [Picture("Latents", figures.latents(codes, site), caption)])


def _training(findings: RunFindings) -> Section:
    history = findings.run.history
    if history.empty:
        return Section("Training", [])
    window = max(1, len(history) // 100)
    means = history.groupby(history.index // window).mean()
    lines = {name: list(zip(means["step"], means[name], strict=True)) for name in means if name != "step"}
    caption = "The loss and its terms" + (f", as means over {window} steps." if window > 1 else ".")
    return Section("Training", [draw(Curves("Training", caption, lines, "step", "value"))])


def _provenance(findings: RunFindings) -> Section:
    manifest = findings.run.manifest
    options = [{"option": name, "value": _listed(value)} for name, value in manifest.config.items()]
    facts = manifest.versions | {
        "run format": manifest.format,
        "metric definitions": findings.summary["metrics_version"],
        "trained on": manifest.device,
        "threads": manifest.threads,
        "data fingerprint": manifest.data_fingerprint,
    }
    rows = [{"item": name, "value": value} for name, value in facts.items()]
    return Section("Config and versions", [Tabular(options), Tabular(rows)])


def _warnings(records: Sequence[Record]) -> Bullets:
    """Each distinct sentence once, after the names of the measurements that raised it."""
    places: dict[str, dict[str, None]] = {}
    for record in filter(None, records):
        detail = record.get("label") or ("transfer" if record["kind"] == "he_transfer" else "")
        name = (record["site"] or record["images"]) + (f" ({detail})" if detail else "")
        for sentence in record["warnings"]:
            places.setdefault(sentence, {})[name] = None
    return Bullets([f"{', '.join(names)}: {sentence}" for sentence, names in places.items()], warning=True)


def _part_names(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(part for record in records for part in record.get("without", ())))


def _group_name(group: Any) -> str:
    return ", ".join(map(str, group)) if isinstance(group, list) else str(group)


def _listed(value: Any) -> str | None:
    return None if value is None else _group_name(value)
