"""Find the runs under a folder, measure the finished ones, and lay them out as runs.csv."""

import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from repdiag import tasks
from repdiag.core.errors import InputError, quietly
from repdiag.core.files import to_json
from repdiag.report.run.findings import headline_warnings
from repdiag.runs.evaluation import Measure
from repdiag.runs.manifest import MANIFEST, SUMMARY, read_manifest
from repdiag.runs.progress import progress_bar
from repdiag.runs.reader import Run
from repdiag.runs.training.cache import cache_folder
from repdiag.runs.training.config import RunConfig
from repdiag.workflows.measure.summary import summarize

TABLE = "runs.csv"


@dataclass(frozen=True)
class Measured:
    """One finished run."""

    name: str
    arm: str | None
    config: Mapping[str, Any]
    outcomes: Mapping[str, Any]
    diagnostics: Mapping[str, Any]
    doubts: Sequence[str] = ()  # the warnings on its headline HE
    measure: Measure | None = None  # how that was measured


@dataclass(frozen=True)
class RunTable:
    """The table, and which of its columns came from where."""

    frame: pd.DataFrame
    config: tuple[str, ...]
    outcomes: tuple[str, ...]
    diagnostics: tuple[str, ...]
    warnings: tuple[str, ...]


def portable_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """`config` without the device and the paths, which describe a machine and not a run."""
    kind = tasks.config_class(config["task"]) if config.get("task") in tasks.TASKS else RunConfig
    return {key: value for key, value in config.items() if key not in kind.CIRCUMSTANCES}


def tabulate(runs: Sequence[Measured]) -> RunTable:
    """One row for each run. Where names clash, a diagnostic keeps its own, and next an outcome."""
    labels = [{"run": run.name} | ({} if run.arm is None else {"arm": run.arm}) for run in runs]
    groups = {
        "diagnostic": [_flatten(run.diagnostics) for run in runs],
        "outcome": [_flatten(run.outcomes) for run in runs],
        "config": [_flatten(portable_config(run.config)) for run in runs],
    }
    warnings = []
    ways = [run.measure.model_dump() if run.measure else {} for run in runs]
    for key in Measure.model_fields:
        if len(values := sorted({way[key] for way in ways if way})) > 1:
            # As a column of the config it becomes one of the default controls.
            for row, way in zip(groups["config"], ways, strict=True):
                row.setdefault(f"he_{key}", way.get(key))
            warnings.append(
                f"The runs' HE was measured with different choices of {key} ({', '.join(values)}), so the "
                f"figures do not compare. The column he_{key} tells them apart: control for it, or filter."
            )
    taken = {key for row in labels for key in row}
    own_names = {key for rows in groups.values() for row in rows for key in row}
    names: dict[str, dict[str, str]] = {kind: {} for kind in groups}
    for kind, rows in groups.items():
        for key in dict.fromkeys(key for row in rows for key in row):
            name = " ".join(key.split())  # as the table's reader will see it
            if not name or name in taken:
                while not name or name in taken | own_names:
                    name = f"{kind}_{name}"
                warnings.append(f"The name {key!r} is used twice, so the {kind} column is called {name!r}.")
            taken.add(name)
            names[kind][key] = name
    if doubtful := [run for run in runs if run.doubts]:
        warnings.append(
            f"HE comes with a warning in {len(doubtful)} of the {len(runs)} runs. "
            f"In {doubtful[0].name}: {doubtful[0].doubts[0]}"
        )
    frame = pd.DataFrame(labels, dtype=object)
    columns = {
        name: pd.Series([row.get(key) for row in groups[kind]], dtype=object)  # integers stay integers
        for kind in reversed(groups)
        for key, name in sorted(names[kind].items(), key=lambda item: item[1] != "seed")
    }
    config, outcomes, diagnostics = (tuple(names[kind].values()) for kind in reversed(groups))
    frame = pd.concat([frame, pd.DataFrame(columns)], axis=1)
    return RunTable(frame, config, outcomes, diagnostics, tuple(warnings))


def _flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested options get dotted names. Lists become JSON text, which no reader takes for a number."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = (
                json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
            )
    return flat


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
