"""Run jobs in long-lived processes on this machine.

The workers are plain subprocesses. Those of `multiprocessing` would import the caller's script again, and
its pools break as a whole when one process dies.
"""

import collections
import contextlib
import dataclasses
import importlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Generator, Sequence

from repdiag.runs.executors.jobs import OUT_OF_MEMORY, Ended, Job, thread_variables

MOST_DEFAULT_WORKERS = 16  # each holds its own copy of torch and of the data
_SECONDS_TO_SAVE = 60
_CAN_SEND_SIGTERM = sys.platform != "win32"  # there terminate() kills at once


def start_module(module: str, variables: dict[str, str]) -> "subprocess.Popen[str]":
    """Run a module in another process, which imports what this one does, with pipes to and from it."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | variables | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        # Ctrl-C reaches it once, through us; a second signal would keep it from saving.
        process_group=0,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same on Windows
    )


class _Worker:
    """One process. Its replies go to `events`, followed by None when it has ended."""

    def __init__(self, variables: dict[str, str], events: "queue.SimpleQueue[tuple[_Worker, str | None]]"):
        self.variables = variables
        self.job: Job | None = None
        self.crowded = False  # whether its job began on a GPU that others were using
        self.process = start_module(f"{__package__}.worker", variables)

        def relay() -> None:
            with self.process.stdout or contextlib.nullcontext(()) as replies:
                for line in replies:
                    events.put((self, line))
            events.put((self, None))

        threading.Thread(target=relay, daemon=True).start()

    def give(self, job: Job) -> None:
        self.job = job
        with contextlib.suppress(OSError):  # it has died, and `relay` will say so
            print(json.dumps(dataclasses.asdict(job)), file=self.process.stdin, flush=True)

    def ask_to_stop(self) -> None:
        if _CAN_SEND_SIGTERM:
            self.process.terminate()
            return
        with contextlib.suppress(OSError):  # at an empty line, it raises that signal itself
            print(file=self.process.stdin, flush=True)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            if self.process.stdin is not None:
                self.process.stdin.close()


def run_locally(
    jobs: Sequence[Job],
    *,
    workers: int | None,
    threads: int,
    gpus: Sequence[str] = (),
    import_meanwhile: Sequence[str] = (),
) -> Generator[Ended, None, None]:
    """Start the jobs in order. When the generator is closed or interrupted, the running ones save and stop.

    workers: by default one for each entry of `gpus`, or else as many as the cores allow.
    gpus: may name a GPU several times. If a job then runs out of memory there, and `workers` was not given,
        that GPU goes on with one worker fewer and the job is tried again.
    import_meanwhile: modules that this process imports once the workers have their first jobs.
    """
    waiting = collections.deque(jobs)
    events: queue.SimpleQueue[tuple[_Worker, str | None]] = queue.SimpleQueue()
    busy: list[_Worker] = []

    def sharing(variables: dict[str, str]) -> int:
        return sum(worker.variables == variables for worker in busy)

    def give(worker: _Worker) -> None:
        worker.crowded = bool(gpus) and not workers and sharing(worker.variables) > 1
        worker.give(waiting.popleft())

    try:
        for index in range(min(workers or len(gpus) or workers_for_cores(threads), len(jobs))):
            gpu = {"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {}
            busy.append(_Worker(thread_variables(threads) | gpu, events))
        for worker in busy:
            give(worker)
        for module in import_meanwhile:
            importlib.import_module(module)
        while busy:
            worker, reply = events.get()
            if worker not in busy or worker.job is None:
                continue
            name = worker.job.name
            if reply is None:
                error, is_reusable = _death(worker.process.wait()), False
            else:
                error, is_reusable = json.loads(reply)
            is_retried = worker.crowded and OUT_OF_MEMORY.search(error or "")
            if is_retried:
                waiting.appendleft(worker.job)
            if is_reusable and waiting:
                give(worker)
            else:
                worker.close()
                busy.remove(worker)
                if waiting and not (is_retried and sharing(worker.variables)):
                    busy.append(_Worker(worker.variables, events))
                    give(busy[-1])
            if not is_retried:
                yield name, error
    finally:
        _stop(busy)


def workers_for_cores(threads: int) -> int:
    from joblib import cpu_count  # unlike os.cpu_count, it knows of affinity and a container's quota

    return max(1, min(cpu_count() // threads, MOST_DEFAULT_WORKERS))


def _stop(workers: Sequence[_Worker]) -> None:
    try:
        for worker in workers:
            worker.ask_to_stop()
        for worker in workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.process.wait(_SECONDS_TO_SAVE)
    finally:  # also after a second Ctrl-C
        for worker in workers:
            worker.close()


def _death(status: int) -> str:
    if status >= 0:
        return f"Its process ended with status {status}."
    hint = " If memory ran out, use fewer workers." if -status == signal.SIGKILL else ""
    return f"Its process was killed by signal {-status}.{hint}"
