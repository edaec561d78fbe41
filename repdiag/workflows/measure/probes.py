"""A linear probe for each label."""

import dataclasses
from collections.abc import Iterator
from functools import partial

import numpy as np

from repdiag.core.codes import Codes
from repdiag.diagnostics.probes.probe import NO_INTERVAL, probe
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options, kept_rows, record


def probes(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    return _each_label("probe", codes, site, kept_rows(codes), None, options)


def transfer(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    for found in (
        _each_label("probe_transfer", codes, site, slice(None), codes.heldout, options)
        if codes.heldout.any()
        else ()
    ):
        # Few combinations are ever held out, so the lack of an interval goes without saying.
        yield dataclasses.replace(found, warnings=tuple(w for w in found.warnings if NO_INTERVAL not in w))


def _each_label(
    name: str, codes: Codes, site: str, rows: np.ndarray | slice, test: np.ndarray | None, options: Options
) -> Iterator[Record]:
    for label, values in codes.labels.items():
        target = "numbers" if values.dtype.kind == "f" else "classes"
        yield record(
            f"{name}_{label}",
            partial(
                probe,
                codes.whole[site][rows],
                values[rows],
                codes.groups[rows],
                target=target,
                test=test,
                controls=options.controls,
            ),
            value="score",
            details=["metric", "baseline", *["control", "selectivity"] * options.controls],
            label=label,
        )
