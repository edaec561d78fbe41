"""From a folder of runs to runs.csv, and from runs.csv to the report."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from repdiag.core.errors import InputError, warn
from repdiag.core.files import read_file, write_file, writing_to
from repdiag.report.document import SIGNATURE
from repdiag.report.study import FIGURE_FILE, default_design, write_study_report
from repdiag.runs.manifest import REPORT, is_run
from repdiag.stats.study.design import Columns, Design
from repdiag.stats.table.reader import read_table, write_table
from repdiag.workflows.analyze import Analysis
from repdiag.workflows.measure.table import DIAGNOSTICS
from repdiag.workflows.study.spec import StudyRecord, read_record, write_record
from repdiag.workflows.study.table import TABLE, config_class, find_runs, measure_runs, tabulate

_README = "README.md"
_MOST_NAMED = 10  # on the terminal; the report names every one


def analyze_folder(folder: Path, out: Path | None) -> Analysis:
    """Report on the runs under `folder` or, if it is a published report without runs, on its runs.csv."""
    out = folder if out is None else out
    record = read_record(folder)
    if out.resolve() != folder.resolve():
        require_same_study(out, () if record is None else record.runs)
    if find_runs(folder):
        require_report_folder(out)
        return report_on_runs(folder, out, record)
    if record is None or record.analysis is None or not (folder / TABLE).exists():
        raise InputError(
            f"{folder} holds no run, at any depth (links are not followed), and no published report. "
            "Give a folder that `train`, `sweep` or `diagnose(...).save` wrote to."
        )
    require_report_folder(out)
    if out.resolve() != folder.resolve():
        write_record(out, record)
        write_file(out / TABLE, read_file(folder / TABLE))
    columns = record.columns or _format_1_columns(folder, record)
    return _report(out, record.analysis, columns, record, record.failures, ())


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
    folder: Path, out: Path, record: StudyRecord | None, *, publish: Path | None = None
) -> Analysis:
    """Write the table and the report into `out`, and copy all but the HTML to `publish`."""
    found = find_runs(folder)
    arms = dict.fromkeys(found) if record is None else record.runs
    measured, problems = measure_runs(folder, arms, {} if record is None else record.failures)
    if not measured:
        name, reason = next(iter(problems.items()))
        raise InputError(
            f"No run in {folder} is finished and whole. The first of {len(arms)}, {name}: {reason}"
        )
    table = tabulate(measured)
    if not (out / _README).exists():  # first, so that a repeat after an interruption knows its own files
        write_file(out / _README, SIGNATURE)
    write_table(table.frame, out / TABLE)
    design = (record and record.analysis) or default_design(read_table(out / TABLE), table.columns)
    notes = list(table.warnings)
    if strangers := [name for name in found if name not in arms]:
        notes.append(
            f"Runs that are not in the study were left out: {len(strangers)}, such as {strangers[0]}."
        )
    analysis = _report(
        out, design, table.columns, record, problems, notes, title=f"The runs in {folder.resolve().name}"
    )
    if record is not None:
        # With these filled in, the record and the table give the report without any run.
        standalone = record.model_copy(
            update={"analysis": design, "columns": table.columns, "failures": problems}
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
    )
    _remove(out, earlier - _figures(out))
    if len(lines) > _MOST_NAMED:
        lines[_MOST_NAMED:] = [f"{len(lines) - _MOST_NAMED} more, which the report names."]
    shown = ("outcome", "predictor", "slope", "r2", "r2_added", "r2_partial", "p", "p_holm")
    rows = [{key: getattr(effect, key) for key in shown} for effect in findings.effects]
    return Analysis(
        report=out / REPORT,
        summary=findings.to_json() | {"table": str(out / TABLE), "problems": dict(problems)},
        sentences=findings.sentences,
        rows=tuple(row for row in rows if row["p"] is not None),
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
