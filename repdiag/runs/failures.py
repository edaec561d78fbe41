"""A run that an error ends says so in its run.json."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from repdiag.core.errors import InputError, TrainingError
from repdiag.runs.executors.jobs import OUT_OF_MEMORY
from repdiag.runs.manifest import read_manifest
from repdiag.runs.writer import RunWriter


@contextlib.contextmanager
def marking_failure(folder: Path) -> Iterator[None]:
    """If the block raises an error, mark the unfinished run in the held `folder` as failed."""
    try:
        with explaining_memory_errors():
            yield
    except Exception as error:
        with contextlib.suppress(InputError):  # there may be no run yet, or no room on the disk
            manifest = read_manifest(folder)
            if manifest.status != "complete":
                RunWriter(folder, manifest).update(status="failed", error=str(error) or type(error).__name__)
        raise


@contextlib.contextmanager
def explaining_memory_errors() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error)):
            raise TrainingError(
                "The device ran out of memory. Repeat the command with a lower batch size, or use a smaller "
                "model in a new folder."
            ) from error
        raise
