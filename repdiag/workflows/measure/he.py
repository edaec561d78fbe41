"""HE and transfer HE: over all rows, at each depth of trees, and as a guide to the combinations that fail."""

from collections.abc import Iterator
from dataclasses import replace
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
    measurement = partial(_he_of_rows, codes, site, kept_rows(codes), seed=options.seed, **fit, **effort)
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
        yield _transfer("he_transfer", codes, site, codes.heldout, options)


def by_depth(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """HE's two sums, taken over each depth's rows. One operator serves all, as a homomorphism requires."""
    if codes.depth is None:
        return
    overall = options.take("he", site)[0]
    if overall.value is not None and overall.result is None:  # it was stored, without its rows
        overall = next(he(codes, site, replace(options, interval=False, controls=False)))
    depth = codes.depth[kept_rows(codes)]
    for level in np.unique(depth).tolist():
        value = None
        if overall.value is not None:
            sums = overall.result.by_row[depth == level].sum()
            value = float(sums.squared_error / sums.squared_spread) if sums.squared_spread > 0 else None
        measured = Record(
            column=f"he_depth_{level}", value=value, operator=options.operator, holdout=options.holdout
        )
        yield _at_depth(measured, codes.depth, level)


def transfer_by_depth(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """Transfer HE on each depth's rows, fitted on the shallower ones that are not held out."""
    if codes.depth is None:
        return
    for level in np.unique(codes.depth).tolist():
        test = codes.depth == level
        shallower = (codes.depth < level) & ~codes.heldout
        if shallower.any():
            measured = _transfer(f"he_transfer_depth_{level}", codes, site, test, options, test | shallower)
            yield _at_depth(measured, codes.depth, level)


def _at_depth(measured: Record, depth: np.ndarray, level: int) -> Record:
    details = {"depth": level, "nodes": int((depth == level).sum())}
    return replace(measured, label=f"depth {level}", details=details)


def failure_auc(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """How well each untrained combination's transfer HE ranks those that fail above those that do not.

    Only those that the trained combinations determine are ranked. Even an exactly additive code is
    mispredicted on the rest, where models also tend to fail, so counting them would measure coverage.
    """
    combinations = options.evaluation.combinations
    if all(item.status == "seen" for item in combinations):
        return
    groups = read_groups(codes.groups, len(codes), None)
    ids = [_as_tuple(group) for group in groups.labels()]
    seen = {item.ids for item in combinations if item.status == "seen"}
    trained = np.array([group in seen for group in ids])
    if options.evaluation.facts("scored_rows") is not None:  # a user need not score the trained combinations
        trained = np.bincount(groups.of_row, ~codes.heldout) > 0
    untrained = ~trained[groups.of_row]
    measured = options.take("he_transfer", site)[0] if np.array_equal(untrained, codes.heldout) else Record()
    if measured.result is None:
        measured = _transfer("", codes, site, untrained, replace(options, interval=False))
    measured = replace(measured, kind="", column="failure_auc", ci=None)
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
    counts = {"combinations": len(ranked), "failures": sum(failures)}
    counts["undetermined"] = len(evaluated) - len(ranked)
    # Transfer HE's warnings concern the combinations left out.
    warnings = () if errors else measured.warnings
    yield replace(measured, value=auc, details=counts, warnings=warnings, result=None)


def _transfer(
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
    measurement = partial(_he_of_rows, codes, site, rows, test=test[rows], **settings)
    return record(column, measurement, operator=options.operator)


def _he_of_rows(codes: Codes, site: str, rows: np.ndarray | slice, **options: Any) -> HomomorphismError:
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
