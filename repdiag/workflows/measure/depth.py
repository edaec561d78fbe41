"""For the nodes of trees: HE at each depth, and transfer HE to it from the shallower nodes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from repdiag.core.codes import Codes
from repdiag.core.errors import attempt
from repdiag.diagnostics.he.problem import Problem
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options, kept_rows
from repdiag.workflows.measure.he import transfer_record


def he_by_depth(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """HE's two sums, taken over each depth's rows. One operator serves all, as a homomorphism requires."""
    if codes.depth is None:
        return
    rows = kept_rows(codes)
    depth, whole, groups = codes.depth[rows], codes.whole[site][rows], codes.groups[rows]
    parts = [part[rows] for part in codes.parts[site]]
    fit: dict[str, Any] = {"operator": options.operator, "holdout": options.holdout}
    # Where there is no fit, the record of HE itself says why.
    predictions, _ = attempt(
        lambda: Problem(parts, whole, groups, seed=options.seed, **fit).sound_predictions()
    )
    for level in np.unique(depth).tolist():
        value = None if predictions is None else predictions.he(whole, depth == level)
        yield Record(column=f"he_depth_{level}", value=value, **fit, **_about(codes.depth, level))


def transfer_by_depth(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """Transfer HE on each depth's rows, fitted on the shallower ones that are not held out."""
    if codes.depth is None:
        return
    for level in np.unique(codes.depth).tolist():
        test = codes.depth == level
        shallower = (codes.depth < level) & ~codes.heldout
        if shallower.any():
            column = f"he_transfer_depth_{level}"
            measured = transfer_record(column, codes, site, test, options, rows=test | shallower)
            yield replace(measured, **_about(codes.depth, level))


def _about(depth: np.ndarray, level: int) -> dict[str, Any]:
    """The fields by which a record says which depth it is of."""
    return {"label": f"depth {level}", "details": {"depth": level, "nodes": int((depth == level).sum())}}
