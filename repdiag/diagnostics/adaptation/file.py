"""An Adaptation's file: its arrays by name, and everything else as JSON in the array "about"."""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.array_files import load_arrays, save_arrays
from repdiag.core.estimate import Estimate
from repdiag.diagnostics.adaptation.candidates import Candidates
from repdiag.diagnostics.adaptation.classifier import AdditiveClassifier
from repdiag.diagnostics.adaptation.decoder import Decoder
from repdiag.diagnostics.adaptation.mixture import Mixture
from repdiag.diagnostics.adaptation.spot_check import SpotCheck
from repdiag.diagnostics.factors.values import value_positions

FORMAT = 1
_KIND = "adaptation"
_PLAIN_FIELDS = ("accuracy", "new_share", "changed_share", "checks", "warnings", "_columns")


def write_fields(path: str | os.PathLike[str], fields: Mapping[str, Any]) -> None:
    """Save an Adaptation, given as its fields by name."""
    decoder: Decoder = fields["_decoder"]
    candidates = decoder.candidates
    about = {name: fields[name] for name in _PLAIN_FIELDS}
    about["spot_check"] = fields["spot_check"] and dataclasses.asdict(fields["spot_check"])
    about["factors"] = candidates.factors
    about["trained_count"] = candidates.trained_count

    answers = []
    for factor, values in zip(candidates.factors, candidates.originals, strict=True):
        answers.append(value_positions(values.tolist(), fields["answers"][factor].tolist()))
    folders: dict[str, dict[Any, Any]] = {
        "values": dict(enumerate(candidates.values)),
        "classifier": vars(decoder.classifier),
        "mixture": vars(decoder.mixture) if decoder.mixture else {},
        "by_row": dict(fields["by_row"].items()),
        "by_group": dict(fields["by_group"].drop(columns="group").items()),
    }
    arrays = {
        "format": FORMAT,
        "about": json.dumps(about, default=str),
        "cells": candidates.cells,
        "answers": np.stack(answers, axis=1),
        "checking_order": fields["_checking_order"],
        "components": np.zeros(0) if fields["_components"] is None else fields["_components"],
    }
    for folder, members in folders.items():
        arrays |= {f"{folder}.{name}": np.asarray(array) for name, array in members.items()}
    save_arrays(path, arrays, _KIND, read_fields)


def read_fields(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A saved Adaptation's fields by name."""
    return load_arrays(path, _KIND, FORMAT, _as_fields)


def _as_fields(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    def folder(name: str) -> dict[str, np.ndarray]:
        prefix = f"{name}."
        return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}

    about = json.loads(arrays["about"].item())
    factors = tuple(tuple(name) if isinstance(name, list) else name for name in about["factors"])
    values = tuple(arrays[f"values.{number}"] for number in range(len(factors)))
    candidates = Candidates(factors, values, values, arrays["cells"], about["trained_count"])
    mixture = Mixture(**folder("mixture")) if len(arrays["answers"]) else None

    fields = {name: about[name] for name in _PLAIN_FIELDS}
    return fields | {
        "warnings": tuple(about["warnings"]),
        "_columns": tuple(about["_columns"]),
        "spot_check": about["spot_check"] and _as_spot_check(about["spot_check"]),
        "answers": candidates.as_frame(arrays["answers"]),
        "by_row": pd.DataFrame(folder("by_row")),
        "by_group": pd.DataFrame({"group": candidates.as_tuples(), **folder("by_group")}),
        "_decoder": Decoder(candidates, AdditiveClassifier(**folder("classifier")), mixture),
        "_components": arrays["components"] if arrays["components"].size else None,
        "_checking_order": arrays["checking_order"],
    }


def _as_spot_check(saved: dict[str, Any]) -> SpotCheck:
    for name in ("accuracy", "adapted_accuracy", "gain"):
        if saved[name] is not None:
            value, interval = saved[name]
            saved[name] = Estimate(value, tuple(interval))
    return SpotCheck(**saved)
