"""Find the runs under a folder, and measure the finished ones."""

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError, quietly
from repdiag.core.files import to_json
from repdiag.report.run.findings import headline_warnings
from repdiag.runs.cache import cache_folder
from repdiag.runs.manifest import MANIFEST, SUMMARY, read_manifest
from repdiag.runs.progress import progress_bar
from repdiag.runs.reader import Run
from repdiag.workflows.run_table import Measured
from repdiag.workflows.summarizing import summarize

# A path from the root, up to the name of its last part
_FOLDERS = re.compile(r"(?<![^\s'\"(=])(?:[A-Za-z]:)?[/\\](?:[^\s/\\'\"]+[/\\])+")


def find_runs(folder: Path) -> list[str]:
    """The runs at any depth, as paths relative to `folder`. Links and hidden folders are not entered."""
    found = []
    for place, children, files in os.walk(folder):
        if MANIFEST in files:
            found.append(Path(place).relative_to(folder).as_posix())
        children[:] = [] if MANIFEST in files else [name for name in children if not name.startswith(".")]
    return sorted(
        found, key=lambda name: [int(p) if i % 2 else p for i, p in enumerate(re.split(r"(\d+)", name))]
    )


def measure_runs(
    folder: Path, arms: Mapping[str, str | None], failures: Mapping[str, str]
) -> tuple[list[Measured], dict[str, str]]:
    """The runs named in `arms` that can be measured, and for each of the others the reason.

    failures: what a sweep saw go wrong. It knows more than the folder of a run that was killed can say.
    """
    measured, problems = [], {}
    originals: dict[str, str] = {}
    with progress_bar("reading", len(arms), unit="run") as bar:
        for name, arm in arms.items():
            try:
                run = _open(folder / name, failures.get(name))
                summary = headline_summary(run)
                content = to_json([run.config, run.manifest.files])
                if originals.setdefault(content, name) != name:
                    raise InputError(f"It is a copy of {originals[content]}.")
                figures = summary["outcomes"], summary["diagnostics"]
                doubts = headline_warnings(summary)
                measured.append(Measured(name, arm, run.config, *figures, doubts, run.plan.he))
            except InputError as error:
                problems[name] = without_paths(str(error), folder)
            bar.update()
    return measured, problems


def headline_summary(run: Run) -> dict[str, Any]:
    with quietly():  # each run's are kept in its summary.json
        if os.access(run.path, os.W_OK):
            return summarize(run, full=False)
        with tempfile.TemporaryDirectory() as scratch:  # a colleague's runs, say
            return summarize(run, full=False, out=Path(scratch))


def without_paths(message: str, folder: Path) -> str:
    """`message` as it may be published: with no word of where anything is on this machine."""
    for known in (folder.resolve(), folder.absolute(), folder, cache_folder(), Path.cwd(), Path.home()):
        if known.name:
            message = re.sub(r"(?<![^\s'\"(=])" + re.escape(f"{known}{os.sep}"), "", message)
    return _FOLDERS.sub("", message)


def _open(path: Path, failure: str | None) -> Run:
    if path.is_symlink():
        raise InputError("It is a link, which repdiag does not follow.")
    if failure is not None and not (path / SUMMARY).exists():
        raise InputError(failure)
    if not (path / MANIFEST).exists():
        raise InputError("It has not been started.")
    manifest = read_manifest(path)
    if manifest.status != "complete":
        raise InputError(manifest.error or "It is unfinished. Repeat its command to resume it.")
    return Run(path)
