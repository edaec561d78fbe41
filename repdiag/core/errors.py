"""The exceptions and the warning that users see."""

import contextlib
import difflib
import numbers
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class InputError(ValueError):
    """An argument, option or file cannot be used. The message names the cause and the fix."""


class TrainingError(RuntimeError):
    """Training cannot go on, for example because the loss is no longer finite."""


class RepdiagWarning(UserWarning):
    """A result was computed, but there is a reason to doubt it."""


def warn(sentences: Iterable[str]) -> tuple[str, ...]:
    """Raise each distinct sentence as a RepdiagWarning at the user's own line, and return them all."""
    distinct = tuple(dict.fromkeys(sentences))
    if (collected := _collected.get()) is not None:
        collected += distinct
        return distinct
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    for sentence in distinct:
        warnings.warn(sentence, RepdiagWarning, stacklevel=level)
    return distinct


@contextlib.contextmanager
def collecting() -> Iterator[list[str]]:
    """Keep the sentences that `warn` gets, in place of raising them, for a caller that passes them on."""
    token = _collected.set(sentences := list[str]())
    try:
        yield sentences
    finally:
        _collected.reset(token)


def attempt(measurement: Callable[[], T]) -> tuple[T | None, tuple[str, ...]]:
    """The result and its warnings, which are not raised; or None and the reason why there is no result.

    So one thing that cannot be measured, such as a constant site, does not stop the others.
    """
    try:
        with collecting():
            result = measurement()
    except InputError as error:
        return None, (f"Not measured: {error}",)
    return result, tuple(getattr(result, "warnings", ()))


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence with the known names nearest to `name`, or with some of them all if none is near."""
    names = [str(item) for item in known]
    if nearest := difflib.get_close_matches(str(name), names, n=3):
        return f"Did you mean {' or '.join(map(repr, nearest))}?"
    if not names:
        return "There are none to choose from."
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return f"Choose from {', '.join(map(repr, names[:12]))}{more}."


def require_choice(argument: str, value: object, choices: Iterable[str]) -> None:
    """Raise InputError unless `value` is one of `choices`."""
    names = list(choices)
    if not isinstance(value, str) or value not in names:
        raise InputError(f"{argument} cannot be {value!r}. {suggest(str(value), names)}")


def require_seed(seed: object) -> None:
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise InputError(f"seed must be a whole number, 0 or more, but is {seed!r}.")
