"""Run a study: train and measure each of its runs, then report on them all."""

import contextlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError, require_choice, warn
from repdiag.core.progress import progress_bar, showing_progress
from repdiag.runs.executors.jobs import Ended, Job
from repdiag.runs.executors.local import run_locally
from repdiag.runs.executors.slurm import require_slurm, run_on_slurm
from repdiag.runs.locks import exclusive
from repdiag.runs.manifest import is_run, read_manifest
from repdiag.runs.reader import Run
from repdiag.runs.training.names import run_name
from repdiag.runs.writer import require_same_config
from repdiag.stats.study.defaults import with_outcome
from repdiag.stats.table.columns import count, listing
from repdiag.workflows.analyze import Analysis
from repdiag.workflows.measure.summary import current_summary
from repdiag.workflows.study import publish
from repdiag.workflows.study.function import PICKLES, FunctionConfig, send, source_hash
from repdiag.workflows.study.names import check_before_training, check_columns
from repdiag.workflows.study.spec import PlannedRun, Study, StudyRecord, read_study, write_record
from repdiag.workflows.study.table import measure_runs, portable_config, tabulate, without_paths
from repdiag.workflows.sweeping import complete_run

EXECUTORS = ("local", "slurm")


@dataclass(frozen=True)
class SweepPlan:
    """A checked study, and where its runs go."""

    path: Path | None  # of its file
    study: Study
    folder: Path
    runs: dict[str, PlannedRun]

    @property
    def source(self) -> str:
        return str(self.path or "study")

    @property
    def configs(self) -> list[dict[str, Any]]:
        """Each config once: with its arm, and without the seed or what describes this machine."""
        firsts = [run for run in self.runs.values() if run.config.seed == self.study.seeds[0]]
        return [
            ({} if run.arm is None else {"arm": run.arm})
            | {key: value for key, value in portable_config(run.options()).items() if key != "seed"}
            for run in firsts
        ]

    def status(self, name: str) -> str:
        """How far a run has got: new, unfinished, failed, damaged, trained or done."""
        path = self.folder / name
        if not is_run(path):
            return "new"
        try:
            manifest = read_manifest(path)
        except InputError:
            return "damaged"
        saved = manifest.config if manifest.order is None else manifest.order.options
        require_same_config(path, saved, self.runs[name].config.identity())
        if manifest.status == "complete":
            with contextlib.suppress(InputError):
                if current_summary(Run(path)) is not None:
                    return "done"
            return "trained"
        return "failed" if manifest.status == "failed" else "unfinished"


def sweep(
    study: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    report: str | Path | None = None,
    workers: int | None = None,
    executor: str = "local",
    progress: bool = True,
) -> Analysis:
    """Run a study, or resume it, and report on its runs. A run that fails does not stop the others.

    study: a TOML file, or a mapping with the same keys. Its `task` is a built-in one, "my_module:train", or
        in a mapping the function itself. That is called as train(config, out), and saves a run in `out`.
    out: the folder for the runs and the report; by default runs/<the file's name, or a mapping's title>.
    report: a folder in which to publish the report and its table, without the runs.
    workers: how many runs train at once; by default the file's `workers`.
    executor: "local" for processes on this machine, or "slurm" for a job array.
    """
    require_choice("executor", executor, EXECUTORS)
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise InputError(f"workers must be a whole number, 1 or more, not {workers!r}.")
    plan = plan_sweep(study, out)
    published = None if report is None else Path(report).expanduser()
    publish.require_report_folder(plan.folder)
    if published is not None:
        if published.resolve() == plan.folder.resolve():
            raise InputError(f"{published} is the folder for the runs. Publish the report in another.")
        publish.require_report_folder(published)
        publish.require_same_study(published, plan.runs)
    if executor == "slurm":
        require_slurm(plan.folder)
    with exclusive(plan.folder), showing_progress(progress):
        done = dict.fromkeys(name for name in plan.runs if plan.status(name) == "done")
        _warn_of_edits(plan, list(done))
        checked = bool(done) and _check_names(plan, next(iter(done)))
        jobs = _jobs(plan, [name for name in plan.runs if name not in done])
        ended = _execute(plan, jobs, executor, workers or plan.study.workers)
        record = _record(plan, published)
        write_record(plan.folder, record)
        total = len(plan.runs)
        with progress_bar("training", total, total - len(jobs), "run") as bar, contextlib.closing(ended):
            for name, error in ended:
                if error is not None:
                    record.failures[name] = without_paths(error, plan.folder)
                    write_record(plan.folder, record)
                    bar.set_postfix(failed=len(record.failures), refresh=False)
                else:
                    checked = checked or _check_names(plan, name)
                bar.update()
        shutil.rmtree(plan.folder / PICKLES, ignore_errors=True)
        return publish.report_on_runs(plan.folder, plan.folder, record, publish=published)


def plan_sweep(study: str | Path | Mapping[str, Any], out: str | Path | None) -> SweepPlan:
    content, runs = read_study(study)
    path = None if isinstance(study, Mapping) else Path(study).expanduser()
    stem = path.stem if path else re.sub(r"\W+", "-", content.title).strip("-")[:80] or "study"
    folder = Path("runs") / stem if out is None else Path(out).expanduser()
    named: dict[str, PlannedRun] = {}
    for run in runs:
        config = run.config
        name = config.run_name() if isinstance(config, FunctionConfig) else run_name(config, folder)
        if named.setdefault(name, run) is not run:
            raise InputError(
                f"Two of the study's configs would share {folder / name}. If an earlier version of repdiag "
                "trained that run, move it out of the folder. If not, put them in separate studies."
            )
    plan = SweepPlan(path, content, folder, named)
    if content.analysis is not None:
        check_before_training(content.analysis, plan.configs, plan.source)
    return plan


def _check_names(plan: SweepPlan, name: str) -> bool:
    """Hold the analysis against one finished run. False if that run cannot be read."""
    if plan.study.analysis is None:
        return True
    with showing_progress(False):
        measured, _ = measure_runs(plan.folder, {name: plan.runs[name].arm}, {})
    if measured:
        table = tabulate(measured)
        design = with_outcome(plan.study.analysis, table.columns)
        if absent := check_columns(design, list(table.frame.columns), plan.configs, plan.source):
            warn([f"The analysis names {listing(map(repr, absent))}, which {name} does not record."])
    return bool(measured)


def _warn_of_edits(plan: SweepPlan, done: Sequence[str]) -> None:
    """In a notebook it is easy to edit the function, run the cell again, and take old runs for new."""
    stale = []
    for name in done:
        config = plan.runs[name].config
        if isinstance(config, FunctionConfig) and config.function is not None:
            order = read_manifest(plan.folder / name).order
            if order and order.source and source_hash(config.function) not in (None, order.source):
                stale.append(config.task)
    if stale:
        warn(
            [
                f"{stale[0]} has been edited since it made {count(len(stale), 'finished run')} in "
                f"{plan.folder}. Those are kept. To train them again, choose another folder."
            ]
        )


def _jobs(plan: SweepPlan, names: Sequence[str]) -> list[Job]:
    # The study's folder comes first, as a script's does. A Slurm job would not otherwise inherit any of it.
    folders: list[str | Path] = [*([plan.path.parent] if plan.path else []), Path.cwd(), *sys.path]
    search = {"path": [os.path.abspath(folder) for folder in folders]}
    sent: dict[int, dict[str, Any]] = {id(None): {}}
    jobs = []
    for name in names:
        config = plan.runs[name].config
        arguments = {"config": plan.runs[name].options(), "folder": str(plan.folder.absolute() / name)}
        if isinstance(config, FunctionConfig):
            if config.function is not None and id(config.function) not in sent:
                sent[id(config.function)] = send(config.function, plan.folder)
            arguments["config"] = config.identity() | config.options
            arguments["function"] = search | sent[id(config.function)]
        jobs.append(Job(name, f"{complete_run.__module__}:{complete_run.__name__}", arguments))
    return jobs


def _execute(
    plan: SweepPlan, jobs: Sequence[Job], executor: str, workers: int | None
) -> Generator[Ended, None, None]:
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
    placed = [  # settled here, so that a study's runs do not end up on different kinds of device
        replace(job, arguments=job.arguments | {"config": job.arguments["config"] | {"device": auto}})
        if device == "auto"
        else job
        for job, device in zip(jobs, asked, strict=True)
    ]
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
        runs={name: run.arm for name, run in plan.runs.items()},
    )


def _shown(path: Path) -> str:
    """`path` from the working folder if it is inside that, or else its name alone."""
    whole, here = path.resolve(), Path.cwd().resolve()
    return whole.relative_to(here).as_posix() if whole.is_relative_to(here) else whole.name
