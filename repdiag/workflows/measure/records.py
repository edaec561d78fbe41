"""The measurements of one run, each as a record for summary.json."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from repdiag.core.errors import attempt
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.spectrum import spectrum
from repdiag.runs.evaluation import Combination, Measure
from repdiag.runs.reader import Run
from repdiag.workflows.measure.sites import site_he, site_probe, site_transfer

Record = dict[str, Any]
FAILURE = 0.5  # a combination fails when its exact accuracy is below this
_COMMON = ("kind", "composition", "site", "operator", "step", "value", "ci")


class Recorder:
    """Takes each measurement once, and keeps its record. A value is None where it cannot be measured."""

    def __init__(self, run: Run) -> None:
        self.last = run.steps[-1]
        self.codes = functools.cache(lambda composition, step: run.codes(step, composition=composition))
        self._taken: dict[tuple[object, ...], Record] = {}

    @property
    def records(self) -> list[Record]:
        return list(self._taken.values())

    def he(self, measure: Measure, step: int, *, interval: bool, controls: bool = False) -> Record:
        key = ("he", measure, step)
        if key not in self._taken:
            codes = self.codes(measure.composition, step)
            options = {"operator": measure.operator, "holdout": measure.holdout, "interval": interval}
            result, doubts = attempt(lambda: site_he(codes, measure.site, controls=controls, **options))
            record = self._add(key, doubts, step=step, **measure.model_dump())
            if result is not None:
                record |= {"value": result.value, "ci": result.ci, "effective_rank": result.effective_rank}
                if controls:
                    record["without"] = dict(zip(codes.part_names, result.without, strict=False))
                    record |= {"random_parts": result.random_parts, "unsupported": result.unsupported}
                    record["by_group"] = result.by_group[["group", "rows", "error"]].to_dict("records")
        return self._taken[key]

    def transfer(self, measure: Measure) -> Record:
        key = ("he_transfer", measure)
        if key not in self._taken:
            codes = self.codes(measure.composition, self.last)
            options = {"operator": measure.operator, "controls": False, "interval": False}
            if len(np.unique(codes.groups[codes.heldout], axis=0)) >= 8:
                options["interval"] = True  # asked for only where there can be one, to spare a warning
            result, doubts = attempt(lambda: site_transfer(codes, measure.site, None, **options))
            record = self._add(key, doubts, step=self.last, **measure.model_dump(exclude={"holdout"}))
            if result is not None:
                record |= {"value": result.value, "ci": result.ci}
        return self._taken[key]

    def probe(self, composition: str, site: str, label: str, step: int) -> Record:
        key = ("probe", composition, site, label, step)
        if key not in self._taken:
            result, doubts = attempt(lambda: site_probe(self.codes(composition, step), site, label))
            record = self._add(key, doubts, composition=composition, site=site, step=step, label=label)
            if result is not None:
                fields = ("ci", "metric", "baseline", "control", "selectivity")
                record |= {"value": result.score} | {name: getattr(result, name) for name in fields}
        return self._taken[key]

    def spectrum(self, name: str, images: np.ndarray, reference: np.ndarray | None) -> Record:
        result, doubts = attempt(lambda: spectrum(images, reference=reference))
        record = self._add(("spectrum", name), doubts, step=self.last, images=name)
        if result is not None:
            fields = ("cutoff", "size", "slope", "distance", "frequency", "power")
            record |= {"value": result.texture_share} | {name: getattr(result, name) for name in fields}
        return record

    def failure_auc(self, measure: Measure, combinations: Sequence[Combination]) -> Record:
        """Does a combination's transfer error forecast that the model fails on it?

        The operator is fitted on the combinations that were trained on, and ranks those of the others whose
        parts are joined by a chain of trained ones. Even an exactly additive code is mispredicted on the
        rest, where models also tend to fail, so counting them would measure coverage and not the code.
        """
        codes = self.codes(measure.composition, self.last)
        grouping = read_groups(codes.groups, len(codes), None)
        ids = [_as_tuple(group) for group in grouping.labels(np.ones(len(grouping), bool))]
        seen = {item.ids for item in combinations if item.status == "seen"}
        trained = np.array([group in seen for group in ids])
        determined = {
            group for group, linked in zip(ids, grouping.linked([trained])[0], strict=True) if linked
        }
        failed = {item.ids: item.exact < FAILURE for item in combinations if item.status != "seen"}
        test = ~trained[grouping.of_row]
        options = {"operator": measure.operator, "controls": False, "interval": False}
        result, doubts = attempt(lambda: site_transfer(codes, measure.site, test, **options))
        doubts = doubts if result is None else ()  # its warnings concern the combinations left out
        record = self._add(
            ("failure_auc",), doubts, step=self.last, **measure.model_dump(exclude={"holdout"})
        )
        if result is not None:
            errors = dict(
                zip(map(_as_tuple, result.by_group["group"]), result.by_group["error"], strict=True)
            )
            known = [group for group in errors if group in failed and np.isfinite(errors[group])]
            ranked = [group for group in known if group in determined]
            failures = np.array([failed[group] for group in ranked], bool)
            record |= {"combinations": len(ranked), "failures": int(failures.sum())}
            record["undetermined"] = len(known) - len(ranked)
            record["value"] = area_under_curve([errors[group] for group in ranked], failures)
        return record

    def _add(self, key: tuple[object, ...], doubts: tuple[str, ...], **fields: Any) -> Record:
        self._taken[key] = dict.fromkeys(_COMMON) | {"kind": key[0], "warnings": doubts} | fields
        return self._taken[key]


def area_under_curve(scores: Sequence[float], positive: np.ndarray) -> float | None:
    """The chance that a positive outscores a negative, ties counting half. None without both kinds."""
    hits, misses = int(positive.sum()), int((~positive).sum())
    if not hits or not misses:
        return None
    return float((rankdata(scores)[positive].sum() - hits * (hits + 1) / 2) / (hits * misses))


def _as_tuple(group: Any) -> tuple[Any, ...]:
    return group if isinstance(group, tuple) else (group,)
