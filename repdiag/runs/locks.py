"""Keep two commands from working on the same files at once."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from repdiag.core.errors import InputError
from repdiag.core.files import TEMPORARY, writing_to

LOCK = ".lock"


@contextlib.contextmanager
def exclusive(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Hold `folder`, creating it if need be. The operating system frees the lock if its holder dies."""
    if (folder / LOCK).is_symlink():
        raise InputError(f"{folder / LOCK} is a link, which repdiag does not follow. Delete it.")
    lock = FileLock(folder / LOCK)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if not wait:
                raise InputError(
                    f"Another repdiag command is using {folder}. Wait for it or choose another folder."
                ) from None
            if sys.stderr.isatty():
                print(f"Waiting for another command to finish with {folder}", file=sys.stderr)
            lock.acquire()
        for leftover in folder.glob(f".*{TEMPORARY}"):  # from a writer that was killed
            leftover.unlink()
    try:
        yield
    finally:
        lock.release()
