"""Find the runs under a folder, and measure the finished ones."""

import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError, collecting
from repdiag.core.files import to_json
from repdiag.core.progress import progress_bar
from repdiag.runs.evaluation import Plan
from repdiag.runs.manifest import MANIFEST, SUMMARY, read_manifest
from repdiag.runs.reader import Run
from repdiag.runs.summary import Summary
from repdiag.workflows.measure.engine import Engine, from_stored
from repdiag.workflows.measure.summary import chosen_steps, summarize
from repdiag.workflows.study.folders import without_paths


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
    return sorted(names, key=_numbers_in_order)


def _numbers_in_order(name: str) -> list[Any]:
    """A sort key that puts seed=2 before seed=10."""
    pieces: list[Any] = re.split(r"(\d+)", name)
    pieces[1::2] = map(int, pieces[1::2])
    return pieces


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
                config = run.config | (run.manifest.order.options if run.manifest.order else {})
                original = first_with_content.setdefault(to_json([config, run.manifest.files]), name)
                if original != name:
                    raise InputError(f"It is a copy of {original}.")
                measured.append(Measured(name, arm, config, run.plan, summary))
                options = run.manifest.order.options if run.manifest.order else config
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
        if os.access(run.path, os.W_OK):
            summary = summarize(run, full=False, all_sites=all_sites)
        else:  # a colleague's runs, say
            with tempfile.TemporaryDirectory() as scratch:
                summary = summarize(run, full=False, all_sites=all_sites, out=Path(scratch))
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
            he = engine.take(run.plan.at(headline.composition, site), step, ["he"])[0]
            curves.setdefault(site, []).append((step, he.value))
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
