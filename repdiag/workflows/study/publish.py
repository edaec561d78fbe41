"""From a folder of runs to runs.csv, and from runs.csv to the report."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from repdiag.core.errors import InputError, warn
from repdiag.core.files import read_file, write_file
from repdiag.report.study import default_design, side_by_side, write_study_report
from repdiag.runs.manifest import REPORT
from repdiag.runs.reader import Run
from repdiag.stats.study.defaults import with_outcome
from repdiag.stats.study.design import Columns, Design
from repdiag.stats.table.reader import read_table, write_table
from repdiag.workflows.analysis import Analysis
from repdiag.workflows.measure.table import DIAGNOSTICS
from repdiag.workflows.study import folders
from repdiag.workflows.study.collect import find_runs, he_by_step, measure_runs
from repdiag.workflows.study.names import require_columns
from repdiag.workflows.study.record import StudyRecord, read_record, write_record
from repdiag.workflows.study.spec import read_design
from repdiag.workflows.study.table import TABLE, config_class, tabulate

_MOST_NAMED = 10  # on the terminal; the report names every one
_SIDE_BY_SIDE = (2, 3)  # runs
_SHOWN = ("outcome", "predictor", "slope", "r2", "r2_added", "r2_partial", "p", "p_holm")


class _GivenDesign(NamedTuple):
    """An `[analysis]` table to use in place of the study's, and what messages call it."""

    design: Design
    source: str

    def fitted_to(self, table: pd.DataFrame, columns: Columns) -> Design:
        """With its outcome filled in, and every name in it checked."""
        design = with_outcome(self.design, columns)
        require_columns(design, table, self.source)
        return design


@dataclass(frozen=True)
class _Content:
    """What a report says, besides the figures in runs.csv.

    Attributes:
        problems: For each run that is not in the table, why not.
        curves: Where runs are set side by side, each one's HE by site and step.
    """

    design: Design
    columns: Columns
    problems: Mapping[str, str]
    curves: side_by_side.HECurves | None
    title: str
    question: str = ""
    command: str = ""


def analyze_folder(
    folder: Path,
    out: Path | None,
    analysis: object = None,
    *,
    all_steps: bool = False,
    export: Path | None = None,
) -> Analysis:
    """Report on the runs under `folder` or, if it is a published report without runs, on its runs.csv."""
    out = folder if out is None else out
    record = read_record(folder)
    given = None if analysis is None else _GivenDesign(*read_design(analysis))
    if given is not None and record is not None:
        given = _noting_the_change(given, record)
        words = ["repdiag", "analyze", folder.resolve().name, "--analysis", Path(given.source).name]
        command = "" if isinstance(analysis, Mapping) else shlex.join(words)
        record = record.model_copy(update={"command": command, "courses": None})
    is_elsewhere = out.resolve() != folder.resolve()
    if is_elsewhere:
        folders.require_same_study(out, () if record is None else record.runs)
    if find_runs(folder):
        folders.require_report_folder(out)
        return report_on_runs(folder, out, record, given=given, all_steps=all_steps, export=export)

    if record is None or record.analysis is None or not (folder / TABLE).exists():
        raise InputError(
            f"{folder} holds no run, at any depth (links are not followed), and no published report. "
            "Give a folder that `train`, `sweep` or `diagnose(...).save` wrote to."
        )
    folders.require_report_folder(out)
    columns = record.columns or _format_1_columns(folder, record)
    design = record.analysis if given is None else given.fitted_to(read_table(folder / TABLE), columns)
    if is_elsewhere:
        write_record(out, record.model_copy(update={"analysis": design}))
        write_file(out / TABLE, read_file(folder / TABLE))
    content = _Content(design, columns, record.failures, record.courses, *_heading(record, folder))
    return _report(out, content, (), export)


def report_on_runs(
    folder: Path,
    out: Path,
    record: StudyRecord | None,
    *,
    publish: Path | None = None,
    given: _GivenDesign | None = None,
    all_steps: bool = False,
    export: Path | None = None,
) -> Analysis:
    """Write the table and the report into `out`, and copy all but the HTML to `publish`.

    Args:
        record: The study, if the runs under `folder` are of one.
        all_steps, export: As for `analyze`.
    """
    on_disk = find_runs(folder)
    arms = dict.fromkeys(on_disk) if record is None else record.runs
    all_sites = record is None or record.sites == "all"
    measured, problems = measure_runs(folder, arms, {} if record is None else record.failures, all_sites)
    if not measured:
        name, reason = next(iter(problems.items()))
        raise InputError(
            f"No run in {folder} is finished and whole. The first of {len(arms)}, {name}: {reason}"
        )
    table = tabulate(measured)
    design = record.analysis if record else None
    if given is not None:
        design = given.fitted_to(table.frame, table.columns)
    folders.claim(out)
    write_table(table.frame, out / TABLE)

    curves = None
    if design is not None:
        design = with_outcome(design, table.columns)
    elif len(measured) in _SIDE_BY_SIDE:
        design = Design.parse({"regression": False, "exploratory": True, "cluster": "run"})
        curves = {run.name: he_by_step(Run(folder / run.name), all_sites, all_steps) for run in measured}
    else:
        design = default_design(read_table(out / TABLE), table.columns)
    notes = list(table.warnings)
    others = [name for name in on_disk if name not in arms]
    if others:
        notes.append(f"Runs that are not in the study were left out: {len(others)}, such as {others[0]}.")
    content = _Content(design, table.columns, problems, curves, *_heading(record, folder))
    analysis = _report(out, content, notes, export)

    if record is not None:
        # With these filled in, the record and the table give the report without any run.
        standalone = record.model_copy(
            update={"analysis": design, "columns": table.columns, "failures": problems, "courses": curves}
        )
        if out.resolve() != folder.resolve():
            write_record(out, standalone)
        if publish is not None:
            folders.copy_report(out, publish, standalone)
    return analysis


def _noting_the_change(given: _GivenDesign, record: StudyRecord) -> _GivenDesign:
    """A reader must be told if the tests are not those that the study declared beforehand."""
    declared = record.analysis
    if declared is None or declared.exploratory or given.design == declared:
        return given
    note = "This analysis was given in place of the one that the study declared."
    return given._replace(design=given.design.model_copy(update={"notes": (*given.design.notes, note)}))


def _heading(record: StudyRecord | None, folder: Path) -> tuple[str, str, str]:
    """The report's title, question and command."""
    if record is None:
        return f"The runs in {folder.resolve().name}", "", ""
    return record.title, record.question, record.command


def _format_1_columns(folder: Path, record: StudyRecord) -> Columns:
    """Such a study ran built-in tasks, and its table ends with the diagnostics, from `he` on."""
    names = list(read_table(folder / TABLE).columns)
    diagnostics = names[names.index("he") :] if "he" in names else []
    declared = {item.name: item.higher_is_better for item in DIAGNOSTICS if item.higher_is_better is not None}
    for config in record.configs:
        declared |= config_class(config).HIGHER_IS_BETTER
    return Columns(diagnostics=tuple(diagnostics), higher_is_better=declared)


def _report(out: Path, content: _Content, notes: Sequence[str], export: Path | None) -> Analysis:
    """The report sees the runs only through runs.csv, so that file alone gives the same figures later."""
    read_file(out / TABLE)  # refuses a link
    table = read_table(out / TABLE)
    earlier_figures = folders.figures_in(out)
    left_out = [f"{name}: {reason}" for name, reason in content.problems.items()]
    findings = write_study_report(
        out,
        table,
        content.design,
        columns=content.columns,
        title=content.title,
        question=content.question,
        problems=left_out,
        command=content.command,
        he_curves=content.curves,
        export=export,
    )
    folders.remove(out, earlier_figures - folders.figures_in(out))

    if len(left_out) > _MOST_NAMED:
        left_out[_MOST_NAMED:] = [f"{len(left_out) - _MOST_NAMED} more, which the report names."]
    if content.curves is None:
        tested = [effect for effect in findings.effects if effect.p is not None]
        rows = [{key: getattr(effect, key) for key in _SHOWN} for effect in tested]
    else:
        columns = content.columns
        rows = side_by_side.figures(table, columns, [*columns.outcomes, *columns.diagnostics])
    return Analysis(
        report=out / REPORT,
        summary=findings.to_json() | {"table": str(out / TABLE), "problems": dict(content.problems)},
        sentences=findings.sentences,
        rows=tuple(rows),
        warnings=warn([*notes, *(f"Left out {line}" for line in left_out)]),
    )
