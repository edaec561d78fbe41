"""The measures that stand beside HE, each a single number about the wholes or a task's images."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from repdiag.core.codes import Codes
from repdiag.diagnostics.binding import measure_binding
from repdiag.diagnostics.cka import CKA, cka
from repdiag.diagnostics.effective_rank import effective_rank
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.orders import shared_slots
from repdiag.diagnostics.rows import compact, side_by_side
from repdiag.diagnostics.spectrum import spectrum
from repdiag.diagnostics.topographic import topographic_similarity
from repdiag.diagnostics.tree_reconstruction import tree_reconstruction_error
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options, kept_rows, record

LOW_HE = 0.2


def tre(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """Tree reconstruction error with the squared distance, which is HE's scale. It needs part ids."""
    if _has_part_ids(codes):
        whole, groups = _whole_and_groups(codes, site)
        yield record("tre", lambda: tree_reconstruction_error(whole, groups=groups, distance="squared"))


def topographic(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """Topographic similarity, by the part ids, or without those by the parts' codes."""
    whole, groups = _whole_and_groups(codes, site)
    parts: np.ndarray | list[np.ndarray] = groups
    if not _has_part_ids(codes):
        parts = [part[kept_rows(codes)].astype(float) for part in codes.parts[site]]
    yield record("topographic", lambda: topographic_similarity(parts, whole, groups, seed=options.seed))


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


def binding(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """Nothing where the slots share no values. Where they do, a value or the reason why there is none."""
    whole, ids = _whole_and_groups(codes, site)
    if not len(ids):
        return
    groups = read_groups(ids, len(ids), None)
    shared = shared_slots(groups, [part[kept_rows(codes)] for part in codes.parts[site]])
    if not shared:
        return
    measurement = partial(measure_binding, whole, groups, codes.part_names, shared, options.seed)
    measured = record("binding", measurement, details=["chance", "at_chance", "sets", "slots"])
    if measured.result is not None:
        he = options.take("he", site)[0].value if measured.result.at_chance else None
        measured.details["bag_of_parts"] = he is not None and he < LOW_HE
    if measured.details.get("bag_of_parts"):
        bag = (  # it has no measured figure, so that it is said once for all its sites
            f"The code is a bag of parts: HE is under {LOW_HE}, but binding is at chance. It says which "
            f"values are there, and not which is in which slot ({', '.join(measured.result.slots)}). That is "
            "a fault only if their order matters."
        )
        measured = replace(measured, warnings=(bag, *measured.warnings))
    yield measured


def spectra(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """A record for each set of images. The first set's is the run's `texture_share`."""
    sets, real_name = options.evaluation.images, options.evaluation.real_images
    for number, (name, images) in enumerate(sets.items()):
        reference = None if real_name is None or real_name == name else sets[real_name]
        measured = record(
            "texture_share" if number == 0 else None,
            partial(spectrum, images, reference=reference),
            value="texture_share",
            details=("cutoff", "size", "slope", "distance", "frequency", "power"),
            label=name,
        )
        measured.details["images"] = name
        yield measured


def _whole_and_groups(codes: Codes, site: str) -> tuple[np.ndarray, np.ndarray]:
    rows = kept_rows(codes)
    return codes.whole[site][rows], codes.groups[rows]


def _has_part_ids(codes: Codes) -> bool:
    return codes.groups.ndim == 2 and len(codes.part_names) > 1
