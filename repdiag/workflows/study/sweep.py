"""Run a study: train and measure each of its runs, then report on them all.

What only the report needs takes seconds to import, so that waits until the workers have started.
"""

import contextlib
import os
import shlex
import shutil
import sys
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repdiag.core.errors import InputError, require_choice, require_count
from repdiag.core.progress import progress_bar, showing_progress
from repdiag.runs.executors.jobs import Ended, Job
from repdiag.runs.executors.local import run_locally
from repdiag.runs.executors.slurm import require_slurm, run_on_slurm
from repdiag.runs.locks import exclusive
from repdiag.runs.manifest import read_manifest
from repdiag.workflows.study import folders
from repdiag.workflows.study.fingerprint import fingerprint, text_hash
from repdiag.workflows.study.folders import StudyRecord, write_record
from repdiag.workflows.study.function import PICKLES, FunctionConfig, send
from repdiag.workflows.study.plan import SweepPlan, plan_sweep

if TYPE_CHECKING:
    from repdiag.workflows.analysis import Analysis

EXECUTORS = ("local", "slurm")
# A sweep locks this subfolder throughout, and its own folder only to write, so `analyze` can run meanwhile.
_SWEEPING = ".sweep"


def sweep(
    study: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    report: str | Path | None = None,
    workers: int | None = None,
    executor: str = "local",
    progress: bool = True,
    keep_runs: bool = False,
) -> "Analysis":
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
    if workers is not None:
        require_count(workers, "workers")
    plan = plan_sweep(study, out)
    published = None if report is None else Path(report).expanduser()
    folders.require_report_folder(plan.folder)
    if published is not None:
        if published.resolve() == plan.folder.resolve():
            raise InputError(f"{published} is the folder for the runs. Publish the report in another.")
        folders.require_report_folder(published)
        folders.require_same_study(published, plan.runs)
    if executor == "slurm":
        require_slurm(plan.folder)

    with exclusive(plan.folder / _SWEEPING), showing_progress(progress):
        record = _record(plan, published)
        with exclusive(plan.folder):
            jobs = _jobs(plan, keep_runs)
            ended = _execute(plan, jobs, executor, int(workers or 0) or plan.study.workers)
            write_record(plan.folder, record)
        _await_runs(plan, record, jobs, ended)

        from repdiag.workflows.study import publish

        with exclusive(plan.folder, wait=True):
            table, record, notes = publish.read_runs(plan.folder, record)
            publish.write_runs(plan.folder, table)
            analysis = publish.write_report(plan.folder, record, notes)
            if published is not None:
                folders.copy_report(plan.folder, published, record)
        return analysis


def _jobs(plan: SweepPlan, keep_runs: bool) -> list[Job]:
    """A call of `complete_run` for each run that is not done."""
    # A Slurm job would not inherit any of this. The study's folder comes first, as a script's does.
    beside_study = [plan.path.parent] if plan.path else []
    module_path = [os.path.abspath(folder) for folder in [*beside_study, Path.cwd(), *map(Path, sys.path)]]
    functions: dict[int | str, dict[str, Any]] = {}  # what a worker needs of each, which is made once
    jobs, stale = [], []
    for name, run in plan.runs.items():
        config, status = run.config, plan.status(name)
        arguments: dict[str, Any] = {"config": run.options(), "folder": str(plan.folder.absolute() / name)}
        arguments["all_sites"] = plan.all_sites
        if isinstance(config, FunctionConfig):
            key = config.task if config.function is None else id(config.function)
            if key not in functions:
                source = fingerprint(config.function or config.task, module_path)
                functions[key] = {"path": module_path, "source": source}
            if config.function is not None and status != "done" and "pickle" not in functions[key]:
                functions[key]["pickle"] = send(config, plan.folder)
            arguments |= {"config": run.options() | config.options, "function": functions[key]}
            if status in ("unfinished", "trained", "done"):
                order = read_manifest(plan.folder / name).order
                same_code = (None, functions[key]["source"], config.function and text_hash(config.function))
                if order and order.source not in same_code:
                    stale.append(config.task)
        if status != "done":
            jobs.append(Job(name, "repdiag.workflows.sweeping:complete_run", arguments))
    if stale and not keep_runs:  # nothing shows whether an edit changes what a function computes
        raise InputError(
            f"{stale[0]}, or code that it uses, has been edited since it made {len(stale)} "
            f"run{'s' * (len(stale) > 1)} in {plan.folder}. To train them again, choose another folder. "
            "If the edit changes none of their results, pass keep_runs=True, or --keep-runs."
        )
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
    gpus: list[str] = []
    if not set(asked) <= {"cpu"}:
        from repdiag.runs.executors.gpus import place_workers  # which imports torch

        bf16 = any(getattr(config, "bf16", False) for config in configs)
        auto, gpus = place_workers(set(asked), workers=workers, threads=threads, bf16=bf16)
        for job, device in zip(jobs, asked, strict=True):
            if device == "auto":  # settled here, so that all runs get the same kind of device
                job.arguments["config"]["device"] = auto
    report = "repdiag.workflows.study.publish"
    return run_locally(jobs, workers=workers, threads=threads, gpus=gpus, import_meanwhile=[report])


def _await_runs(
    plan: SweepPlan, record: StudyRecord, jobs: Sequence[Job], ended: Generator[Ended, None, None]
) -> None:
    """Wait for the jobs to end, and note those that fail in `record`."""
    to_do = {job.name for job in jobs}
    done = [name for name in plan.runs if name not in to_do]
    # A misspelt name in the analysis should stop the study at its first finished run, and not at its last.
    names_checked = bool(done) and _check_names(plan, done[0])
    with progress_bar("training", len(plan.runs), len(done), "run") as bar, contextlib.closing(ended):
        for name, error in ended:
            if error is None:
                names_checked = names_checked or _check_names(plan, name)
            else:
                record.failures[name] = folders.without_paths(error, plan.folder)
                with exclusive(plan.folder, wait=True):
                    write_record(plan.folder, record)
                bar.set_postfix(failed=len(record.failures), refresh=False)
            bar.update()
    shutil.rmtree(plan.folder / PICKLES, ignore_errors=True)


def _check_names(plan: SweepPlan, name: str) -> bool:
    """Hold the analysis against one finished run. False if that run cannot be read."""
    if plan.study.analysis is None:
        return True
    from repdiag.workflows.study.names import check_against_run

    return check_against_run(plan.study.analysis, plan, name)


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
