"""From a folder of runs to runs.csv, and from runs.csv to the report.

A report sees the runs only through runs.csv and a filled-in `StudyRecord`, so those two give it again later.
"""

import contextlib
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from repdiag.core.errors import InputError, warn
from repdiag.core.files import read_file, write_file
from repdiag.report.document import SIGNATURE
from repdiag.report.study import side_by_side
from repdiag.report.study.writer import write_study_report
from repdiag.report.terminal import Brief
from repdiag.runs.locks import exclusive
from repdiag.runs.manifest import REPORT
from repdiag.runs.reader import Run
from repdiag.stats.study.defaults import default_design, with_outcome
from repdiag.stats.study.design import Columns, Design
from repdiag.stats.table.reader import read_table, write_table
from repdiag.workflows.analysis import Analysis
from repdiag.workflows.measure.table import DIAGNOSTICS
from repdiag.workflows.study import folders
from repdiag.workflows.study.collect import REPEATS, find_runs, he_by_step, measure_runs, tabulate
from repdiag.workflows.study.folders import README, TABLE, StudyRecord, read_record, write_record
from repdiag.workflows.study.names import require_columns
from repdiag.workflows.study.spec import config_class, read_design

_MOST_NAMED = 10  # on the terminal; the report names every one
_SIDE_BY_SIDE = (2, 3)  # runs
_SHOWN = ("outcome", "predictor", "slope", "r2", "r2_added", "r2_partial", "p", "p_holm")

Content = tuple[pd.DataFrame, StudyRecord, list[str]]  # the runs' table, the filled-in record, and warnings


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
    is_elsewhere = out.resolve() != folder.resolve()
    record = read_record(folder) or StudyRecord.of_loose_runs(f"The runs in {folder.resolve().name}")
    has_runs = bool(find_runs(folder))
    if not has_runs and not (record.analysis and (folder / TABLE).exists()):
        raise InputError(
            f"{folder} holds no run, at any depth (links are not followed), and no published report. "
            "Give a folder that `train`, `sweep` or `diagnose(...).save` wrote to."
        )
    if analysis is not None:
        record, source = _with_analysis(record, analysis, folder)
    if is_elsewhere:
        folders.require_same_study(out, record.runs)
    folders.require_report_folder(out)

    # In place, the lock is held from the start, or a sweep could end meanwhile and have its report replaced.
    with contextlib.nullcontext() if is_elsewhere else exclusive(out):
        if has_runs:
            table, record, notes = read_runs(folder, record, all_steps)
        else:
            table, record, notes = _read_published(folder, record)
        if analysis is not None:
            require_columns(record.design, table, source)
        with exclusive(out) if is_elsewhere else contextlib.nullcontext():
            if is_elsewhere and record.runs:
                write_record(out, record)
            if has_runs:
                write_runs(out, table)
            elif is_elsewhere:
                write_file(out / TABLE, read_file(folder / TABLE))
            return write_report(out, record, notes, export)


def _with_analysis(record: StudyRecord, analysis: object, folder: Path) -> tuple[StudyRecord, str]:
    """The study with another `[analysis]` table in place of its own, and what messages call that table."""
    design, source = read_design(analysis)
    declared = record.analysis
    if declared is not None and not declared.exploratory and design != declared:
        note = "This analysis was given in place of the one that the study declared."
        design = design.model_copy(update={"notes": (*design.notes, note)})
    command = shlex.join(["repdiag", "analyze", folder.resolve().name, "--analysis", Path(source).name])
    if isinstance(analysis, Mapping) or not record.runs:
        command = ""
    return record.model_copy(update={"analysis": design, "command": command, "courses": None}), source


def read_runs(folder: Path, record: StudyRecord, all_steps: bool = False) -> Content:
    """Measure the finished runs under `folder`, and choose a design for them if the record has none."""
    on_disk = find_runs(folder)
    arms = record.runs or dict.fromkeys(on_disk)
    all_sites = record.sites == "all"
    measured, problems = measure_runs(folder, arms, record.failures, all_sites)
    if not measured:
        name, reason = next(iter(problems.items()))
        raise InputError(f"No run in {folder} is finished and whole. For example, {name}: {reason}")
    table, columns, notes = tabulate(measured)
    others = [name for name in on_disk if name not in arms]
    if others:
        notes.append(f"Runs that are not in the study were left out: {len(others)}, such as {others[0]}.")

    distinct, curves = [run for run in measured if run.repeats is None], None
    if record.analysis is not None:
        design = with_outcome(record.analysis, columns)
    elif len(distinct) in _SIDE_BY_SIDE:
        design = Design.parse({"regression": False, "exploratory": True, "cluster": "run"})
        curves = {run.name: he_by_step(Run(folder / run.name), all_sites, all_steps) for run in distinct}
    else:
        design = default_design(table[[run.repeats is None for run in measured]], columns)
    filled_in = {"analysis": design, "columns": columns, "failures": problems, "courses": curves}
    return table, record.model_copy(update=filled_in), notes


def _read_published(folder: Path, record: StudyRecord) -> Content:
    table, columns = read_table(folder / TABLE), record.columns
    if columns is None:  # format 1, or a sweep's own file. A built-in task's diagnostics start at `he`
        names = list(table.columns)
        declared = {d.name: d.higher_is_better for d in DIAGNOSTICS if d.higher_is_better is not None}
        for config in record.configs:
            declared |= config_class(config).HIGHER_IS_BETTER
        diagnostics = names[names.index("he") :] if "he" in names else []
        by_site = [name for name in diagnostics if "@" in name]
        headline = [name for name in diagnostics if name not in by_site]
        columns = Columns(diagnostics=tuple(headline), by_site=tuple(by_site), higher_is_better=declared)
    filled_in = {"analysis": with_outcome(record.design, columns), "columns": columns}
    return table, record.model_copy(update=filled_in), []


def write_runs(out: Path, table: pd.DataFrame) -> None:
    if not (out / README).exists():  # first, so that a repeat after a kill knows the files as a report's
        write_file(out / README, SIGNATURE)
    write_table(table, out / TABLE)


def write_report(
    out: Path, record: StudyRecord, notes: Sequence[str], export: Path | None = None
) -> Analysis:
    """Write the report on the runs.csv in `out`, and remove the figures that only an earlier one had."""
    read_file(out / TABLE)  # refuses a link
    table, columns = read_table(out / TABLE), record.columns or Columns()
    earlier_figures = folders.figures_in(out)
    left_out = [f"{name}: {reason}" for name, reason in record.failures.items()]
    if REPEATS in table:
        for name, original in table[["run", REPEATS]].dropna().to_numpy():
            left_out.append(
                f"{name}: Every seed gave the very same codes and outcomes as {original}, so they are one "
                "run, and allow no test. Make the training use its config's seed."
            )
        table = table[table.pop(REPEATS).isna()]
    findings = write_study_report(
        out,
        table,
        record.design,
        columns=columns,
        title=record.title,
        question=record.question,
        problems=left_out,
        command=record.command,
        he_curves=record.courses,
        export=export,
    )
    folders.remove(out, earlier_figures - folders.figures_in(out))

    if len(left_out) > _MOST_NAMED:
        left_out[_MOST_NAMED:] = [f"{len(left_out) - _MOST_NAMED} more, which the report names."]
    if record.courses is None:
        tested = [effect for effect in findings.effects if effect.p is not None]
        rows = [{key: getattr(effect, key) for key in _SHOWN} for effect in tested]
    else:
        rows = side_by_side.figures(table, columns, [*columns.outcomes, *columns.diagnostics])
    return Analysis(
        report=out / REPORT,
        summary=findings.to_json() | {"table": str(out / TABLE), "problems": dict(record.failures)},
        sentences=findings.sentences,
        rows=tuple(rows),
        warnings=warn([*notes, *(f"Left out {line}" for line in left_out)]),
        _brief=Brief(findings.sentences, []) if record.courses is None else None,
    )
