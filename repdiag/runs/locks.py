"""Keep two commands from working on the same files at once.

The lock is `flock`, which the operating system frees if its holder dies. Some cluster file systems have none.
There it is a lease: a file that its holder keeps renewing, and that another command takes once that stops.
"""

import contextlib
import errno
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from repdiag.core.context import setting
from repdiag.core.errors import InputError
from repdiag.core.files import remove_temporaries, writing_to

LOCK = ".lock"  # the names of a lease's files begin with it too
LEASE_SECONDS = 30.0  # every version that may share a folder must agree on it
_LEASE = f"{LOCK}-lease"
_NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP}
_leases: dict[Path, SoftFileLease] = {}  # those that this process holds, by folder
_lent: ContextVar[Path | None] = ContextVar("lent", default=None)


@contextlib.contextmanager
def exclusive(folder: Path, *, wait: bool = False, tidy: bool = True) -> Iterator[None]:
    """Hold `folder`, creating it if need be. A holder that has died does not keep it.

    wait: whether to wait for another holder, and not to raise InputError.
    tidy: whether to delete what a killed writer left half written, which takes a listing of the folder.
    """
    if folder.resolve() == _lent.get():
        yield
        require_held(folder)
        return
    for path in (folder / LOCK, folder / _LEASE):
        if path.is_symlink():
            raise InputError(f"{path} is a link, which repdiag does not follow. Delete it.")
    with contextlib.ExitStack() as held:
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(_acquire(FileLock(folder / LOCK, fallback_to_soft=False), wait, 0))
            except OSError as error:
                if error.errno not in _NO_FLOCK:
                    raise
                lease = SoftFileLease(
                    folder / _LEASE, lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 10
                )
                # Only by watching a lease for its whole term can one tell that its holder has died.
                held.enter_context(_acquire(lease, wait, 1.5 * LEASE_SECONDS))
                _leases[folder] = lease
                held.callback(_leases.pop, folder, None)
            if tidy:
                remove_temporaries(folder)
        yield
        require_held(folder)


def lending(folder: Path) -> AbstractContextManager[object]:
    """Let the steps of a command that holds `folder` take it too, so that it is never free between them."""
    return setting(_lent, folder.resolve())


def require_held(folder: Path) -> None:
    """Call before writing. A command suspended for longer than its lease may have lost the folder."""
    if folder in _leases and _leases[folder].compromise is not None:
        raise InputError(
            f"This command lost its lock on {folder}, probably to another that started while it was "
            "suspended. Repeat it when the other has finished."
        )


def _acquire(lock: BaseFileLock, wait: bool, patience: float) -> AbstractContextManager[object]:
    """Take the lock, until the block that this is given to ends."""
    folder = Path(lock.lock_file).parent
    with contextlib.suppress(Timeout):
        return lock.acquire(timeout=0)
    if (wait or patience) and sys.stderr.isatty():
        print(f"Waiting for another command to finish with {folder}", file=sys.stderr)
    with contextlib.suppress(Timeout):
        return lock.acquire(timeout=-1 if wait else patience)
    raise InputError(f"Another repdiag command is using {folder}. Wait for it or choose another folder.")
