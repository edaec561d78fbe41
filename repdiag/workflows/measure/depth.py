"""For the nodes of trees: HE at each depth, and transfer HE to it from the shallower nodes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from repdiag.core.codes import Codes
from repdiag.core.errors import attempt
from repdiag.diagnostics.he.jackknife import FEWEST_FOR_INTERVAL
from repdiag.diagnostics.he.problem import Problem
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options, kept_rows, record
from repdiag.workflows.measure.he import he_of_rows


def he_by_depth(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """HE's two sums, taken over each depth's rows. One operator serves all, as a homomorphism requires."""
    if codes.depth is None:
        return
    rows = kept_rows(codes)
    depth, whole = codes.depth[rows], codes.whole[site][rows]
    parts = [part[rows] for part in codes.parts[site]]
    fit: dict[str, Any] = {"operator": options.operator, "holdout": options.holdout}
    # Where there is no fit, the record of HE itself says why.
    predicted, _ = attempt(lambda: Problem(parts, whole, codes.groups[rows], **fit).predictions())
    for level in np.unique(depth).tolist():
        value = None
        if predicted is not None:
            at = predicted.scored & (depth == level)
            error, spread = (
                np.square(whole[at] - other[at]).sum() for other in (predicted.whole, predicted.mean)
            )
            value = float(error / spread) if spread > 0 else None
        yield Record(column=f"he_depth_{level}", value=value, **fit, **_about(codes.depth, level))


def transfer_by_depth(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    if codes.depth is None:
        return
    for level in np.unique(codes.depth).tolist():
        test, shallower = codes.depth == level, (codes.depth < level) & ~codes.heldout
        if not shallower.any():
            continue
        rows = test | shallower
        interval = options.interval and len(np.unique(codes.groups[test], axis=0)) >= FEWEST_FOR_INTERVAL
        fit = {"test": test[rows], "operator": options.operator, "controls": False, "interval": interval}
        found = record(f"he_transfer_depth_{level}", partial(he_of_rows, codes, site, rows, **fit))
        yield replace(found, operator=options.operator, **_about(codes.depth, level))


def _about(depth: np.ndarray, level: int) -> dict[str, Any]:
    return {"label": f"depth {level}", "details": {"depth": level, "nodes": int((depth == level).sum())}}
