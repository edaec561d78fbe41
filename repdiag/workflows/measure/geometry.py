"""The measures that stand beside HE, each a single number about the wholes' geometry."""

from collections.abc import Iterator

import numpy as np

from repdiag.core.codes import Codes
from repdiag.diagnostics.cka import cka
from repdiag.diagnostics.effective_rank import effective_rank
from repdiag.diagnostics.topographic import topographic_similarity
from repdiag.diagnostics.tree_reconstruction import tree_reconstruction_error
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options, kept_rows, record


def tre(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    _, whole, groups = _kept(codes, site)
    if _has_part_ids(codes):
        yield record("tre", lambda: tree_reconstruction_error(whole, groups=groups, distance="squared"))


def topographic(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    parts, whole, groups = _kept(codes, site)
    meanings = groups if _has_part_ids(codes) else parts
    yield record("topographic", lambda: topographic_similarity(meanings, whole, groups))


def alignment(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    parts, whole, groups = _kept(codes, site)
    # As in HE, no part weighs more for its scale alone.
    joined = np.hstack([part / (np.sqrt(part.var(axis=0, dtype=float).sum()) or 1) for part in parts])
    yield record("cka", lambda: cka(joined, whole, groups))


def rank(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    yield record("effective_rank", lambda: effective_rank(codes.whole[site][kept_rows(codes)]))


def _kept(codes: Codes, site: str) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    rows = kept_rows(codes)
    return (
        [part[rows].astype(float) for part in codes.parts[site]],
        codes.whole[site][rows],
        codes.groups[rows],
    )


def _has_part_ids(codes: Codes) -> bool:
    return codes.groups.ndim == 2 and len(codes.part_names) > 1
