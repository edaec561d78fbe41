"""Put a study's report together and write it."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from repdiag.core.errors import InputError
from repdiag.report.document import (
    Block,
    Bullets,
    Command,
    Document,
    Paragraph,
    Section,
    write_html,
    write_markdown,
)
from repdiag.report.export import export_document
from repdiag.report.study import contrasts, ranking, regression, side_by_side
from repdiag.report.study.verdict import short_verdict, verdict
from repdiag.stats.study.design import Columns, Design
from repdiag.stats.study.findings import Findings, find
from repdiag.stats.table.reader import read_table

# Every figure that a report can have. Only files with these names are published or removed.
FIGURE_FILE = re.compile(
    r"(primary|primary-comparison|residuals|ranking|failure-auc|by-site|by-step"
    r"|(scatter|partial|conditions|comparison)-\d+)\.png"
)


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
        problems: One line for each run that failed or did not finish.
        command: What regenerates the report.
        he_curves: Each run's HE by site and step, to set the runs side by side in place of a regression.
        export: A folder for each figure as a PDF, and each table as CSV and LaTeX.
    """
    table = read_table(table)
    if table.empty:
        raise InputError("There is no finished run to report on.")
    findings = dataclasses.replace(find(table, design, columns), problems=tuple(problems))

    sentences, opening = verdict(findings), short_verdict(findings)
    if he_curves is None or columns is None:
        tests = _test_sections(findings)
    else:
        sentences = opening = (*sentences, *side_by_side.sentences(table, columns))
        tests = side_by_side.sections(table, columns, he_curves)

    further = [Paragraph(text) for text in sentences if text not in opening]
    sections = [
        Section("Runs left out", [Bullets(problems, warning=True)]),
        Section("Further findings", further),
        *tests,
        Section("Notes", [Paragraph(note) for note in design.notes]),
        Section("To make this report again", [Command(command)] if command else []),
    ]
    document = Document(title, opening, sections, question=question, evidence=_evidence(findings))
    write_html(document, Path(out) / "report.html")
    write_markdown(document, Path(out) / "README.md")
    if export is not None:
        export_document(document, export)
    return dataclasses.replace(findings, sentences=sentences)


def _evidence(findings: Findings) -> list[Block]:
    """The figure of each test that the verdict states."""
    figures = regression.primary_figure(findings)
    for table in findings.comparisons:
        figures += contrasts.primary_figure(table, findings.design.cluster)
    return figures


def _test_sections(findings: Findings) -> list[Section]:
    """The primary tests and the claims, and then all that is exploratory."""
    cluster = findings.design.cluster
    primary_comparisons, other_comparisons = [], []
    for number, table in enumerate(findings.comparisons, 1):
        section = contrasts.comparisons(table, number, cluster)
        if any(test.primary for test in table.rows):
            primary_comparisons.append(section)
        else:
            other_comparisons.append(section)
    return [
        *regression.sections(findings),
        *primary_comparisons,
        contrasts.claims(findings),
        *ranking.sections(findings),
        *(
            contrasts.conditions(table, number, cluster)
            for number, table in enumerate(findings.conditions, 1)
        ),
        *other_comparisons,
        regression.failure_section(findings),
        ranking.unranked(findings),
    ]
