"""Run jobs as a Slurm job array, through submitit.

submitit learns a job's state from `sacct`, which many clusters lack, and its result from a pickle. Here
the state comes from `squeue` and the result from a JSON file that the job writes.
"""

import hashlib
import importlib.util
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from repdiag.core.errors import InputError
from repdiag.core.files import read_file, to_json, write_file, writing_to
from repdiag.core.settings import Settings
from repdiag.runs.executors.jobs import Ended, Job, attempt, thread_variables
from repdiag.runs.interrupts import Interrupted, deferred_signals

_SUBMITTED = "submitted.json"
_ARRAY_SIZE = 1000  # Slurm's default MaxArraySize allows no more
_SECONDS_FOR_FILES = 3.0  # a shared file system may show a job's last file after the job has left the queue
_SECONDS_WITHOUT_ANSWER = 600.0
_FORGOTTEN = "no longer listed"
_OVER = {_FORGOTTEN, "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
_OVER |= {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}

# These values go into a batch script, where a line break would start a command.
Word = Annotated[str, Field(pattern=r"^[-A-Za-z0-9_.,:=+*&|()\[\]@/]+$")]


class Resources(Settings):
    """A study's `[slurm]` table: what each run asks for. It also gets one CPU for each of its threads."""

    minutes: int = Field(60, ge=3)
    """The time limit. Shortly before it, a run saves and goes back into the queue."""
    requeues: int = Field(5, ge=0)
    """A run that has been restarted this often fails when it next reaches the time limit."""
    memory_gb: float | None = Field(None, ge=0.01)
    gpus: int = Field(0, ge=0)
    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None
    gres: Word | None = None
    exclude: Word | None = None
    reservation: Word | None = None


def require_slurm(folder: Path) -> None:
    if importlib.util.find_spec("submitit") is None:
        raise InputError("The slurm executor needs submitit. Install it: pip install submitit")
    for program in ("sbatch", "squeue", "srun"):
        if shutil.which(program) is None:
            raise InputError(
                f"There is no {program} here. Run this on a login node, or use --executor local."
            )
    path = str(folder.resolve())
    if not path.isprintable() or "%" in path or "\\" in path:
        raise InputError(
            f"Slurm cannot write logs under {path!r}: it reads %, \\ and line breaks as instructions. "
            "Choose another folder."
        )


def run_on_slurm(
    jobs: Sequence[Job], folder: Path, resources: Resources, *, workers: int | None, threads: int
) -> Generator[Ended, None, None]:
    """Submit the jobs that are not in the queue already, and wait for all. `folder` gets scripts and logs."""
    if not jobs:
        return
    folder = folder.resolve()
    try:
        ids = _still_queued(folder)
        new = [job for job in jobs if job.name not in ids]
        for start in range(0, len(new), _ARRAY_SIZE):
            with deferred_signals():  # never stop between submitting an array and noting that down
                ids |= _submit(new[start : start + _ARRAY_SIZE], folder, resources, workers, threads)
                write_file(folder / _SUBMITTED, to_json(ids))
        yield from _watch({job.name: ids[job.name] for job in jobs}, folder)
    except (KeyboardInterrupt, GeneratorExit):
        print(
            f"\nThe Slurm jobs go on. To stop them too: scancel --name {queue_name(folder)}", file=sys.stderr
        )
        raise


def queue_name(folder: Path) -> str:
    """What the jobs of `folder` are called in the queue."""
    return "repdiag-" + hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:10]


def _still_queued(folder: Path) -> dict[str, str]:
    """The Slurm id of each job that an earlier command submitted and that has not ended."""
    queued = {number for number, state in _states(folder).items() if state not in _OVER}
    try:
        ids = dict(json.loads(read_file(folder / _SUBMITTED)))
    except (ValueError, TypeError):
        ids = {}
    # Left by a command that was killed while it submitted. Nothing says which runs they are.
    unknown = queued - set(ids.values())
    if unknown:
        _call("scancel", *sorted(unknown))
    # A new job that is given an old id could otherwise find the old job's arguments before its own.
    for path in folder.glob("*.pkl"):
        if not path.name.startswith(tuple(f"{number}_" for number in queued)):
            with writing_to(folder):
                path.unlink(missing_ok=True)
    return {name: number for name, number in ids.items() if number in queued}


def _submit(
    jobs: Sequence[Job], folder: Path, resources: Resources, workers: int | None, threads: int
) -> dict[str, str]:
    import submitit

    executor = submitit.SlurmExecutor(folder)
    passed_on = resources.model_dump(exclude={"minutes", "requeues", "memory_gb", "gpus"}, exclude_none=True)
    executor.update_parameters(
        job_name=queue_name(folder),
        time=resources.minutes,
        signal_delay_s=min(90, 10 * resources.minutes),
        ntasks_per_node=1,
        cpus_per_task=threads,
        mem=f"{math.ceil(resources.memory_gb * 1024)}M" if resources.memory_gb else None,
        gpus_per_node=resources.gpus or None,
        array_parallelism=workers or _ARRAY_SIZE,
        stderr_to_stdout=True,
        wckey=None,
        setup=[f"export {name}={value}" for name, value in thread_variables(threads).items()],
        srun_args=[f"--cpus-per-task={threads}"],  # some versions of srun do not inherit it
        additional_parameters={"requeue": True, **passed_on},
    )
    results = [_result_path(folder, job.name) for job in jobs]
    with writing_to(folder):
        for path in results:
            path.unlink(missing_ok=True)
        try:
            submitted = executor.map_array(_work, jobs, results, [resources.requeues] * len(jobs))
        except RuntimeError as error:
            reason = " ".join(str(error).split())
            raise InputError(
                f"Slurm refused the jobs ({reason}). Check the study's [slurm] table."
            ) from error
    return {job.name: entry.job_id for job, entry in zip(jobs, submitted, strict=True)}


def _watch(ids: dict[str, str], folder: Path) -> Generator[Ended, None, None]:
    """Each job's name and error, if any, as it ends. `ids` has the Slurm id of each job, by name."""
    began = answered = next_question = time.monotonic()
    over: dict[str, tuple[float, str]] = {}  # since when each job has been over, and how it ended
    while ids:
        now = time.monotonic()
        if now >= next_question:
            next_question = now + min(30, 1 + (now - began) / 30)  # the controller serves everyone
            try:
                states, answered = _states(folder), now
            except InputError:
                if now - answered > _SECONDS_WITHOUT_ANSWER:
                    raise
            else:
                for name, number in ids.items():
                    state = states.get(number, _FORGOTTEN)
                    if state in _OVER:
                        over.setdefault(name, (now, state))
                    else:
                        over.pop(name, None)  # it may have been requeued
        present = set(folder.glob("*.result.json"))
        for name, number in list(ids.items()):
            if _result_path(folder, name) in present:
                del ids[name]
                yield name, json.loads(read_file(_result_path(folder, name)))["error"]
            elif name in over and answered - over[name][0] > _SECONDS_FOR_FILES:
                del ids[name]
                log = f"{folder.name}/{number}_0_log.out"
                yield name, f"Its Slurm job ended early ({over[name][1]}). See {log}."
        time.sleep(0.5 if ids else 0)


def _work(job: Job, result: Path, requeues: int) -> None:
    """The body of a Slurm job.

    Pre-emption arrives as SIGTERM, and the warning of the time limit as submitit's signal. After either,
    the job saves and goes back into the queue.
    """
    import submitit

    warned: list[int] = []

    def time_is_short(number: int, _frame: object) -> None:
        warned.append(number)
        signal.raise_signal(signal.SIGTERM)

    environment = submitit.JobEnvironment()
    signal.signal(getattr(signal, f"SIG{environment.USR_SIG}"), time_is_short)
    try:
        error = attempt(job)
    except Interrupted as stop:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if not warned:
            _requeue_if_preempted(environment.job_id)
            sys.exit(128 + stop.number)
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) < requeues:
            _call("scontrol", "requeue", environment.job_id)
            sys.exit(128 + stop.number)
        error = "It reached the time limit. Raise minutes or requeues under [slurm], and repeat the command."
    write_file(result, to_json({"error": error}))


def _requeue_if_preempted(number: str) -> None:
    """Slurm requeues a job only at the end of its partition's GraceTime. One that exits sooner has failed."""
    try:
        row = _call("squeue", "--noheader", f"--jobs={number}", "--Format=State,PreemptTime").split()
        if row[:1] == ["RUNNING"] and row[-1] not in ("N/A", "None"):
            _call("scontrol", "requeue", number)  # which also frees the node early
    except InputError as error:
        print(f"repdiag: {error} Waiting for Slurm to end or requeue this job.", file=sys.stderr)
        while True:
            signal.pause()


def _states(folder: Path) -> dict[str, str]:
    """The state of each of the folder's jobs that Slurm still lists, by its id."""
    flags = ("--me", "--all", "--array", "--noheader", "--states=all", "--format=%i %T")
    listing = _call("squeue", *flags, f"--name={queue_name(folder)}")
    return {words[0]: words[1] for words in map(str.split, listing.splitlines()) if len(words) == 2}


def _call(*command: str) -> str:
    # A user's SQUEUE_PARTITION or the like would hide jobs, which would then look killed.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    done = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise InputError(f"{command[0]} failed ({reason}). Repeat the command when Slurm answers.")
    return done.stdout


def _result_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.result.json"
