"""A linear probe for each label."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError
from repdiag.diagnostics.probes.classifier import LinearClassifier
from repdiag.diagnostics.probes.inputs import read
from repdiag.diagnostics.probes.probe import Probe, run_probe
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options, kept_rows, record

MOST_CLASSES = 1000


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
    classifier_of = cache(lambda: LinearClassifier(whole))

    def measurement(values: np.ndarray) -> Probe:
        data = read(whole, values, groups, "numbers" if values.dtype.kind == "f" else "classes", test)
        if data.classes is not None and len(data.classes) > MOST_CLASSES:
            raise InputError(
                f"The label has {len(data.classes):,} classes. Over {MOST_CLASSES:,} can take minutes, so "
                "call repdiag.probe on the codes if you want that. Give quantities as floats."
            )
        # Few combinations are ever held out, so a missing interval is no cause for a warning there.
        effort = {"controls": options.controls, "expects_interval": test is None}
        return run_probe(data, classifier_of, kind="linear", seed=options.seed, **effort)

    for label, values in codes.labels.items():
        of_label = partial(measurement, values[rows])
        yield record(f"{name}_{label}", of_label, value="score", details=details, label=label)
