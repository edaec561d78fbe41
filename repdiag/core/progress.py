"""Progress bars, on standard error."""

import contextlib
import contextvars
import sys
from collections.abc import Iterator

from tqdm.auto import tqdm

_SHOWN = contextvars.ContextVar("progress_shown", default=True)


@contextlib.contextmanager
def showing_progress(shown: bool) -> Iterator[None]:
    token = _SHOWN.set(shown)
    try:
        yield
    finally:
        _SHOWN.reset(token)


def progress_bar(name: str, total: int, done: int = 0, unit: str = "step") -> tqdm:
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    interval = 0.2 if live else 30  # a log file gets an occasional line, not a flood
    return tqdm(
        desc=name,
        total=total,
        initial=done,
        unit=unit,
        disable=not _SHOWN.get(),
        mininterval=interval,
        maxinterval=2 * interval + 10,
    )
