"""From Codes to measurements. Held-out rows are scored by transfer HE and take no part in anything else."""

from typing import Any

import numpy as np

from repdiag.core.codes import Codes
from repdiag.diagnostics.he.measure import HomomorphismError, homomorphism_error
from repdiag.diagnostics.probes.probe import Probe, probe


def site_he(codes: Codes, site: str, **options: Any) -> HomomorphismError:
    """HE over the combinations that are not held out. Takes the options of `homomorphism_error`."""
    return _he(codes, site, kept_rows(codes), options)


def site_transfer(
    codes: Codes, site: str, test: np.ndarray | None = None, **options: Any
) -> HomomorphismError:
    """Transfer HE on the `test` rows, by default the held-out ones."""
    return _he(codes, site, slice(None), options | {"test": codes.heldout if test is None else test})


def site_probe(codes: Codes, site: str, label: str) -> Probe:
    rows = kept_rows(codes)
    labels = codes.labels[label][rows]
    target = "numbers" if labels.dtype.kind == "f" else "classes"
    return probe(codes.whole[site][rows], labels, codes.groups[rows], target=target)


def kept_rows(codes: Codes) -> np.ndarray | slice:
    """The rows that are not held out: a slice where that is all of them, so that nothing is copied."""
    return ~codes.heldout if codes.heldout.any() else slice(None)


def _he(codes: Codes, site: str, rows: np.ndarray | slice, options: dict[str, Any]) -> HomomorphismError:
    return homomorphism_error(
        [part[rows] for part in codes.parts[site]],
        codes.whole[site][rows],
        groups=codes.groups[rows],
        resolution=codes.resolution[site],
        **options,
    )
