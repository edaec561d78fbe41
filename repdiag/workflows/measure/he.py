"""HE, transfer HE, and whether it points to the combinations that fail."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from repdiag.core.codes import Codes
from repdiag.diagnostics.auc import roc_area
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.he.jackknife import FEWEST_FOR_INTERVAL
from repdiag.diagnostics.he.measure import HomomorphismError, homomorphism_error
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options, kept_rows, record

FAILURE = 0.5  # a combination fails when its exact accuracy is below this
_ALL_ROWS = slice(None)


def he(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """HE on the rows that are not held out; then its floor and interaction, if combinations repeat."""
    fit: dict[str, Any] = {"operator": options.operator, "holdout": options.holdout}
    effort = {"interval": options.interval, "controls": options.controls}
    measurement = partial(he_of_rows, codes, site, kept_rows(codes), seed=options.seed, **fit, **effort)
    details = ["effective_rank"]
    if options.controls:
        details += ["random_parts", "unsupported"]
    measured = record("he", measurement, details=details, **fit)
    result = None if measured.value is None else measured.result
    if result is not None and options.controls:
        measured.details["without"] = dict(zip(codes.part_names, result.without, strict=False))
        measured.details["by_group"] = result.by_group[["group", "rows", "error"]].to_dict("records")
    yield measured
    if result is not None and result.floor is not None:
        yield Record(kind="floor", column="floor", value=result.floor, **fit)
        yield Record(kind="interaction", column="interaction", value=result.interaction, **fit)


def transfer(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """HE on the held-out rows, if there are any, of an operator that was fitted on the others."""
    if codes.heldout.any():
        yield transfer_record("he_transfer", codes, site, codes.heldout, options)


def failure_auc(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """How well each untrained combination's transfer HE ranks those that fail above those that do not.

    Only those that the trained combinations determine are ranked. Even an exactly additive code is
    mispredicted on the rest, where models also tend to fail, so counting them would measure coverage.
    """
    combinations = options.evaluation.combinations
    if all(item.status == "seen" for item in combinations):
        return
    groups = read_groups(codes.groups, len(codes), None)
    ids = [_as_tuple(group) for group in groups.labels(np.ones(len(groups), bool))]
    seen = {item.ids for item in combinations if item.status == "seen"}
    trained = np.array([group in seen for group in ids])
    untrained = ~trained[groups.of_row]
    measured = options.take("he_transfer", site)[0] if np.array_equal(untrained, codes.heldout) else Record()
    if measured.result is None:
        measured = transfer_record("", codes, site, untrained, dataclasses.replace(options, interval=False))
    measured = dataclasses.replace(measured, kind="", column="failure_auc", ci=None)
    errors = {}
    if measured.result is not None:
        table = measured.result.by_group.dropna()
        errors = dict(zip(map(_as_tuple, table["group"]), table["error"], strict=True))
    fails = {item.ids: item.exact < FAILURE for item in combinations if item.status != "seen"}
    is_determined = dict(zip(ids, groups.determined([trained])[0], strict=True))
    evaluated = [group for group in ids if group in fails]
    ranked = [group for group in evaluated if is_determined[group] and group in errors]
    failures = [fails[group] for group in ranked]
    auc = None
    if any(failures) and not all(failures):
        auc = roc_area(np.array([errors[group] for group in ranked]), np.array(failures))
    counts = {
        "combinations": len(ranked),
        "failures": sum(failures),
        "undetermined": len(evaluated) - len(ranked),
    }
    # Transfer HE's warnings concern the combinations left out.
    warnings = () if errors else measured.warnings
    yield dataclasses.replace(measured, value=auc, details=counts, warnings=warnings, result=None)


def transfer_record(
    column: str,
    codes: Codes,
    site: str,
    test: np.ndarray,
    options: Options,
    rows: np.ndarray | slice = _ALL_ROWS,
) -> Record:
    """Transfer HE on the `test` rows, fitted on the rest of `rows`."""
    # An interval is asked for only where there can be one, to spare a warning.
    interval = options.interval and len(np.unique(codes.groups[test], axis=0)) >= FEWEST_FOR_INTERVAL
    settings = {"operator": options.operator, "controls": False, "interval": interval, "seed": options.seed}
    measurement = partial(he_of_rows, codes, site, rows, test=test[rows], **settings)
    return record(column, measurement, operator=options.operator)


def he_of_rows(codes: Codes, site: str, rows: np.ndarray | slice, **options: Any) -> HomomorphismError:
    """`homomorphism_error`, with its `options`, on some rows of one site."""
    return homomorphism_error(
        [part[rows] for part in codes.parts[site]],
        codes.whole[site][rows],
        groups=codes.groups[rows],
        resolution=codes.resolution[site],
        part_names=codes.part_names,
        **options,
    )


def _as_tuple(group: Any) -> tuple[Any, ...]:
    return group if isinstance(group, tuple) else (group,)
