"""The sections of a run's report beside those on HE: binding, probes, other diagnostics and training."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from repdiag.core.errors import places_of
from repdiag.report.cells import Estimate, show, without_empty_columns
from repdiag.report.document import Block, Bullets, Section, Tabular
from repdiag.report.run.figures import draw, site_curves
from repdiag.report.run.results import Results
from repdiag.runs.evaluation import Curves, Heatmap
from repdiag.runs.summary import DEPTH_KINDS, Record

# The kinds of record that have a section of their own
_SHOWN_ELSEWHERE = (
    *("he", "floor", "interaction", "he_transfer", *DEPTH_KINDS),
    *("probe", "probe_transfer", "spectrum", "binding", "binding_untrained"),
)
_MOST_TRAINING_POINTS = 100
BRACKETS = "Brackets hold 95% intervals."


def binding(results: Results, composition: str) -> Section:
    """Binding at each site, for a composition whose slots share their values."""
    sites, title = results.sites[composition], results.titled("Binding", composition)
    trained = results.by_site("binding", composition)
    if all(record.value is None for record in trained):
        return Section(title, [warnings_of(trained)])

    untrained = results.by_site("binding", composition, step=results.run.untrained_step)
    curves = {"binding": estimates(trained), "untrained": untrained, "chance": detail(trained, "chance")}
    caption = (
        "Whether a code says which value is in which slot: the share of left-out rows that are nearer the "
        "prediction for their own order of values than for any other."
    )
    figure = site_curves("Binding by site", caption, sites, curves, "binding")
    table = Tabular(rows_of({"site": sites, **curves}), BRACKETS)
    return Section(title, [*figure, table, warnings_of(trained)])


def probes(results: Results) -> Section:
    """For each composition with labels, the probes' scores by site; for the headline one, a table too."""
    blocks: list[Block] = []
    for composition, sites in results.sites.items():
        records = results.summary.all(kind="probe", composition=composition, step=results.last)
        labels = list(dict.fromkeys(str(record.label) for record in records))
        if not labels:
            continue
        by_label = [results.by_site("probe", composition, label=name) for name in labels]
        by_site = list(zip(*by_label, strict=True))
        caption = (
            f"Linear probes on the {composition} codes, scored on combinations that they were not fitted on: "
            "accuracy, or R² for a number. In brackets is the control, on labels shuffled by combination."
        )
        scores = np.array([[probe.value for probe in at_site] for at_site in by_site], float)
        notes = [list(map(_score_and_control, at_site)) for at_site in by_site]
        heatmap = Heatmap("Probes", caption, scores, list(sites), labels, "site", "", "score", notes)
        blocks.append(draw(heatmap))
        if composition == results.headline.composition:
            blocks += _headline_probes(results)
        blocks.append(warnings_of(records))
    return Section("Probes", blocks)


def _score_and_control(probe: Record) -> str:
    if probe.value is None:
        return show(None)
    control = probe.details.get("control")
    return f"{probe.value:z.2f}" + ("" if control is None else f"\n({control:z.2f})")


def _headline_probes(results: Results) -> list[Block]:
    summary, before = results.summary, results.run.untrained_step
    place = results.headline.model_dump(include={"composition", "site"})
    trained = summary.all(kind="probe", step=results.last, **place)
    labels = [record.label for record in trained]
    untrained = [summary.first(kind="probe", step=before, label=label, **place) for label in labels]
    transfer = [summary.first(kind="probe_transfer", label=label, **place) for label in labels]
    columns = {"label": labels, "metric": detail(trained, "metric"), "score": estimates(trained)}
    columns |= {name: detail(trained, name) for name in ("baseline", "control", "selectivity")}
    columns |= {"untrained": untrained, "held out": transfer}
    caption = f"Probes at {place['site']}. {BRACKETS} The baseline is the commonest class, or the mean."
    if any(record.value is not None for record in transfer):
        caption += " The last column is scored on the held-out combinations."
    return [Tabular(rows_of(columns), caption), warnings_of(transfer)]


def other_diagnostics(results: Results) -> Section:
    """Every diagnostic that has no section of its own."""
    summary = results.summary
    records = [record for record in summary.all(step=results.last) if record.kind not in _SHOWN_ELSEWHERE]
    figures: dict[tuple[Any, Any], dict[str, Any]] = defaultdict(dict)  # by composition and site
    for record in records:
        if record.column:
            figures[record.composition, record.site][record.column] = record.value
    blank = dict.fromkeys(record.column for record in records if record.column)
    rows = []
    for composition, sites in results.sites.items():
        for site in sites:
            name = f"{composition}: {site}" if len(results.sites) > 1 else site
            rows.append({"site": name} | blank | figures[None, None] | figures[composition, site])

    kinds = dict.fromkeys(record.kind for record in records if record.value is not None)
    about = [f"{kind}: {summary.definitions[kind]['about']}" for kind in kinds if kind in summary.definitions]
    table = Tabular(without_empty_columns(rows) if kinds else [])
    return Section("Other diagnostics", [table, Bullets(about), warnings_of(records)])


def spectra(results: Results) -> Section:
    """The power spectrum of each set of images that the run stored."""
    records = results.summary.all(kind="spectrum")
    measured = [record for record in records if record.value is not None]
    if not measured:
        return Section("Spectra", [warnings_of(records)])
    lines = {}
    for record in measured:
        power = np.array(record.details["power"], float)
        decibels = 10 * np.log10(np.where(power > 0, power, np.nan))
        lines[str(record.label)] = list(zip(record.details["frequency"], decibels, strict=True))
    caption = "The images' power at each frequency, averaged over directions."
    figure = draw(Curves("Spectra", caption, lines, "frequency (cycles per pixel)", "mean power (dB)"))

    columns: dict[str, Sequence[Any]] = {
        "images": list(lines),
        "texture share": measured,
        "log-log slope": detail(measured, "slope"),
        "distance from real (dB)": detail(measured, "distance"),
    }
    caption = "Texture is power above {cutoff} cycles a pixel, in {size[0]} × {size[1]} images."
    table = Tabular(rows_of(columns), caption.format_map(measured[0].details))
    return Section("Spectra", [figure, table, warnings_of(records)])


def training(results: Results) -> Section:
    """A built-in task's losses, or a figure for each of a Tracker's measures, with a line for each site."""
    run, history = results.run, results.run.history
    if len(history) < 2:
        return Section("Training", [])
    if run.networks:
        window = max(1, len(history) // _MOST_TRAINING_POINTS)
        means = history.groupby(history.index // window).mean().set_index("step")
        lines = {name: list(means[name].items()) for name in means}
        caption = "The loss and its terms" if len(lines) > 1 else "The loss"
        caption += f", as means over {window} steps." if window > 1 else "."
        return Section("Training", [draw(Curves("Training", caption, lines, "step", "value"))])

    measures: dict[str, dict[str, Any]] = defaultdict(dict)
    for column, by_step in history.set_index("step").items():
        name, _, site = column.partition("@")
        measures[name][site] = list(by_step.items())
    if len(run.steps) > 2:  # it is under Homomorphism Error
        measures.pop("he", None)
    figures = []
    for name, lines in measures.items():
        caption = f"{name} at each site, over training."
        figures.append(draw(Curves(f"{name} over training", caption, lines, "step", name)))
    return Section("Training", figures)


def provenance(results: Results) -> Section:
    manifest = results.run.manifest
    facts = manifest.versions | {
        "run format": manifest.format,
        "metric definitions": results.summary.metrics_version,
        "trained on": manifest.device,
        "threads": manifest.threads,
        "data fingerprint": manifest.data_fingerprint,
    }
    options = [{"option": name, "value": comma_separated(value)} for name, value in manifest.config.items()]
    items = [{"item": name, "value": value} for name, value in facts.items() if value is not None]
    return Section("Config and versions", [Tabular(options), Tabular(items)])


def rows_of(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """A table's rows, from its columns. A record stands for its value. An empty column is left out."""
    rows = []
    for cells in zip(*columns.values(), strict=True):
        values = [cell.value if isinstance(cell, Record) else cell for cell in cells]
        rows.append(dict(zip(columns, values, strict=True)))
    return without_empty_columns(rows)


def detail(records: Sequence[Record], name: str) -> list[Any]:
    return [record.details.get(name) for record in records]


def estimates(records: Sequence[Record]) -> list[Any]:
    """The records as cells that show their intervals."""
    return [Estimate(record.value, record.ci) for record in records]


def warnings_of(records: Sequence[Record]) -> Bullets:
    """Each distinct sentence once, after the names of the measurements that raised it."""
    places = places_of((_place(record), sentence) for record in records for sentence in record.warnings)
    return Bullets([f"{', '.join(names)}: {sentence}" for sentence, names in places.items()], warning=True)


def _place(record: Record) -> str:
    name = record.label if record.kind in ("probe", "he") else record.column
    return f"{record.site} ({name})" if record.site and name else str(record.site or record.label or name)


def comma_separated(value: Any) -> str:
    if value is None:
        return show(value)
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
