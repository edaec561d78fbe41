"""Ctrl-C and SIGTERM: finish the step, save, and only then stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import NoReturn


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work. All that was finished is saved."""

    def __init__(self, number: int = signal.SIGINT) -> None:
        super().__init__("Stopped. What was saved is whole; repeat the same command to finish.")
        self.number = number


def interrupt(number: int, _frame: object) -> NoReturn:
    """A signal's handler that stops the work at once."""
    raise Interrupted(number)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect a first SIGINT or SIGTERM in the list, and raise Interrupted on the way out.

    A second one stops at once. A signal that the process ignores stays ignored.
    """
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if received:
            raise Interrupted(number)
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handled = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    previous = {number: signal.signal(number, note) for number in handled}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        raise Interrupted(received[0])
