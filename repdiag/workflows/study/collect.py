"""From a folder of runs to runs.csv: find them, measure the finished ones, and give each a row."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from repdiag.core.errors import InputError, collecting
from repdiag.core.files import to_json
from repdiag.core.progress import progress_bar
from repdiag.runs.codes_file import in_natural_order
from repdiag.runs.evaluation import Measure, Plan
from repdiag.runs.manifest import MANIFEST, SUMMARY, read_manifest
from repdiag.runs.reader import Run
from repdiag.runs.summary import Summary
from repdiag.stats.study.design import Columns
from repdiag.workflows.measure.engine import Engine, from_stored
from repdiag.workflows.measure.summary import chosen_steps, summarize
from repdiag.workflows.study.folders import without_paths
from repdiag.workflows.study.spec import config_class, settings_of

REPEATS = "same_run_as"  # the column that marks the runs of a training which ignores its seed

Cells = dict[str, Any]  # some of one run's figures or settings, by their own names
Names = dict[str, dict[str, str]]  # for each kind of cell, the column that each of its names got


@dataclass(frozen=True)
class Measured:
    """One finished run."""

    name: str
    arm: str | None
    config: Mapping[str, Any]
    plan: Plan
    summary: Summary
    repeats: str | None = None  # the run that it is the very same as, although their seeds differ


def find_runs(folder: Path) -> list[str]:
    """The runs at any depth, as paths relative to `folder`. Links and hidden folders are not entered."""
    names = []
    for place, children, files in os.walk(folder):
        if MANIFEST in files:
            names.append(Path(place).relative_to(folder).as_posix())
            children.clear()
        else:
            children[:] = [child for child in children if not child.startswith(".")]
    return sorted(names, key=in_natural_order)


def measure_runs(
    folder: Path, arms: Mapping[str, str | None], failures: Mapping[str, str], all_sites: bool = True
) -> tuple[list[Measured], dict[str, str]]:
    """The runs that can be measured, and for each of the others the reason.

    Args:
        arms: The runs' folders, relative to `folder`, each with its arm.
        failures: What a sweep saw go wrong. It knows more than the folder of a run that was killed can say.
        all_sites: Whether to measure every site, or the headline alone.
    """
    measured, problems = [], {}
    first_with_content: dict[str, str] = {}
    by_settings: dict[str, dict[str, str]] = {}  # for the runs that differ by seed alone, each one's results
    with progress_bar("reading", len(arms), unit="run") as bar:
        for name, arm in arms.items():
            try:
                run = _open(folder / name, failures.get(name))
                summary = headline_summary(run, all_sites)
                options = run.manifest.order.options if run.manifest.order else run.config
                config = run.config | options
                original = first_with_content.setdefault(to_json([config, run.manifest.files]), name)
                if original != name:
                    raise InputError(f"It is a copy of {original}.")
                measured.append(Measured(name, arm, config, run.plan, summary))
                if "seed" in options:
                    codes = [run.manifest.files[snapshot.file] for snapshot in run.manifest.snapshots]
                    results = by_settings.setdefault(to_json(options | {"seed": None}), {})
                    results[name] = to_json([codes, summary.outcomes])
            except InputError as error:
                problems[name] = without_paths(str(error), folder)
            bar.update()

    originals: dict[str, str] = {}
    for results in by_settings.values():
        if len(set(results.values())) == 1:  # two seeds may tie by chance, but not all
            first, *repeats = results
            originals |= dict.fromkeys(repeats, first)
    return [replace(run, repeats=originals.get(run.name)) for run in measured], problems


def headline_summary(run: Run, all_sites: bool = True) -> Summary:
    """The run's figures for runs.csv, from its summary.json if that will do."""
    with collecting():  # each run's warnings are kept in its summary.json
        summary = summarize(run, full=False, all_sites=all_sites)
    # A run that was analyzed by itself has more figures, but a study's runs should have the same columns.
    return summary if all_sites else replace(summary, by_site={})


def he_by_step(run: Run, all_sites: bool, all_steps: bool) -> dict[str, list[tuple[int, float | None]]]:
    """HE of the headline composition over training: (step, HE) pairs for each site."""
    headline = run.plan.he
    engine = Engine(lambda _, step: run.codes(step), run.plan, taken=from_stored(run.measured()))
    curves: dict[str, list[tuple[int, float | None]]] = {}
    for step in chosen_steps(run, all_steps):
        sites = engine.codes(headline.composition, step).sites if all_sites else [headline.site]
        for site in sites:
            curves.setdefault(site, []).append((step, engine.first("he", step, site).value))
    return curves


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


def tabulate(runs: Sequence[Measured]) -> tuple[pd.DataFrame, Columns, list[str]]:
    """A row for each run; what each column is; and warnings."""
    labels = [{"run": run.name} if run.arm is None else {"run": run.name, "arm": run.arm} for run in runs]
    cells: dict[str, list[Cells]] = {  # where names clash, the earlier kind keeps its own
        "site": [run.summary.by_site for run in runs],
        "diagnostic": [run.summary.diagnostics for run in runs],
        "outcome": [run.summary.outcomes for run in runs],
        "config": [settings_of(run.config) for run in runs],
    }
    warnings = _mark_unlike_headlines(runs, cells["config"])
    names, clashes = _name_columns(cells, taken={REPEATS, *(key for row in labels for key in row)})
    warnings += clashes + _doubts(runs)

    columns = {}
    for kind in ("config", "outcome", "diagnostic", "site"):
        for key in sorted(names[kind], key=lambda key: names[kind][key] != "seed"):  # the seed comes first
            values = [row.get(key) for row in cells[kind]]
            columns[names[kind][key]] = pd.Series(values, dtype=object)  # integers stay integers
    if any(run.repeats for run in runs):
        columns[REPEATS] = pd.Series([run.repeats for run in runs], dtype=object)
    frame = pd.concat([pd.DataFrame(labels, dtype=object), pd.DataFrame(columns)], axis=1)
    return frame, _roles(runs, names), warnings


def _mark_unlike_headlines(runs: Sequence[Measured], settings: list[Cells]) -> list[str]:
    """Where the runs' HE was measured in different ways, add that to their `settings`, and warn.

    As a setting it becomes one of the default controls.
    """
    warnings = []
    for key in Measure.model_fields:
        choices = [getattr(run.plan.he, key) for run in runs]
        distinct = sorted(set(choices))
        if len(distinct) > 1:
            for row, choice in zip(settings, choices, strict=True):
                row.setdefault(f"he_{key}", choice)
            warnings.append(
                f"The runs' HE was measured with different choices of {key} ({', '.join(distinct)}), so the "
                f"figures do not compare. The column he_{key} tells them apart: control for it, or filter."
            )
    return warnings


def _name_columns(cells: Mapping[str, list[Cells]], taken: set[str]) -> tuple[Names, list[str]]:
    """A column for each name of each kind, and a warning for each that had to take its kind as a prefix."""
    own_names = {key for rows in cells.values() for row in rows for key in row}
    names: Names = {kind: {} for kind in cells}
    warnings = []
    for kind, rows in cells.items():
        for key in dict.fromkeys(key for row in rows for key in row):
            name = key.strip()  # as the table's reader will see it
            if not name or name in taken:
                while not name or name in taken | own_names:
                    name = f"{kind}_{name}"
                warnings.append(f"The name {key!r} is used twice, so the {kind} column is called {name!r}.")
            taken.add(name)
            names[kind][key] = name
    return names, warnings


def _doubts(runs: Sequence[Measured]) -> list[str]:
    """Warnings on the runs' own figures."""
    warnings = []
    doubted = [run for run in runs if run.summary.headline_warnings()]
    if doubted:
        example = f"In {doubted[0].name}: {doubted[0].summary.headline_warnings()[0]}"
        warnings.append(f"HE comes with a warning in {len(doubted)} of the {len(runs)} runs. {example}")
    earlier = []
    for run in runs:
        names = [finding["name"] for finding in run.summary.findings]
        if "earlier_estimates" in names and run.config.get("task") != "relational":
            earlier.append(run.name)
    if earlier:
        warnings.append(
            f"An earlier version of repdiag wrote {len(earlier)} of the {len(runs)} runs, such as "
            f"{earlier[0]}. Their adapted_estimate, and their forecast if the parts are labels, are often "
            "far too high."
        )
    return warnings


def _roles(runs: Sequence[Measured], names: Names) -> Columns:
    """What each column is, with what the runs and their tasks declare of it."""
    outcomes = names["outcome"]
    of_task, of_summary = names["diagnostic"] | outcomes, names["site"] | names["diagnostic"]
    primary = []
    directions = set()
    for run in runs:
        task = config_class(run.config)
        primary += [outcomes[key] for key in run.plan.primary or task.PRIMARY if key in outcomes]
        for column_of, declared in (
            (of_task, task.HIGHER_IS_BETTER | run.plan.higher_is_better),
            (of_summary, run.summary.higher_is_better),
        ):
            directions |= {(column_of[key], higher) for key, higher in declared.items() if key in column_of}
    # Where runs disagree, nothing has been declared.
    agreed = {name: higher for name, higher in sorted(directions) if (name, not higher) not in directions}
    return Columns(
        config=tuple(names["config"].values()),
        outcomes=tuple(outcomes.values()),
        primary=tuple(dict.fromkeys(primary)),
        diagnostics=tuple(names["diagnostic"].values()),
        by_site=tuple(names["site"].values()),
        higher_is_better=agreed,
    )
