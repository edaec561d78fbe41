"""A run's report: which sections it has, and in what order."""

from repdiag.report.document import Block, Document, Paragraph, Section, Tabular
from repdiag.report.run import he_sections, sections
from repdiag.report.run.exhibits import draw
from repdiag.report.run.verdict import run_verdict
from repdiag.runs.evaluation import Evaluation, Place
from repdiag.runs.reader import Run
from repdiag.runs.summary import Summary


def run_document(run: Run, summary: Summary) -> Document:
    evaluation = run.evaluation()
    return Document(
        title=f"repdiag report: {run.path.resolve().name}",
        opening=run_verdict(run, evaluation, summary),
        warnings=evaluation.warnings,
        sections=[
            _about(evaluation),
            *_exhibits(evaluation, "outcomes"),
            *(he_sections.by_site(run, summary, composition) for composition in run.compositions),
            he_sections.by_depth(run, summary),
            he_sections.by_combination(summary),
            *_exhibits(evaluation, "he"),
            *(sections.binding(run, summary, composition) for composition in run.compositions),
            sections.probes(run, summary),
            sections.other_diagnostics(run, summary),
            sections.spectra(summary),
            *_exhibits(evaluation, "spectra"),
            sections.latents(run),
            sections.training(run),
            sections.provenance(run, summary),
        ],
    )


def _about(evaluation: Evaluation) -> Section:
    """What the task said of its model, and the outcomes if no exhibit shows them."""
    said_above = {*evaluation.verdict, *evaluation.warnings}
    blocks: list[Block] = [Paragraph(text) for text in evaluation.sentences if text not in said_above]
    if not any(_place(exhibit) == "outcomes" for exhibit in evaluation.exhibits):
        blocks.append(
            Tabular([{"outcome": name, "value": value} for name, value in evaluation.outcomes.items()])
        )
    return Section("The model and its outcomes", blocks)


def _exhibits(evaluation: Evaluation, place: Place) -> list[Section]:
    return [Section(item.title, [draw(item)]) for item in evaluation.exhibits if _place(item) == place]


def _place(exhibit: object) -> Place:
    return getattr(exhibit, "place", "outcomes")
