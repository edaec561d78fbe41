"""`analyze`: from a run, a folder of runs or a file of codes to a report."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from repdiag.core.errors import InputError, warn
from repdiag.core.files import read_file
from repdiag.core.plots import bars
from repdiag.core.result import Result
from repdiag.report.document import write_html
from repdiag.report.run.page import run_document
from repdiag.runs.evaluation import Measure, Plan
from repdiag.runs.locks import exclusive
from repdiag.runs.manifest import REPORT, SUMMARY, is_run
from repdiag.runs.reader import Run
from repdiag.runs.writer import write_codes_run
from repdiag.workflows.measure.summary import summarize

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Of a built-in task's many outcomes, those that the terminal shows
_SHORT_OUTCOMES = (
    "heldout_exact",
    "repaired_exact",
    "heldout_relation",
    "seen_exact",
    "seen_relation",
    "judge_heldout_exact",
)


@dataclass(frozen=True, repr=False, eq=False)
class Analysis(Result):
    """report: the HTML file. summary: everything measured, as JSON values.
    sentences: the findings in words. rows: the headline figures, which `to_frame` gives as a table."""

    report: Path
    summary: dict[str, Any]
    sentences: tuple[str, ...]
    rows: tuple[dict[str, Any], ...]
    warnings: tuple[str, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(list(self.rows))

    def _draw(self, ax: "Axes") -> None:
        frame = self.to_frame()
        numbers = frame.select_dtypes("number")
        if not numbers.empty:
            names = [" ~ ".join(row) for row in frame.select_dtypes(exclude="number").astype(str).to_numpy()]
            bars(ax, names, list(numbers.iloc[:, 0]), xlabel=numbers.columns[0])

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, float_format="{:.3g}".format, na_rep="")
        return "\n\n".join(
            ["\n".join(self.sentences), *([table] if self.rows else []), f"Report: {self.report}"]
        )


def analyze(
    path: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    analysis: str | os.PathLike[str] | Mapping[str, Any] | None = None,
) -> Analysis:
    """Measure what is at `path`, and write report.html.

    path: a run or its folder (which gains summary.json); a folder of runs (which gains runs.csv and the
        regression report); or a .npz or .safetensors file of codes (which is first saved as a run).
    out: where to write instead. For a file the default is a folder beside it, named after it.
    analysis: for a folder of runs, what to test: a study's `[analysis]` table, as a TOML file or a mapping.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a run or a path, but is a {type(path).__name__}.")
    source, target = Path(path).expanduser(), None if out is None else Path(out).expanduser()
    if not source.exists():
        raise InputError(f"{source} does not exist. Give a run folder, a folder of runs or a file of codes.")
    if analysis is not None and (source.is_file() or is_run(source)):
        raise InputError(f"analysis is for a folder of runs, and {source} is a single one. Leave it out.")
    if source.is_file():
        return _analyze_run(
            _run_from_file(source, target or source.with_name(f"{source.stem}-analysis")), None
        )
    if is_run(source):
        return _analyze_run(Run(source), target)

    from repdiag.workflows.study.publish import analyze_folder

    return analyze_folder(source, target, analysis)


def _analyze_run(run: Run, out: Path | None) -> Analysis:
    folder = out or run.path
    if folder.resolve() != run.path.resolve():
        _require_free(folder)
    with exclusive(folder):
        summary = summarize(run, full=True, out=folder)
        document = run_document(run, summary)
        write_html(document, folder / REPORT)
    short = {name: summary.outcomes[name] for name in _SHORT_OUTCOMES if name in summary.outcomes}
    figures = (short or summary.outcomes) | summary.diagnostics
    rows = tuple({"measure": name, "value": value} for name, value in figures.items())
    return Analysis(
        folder / REPORT, summary.to_json(), tuple(document.opening), rows, warn(summary.headline_warnings())
    )


def _require_free(folder: Path) -> None:
    """Refuse a folder in which anything but an earlier analysis of some run would be replaced."""
    if is_run(folder):
        raise InputError(
            f"{folder} holds another run, whose report this would replace. Choose another folder."
        )
    if (folder / SUMMARY).exists() and b'"metrics_version"' in read_file(folder / SUMMARY):
        return
    for name in (SUMMARY, REPORT):
        if (folder / name).exists():
            raise InputError(f"{folder / name} would be replaced. Move it, or choose another folder.")


def _run_from_file(file: Path, folder: Path) -> Run:
    from repdiag.runs.codes_file import read_codes_file

    codes = read_codes_file(file)
    plan = Plan(he=Measure(composition="whole", site=codes.sites[-1]))
    return write_codes_run(folder, codes, plan, config={"source": file.name})
