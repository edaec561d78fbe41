"""Binding, wherever slots share their values, and the warning that a code is a bag of parts."""

import dataclasses
from collections.abc import Iterator

from repdiag.core.codes import Codes
from repdiag.diagnostics.binding import measure, plan
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.orders import shared_slots
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options, kept_rows, record

LOW_HE = 0.2


def binding(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """Nothing where the slots share no values. Where they do, a value or the reason why there is none."""
    rows = kept_rows(codes)
    whole, ids = codes.whole[site][rows], codes.groups[rows]
    if not len(ids):
        return
    groups = read_groups(ids, len(ids), None)
    shared = shared_slots(groups, [part[rows] for part in codes.parts[site]])
    if not shared:
        return
    measured = record(
        "binding",
        lambda: measure(whole, plan(groups, codes.part_names, slots=shared, seed=options.seed)),
        details=["chance", "at_chance", "sets", "slots"],
    )
    if measured.result is None:
        yield measured
        return
    bag = _bag_of_parts(site, options, measured) if measured.result.at_chance else ()
    measured.details["bag_of_parts"] = bool(bag)
    yield dataclasses.replace(measured, warnings=bag + measured.warnings)


def _bag_of_parts(site: str, options: Options, measured: Record) -> tuple[str, ...]:
    """The warning, if HE is low. It has no measured figure, so that it is said once for all its sites."""
    he = options.take("he", site)[0]
    if he.value is None or he.value >= LOW_HE:
        return ()
    return (
        f"The code is a bag of parts: HE is under {LOW_HE}, but binding is at chance. It says which values "
        f"are there, and not which is in which slot ({', '.join(measured.result.slots)}). That is a fault "
        "only if their order matters.",
    )
