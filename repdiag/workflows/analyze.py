"""`analyze`: from a run, a folder of runs or a file of codes to a report.

A run's report.html ends in a stamp, by which `analyze` knows that it need not make it again. The stamp holds
what `analyze` said, and a checksum of that, of the page, and of all that the page was made from. What
measures and draws is imported only when it is needed, so a report that is current comes back at once.
"""

import base64
import functools
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError, warn
from repdiag.core.files import read_file, write_file
from repdiag.core.version import __version__
from repdiag.report.terminal import Brief
from repdiag.runs.locks import exclusive
from repdiag.runs.manifest import REPORT, SUMMARY, is_run
from repdiag.runs.reader import Run
from repdiag.workflows.analysis import Analysis

EXPLORER = "explorer.html"  # a report links to a file of this name beside it
_START, _END = b"\n<!-- repdiag ", b" -->\n"  # of the stamp


def analyze(
    path: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    analysis: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    all_steps: bool = False,
    export: str | os.PathLike[str] | None = None,
) -> Analysis:
    """Measure what is at `path`, and write report.html. A run's report that is current is left as it is.

    Args:
        path: A run or its folder, which gains summary.json; a folder of runs, which gains runs.csv and the
            regression report; or a .npz or .safetensors file of codes, which is first saved as a run.
        out: Where to write instead. For a file the default is a folder beside it, named after it.
        analysis: For a folder of runs, what to test: a study's `[analysis]` table, as a file or a mapping.
        all_steps: Measure HE at every recorded step. By default, a run with over 25 is measured at 25: the
            first, the last, and others evenly spaced among them.
        export: A folder in which to write each figure as a vector PDF, and each table as CSV and as LaTeX.

    Returns:
        An `Analysis`, with the report's path, its opening sentences and every figure.

    Example:
        >>> import tempfile, numpy as np, repdiag
        >>> left, right, noise = np.random.default_rng(0).normal(size=(3, 200, 4))
        >>> codes = repdiag.Codes([left, right], left + right + noise, "rows")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     analysis = repdiag.analyze(repdiag.diagnose(codes).save(folder))
        >>> analysis.report.name, analysis.summary["diagnostics"]["he"] < 0.5
        ('report.html', True)
    """
    source = _as_path(path, "path")
    target = None if out is None else _as_path(out, "out")
    exports = None if export is None else _as_path(export, "export")
    if not source.exists():
        raise InputError(f"{source} does not exist. Give a run folder, a folder of runs or a file of codes.")
    if analysis is not None and (source.is_file() or is_run(source)):
        raise InputError(f"analysis is for a folder of runs, and {source} is a single one. Leave it out.")
    if exports is not None and exports.is_file():
        raise InputError(f"{exports} is a file. Give a folder for the exported figures and tables.")
    if source.is_file():
        run = _run_from_file(source, target or source.with_name(f"{source.stem}-analysis"))
        return _analyze_run(run, run.path, all_steps, exports)
    if is_run(source):
        return _analyze_run(Run(source), target or source, all_steps, exports)

    from repdiag.workflows.study.publish import analyze_folder

    return analyze_folder(source, target, analysis, all_steps=all_steps, export=exports)


def _analyze_run(run: Run, out: Path, all_steps: bool, export: Path | None) -> Analysis:
    if out.resolve() != run.path.resolve():
        _require_free(out)
    with exclusive(out):
        explorer = EXPLORER if (out / EXPLORER).is_file() else None
        origin = [
            _this_package(),
            run.path.resolve().name,
            run.manifest.model_dump_json(),
            all_steps,
            explorer,
        ]
        said = None if export else _read_stamp(run, out, origin)
        if said is None:
            from repdiag.workflows.run_report import make_report

            page, said = make_report(run, out, export, all_steps=all_steps, explorer=explorer)
            content = page.encode() + _START + base64.b64encode(json.dumps(said).encode())
            write_file(out / REPORT, content + _checksum(content, out, origin))
        summary = json.loads(read_file(out / SUMMARY))
    figures = summary["outcomes"] | summary["diagnostics"]
    rows = tuple({"measure": name, "value": value} for name, value in figures.items())
    sentences, warnings = tuple(said["sentences"]), warn(said["warnings"])
    return Analysis(out / REPORT, summary, sentences, rows, warnings, Brief(**said["brief"]))


def _read_stamp(run: Run, out: Path, origin: object) -> dict[str, Any] | None:
    """What was said with the report in `out`. None unless it is whole, and would come out the same now."""
    try:
        content, space, checksum = read_file(out / REPORT).removesuffix(_END).rpartition(b" ")
        if space + checksum + _END != _checksum(content, out, origin):
            return None
        said = json.loads(base64.b64decode(content.rpartition(_START)[2]))
        run.verify(said["steps"])
    except InputError:  # making it again will name the damaged file, or mend it
        return None
    return said


def _checksum(content: bytes, out: Path, origin: object) -> bytes:
    digest = hashlib.sha256(content + repr([__version__, origin]).encode() + read_file(out / SUMMARY))
    return b" " + digest.hexdigest().encode() + _END


@functools.cache
def _this_package() -> str:
    """A hash of repdiag's files. It is taken once, since a process keeps its code when they are replaced."""
    package = Path(__file__).parents[1]
    files = sorted([*package.rglob("*.py"), *package.glob("report/templates/*")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _as_path(value: object, argument: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{argument} must be a path, but is a {type(value).__name__}.")
    return Path(value).expanduser()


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
    from repdiag.runs.evaluation import Evaluation, Measure, Plan
    from repdiag.runs.writer import write_codes_run
    from repdiag.workflows.measure.engine import Engine
    from repdiag.workflows.measure.evaluation import evaluate_answers

    codes = read_codes_file(file)
    plan = Plan(he=Measure(composition="whole", site=codes.sites[-1]))
    engine = Engine(lambda *_: codes, plan)

    def evaluate() -> tuple[Evaluation, list[dict[str, Any]]]:
        return evaluate_answers(engine, 1, engine.first("estimate", 1).result), []

    return write_codes_run(folder, codes, plan, config={"source": file.name}, derived=evaluate)
