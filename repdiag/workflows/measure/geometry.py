"""The measures that stand beside HE, each a single number about the wholes' geometry."""

from collections.abc import Iterator

import numpy as np

from repdiag.core.codes import Codes
from repdiag.diagnostics.cka import CKA, cka
from repdiag.diagnostics.effective_rank import effective_rank
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.rows import compact, side_by_side
from repdiag.diagnostics.topographic import topographic_similarity
from repdiag.diagnostics.tree_reconstruction import tree_reconstruction_error
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options, kept_rows, record


def tre(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """Tree reconstruction error with the squared distance, which is HE's scale. It needs part ids."""
    if _has_part_ids(codes):
        whole, groups = _whole_and_groups(codes, site)
        yield record("tre", lambda: tree_reconstruction_error(whole, groups=groups, distance="squared"))


def topographic(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """Topographic similarity. The meanings are the part ids, or without those the parts' codes."""
    whole, groups = _whole_and_groups(codes, site)
    meanings: np.ndarray | list[np.ndarray] = groups
    if not _has_part_ids(codes):
        meanings = [part[kept_rows(codes)].astype(float) for part in codes.parts[site]]
    yield record("topographic", lambda: topographic_similarity(meanings, whole, groups, seed=options.seed))


def alignment(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """CKA between the parts, side by side, and the whole."""
    whole, groups = _whole_and_groups(codes, site)
    scaled_parts = []
    for part in codes.parts[site]:
        # CKA ignores shifts and rotations, and 40 words in 768 columns need only 40 of them.
        narrowed = side_by_side([compact(part[kept_rows(codes)])], slice(None))
        # As in HE, no part weighs more for its scale alone.
        spread = np.sqrt(narrowed.var(axis=0).sum())
        scaled_parts.append(narrowed / (spread or 1))
    parts = np.hstack(scaled_parts)

    def measurement() -> CKA:
        combinations = read_groups(groups, len(parts), None).joining_copies([parts])
        return cka(parts, whole, groups if combinations.has_parts else combinations.of_row)

    yield record("cka", measurement)


def rank(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """The wholes' effective rank, which HE has computed too."""
    rank = options.take("he", site)[0].details.get("effective_rank")
    if rank is not None:
        yield Record(column="effective_rank", value=rank)
    else:
        yield record("effective_rank", lambda: effective_rank(codes.whole[site][kept_rows(codes)]))


def _whole_and_groups(codes: Codes, site: str) -> tuple[np.ndarray, np.ndarray]:
    rows = kept_rows(codes)
    return codes.whole[site][rows], codes.groups[rows]


def _has_part_ids(codes: Codes) -> bool:
    return codes.groups.ndim == 2 and len(codes.part_names) > 1
