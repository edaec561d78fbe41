"""From a folder of runs to runs.csv, and from runs.csv to the report."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from repdiag.core.errors import InputError, warn
from repdiag.core.files import read_file, write_file, writing_to
from repdiag.report.document import SIGNATURE
from repdiag.report.study import FIGURE_FILE, default_design, side_by_side, write_study_report
from repdiag.runs.manifest import REPORT, is_run
from repdiag.runs.reader import Run
from repdiag.stats.study.defaults import with_outcome
from repdiag.stats.study.design import Columns, Design
from repdiag.stats.table.reader import read_table, write_table
from repdiag.workflows.analyze import Analysis
from repdiag.workflows.measure.table import DIAGNOSTICS
from repdiag.workflows.study.names import require_columns
from repdiag.workflows.study.spec import StudyRecord, read_design, read_record, write_record
from repdiag.workflows.study.table import TABLE, config_class, find_runs, he_by_step, measure_runs, tabulate

_README = "README.md"
_MOST_NAMED = 10  # on the terminal; the report names every one
_SIDE_BY_SIDE = (2, 3)  # runs


def analyze_folder(folder: Path, out: Path | None, analysis: object = None) -> Analysis:
    """Report on the runs under `folder` or, if it is a published report without runs, on its runs.csv."""
    out = folder if out is None else out
    record = read_record(folder)
    given = None if analysis is None else read_design(analysis)
    if given is not None and record is not None:
        design, source = given
        if record.analysis is not None and not record.analysis.exploratory and design != record.analysis:
            note = "This analysis was given in place of the one that the study declared."
            given = design.model_copy(update={"notes": (*design.notes, note)}), source
        words = ["repdiag", "analyze", folder.resolve().name, "--analysis", Path(source).name]
        command = "" if isinstance(analysis, Mapping) else shlex.join(words)
        record = record.model_copy(update={"command": command, "courses": None})
    if out.resolve() != folder.resolve():
        require_same_study(out, () if record is None else record.runs)
    if find_runs(folder):
        require_report_folder(out)
        return report_on_runs(folder, out, record, given=given)
    if record is None or record.analysis is None or not (folder / TABLE).exists():
        raise InputError(
            f"{folder} holds no run, at any depth (links are not followed), and no published report. "
            "Give a folder that `train`, `sweep` or `diagnose(...).save` wrote to."
        )
    require_report_folder(out)
    columns = record.columns or _format_1_columns(folder, record)
    design = record.analysis if given is None else _fitted(*given, read_table(folder / TABLE), columns)
    if out.resolve() != folder.resolve():
        write_record(out, record.model_copy(update={"analysis": design}))
        write_file(out / TABLE, read_file(folder / TABLE))
    return _report(out, design, columns, record, record.failures, (), record.courses)


def _fitted(design: Design, source: str, table: pd.DataFrame, columns: Columns) -> Design:
    design = with_outcome(design, columns)
    require_columns(design, table, source)
    return design


def _format_1_columns(folder: Path, record: StudyRecord) -> Columns:
    """Such a study ran built-in tasks, and its table ends with the diagnostics, from `he` on."""
    names = list(read_table(folder / TABLE).columns)
    declared = {item.name: item.higher_is_better for item in DIAGNOSTICS if item.higher_is_better is not None}
    for config in record.configs:
        declared |= config_class(config).HIGHER_IS_BETTER
    return Columns(
        diagnostics=tuple(names[names.index("he") :] if "he" in names else ()), higher_is_better=declared
    )


def report_on_runs(
    folder: Path,
    out: Path,
    record: StudyRecord | None,
    *,
    publish: Path | None = None,
    given: tuple[Design, str] | None = None,
) -> Analysis:
    """Write the table and the report into `out`, and copy all but the HTML to `publish`.

    given: a design to use in place of the study's, and what messages call it.
    """
    found = find_runs(folder)
    arms = dict.fromkeys(found) if record is None else record.runs
    measured, problems = measure_runs(folder, arms, {} if record is None else record.failures)
    if not measured:
        name, reason = next(iter(problems.items()))
        raise InputError(
            f"No run in {folder} is finished and whole. The first of {len(arms)}, {name}: {reason}"
        )
    table = tabulate(measured)
    design = record.analysis if record else None
    if given is not None:
        design = _fitted(*given, table.frame, table.columns)
    if not (out / _README).exists():  # first, so that a repeat after an interruption knows its own files
        write_file(out / _README, SIGNATURE)
    write_table(table.frame, out / TABLE)
    courses = None
    if design is not None:
        design = with_outcome(design, table.columns)
    elif len(measured) in _SIDE_BY_SIDE:
        design = Design.parse({"regression": False, "exploratory": True, "cluster": "run"})
        courses = {run.name: he_by_step(Run(folder / run.name)) for run in measured}
    else:
        design = default_design(read_table(out / TABLE), table.columns)
    notes = list(table.warnings)
    if strangers := [name for name in found if name not in arms]:
        notes.append(
            f"Runs that are not in the study were left out: {len(strangers)}, such as {strangers[0]}."
        )
    title = f"The runs in {folder.resolve().name}"
    analysis = _report(out, design, table.columns, record, problems, notes, courses, title)
    if record is not None:
        # With these filled in, the record and the table give the report without any run.
        standalone = record.model_copy(
            update={"analysis": design, "columns": table.columns, "failures": problems, "courses": courses}
        )
        if out.resolve() != folder.resolve():
            write_record(out, standalone)
        if publish is not None:
            _publish(out, publish, standalone)
    return analysis


def require_report_folder(folder: Path) -> None:
    """Refuse a folder in which the report would replace files that are not an earlier report's."""
    if folder.is_file() or is_run(folder):
        raise InputError(f"{folder} is a {'file' if folder.is_file() else 'run'}. Choose another folder.")
    is_study = read_record(folder) is not None
    if (folder / _README).exists() and SIGNATURE.encode() in read_file(folder / _README):
        return
    figures = [path.name for path in folder.glob("*.png") if FIGURE_FILE.fullmatch(path.name)]
    for name in [_README] if is_study else [_README, TABLE, REPORT, *figures]:
        if (folder / name).exists():
            raise InputError(
                f"{folder / name} is not part of an earlier report, and would be replaced. "
                "Move it, or write the report to another folder."
            )


def require_same_study(folder: Path, runs: Iterable[str]) -> None:
    """Refuse a folder in which a study with none of these runs is published."""
    if (record := read_record(folder)) is not None and record.runs.keys().isdisjoint(runs):
        raise InputError(
            f"{folder} holds the report of another study, {record.title!r}, which would be replaced. "
            "Move it, or write the report to another folder."
        )


def _report(
    out: Path,
    design: Design,
    columns: Columns,
    record: StudyRecord | None,
    problems: Mapping[str, str],
    notes: Sequence[str],
    courses: side_by_side.Courses | None,
    title: str = "",
) -> Analysis:
    """The report sees the runs only through runs.csv, so that file alone gives the same figures later."""
    read_file(out / TABLE)  # refuses a link
    table, earlier = read_table(out / TABLE), _figures(out)
    lines = [f"{name}: {reason}" for name, reason in problems.items()]
    findings = write_study_report(
        out,
        table,
        design,
        columns=columns,
        title=record.title if record else title,
        question=record.question if record else "",
        problems=lines,
        command=record.command if record else "",
        courses=courses,
    )
    _remove(out, earlier - _figures(out))
    if len(lines) > _MOST_NAMED:
        lines[_MOST_NAMED:] = [f"{len(lines) - _MOST_NAMED} more, which the report names."]
    shown = ("outcome", "predictor", "slope", "r2", "r2_added", "r2_partial", "p", "p_holm")
    rows = [{key: getattr(e, key) for key in shown} for e in findings.effects if e.p is not None]
    if courses is not None:
        rows = side_by_side.figures(table, columns, [*columns.outcomes, *columns.diagnostics])
    return Analysis(
        report=out / REPORT,
        summary=findings.to_json() | {"table": str(out / TABLE), "problems": dict(problems)},
        sentences=findings.sentences,
        rows=tuple(rows),
        warnings=warn([*notes, *(f"Left out {line}" for line in lines)]),
    )


def _publish(source: Path, target: Path, record: StudyRecord) -> None:
    earlier, figures = _figures(target), _figures(source)
    write_record(target, record)
    for name in (TABLE, *figures, _README):
        write_file(target / name, read_file(source / name))
    # An HTML report that `analyze` left there would now be out of date.
    _remove(target, (earlier - figures) | {REPORT})


def _figures(folder: Path) -> set[str]:
    """Our figures that the report in `folder` shows. A user may have added others."""
    text = read_file(folder / _README).decode(errors="replace") if (folder / _README).exists() else ""
    return set(filter(FIGURE_FILE.fullmatch, re.findall(r"^!\[.*\]\((.*)\)$", text, re.MULTILINE)))


def _remove(folder: Path, names: set[str]) -> None:
    with writing_to(folder):
        for name in names:
            (folder / name).unlink(missing_ok=True)
