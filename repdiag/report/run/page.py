"""A run's report: which sections it has, and in what order."""

from repdiag.report.document import Block, Document, Paragraph, Section, Tabular
from repdiag.report.run import he_sections, sections
from repdiag.report.run.accuracy import by_combination
from repdiag.report.run.exhibits import draw
from repdiag.report.run.findings import Words, words_of
from repdiag.report.run.verdict import run_verdict
from repdiag.runs.evaluation import Evaluation, Exhibit, Place
from repdiag.runs.reader import Run
from repdiag.runs.summary import Summary


def run_document(run: Run, summary: Summary) -> Document:
    evaluation = run.evaluation()
    words = words_of(evaluation, run.config)
    exhibits = [*by_combination(evaluation, run.codes()), *evaluation.exhibits, *words.exhibits]
    return Document(
        title=f"repdiag report: {run.path.resolve().name}",
        opening=run_verdict(run, evaluation, summary),
        warnings=words.warnings,
        sections=[
            _about(evaluation, words, run),
            *_exhibits(exhibits, "outcomes"),
            *(he_sections.by_site(run, summary, composition) for composition in run.compositions),
            he_sections.by_depth(run, summary),
            he_sections.by_combination(summary),
            *_exhibits(exhibits, "he"),
            *(sections.binding(run, summary, composition) for composition in run.compositions),
            sections.probes(run, summary),
            sections.other_diagnostics(run, summary),
            *_exhibits(exhibits, "baselines"),
            sections.spectra(summary),
            *_exhibits(exhibits, "spectra"),
            sections.latents(run),
            sections.training(run),
            sections.provenance(run, summary),
        ],
    )


def _about(evaluation: Evaluation, words: Words, run: Run) -> Section:
    """What was said of the model, and the outcomes unless a built-in task's exhibits show them."""
    blocks: list[Block] = [Paragraph(text) for text in words.about]
    if not run.networks:
        own = [
            name
            for name in evaluation.outcomes
            if not name.endswith(("_miss", "_auc")) or name in run.plan.primary
        ]
        blocks.append(Tabular([{"outcome": name, "value": evaluation.outcomes[name]} for name in own]))
    return Section("The model and its outcomes", blocks)


def _exhibits(exhibits: list[Exhibit], place: Place) -> list[Section]:
    return [Section(item.title, [draw(item)]) for item in exhibits if _place(item) == place]


def _place(exhibit: object) -> Place:
    return getattr(exhibit, "place", "outcomes")
