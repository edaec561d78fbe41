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
from repdiag.core.errors import InputError, collecting
from repdiag.core.files import to_json
from repdiag.core.progress import progress_bar
from repdiag.runs.evaluation import Evaluation, Measure, Plan
from repdiag.runs.manifest import MANIFEST, SUMMARY, read_manifest
from repdiag.runs.reader import Run
from repdiag.runs.summary import Summary
from repdiag.runs.training.cache_folder import cache_folder
from repdiag.runs.training.config import RunConfig
from repdiag.stats.study.design import Columns
from repdiag.workflows.measure.engine import Engine
from repdiag.workflows.measure.summary import summarize
from repdiag.workflows.study.function import is_function

TABLE = "runs.csv"


@dataclass(frozen=True)
class Measured:
    """One finished run."""

    name: str
    arm: str | None
    config: Mapping[str, Any]
    plan: Plan
    summary: Summary


@dataclass(frozen=True)
class RunTable:
    frame: pd.DataFrame
    columns: Columns
    warnings: tuple[str, ...]


class _Function(RunConfig):
    """What is known beforehand of a user's function: nothing."""

    CIRCUMSTANCES, PRIMARY, HIGHER_IS_BETTER = (), (), {}


def config_class(config: Mapping[str, Any]) -> type[RunConfig]:
    if is_function(config.get("task")):
        return _Function
    return tasks.config_class(config["task"]) if config.get("task") in tasks.TASKS else RunConfig


def portable_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """`config` without the device and the paths, which describe a machine and not a run."""
    return {key: value for key, value in config.items() if key not in config_class(config).CIRCUMSTANCES}


def tabulate(runs: Sequence[Measured]) -> RunTable:
    """One row for each run. Where names clash, a diagnostic keeps its own, and next an outcome."""
    labels = [{"run": run.name} | ({} if run.arm is None else {"arm": run.arm}) for run in runs]
    groups: dict[str, list[dict[str, Any]]] = {
        "site": [dict(run.summary.by_site) for run in runs],
        "diagnostic": [dict(run.summary.diagnostics) for run in runs],
        "outcome": [dict(run.summary.outcomes) for run in runs],
        "config": [flatten(portable_config(run.config)) for run in runs],
    }
    warnings = []
    for key in Measure.model_fields:
        choices = [getattr(run.plan.he, key) for run in runs]
        if len(values := sorted(set(choices))) > 1:
            # As a column of the config it becomes one of the default controls.
            for row, choice in zip(groups["config"], choices, strict=True):
                row.setdefault(f"he_{key}", choice)
            warnings.append(
                f"The runs' HE was measured with different choices of {key} ({', '.join(values)}), so the "
                f"figures do not compare. The column he_{key} tells them apart: control for it, or filter."
            )
    taken = {key for row in labels for key in row}
    own_names = {key for rows in groups.values() for row in rows for key in row}
    names: dict[str, dict[str, str]] = {kind: {} for kind in groups}
    for kind, rows in groups.items():
        for key in dict.fromkeys(key for row in rows for key in row):
            name = key.strip()  # as the table's reader will see it
            if not name or name in taken:
                while not name or name in taken | own_names:
                    name = f"{kind}_{name}"
                warnings.append(f"The name {key!r} is used twice, so the {kind} column is called {name!r}.")
            taken.add(name)
            names[kind][key] = name
    if warned := {run.name: found[0] for run in runs if (found := run.summary.headline_warnings())}:
        warnings.append(
            f"HE comes with a warning in {len(warned)} of the {len(runs)} runs. In {{}}: {{}}".format(
                *next(iter(warned.items()))
            )
        )
    warnings += _seed_ignored(runs)
    frame = pd.DataFrame(labels, dtype=object)
    columns = {
        name: pd.Series([row.get(key) for row in groups[kind]], dtype=object)  # integers stay integers
        for kind in reversed(groups)
        for key, name in sorted(names[kind].items(), key=lambda item: item[1] != "seed")
    }
    frame = pd.concat([frame, pd.DataFrame(columns)], axis=1)
    return RunTable(frame, _roles(runs, names), tuple(warnings))


def _seed_ignored(runs: Sequence[Measured]) -> list[str]:
    firsts: dict[str, Measured] = {}
    for run in (run for run in runs if is_function(run.config.get("task"))):
        if (first := firsts.setdefault(run.summary.source, run)).config.get("seed") != run.config.get("seed"):
            return [
                f"{first.name} and {run.name} have different seeds, but the very same codes and outcomes. "
                "Such runs are no separate evidence. Make the function use its config's seed."
            ]
    return []


def _roles(runs: Sequence[Measured], names: Mapping[str, Mapping[str, str]]) -> Columns:
    """names: for each kind of figure, the column that each got."""
    outcomes, directions, primary = names["outcome"], set(), []
    for run in runs:
        task = config_class(run.config)
        primary += [outcomes[key] for key in run.plan.primary or task.PRIMARY if key in outcomes]
        for kinds, declared in (
            (("outcome", "diagnostic"), task.HIGHER_IS_BETTER | run.plan.higher_is_better),
            (("diagnostic", "site"), run.summary.higher_is_better),
        ):
            column = {**names[kinds[1]], **names[kinds[0]]}
            directions |= {(column[key], better) for key, better in declared.items() if key in column}
    return Columns(
        config=tuple(names["config"].values()),
        outcomes=tuple(outcomes.values()),
        primary=tuple(dict.fromkeys(primary)),
        diagnostics=tuple(names["diagnostic"].values()),
        by_site=tuple(names["site"].values()),
        # Where runs disagree, nothing has been declared.
        higher_is_better={name: up for name, up in sorted(directions) if (name, not up) not in directions},
    )


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested options get dotted names. Lists become JSON text, which no reader takes for a number."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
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
                config = run.config | (run.manifest.order.options if run.manifest.order else {})
                content = to_json([config, run.manifest.files])
                if originals.setdefault(content, name) != name:
                    raise InputError(f"It is a copy of {originals[content]}.")
                measured.append(Measured(name, arm, config, run.plan, summary))
            except InputError as error:
                problems[name] = without_paths(str(error), folder)
            bar.update()
    return measured, problems


def headline_summary(run: Run) -> Summary:
    with collecting():  # each run's are kept in its summary.json
        if os.access(run.path, os.W_OK):
            return summarize(run, full=False)
        with tempfile.TemporaryDirectory() as scratch:  # a colleague's runs, say
            return summarize(run, full=False, out=Path(scratch))


def he_by_step(run: Run) -> dict[str, list[tuple[int, float | None]]]:
    """HE of the headline composition, at each site and recorded step."""
    main = run.plan.he
    course: dict[str, list[tuple[int, float | None]]] = {}
    for step in run.steps:
        engine = Engine(lambda _, step: run.codes(step), main, Evaluation({}))  # one step's codes at a time
        for site in engine.codes(main.composition, step).sites:
            record, *_ = engine.take(run.plan.at(main.composition, site), step, ["he"])  # then its floor
            course.setdefault(site, []).append((step, record.value))
    return course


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
