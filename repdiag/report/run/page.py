"""A run's report: what is on its first screen, which sections follow, and in what order."""

from repdiag.report.document import Block, Bullets, Command, Document, Link, Section, Tabular
from repdiag.report.run import figures, he_sections, sections
from repdiag.report.run.accuracy import by_combination
from repdiag.report.run.layers import layers_picture, layers_table
from repdiag.report.run.results import Results
from repdiag.report.run.verdict import Verdict
from repdiag.runs.evaluation import Place


def run_document(verdict: Verdict, explorer: str | None = None) -> Document:
    """explorer: the name of the explorer's file, if there is one beside the report."""
    results, run = verdict.results, verdict.results.run
    exhibits = [*verdict.by_part, *by_combination(results, verdict.accuracy)]
    exhibits += [*results.evaluation.exhibits, *results.words.exhibits]

    def placed(place: Place) -> list[Section]:
        chosen = [item for item in exhibits if getattr(item, "place", "outcomes") == place]
        return [Section(item.title, [figures.draw(item)]) for item in chosen]

    evidence = [*_picture(verdict), Bullets(verdict.warnings, warning=True), verdict.next_step]
    evidence.append(Command(verdict.command))
    if explorer:
        evidence.append(Link("Explore the rows, their codes and their answers.", explorer))
    return Document(
        title=f"repdiag report: {run.path.resolve().name}",
        opening=verdict.opening,
        evidence=[*evidence, *verdict.details],
        sections=[
            _about(results),
            *placed("outcomes"),
            Section("Where the model composes", [layers_table(verdict.layers)]),
            *(he_sections.by_site(results, composition) for composition in run.compositions),
            he_sections.by_depth(results),
            he_sections.by_combination(results),
            *placed("he"),
            *(sections.binding(results, composition) for composition in run.compositions),
            sections.probes(results),
            sections.other_diagnostics(results),
            *placed("baselines"),
            sections.spectra(results),
            *placed("spectra"),
            Section("Latents", [*figures.latents(results.codes, results.headline.site)]),
            sections.training(results),
            sections.provenance(results),
        ],
    )


def _picture(verdict: Verdict) -> list[Block]:
    """What the opening says, drawn."""
    if not verdict.is_about_accuracy:
        return [*layers_picture(verdict.layers)]
    accuracy = verdict.accuracy
    shares = {
        "seen": accuracy.seen,
        "held out": accuracy.heldout,
        "its estimate": accuracy.estimate,
        "mended": accuracy.mended,
    }
    dots = accuracy.by_combination.tolist() if accuracy.holds_out_combinations else []
    return [figures.accuracy_bars(shares, dots)]


def _about(results: Results) -> Section:
    """What was said of the model, and the outcomes unless a built-in task's exhibits show them."""
    rows = []
    for name, value in results.evaluation.outcomes.items():
        if not name.endswith(("_miss", "_auc")) or name in results.run.plan.primary:
            rows.append({"outcome": name, "value": value})
    table = Tabular([] if results.run.networks else rows)
    return Section("The model and its outcomes", [*results.words.about, table])
