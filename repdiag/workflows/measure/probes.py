"""A linear probe for each label."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from repdiag.core.codes import Codes
from repdiag.diagnostics.probes.large import LargeClassifier
from repdiag.diagnostics.probes.probe import probe_with
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options, kept_rows, record


def probes(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """Cross-validated probes on the rows that are not held out."""
    return _each_label("probe", codes, site, kept_rows(codes), None, options)


def transfer(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """Probes that are scored on the held-out rows, if there are any, and fitted on the others."""
    if codes.heldout.any():
        yield from _each_label("probe_transfer", codes, site, slice(None), codes.heldout, options)


def _each_label(
    name: str, codes: Codes, site: str, rows: np.ndarray | slice, test: np.ndarray | None, options: Options
) -> Iterator[Record]:
    whole, groups = codes.whole[site][rows], codes.groups[rows]
    details = ["metric", "baseline"]
    if options.controls:
        details += ["control", "selectivity"]
    shared = LargeClassifier()
    settings: dict[str, Any] = {
        "kind": "linear",
        "test": test,
        "controls": options.controls,
        "seed": options.seed,
        "expects_interval": test is None,  # few combinations are ever held out
    }
    for label, values in codes.labels.items():
        target = "numbers" if values.dtype.kind == "f" else "classes"
        measurement = partial(probe_with, shared, whole, values[rows], groups, target=target, **settings)
        yield record(f"{name}_{label}", measurement, value="score", details=details, label=label)
