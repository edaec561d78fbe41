"""A linear probe for each label."""

from collections.abc import Iterator
from functools import partial

from repdiag.core.codes import Codes
from repdiag.diagnostics.probes.probe import probe
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options, kept_rows, record


def probes(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    rows = kept_rows(codes)
    for label, values in codes.labels.items():
        target = "numbers" if values.dtype.kind == "f" else "classes"
        yield record(
            f"probe_{label}",
            partial(probe, codes.whole[site][rows], values[rows], codes.groups[rows], target=target),
            value="score",
            details=("metric", "baseline", "control", "selectivity"),
            label=label,
        )
