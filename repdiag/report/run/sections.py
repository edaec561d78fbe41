"""The sections of a run's report beside those on HE: probes, other diagnostics, latents and training."""

from collections.abc import Sequence
from typing import Any

from repdiag.core.errors import places_of
from repdiag.report.cells import Interval, without_empty_columns
from repdiag.report.document import Block, Bullets, Section, Tabular
from repdiag.report.run import figures
from repdiag.report.run.exhibits import draw
from repdiag.report.run.figures import SiteCurve
from repdiag.report.run.latents import latent_figures
from repdiag.runs.depth_table import DEPTH_KINDS
from repdiag.runs.evaluation import Curves
from repdiag.runs.reader import Run
from repdiag.runs.summary import Record, Summary

# The kinds of record that have a section of their own
_SHOWN_ELSEWHERE = (
    "he",
    "floor",
    "interaction",
    "he_transfer",
    "probe",
    "probe_transfer",
    "spectrum",
    "binding",
    "binding_untrained",
    *DEPTH_KINDS,
)
_MOST_TRAINING_POINTS = 100


def probes(run: Run, summary: Summary) -> Section:
    """For each composition with labels, the probes' scores by site; for the headline one, a table too."""
    blocks: list[Block] = []
    for composition in run.compositions:
        codes = run.codes(composition=composition)
        if not codes.labels:
            continue
        records = summary.all(kind="probe", composition=composition, step=run.steps[-1])
        by_place = {(record.label, record.site): record for record in records}
        by_label = {
            label: [by_place.get((label, site), Record()) for site in codes.sites] for label in codes.labels
        }
        caption = (
            f"Linear probes on the {composition} codes, scored on combinations that they were not fitted on. "
            "The control is the same probe on labels shuffled by combination. The baseline always gives the "
            "commonest class, or the mean."
        )
        if any(record.ci for record in records):
            caption += " Bars are 95% intervals."
        blocks.append(figures.probes(caption, codes.sites, by_label))
        if composition == run.plan.he.composition:
            blocks += _headline_probes(run, summary)
        blocks.append(warnings_of(records))
    return Section("Probes", blocks)


def _headline_probes(run: Run, summary: Summary) -> list[Block]:
    headline = {"composition": run.plan.he.composition, "site": run.plan.he.site}
    rows = []
    for record in summary.all(kind="probe", step=run.steps[-1], **headline):
        untrained = summary.first(kind="probe", step=run.untrained_step, label=record.label, **headline)
        transfer = summary.first(kind="probe_transfer", label=record.label, **headline)
        rows.append(
            {
                "label": record.label,
                "metric": record.details.get("metric"),
                "score": record.value,
                "95% interval": Interval(record.ci),
                "baseline": record.details.get("baseline"),
                "control": record.details.get("control"),
                "selectivity": record.details.get("selectivity"),
                "untrained": untrained.value,
                "held out": transfer.value,
            }
        )
    caption = f"Probes at {run.plan.he.site}."
    if any(row["held out"] is not None for row in rows):
        caption += " The last column is scored on the held-out combinations."
    return [
        Tabular(without_empty_columns(rows), caption),
        warnings_of(summary.all(kind="probe_transfer", **headline)),
    ]


def binding(run: Run, summary: Summary, composition: str) -> Section:
    """Binding at each site, for a composition whose slots share their values."""
    sites = run.codes(composition=composition).sites

    def at_each_site(step: int | None) -> list[Record]:
        return [
            summary.first(kind="binding", composition=composition, site=site, step=step) for site in sites
        ]

    trained, untrained = at_each_site(run.steps[-1]), at_each_site(run.untrained_step)
    title = f"Binding: {composition}" if len(run.compositions) > 1 else "Binding"
    if all(record.value is None for record in trained):
        return Section(title, [warnings_of(trained)])

    chance = [record.details.get("chance") for record in trained]
    curves = [
        SiteCurve.of("binding", trained),
        SiteCurve.of("untrained", untrained, control=True),
        SiteCurve("chance", chance, control=True),
    ]
    caption = (
        "Whether a code says which value is in which slot: the share of left-out rows that are nearer the "
        "prediction for their own order of values than for any other."
    )
    rows = [
        {
            "site": site,
            "binding": trained[k].value,
            "95% interval": Interval(trained[k].ci),
            "chance": chance[k],
            "untrained": untrained[k].value,
        }
        for k, site in enumerate(sites)
    ]
    figure = figures.site_curves("Binding by site", caption, sites, curves, "binding")
    return Section(title, [*figure, Tabular(without_empty_columns(rows)), warnings_of(trained)])


def other_diagnostics(run: Run, summary: Summary) -> Section:
    """Every diagnostic that has no section of its own."""
    records = [record for record in summary.all(step=run.steps[-1]) if record.kind not in _SHOWN_ELSEWHERE]
    columns = [column for column in dict.fromkeys(record.column for record in records) if column]
    rows = []
    for composition in run.compositions:
        for site in run.codes(composition=composition).sites:
            row: dict[str, Any] = {"site": f"{composition}: {site}" if len(run.compositions) > 1 else site}
            row |= dict.fromkeys(columns)
            for record in records:
                applies = record.composition in (composition, None) and record.site in (site, None)
                if record.column and applies:
                    row[record.column] = record.value
            rows.append(row)
    measured_kinds = dict.fromkeys(record.kind for record in records if record.value is not None)
    about = [
        f"{kind}: {summary.definitions[kind]['about']}"
        for kind in measured_kinds
        if kind in summary.definitions
    ]
    table = Tabular(without_empty_columns(rows) if measured_kinds else [])
    return Section("Other diagnostics", [table, Bullets(about), warnings_of(records)])


def spectra(summary: Summary) -> Section:
    """The power spectrum of each set of images that the run stored."""
    records = summary.all(kind="spectrum")
    measured = [record for record in records if record.value is not None]
    if not measured:
        return Section("Spectra", [warnings_of(records)])
    rows = [
        {
            "images": record.label,
            "texture share": record.value,
            "log-log slope": record.details["slope"],
            "distance from real (dB)": record.details["distance"],
        }
        for record in measured
    ]
    height, width = measured[0].details["size"]
    cutoff = measured[0].details["cutoff"]
    caption = f"Texture is power above {cutoff} cycles a pixel, in {height} × {width} images."
    table = Tabular(without_empty_columns(rows), caption)
    return Section("Spectra", [figures.spectra(measured), table, warnings_of(records)])


def latents(run: Run) -> Section:
    return Section("Latents", latent_figures(run.codes(), run.plan.he.site))


def training(run: Run) -> Section:
    """A built-in task's losses, or what a Tracker measured at each step."""
    history = run.history
    if history.empty:
        return Section("Training", [])
    if any(snapshot.tracked for snapshot in run.manifest.snapshots):
        return Section("Training", _tracked(run) if len(history) > 1 else [])

    window = max(1, len(history) // _MOST_TRAINING_POINTS)
    means = history.groupby(history.index // window).mean()
    lines = {name: list(zip(means["step"], means[name], strict=True)) for name in means if name != "step"}
    caption = "The loss and its terms" if len(lines) > 1 else "The loss"
    caption += f", as means over {window} steps." if window > 1 else "."
    return Section("Training", [draw(Curves("Training", caption, lines, "step", "value"))])


def _tracked(run: Run) -> list[Block]:
    """A figure for each of a Tracker's measures, with a line for each site."""
    history = run.history.set_index("step")
    measures: dict[str, dict[str, Any]] = {}
    for column in history:
        name, _, site = column.partition("@")
        measures.setdefault(name, {})[site] = list(history[column].items())
    if len(run.steps) > 2:  # it is under Homomorphism Error
        measures.pop("he", None)
    return [
        draw(Curves(f"{name} over training", f"{name} at each site, over training.", lines, "step", name))
        for name, lines in measures.items()
    ]


def provenance(run: Run, summary: Summary) -> Section:
    manifest = run.manifest
    facts = manifest.versions | {
        "run format": manifest.format,
        "metric definitions": summary.metrics_version,
        "trained on": manifest.device,
        "threads": manifest.threads,
        "data fingerprint": manifest.data_fingerprint,
    }
    options = [
        {"option": name, "value": None if value is None else comma_separated(value)}
        for name, value in manifest.config.items()
    ]
    items = [{"item": name, "value": value} for name, value in facts.items() if value is not None]
    return Section("Config and versions", [Tabular(options), Tabular(items)])


def warnings_of(records: Sequence[Record]) -> Bullets:
    """Each distinct sentence once, after the names of the measurements that raised it."""
    places = places_of((_place(record), sentence) for record in records for sentence in record.warnings)
    return Bullets([f"{', '.join(names)}: {sentence}" for sentence, names in places.items()], warning=True)


def _place(record: Record) -> str:
    detail = record.label if record.kind in ("probe", "he") else record.column
    if record.site and detail:
        return f"{record.site} ({detail})"
    return str(record.site or record.label or detail)


def comma_separated(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
