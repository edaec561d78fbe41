"""The exceptions and the warning that users see."""

import difflib
import numbers
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TypeVar

from repdiag.core.context import setting

T = TypeVar("T")
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class InputError(ValueError):
    """An argument, option or file cannot be used. The message names the cause and the fix.

    Example:
        >>> import repdiag
        >>> try:
        ...     repdiag.effective_rank(["a", "b"])
        ... except repdiag.InputError as error:
        ...     print(error)
        codes must hold real numbers, but its type is <U1.
    """


class NotFinite(InputError):
    """Numbers are NaN or infinite, as a model's codes are once its training has diverged."""


class TrainingError(RuntimeError):
    """Training cannot go on, for example because the loss is no longer finite.

    `train` raises it. The options were valid, so it is no `InputError`: catch both to catch every failure.

    Example:
        >>> import repdiag
        >>> issubclass(repdiag.TrainingError, RuntimeError), issubclass(repdiag.TrainingError, ValueError)
        (True, False)
    """


class RepdiagWarning(UserWarning):
    """A result was computed, but there is a reason to doubt it. The result's `warnings` has it too.

    Example:
        >>> import warnings, repdiag
        >>> with warnings.catch_warnings(action="ignore", category=repdiag.RepdiagWarning):
        ...     result = repdiag.cka([1, 2, 3, 5], [2, 4, 6, 9])
        >>> result.warnings
        ('With only 4 distinct rows, CKA is noisy: unrelated codes can land far from 0.',)
    """


def warn(sentences: Iterable[str]) -> tuple[str, ...]:
    """Raise each distinct sentence as a RepdiagWarning at the user's own line, and return them all."""
    distinct = tuple(dict.fromkeys(sentences))
    collected = _collected.get()
    if collected is not None:
        collected += distinct
        return distinct
    # Climb the stack to the first frame outside the package
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    for sentence in distinct:
        warnings.warn(sentence, RepdiagWarning, stacklevel=level)
    return distinct


def collecting() -> AbstractContextManager[list[str]]:
    """Keep the sentences that `warn` gets, in place of raising them, for a caller that passes them on."""
    return setting(_collected, [])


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


def reason_for(error: Exception) -> str:
    """An error as a sentence. Only an InputError's message is sure to say what kind of thing went wrong."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence with the known names nearest to `name`, or with some of them all if none is near."""
    names = [str(item) for item in known]
    nearest = difflib.get_close_matches(str(name), names, n=3)
    if nearest:
        return f"Did you mean {' or '.join(map(repr, nearest))}?"
    if not names:
        return "There are none to choose from."
    return f"Choose from {some(list(map(repr, names)), 12)}."


def some(texts: Sequence[str], limit: int = 6) -> str:
    """The first few of `texts`, for a message."""
    shown = ", ".join(texts[:limit])
    if len(texts) > limit:
        return f"{shown} and {len(texts) - limit} more"
    return shown


def places_of(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """From (place, sentence) pairs, each distinct sentence with its places, so that it is said once."""
    places: dict[str, list[str]] = {}
    for place, sentence in dict.fromkeys(pairs):
        places.setdefault(sentence, []).append(place)
    return places


def at_sites(pairs: Iterable[tuple[str, str]]) -> list[str]:
    """From (site, clause) pairs, a sentence for each distinct clause."""
    return [f"At {', '.join(map(repr, sites))}, {clause}" for clause, sites in places_of(pairs).items()]


def require_choice(argument: str, value: object, choices: Iterable[str]) -> None:
    """Raise InputError unless `value` is one of `choices`."""
    names = list(choices)
    if not isinstance(value, str) or value not in names:
        raise InputError(f"{argument} cannot be {value!r}. {suggest(str(value), names)}")


def require_count(value: object, name: str, least: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, but is {value!r:.60}.")


def require_seed(seed: object) -> None:
    require_count(seed, "seed", 0)


def require_callable(function: object, name: str) -> None:
    if not callable(function):
        raise InputError(f"{name} must be a module or a function, but is a {type(function).__name__}.")
