"""Share work with a second process. That is for work which keeps Python busy, so that threads cannot help."""

import contextlib
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from repdiag.core.progress import counted
from repdiag.diagnostics.threads import own_threads

T = TypeVar("T")


def in_two_processes(calls: Sequence[Callable[[], T]], import_meanwhile: Sequence[str] = ()) -> list[T]:
    """Each call's result, from this process or from a fork of it, whichever is free first.

    There is no fork without a core for it, or beside other threads, which could leave it a lock that is held.
    A call that the fork fails at is made again here, so its error is raised as usual.
    """
    has_other_threads = threading.active_count() > 1 or "torch" in sys.modules
    with own_threads(min(len(calls), 2)) as threads:
        # Where SIGCHLD is ignored or handled, something else would reap the fork
        can_wait = sys.platform == "linux" and signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL
        if threads < 2 or has_other_threads or not can_wait:
            return [call() for call in counted(calls)]
        results: dict[int, T] = {}
        first = os.getpid()
        try:
            begun = multiprocessing.get_context("fork").Value("i", 0)
            inlet, outlet = multiprocessing.Pipe(duplex=False)
            second = os.fork()
        except OSError:  # as at a limit on processes, or without shared memory
            return [call() for call in counted(calls)]

        def work(turns: Iterable[object]) -> None:
            for _ in turns:
                with begun.get_lock():
                    number, begun.value = begun.value, begun.value + 1
                if number < len(calls) and first in (os.getpid(), os.getppid()):  # unless it was killed
                    results[number] = calls[number]()

        (outlet if second else inlet).close()
        if not second:
            try:
                work(calls)
                outlet.send(results)
            finally:
                os._exit(0)
        try:
            for module in import_meanwhile:
                importlib.import_module(module)
            work(counted(calls))
            with contextlib.suppress(EOFError, OSError):  # it died before sending, or midway
                results |= inlet.recv()
        finally:
            os.kill(second, signal.SIGKILL)
            os.waitpid(second, 0)
        return [results[number] if number in results else call() for number, call in enumerate(calls)]
