"""Put a study's report together and write it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from repdiag.core.errors import InputError
from repdiag.core.files import write_file
from repdiag.core.progress import working
from repdiag.report.document import Bullets, Command, Document, Section, as_html, write_markdown
from repdiag.report.export.folder import export_document
from repdiag.report.study import figures, sections, side_by_side, verdict
from repdiag.stats.study.design import Columns, Design
from repdiag.stats.study.findings import Findings, find


def write_study_report(
    out: Path,
    table: pd.DataFrame,
    design: Design,
    *,
    title: str,
    columns: Columns | None = None,
    question: str = "",
    problems: Sequence[str] = (),
    command: str = "",
    he_curves: side_by_side.HECurves | None = None,
    export: Path | None = None,
) -> Findings:
    """Write report.html, README.md and its PNG figures into `out`.

    Args:
        table: One row for each finished run. Every number in the report comes from it.
        columns: What the runs declare of the table's columns.
        question: What the study asks, in words.
        problems: One line for each run that is left out.
        command: What regenerates the report.
        he_curves: Each run's HE by site and step, to set the runs side by side in place of a regression.
        export: A folder for each figure as a PDF, and each table as CSV and LaTeX.
    """
    if table.empty:
        raise InputError("There is no finished run to report on.")
    with working("report"):
        findings = dataclasses.replace(find(table, design, columns), problems=tuple(problems))
        opening, further = verdict.opening(findings), verdict.further(findings)
        if he_curves is None or columns is None:
            tests = sections.of_tests(findings)
        else:
            opening += side_by_side.sentences(table, columns)
            tests = side_by_side.sections(table, columns, he_curves)
        evidence, aucs = figures.evidence(findings), figures.failure_aucs(findings)
    body = [
        Section("Runs left out", [Bullets(problems, warning=True)]),
        Section("Further findings", [*further, *aucs]),
        *tests,
        Section("Notes", design.notes),
        Section("To make this report again", [Command(command)]),
    ]
    document = Document(title, opening, body, question=question, evidence=evidence)
    try:
        if export is not None:
            export_document(document, export)
    finally:  # the report must match runs.csv, also if the export is refused
        write_file(out / "report.html", as_html(document))
        write_markdown(document, out / "README.md")
    return dataclasses.replace(findings, sentences=(*opening, *further))
