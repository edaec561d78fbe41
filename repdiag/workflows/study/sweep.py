"""Run a study: train and measure each of its runs, then report on them all."""

import contextlib
import shlex
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

from repdiag.core.errors import InputError, require_choice
from repdiag.runs.executors.jobs import Ended, Job
from repdiag.runs.executors.local import run_locally, visible_gpus
from repdiag.runs.executors.slurm import require_slurm, run_on_slurm
from repdiag.runs.locks import exclusive
from repdiag.runs.manifest import is_run, read_manifest
from repdiag.runs.progress import progress_bar, showing_progress
from repdiag.runs.reader import Run
from repdiag.runs.training.devices import resolve_device
from repdiag.runs.writer import require_same_config
from repdiag.workflows.analyze import Analysis
from repdiag.workflows.measure.summary import current_summary
from repdiag.workflows.study import publish
from repdiag.workflows.study.spec import PlannedRun, Study, StudyRecord, read_study, write_record
from repdiag.workflows.study.table import portable_config, without_paths
from repdiag.workflows.sweeping import complete_run
from repdiag.workflows.train import run_name

EXECUTORS = ("local", "slurm")


@dataclass(frozen=True)
class SweepPlan:
    """A checked study, and where its runs go."""

    path: Path
    study: Study
    folder: Path
    runs: dict[str, PlannedRun]

    def status(self, name: str) -> str:
        """How far a run has got: new, unfinished, failed, damaged, trained or done."""
        path = self.folder / name
        if not is_run(path):
            return "new"
        try:
            manifest = read_manifest(path)
        except InputError:
            return "damaged"
        require_same_config(path, manifest.config, self.runs[name].config.identity())
        if manifest.status == "complete":
            with contextlib.suppress(InputError):
                if current_summary(Run(path)) is not None:
                    return "done"
            return "trained"
        return "failed" if manifest.status == "failed" else "unfinished"


def sweep(
    study: str | Path,
    *,
    out: str | Path | None = None,
    report: str | Path | None = None,
    workers: int | None = None,
    executor: str = "local",
    progress: bool = True,
) -> Analysis:
    """Run a study file, or resume it, and report on its runs. A run that fails does not stop the others.

    out: the folder for the runs and the report; by default runs/<the file's name>.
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
        jobs = [_job(plan, name) for name in plan.runs if plan.status(name) != "done"]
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
                bar.update()
        return publish.report_on_runs(plan.folder, plan.folder, record, publish=published)


def plan_sweep(study: str | Path, out: str | Path | None) -> SweepPlan:
    path = Path(study).expanduser()
    content, runs = read_study(path)
    folder = Path("runs") / path.stem if out is None else Path(out).expanduser()
    return SweepPlan(path, content, folder, {run_name(run.config): run for run in runs})


def _job(plan: SweepPlan, name: str) -> Job:
    config = plan.runs[name].config.model_dump(mode="json")
    arguments = {"config": config, "folder": str(plan.folder.absolute() / name)}
    return Job(name, f"{complete_run.__module__}:{complete_run.__name__}", arguments)


def _execute(
    plan: SweepPlan, jobs: Sequence[Job], executor: str, workers: int | None
) -> Generator[Ended, None, None]:
    threads = plan.study.threads
    if executor == "slurm":
        return run_on_slurm(jobs, plan.folder / "slurm", plan.study.slurm, workers=workers, threads=threads)
    devices = {resolve_device(name).type for name in {plan.runs[job.name].config.device for job in jobs}}
    return run_locally(
        jobs, workers=workers, threads=threads, gpus=visible_gpus() if "cuda" in devices else ()
    )


def _record(plan: SweepPlan, published: Path | None) -> StudyRecord:
    words = ["repdiag", "sweep", _shown(plan.path)]
    if published is not None:
        words += ["--report", _shown(published)]
    configs = [
        ({} if run.arm is None else {"arm": run.arm}) | portable_config(run.config.model_dump(mode="json"))
        for run in plan.runs.values()
        if run.config.seed == plan.study.seeds[0]
    ]
    return StudyRecord(
        title=plan.study.title or plan.path.stem,
        question=plan.study.question,
        command=shlex.join(words),
        analysis=plan.study.analysis,
        seeds=plan.study.seeds,
        configs=tuple({key: value for key, value in config.items() if key != "seed"} for config in configs),
        runs={name: run.arm for name, run in plan.runs.items()},
    )


def _shown(path: Path) -> str:
    """`path` from the working folder if it is inside that, or else its name alone."""
    whole, here = path.resolve(), Path.cwd().resolve()
    return whole.relative_to(here).as_posix() if whole.is_relative_to(here) else whole.name
