"""An Adaptation's file: its arrays by name, and everything else as JSON in the array "about"."""

import dataclasses
import datetime
import json
import os
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.array_files import load_arrays, save_arrays
from repdiag.core.errors import InputError
from repdiag.diagnostics.adaptation.answers import Habits
from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.classifier import AdditiveClassifier
from repdiag.diagnostics.adaptation.decoder import Decoder
from repdiag.diagnostics.adaptation.drift import Landmarks, Signs
from repdiag.diagnostics.adaptation.fit import Fit
from repdiag.diagnostics.adaptation.inputs import Values
from repdiag.diagnostics.adaptation.mixture import Mixture
from repdiag.diagnostics.adaptation.spies import Yardstick
from repdiag.diagnostics.adaptation.spot_check import SpotCheck, WorstGroup
from repdiag.diagnostics.factors.table import FactorTable

FORMAT = 2
_KIND = "adaptation"
_PLAIN_FIELDS = ("accuracy", "new_share", "changed_share", "fallback", "no_estimate", "checks", "warnings")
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


def plain_figures(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those of an Adaptation's fields that JSON can hold."""
    figures = {name: fields[name] for name in _PLAIN_FIELDS}
    figures["spot_check"] = fields["spot_check"] and vars(fields["spot_check"])
    figures["worst_group"] = {when: vars(worst) for when, worst in fields["worst_group"].items()}
    return figures


def write_fields(path: str | os.PathLike[str], fields: Mapping[str, Any]) -> None:
    """Save an Adaptation, given as its fields by name."""
    fit: Fit = fields["_fit"]
    said: Values | None = fields["_said"]
    candidates = fit.decoder.candidates
    about = plain_figures(fields)
    about["factors"] = candidates.factors
    about["originals"] = list(map(_to_json, candidates.table.levels))
    about["untrained_answers"] = said and said.given[said.positions < 0].tolist()
    about["_columns"] = fit.columns

    arrays = {
        "format": FORMAT,
        "about": json.dumps(about, default=str),
        "cells": candidates.cells,
        "counts": candidates.counts,
        "handicaps": fit.decoder.handicaps,
        "error": fit.error,
        "answers": fields["_proposed"],
        "first_stratum": fields["_first_stratum"],
        "checking_order": fields["_checking_order"],
        "components": np.zeros(0) if fit.components is None else fit.components,
        "shift": np.zeros(0) if fit.shift is None else fit.shift,
    }
    folders: dict[str, Any] = {
        "values": dict(enumerate(candidates.values)),
        "by_row": dict(fields["by_row"].items()),
        "by_group": dict(fields["by_group"].drop(columns="group").items()),
        "said": {"factors": said.factors, "positions": said.positions} if said else {},
        "classifier": vars(fit.decoder.classifier),
        "mixture": dataclasses.asdict(fit.decoder.mixture) if fit.decoder.mixture else {},
    }
    for name in ("landmarks", "yardstick", "habits", "accepted"):
        folders[name] = vars(getattr(fit, name)) if getattr(fit, name) else {}
    for folder, members in folders.items():
        arrays |= {f"{folder}.{name}": np.asarray(array) for name, array in members.items()}
    save_arrays(path, arrays, _KIND, read_fields)


def read_fields(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A saved Adaptation's fields by name."""
    return load_arrays(path, _KIND, FORMAT, _as_fields)


def _as_fields(arrays: dict[str, Any]) -> dict[str, Any]:
    from pydantic import TypeAdapter  # slow to import

    def folder(name: str) -> dict[str, Any]:
        return {key.split(".")[1]: arrays[key][()] for key in arrays if key.startswith(f"{name}.")}

    def part(name: str, of_class: Any) -> Any:
        return of_class(**folder(name)) if folder(name) else None

    about = json.loads(arrays["about"].item())
    if "trained_count" in about:
        _upgrade_format_1(about, arrays)
    factors = tuple(tuple(name) if isinstance(name, list) else name for name in about["factors"])
    levels = tuple(map(_from_json, about["originals"]))
    candidates = Candidates(FactorTable(factors, levels, arrays["cells"]), arrays["counts"])

    steps = part("classifier", AdditiveClassifier), part("mixture", Mixture)
    fit = Fit(
        Decoder(candidates, *steps, arrays["handicaps"]),
        components=arrays["components"] if arrays["components"].size else None,
        columns=tuple(about["_columns"]),
        landmarks=part("landmarks", Landmarks),
        yardstick=part("yardstick", Yardstick),
        error=float(arrays["error"]),
        shift=arrays["shift"] if arrays["shift"].size else None,
        habits=part("habits", Habits),
        accepted=Signs(**folder("accepted")),
    )
    said = None
    if folder("said"):
        positions = arrays["said.positions"]
        given = np.full(positions.shape, None, object)  # only values without a position are ever read
        given[positions < 0] = about["untrained_answers"]
        said = Values(arrays["said.factors"], positions, given, np.ones(len(positions), bool))

    return {name: about[name] for name in _PLAIN_FIELDS} | {
        "warnings": tuple(about["warnings"]),
        "spot_check": TypeAdapter(SpotCheck | None).validate_python(about["spot_check"]),
        "worst_group": TypeAdapter(dict[str, WorstGroup]).validate_python(about["worst_group"]),
        "by_row": pd.DataFrame(folder("by_row")),
        "by_group": pd.DataFrame({"group": candidates.table.named(candidates.cells), **folder("by_group")}),
        "_fit": fit,
        "_said": said,
        "_proposed": arrays["answers"],
        "_first_stratum": arrays["first_stratum"],
        "_checking_order": arrays["checking_order"],
    }


def _upgrade_format_1(about: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Fill in what format 1 lacks. No combination is rare there, and its handicaps are in its mixture."""
    candidates = len(arrays["cells"])
    originals = [_to_json(tuple(arrays[f"values.{k}"].tolist())) for k in range(len(about["factors"]))]
    about |= {"fallback": None, "no_estimate": None, "worst_group": {}, "originals": originals}
    arrays |= {
        "counts": np.ones(about["trained_count"], int),
        "handicaps": np.zeros(candidates, np.float32),
        "error": Fit.error,
        "shift": np.zeros(0),
        "first_stratum": arrays.get("by_row.changed", arrays["by_row.p_new"] > 0.5),
        "habits.favours_common": np.array(True),
        "habits.weak": np.zeros(candidates, bool),
    }


def _to_json(value: Any) -> Any:
    """A number or a text as it is, and any other value as a list of its kind and its parts."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    for kind, (of_type, parts, _) in _KINDS.items():
        if isinstance(value, of_type):
            return [kind, *map(_to_json, parts(value))]
    raise InputError(
        f"A file cannot hold {value!r:.60}, a {type(value).__name__}. Give that factor's values as text."
    )


def _from_json(stored: Any) -> Any:
    """The value that `_to_json` was given."""
    if not isinstance(stored, list):
        return stored
    kind, *parts = stored
    return _KINDS[kind][2](*map(_from_json, parts))


def _zone(moment: pd.Timestamp) -> str | None:
    """The name of its time zone, if it has one. A fixed offset is part of its text."""
    return getattr(moment.tz, "key", None) or getattr(moment.tz, "zone", None)
