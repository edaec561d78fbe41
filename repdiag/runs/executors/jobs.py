"""A unit of work, as plain data that can cross to another process or machine."""

import pkgutil
import re
import signal
import sys
import traceback
import warnings
from dataclasses import dataclass
from typing import Any

from repdiag.core.errors import InputError, TrainingError
from repdiag.runs.interrupts import interrupt

Ended = tuple[str, str | None]  # a job's name, and why it failed
OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|STATUS_ALLOC_FAILED")


@dataclass(frozen=True)
class Job:
    """A call that can be repeated safely: after an interruption it goes on from what it saved."""

    name: str  # unique, and fit to be a file's name
    function: str  # as "package.module:function"
    arguments: dict[str, Any]  # JSON values


def attempt(job: Job) -> str | None:
    """Do the job in this process. Return why it failed, or None. SIGTERM raises Interrupted."""

    def show(message: object, *_where: object, **_more: object) -> None:
        print(f"repdiag: warning: {job.name}: {message}", file=sys.stderr)

    warnings.showwarning = show  # many jobs share one terminal, so each warning says whose it is
    signal.signal(signal.SIGTERM, interrupt)
    try:
        pkgutil.resolve_name(job.function)(**job.arguments)
    except (InputError, TrainingError) as error:
        return str(error)
    except Exception as error:
        traceback.print_exc()  # nobody foresaw this one, so show where it came from
        return cause(error)
    return None


def cause(error: BaseException) -> str:
    """An error in one line."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line:.300}".removesuffix(": ")


def thread_variables(threads: int) -> dict[str, str]:
    """The environment that holds torch and every BLAS to this many threads."""
    libraries = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
    return dict.fromkeys(libraries, str(threads))
