"""Run a study: train and measure each of its runs, then report on them all."""

import contextlib
import os
import shlex
import shutil
import sys
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError, require_choice, warn
from repdiag.core.progress import progress_bar, showing_progress
from repdiag.runs.executors.jobs import Ended, Job
from repdiag.runs.executors.local import run_locally
from repdiag.runs.executors.slurm import require_slurm, run_on_slurm
from repdiag.runs.locks import exclusive
from repdiag.runs.manifest import read_manifest
from repdiag.stats.study.defaults import with_outcome
from repdiag.stats.table.columns import count, listing
from repdiag.workflows.analysis import Analysis
from repdiag.workflows.study import folders, publish
from repdiag.workflows.study.collect import measure_runs, without_paths
from repdiag.workflows.study.fingerprint import fingerprint, text_hash
from repdiag.workflows.study.function import PICKLES, FunctionConfig, send
from repdiag.workflows.study.names import check_columns
from repdiag.workflows.study.plan import SweepPlan, plan_sweep
from repdiag.workflows.study.record import StudyRecord, write_record
from repdiag.workflows.study.table import tabulate
from repdiag.workflows.sweeping import complete_run

EXECUTORS = ("local", "slurm")


def sweep(
    study: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    report: str | Path | None = None,
    workers: int | None = None,
    executor: str = "local",
    progress: bool = True,
    keep_runs: bool = False,
) -> Analysis:
    """Run a study, or resume it, and report on its runs. A run that fails does not stop the others.

    Args:
        study: A TOML file, or a mapping with the same keys. Its `task` is a built-in one, "my_module:train",
            or in a mapping the function itself. That is called as train(config, out), and saves a run there.
        out: The folder for the runs and the report. By default runs/<the file's name, or a mapping's title>.
        report: A folder in which to publish the report and its table, without the runs.
        workers: How many runs train at once. By default the file's `workers`.
        executor: "local" for processes on this machine, or "slurm" for a job array.
        progress: Whether to show progress bars.
        keep_runs: Go on with the runs in `out` although your function has been edited since it made them.

    Returns:
        An `Analysis`. Its `summary["problems"]` says why any run is missing from runs.csv.

    Example:
        >>> import repdiag
        >>> study = {"task": "scan", "seeds": range(8), "grid": {"he_reg": [0, 0.1]}, "sites": "headline"}
        >>> repdiag.sweep(study, out="runs/regularizer").sentences  # doctest: +SKIP
    """
    require_choice("executor", executor, EXECUTORS)
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise InputError(f"workers must be a whole number, 1 or more, not {workers!r}.")
    plan = plan_sweep(study, out)
    published = None if report is None else Path(report).expanduser()
    _require_folders(plan, published)
    if executor == "slurm":
        require_slurm(plan.folder)
    with exclusive(plan.folder), showing_progress(progress):
        fingerprints = _fingerprints(plan)
        if not keep_runs:
            _require_same_code(plan, fingerprints)
        record = _record(plan, published)
        _complete_runs(plan, record, fingerprints, executor, workers or plan.study.workers)
        return publish.report_on_runs(plan.folder, plan.folder, record, publish=published)


def _require_folders(plan: SweepPlan, published: Path | None) -> None:
    folders.require_report_folder(plan.folder)
    if published is not None:
        if published.resolve() == plan.folder.resolve():
            raise InputError(f"{published} is the folder for the runs. Publish the report in another.")
        folders.require_report_folder(published)
        folders.require_same_study(published, plan.runs)


def _complete_runs(
    plan: SweepPlan, record: StudyRecord, fingerprints: Mapping[str, str], executor: str, workers: int | None
) -> None:
    """Train and measure the runs that are not done, and note those that fail in `record`."""
    is_done = {name: plan.status(name) == "done" for name in plan.runs}
    done = [name for name in plan.runs if is_done[name]]
    # A misspelt name in the analysis should stop the study at its first finished run, and not at its last.
    names_checked = bool(done) and _check_names(plan, done[0])
    jobs = _jobs(plan, [name for name in plan.runs if not is_done[name]], fingerprints)
    ended = _execute(plan, jobs, executor, workers)
    write_record(plan.folder, record)
    with progress_bar("training", len(plan.runs), len(done), "run") as bar, contextlib.closing(ended):
        for name, error in ended:
            if error is None:
                names_checked = names_checked or _check_names(plan, name)
            else:
                record.failures[name] = without_paths(error, plan.folder)
                write_record(plan.folder, record)
                bar.set_postfix(failed=len(record.failures), refresh=False)
            bar.update()
    shutil.rmtree(plan.folder / PICKLES, ignore_errors=True)


def _check_names(plan: SweepPlan, name: str) -> bool:
    """Hold the analysis against one finished run. False if that run cannot be read."""
    if plan.study.analysis is None:
        return True
    with showing_progress(False):
        measured, _ = measure_runs(plan.folder, {name: plan.runs[name].arm}, {}, plan.all_sites)
    if measured:
        table = tabulate(measured)
        design = with_outcome(plan.study.analysis, table.columns)
        absent = check_columns(design, list(table.frame.columns), plan.configs, plan.source)
        if absent:
            warn([f"The analysis names {listing(map(repr, absent))}, which {name} does not record."])
    return bool(measured)


def _module_path(plan: SweepPlan) -> list[str]:
    """Where a user's function is looked for. A Slurm job would not otherwise inherit any of it."""
    beside_study = [plan.path.parent] if plan.path else []  # first, as a script's folder is
    return [os.path.abspath(folder) for folder in [*beside_study, Path.cwd(), *map(Path, sys.path)]]


def _fingerprints(plan: SweepPlan) -> dict[str, str]:
    """For each run of a user's function, the fingerprint of today's code."""
    of_function: dict[int | str, str] = {}
    of_run = {}
    for name, run in plan.runs.items():
        if isinstance(run.config, FunctionConfig):
            function = run.config.function or run.config.task
            key = function if isinstance(function, str) else id(function)
            if key not in of_function:
                of_function[key] = fingerprint(function, _module_path(plan))
            of_run[name] = of_function[key]
    return of_run


def _require_same_code(plan: SweepPlan, fingerprints: Mapping[str, str]) -> None:
    """Refuse runs that other code began. Nothing shows whether an edit changes what a function computes."""
    stale = []
    for name, current in fingerprints.items():
        if plan.status(name) in ("unfinished", "trained", "done"):
            order = read_manifest(plan.folder / name).order
            function = getattr(plan.runs[name].config, "function", None)
            if order and order.source not in (None, current, function and text_hash(function)):
                stale.append(order.options["task"])
    if stale:
        raise InputError(
            f"{stale[0]}, or code that it uses, has been edited since it made {count(len(stale), 'run')} in "
            f"{plan.folder}. To train them again, choose another folder. If the edit changes none of their "
            "results, pass keep_runs=True, or --keep-runs."
        )


def _jobs(plan: SweepPlan, names: Sequence[str], fingerprints: Mapping[str, str]) -> list[Job]:
    """A call of `complete_run` for each of these runs."""
    module_path = _module_path(plan)
    sent: dict[int, str] = {}  # each function is pickled once
    jobs = []
    for name in names:
        config = plan.runs[name].config
        arguments: dict[str, Any] = {"folder": str(plan.folder.absolute() / name)}
        if not plan.all_sites:
            arguments["all_sites"] = False
        if isinstance(config, FunctionConfig):
            arguments["config"] = config.identity() | config.options
            arguments["function"] = {"path": module_path, "source": fingerprints[name]}
            if config.function is not None:
                if id(config.function) not in sent:
                    sent[id(config.function)] = send(config.function, plan.folder)
                arguments["function"]["pickle"] = sent[id(config.function)]
        else:
            arguments["config"] = plan.runs[name].options()
        jobs.append(Job(name, f"{complete_run.__module__}:{complete_run.__name__}", arguments))
    return jobs


def _execute(
    plan: SweepPlan, jobs: Sequence[Job], executor: str, workers: int | None
) -> Generator[Ended, None, None]:
    """Each job's name, and its error if any, as it ends. Nothing starts until the first is asked for."""
    threads = plan.study.threads
    if executor == "slurm":
        return run_on_slurm(jobs, plan.folder / "slurm", plan.study.slurm, workers=workers, threads=threads)
    # A user's function picks its own device, among those that its worker sees.
    configs = [plan.runs[job.name].config for job in jobs]
    asked = [getattr(config, "device", None) for config in configs]
    if set(asked) <= {"cpu"}:
        return run_locally(jobs, workers=workers, threads=threads)
    from repdiag.runs.executors.gpus import place_workers  # the workers would wait seconds for its torch

    bf16 = any(getattr(config, "bf16", False) for config in configs)
    auto, gpus = place_workers(set(asked), workers=workers, threads=threads, bf16=bf16)
    placed = []
    for job, device in zip(jobs, asked, strict=True):
        if (
            device == "auto"
        ):  # settled here, so that a study's runs do not end up on different kinds of device
            job = replace(
                job, arguments=job.arguments | {"config": job.arguments["config"] | {"device": auto}}
            )
        placed.append(job)
    return run_locally(placed, workers=workers, threads=threads, gpus=gpus)


def _record(plan: SweepPlan, published: Path | None) -> StudyRecord:
    words = [] if plan.path is None else ["repdiag", "sweep", _shown(plan.path)]
    if words and published is not None:
        words += ["--report", _shown(published)]
    return StudyRecord(
        title=plan.study.title or (plan.path.stem if plan.path else plan.folder.resolve().name),
        question=plan.study.question,
        command=shlex.join(words),
        analysis=plan.study.analysis,
        seeds=plan.study.seeds,
        configs=tuple(plan.configs),
        sites=plan.study.sites,
        runs={name: run.arm for name, run in plan.runs.items()},
    )


def _shown(path: Path) -> str:
    """`path` from the working folder if it is inside that, or else its name alone."""
    whole, here = path.resolve(), Path.cwd().resolve()
    return whole.relative_to(here).as_posix() if whole.is_relative_to(here) else whole.name
