"""HE, transfer HE, and whether transfer error points to the combinations that fail."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from repdiag.core.codes import Codes
from repdiag.diagnostics.baselines import roc_area
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.he.jackknife import FEWEST_FOR_INTERVAL
from repdiag.diagnostics.he.measure import HomomorphismError, homomorphism_error
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options, kept_rows, record

FAILURE = 0.5  # a combination fails when its exact accuracy is below this


def he(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    fit = {"operator": options.operator, "holdout": options.holdout}
    effort = {"interval": options.interval, "controls": options.controls}
    found = record(
        "he",
        lambda: he_of_rows(codes, site, kept_rows(codes), **fit, **effort),
        details=["effective_rank", *["random_parts", "unsupported"] * options.controls],
        **fit,  # type: ignore[arg-type]
    )
    if found.result is not None and options.controls:
        found.details["without"] = dict(zip(codes.part_names, found.result.without, strict=False))
        found.details["by_group"] = found.result.by_group[["group", "rows", "error"]].to_dict("records")
    yield found
    if found.result is not None and found.result.floor is not None:
        for name in ("floor", "interaction"):
            yield Record(name, name, value=getattr(found.result, name), **fit)  # type: ignore[arg-type]


def transfer(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    if codes.heldout.any():
        # Asked for only where there can be one, to spare a warning
        interval = (
            options.interval and len(np.unique(codes.groups[codes.heldout], axis=0)) >= FEWEST_FOR_INTERVAL
        )
        yield _transfer("he_transfer", codes, site, codes.heldout, options.operator, interval)


def failure_auc(codes: Codes, site: str, options: Options) -> Iterator[Record]:
    """The operator is fitted on the combinations that were trained on, and ranks those of the others whose
    parts are joined by a chain of trained ones. Even an exactly additive code is mispredicted on the
    rest, where models also tend to fail, so counting them would measure coverage and not the code.
    """
    if not (combinations := options.evaluation.combinations):
        return
    groups = read_groups(codes.groups, len(codes), None)
    ids = [_as_tuple(group) for group in groups.labels(np.ones(len(groups), bool))]
    seen = {item.ids for item in combinations if item.status == "seen"}
    trained = np.array([group in seen for group in ids])
    determined = {group for group, linked in zip(ids, groups.linked([trained])[0], strict=True) if linked}
    failed = {item.ids: item.exact < FAILURE for item in combinations if item.status != "seen"}
    found = _transfer("failure_auc", codes, site, ~trained[groups.of_row], options.operator, False)
    if found.result is not None:
        table = found.result.by_group.dropna()
        errors = dict(zip(map(_as_tuple, table["group"]), table["error"], strict=True))
        known = [group for group in errors if group in failed]
        ranked = [group for group in known if group in determined]
        failures = [failed[group] for group in ranked]
        signal = np.array([errors[group] for group in ranked])
        auc = roc_area(signal, np.array(failures)) if len(set(failures)) == 2 else None
        counts = {"combinations": len(ranked), "failures": sum(failures)}
        counts["undetermined"] = len(known) - len(ranked)
        # Transfer HE's warnings concern the combinations left out.
        found = dataclasses.replace(found, value=auc, details=counts, warnings=(), result=None)
    yield found


def _transfer(
    column: str, codes: Codes, site: str, test: np.ndarray, operator: str, interval: bool
) -> Record:
    options = {"test": test, "operator": operator, "controls": False, "interval": interval}
    return record(column, lambda: he_of_rows(codes, site, slice(None), **options), operator=operator)


def he_of_rows(codes: Codes, site: str, rows: np.ndarray | slice, **options: Any) -> HomomorphismError:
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
