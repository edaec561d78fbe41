"""Progress bars, on standard error."""

import contextlib
import contextvars
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from repdiag.core.context import setting

if TYPE_CHECKING:
    from tqdm import tqdm

_SHOWN = contextvars.ContextVar("progress_shown", default=True)
_WORK: contextvars.ContextVar["tqdm | None"] = contextvars.ContextVar("work", default=None)
_LONG = 2.0  # seconds of work before its line is shown

T = TypeVar("T")


def showing_progress(shown: bool) -> contextlib.AbstractContextManager[bool]:
    """Turn progress bars on or off within a `with` block."""
    return setting(_SHOWN, shown)


def progress_bar(name: str, total: int, done: int = 0, unit: str = "step") -> "tqdm":
    from tqdm.auto import tqdm

    interval = 0.2 if _is_live() else 30  # a log file gets an occasional line, not a flood
    return tqdm(
        desc=name,
        total=total,
        initial=done,
        unit=unit,
        disable=not _SHOWN.get(),
        mininterval=interval,
        maxinterval=2 * interval + 10,
    )


@contextlib.contextmanager
def working(name: str) -> Iterator[None]:
    """On a terminal or in a notebook, show `name` and a count of steps, once the work proves long.

    Work inside other work adds its name to the same line.
    """
    bar = _WORK.get()
    if bar is not None:
        outer = bar.desc
        bar.desc = f"{outer}, {name}"
        try:
            yield
        finally:
            bar.desc = outer
    elif _SHOWN.get() and _is_live():
        from tqdm.auto import tqdm

        with tqdm(desc=name, unit=" steps", delay=_LONG, leave=False, miniters=1) as bar, setting(_WORK, bar):
            yield
    else:
        yield


def counted(steps: Iterable[T]) -> Iterator[T]:
    """The same items, each of which is a step of the work under way."""
    for step in steps:
        yield step
        bar = _WORK.get()
        if bar is not None:
            bar.update()


def _is_live() -> bool:
    """Whether someone is watching: in a notebook or on a terminal."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
