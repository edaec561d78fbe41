"""A factor's values as JSON, so that dates, bins and mixed values come back from a file as they went in."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.errors import InputError

# Each kind's type, its parts as plain values, and the way back. A subclass stands before its base.
_KINDS: dict[str, tuple[type, Callable[..., Any], Callable[..., Any]]] = {
    "timestamp": (
        pd.Timestamp,
        lambda v: [v.isoformat(), _zone(v)],
        lambda text, zone: pd.Timestamp(text, tz=zone),
    ),
    "datetime": (datetime.datetime, lambda v: [v.isoformat()], datetime.datetime.fromisoformat),
    "date": (datetime.date, lambda v: [v.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda v: [v.isoformat()], datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda v: [str(pd.Timedelta(v))], pd.Timedelta),
    "period": (pd.Period, lambda v: [v.ordinal, v.freqstr], lambda n, freq: pd.Period(ordinal=n, freq=freq)),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
    "decimal": (Decimal, lambda v: [str(v)], Decimal),
    "bytes": (bytes, lambda v: [v.hex()], bytes.fromhex),
    "tuple": (tuple, list, lambda *parts: parts),
}


def to_json(value: Any) -> Any:
    """A number or a text as it is, and any other value as a list of its kind and its parts."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    for kind, (of_type, parts, _) in _KINDS.items():
        if isinstance(value, of_type):
            return [kind, *map(to_json, parts(value))]
    raise InputError(
        f"A file cannot hold {value!r:.60}, a {type(value).__name__}. Give that factor's values as text."
    )


def from_json(stored: Any) -> Any:
    """The value that `to_json` was given."""
    if not isinstance(stored, list):
        return stored
    kind, *parts = stored
    return _KINDS[kind][2](*map(from_json, parts))


def _zone(moment: pd.Timestamp) -> str | None:
    """The name of its time zone, if it has one. A fixed offset is part of its text."""
    return getattr(moment.tz, "key", None) or getattr(moment.tz, "zone", None)
