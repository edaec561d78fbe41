"""Put a study's report together and write it."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from repdiag.core.errors import InputError
from repdiag.report.document import Bullets, Command, Document, Paragraph, Section, write_html, write_markdown
from repdiag.report.study import contrasts, regression, side_by_side
from repdiag.report.study.verdict import verdict
from repdiag.stats.study.design import Columns, Design
from repdiag.stats.study.findings import Findings, find
from repdiag.stats.table.reader import read_table

# Every figure that a report can have. Only files with these names are published or removed.
FIGURE_FILE = re.compile(
    r"(primary|residuals|ranking|failure-auc|by-step|(scatter|partial|conditions|comparison)-\d+)\.png"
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
    courses: side_by_side.Courses | None = None,
) -> Findings:
    """Write report.html, README.md and its PNG figures into `out`.

    Args:
        table: One row for each finished run. Every number in the report comes from it.
        columns: What the runs declare of the table's columns.
        question: What the study asks, in words.
        problems: One line for each run that failed or did not finish.
        command: What regenerates the report.
        courses: Each run's HE by site and step, to set the runs side by side in place of a regression.
    """
    table = read_table(table)
    if table.empty:
        raise InputError("There is no finished run to report on.")
    findings = dataclasses.replace(find(table, design, columns), problems=tuple(problems))
    if courses is None or columns is None:
        sentences, main = verdict(findings), regression.sections(findings)
    else:
        sentences = (*verdict(findings), *side_by_side.sentences(table, columns))
        main = side_by_side.sections(table, columns, courses)
    findings = dataclasses.replace(findings, sentences=sentences)
    sections = [
        Section("Runs left out", [Bullets(problems, warning=True)] if problems else []),
        contrasts.claims(findings),
        *main,
        *(contrasts.conditions(t, n, design.cluster) for n, t in enumerate(findings.conditions, 1)),
        *(contrasts.comparisons(t, n, design.cluster) for n, t in enumerate(findings.comparisons, 1)),
        Section("Notes", [Paragraph(note) for note in design.notes]),
        Section("To make this report again", [Command(command)] if command else []),
    ]
    document = Document(title, [*filter(None, [question]), *findings.sentences], sections)
    write_html(document, Path(out) / "report.html")
    write_markdown(document, Path(out) / "README.md")
    return findings
