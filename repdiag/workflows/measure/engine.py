"""Take the table's diagnostics on sets of codes, each measurement once."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from repdiag.core.codes import Codes
from repdiag.runs.evaluation import Evaluation, Measure, Plan
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Diagnostic, Options
from repdiag.workflows.measure.table import DIAGNOSTICS

Key = tuple[str, Measure, int]  # a diagnostic's name, where it is taken, and the step
Taken = dict[Key, list[Record]]
_CODES_IN_MEMORY = 3  # the trained network's, the untrained one's, and those of a step between


class Engine:
    """Measures codes on request, and remembers every record.

    Args:
        codes: Gives the codes of a composition at a step.
        plan: Has the composition and site that stand for the run, and the seed.
        evaluation: Is about the headline composition.
        taken: What has been measured on these codes. New records are added to it.
    """

    def __init__(
        self,
        codes: Callable[[str, int], Codes],
        plan: Plan,
        evaluation: Evaluation | None = None,
        taken: Taken | None = None,
    ) -> None:
        self.codes = functools.lru_cache(_CODES_IN_MEMORY)(codes)
        self.plan = plan
        self.evaluation = evaluation or Evaluation()
        self.taken = {} if taken is None else taken
        self._asked: Taken = {}

    @property
    def records(self) -> list[Record]:
        """All that has been asked for, in that order."""
        return [record for records in self._asked.values() for record in records]

    def take(
        self,
        measure: Measure,
        step: int,
        kinds: Collection[str] | None = None,
        *,
        interval: bool = False,
        controls: bool = False,
    ) -> list[Record]:
        """The records of the diagnostics named in `kinds`, by default all that need no request, at one site.

        A diagnostic that was taken before is not taken again, so ask for its interval and controls first.
        """

        def take_other(kind: str, site: str) -> list[Record]:
            there = measure.model_copy(update={"site": site})
            return self.take(there, step, [kind], interval=interval, controls=controls)

        is_headline_composition = measure.composition == self.plan.he.composition
        evaluation = self.evaluation if is_headline_composition else Evaluation()
        fit = measure.operator, measure.holdout
        options = Options(*fit, interval, controls, evaluation, self.plan.seed, take_other)
        records = []
        for diagnostic in DIAGNOSTICS:
            wanted = not diagnostic.on_request if kinds is None else diagnostic.name in kinds
            if wanted and (diagnostic.per_site or measure == self.plan.he):
                key = (diagnostic.name, measure, step)
                if not self.taken.get(key):  # one that gave nothing may give more with today's evaluation
                    self.taken[key] = self._measure(diagnostic, measure, step, options)
                self._asked[key] = self.taken[key]
                records += self.taken[key]
        return records

    def first(self, kind: str, step: int, site: str | None = None) -> Record:
        """A diagnostic's first record, or an empty one, at the headline site or another `site` beside it."""
        headline = self.plan.he
        measure = headline if site is None else self.plan.at(headline.composition, site)
        return next(iter(self.take(measure, step, [kind])), Record())

    def _measure(self, diagnostic: Diagnostic, measure: Measure, step: int, options: Options) -> list[Record]:
        """The diagnostic's records, each marked with where and when it was taken."""
        measured: Iterable[Record] = []
        if not self.plan.no_composition:
            measured = diagnostic.measure(self.codes(measure.composition, step), measure.site, options)
        elif diagnostic.name in ("he", "he_transfer"):
            fit: dict[str, Any] = {"operator": options.operator, "holdout": options.holdout}
            measured = [Record(column=diagnostic.name, warnings=(self.plan.no_composition,), **fit)]
        records = []
        for record in measured:
            record = replace(record, kind=record.kind or diagnostic.name, step=step)
            if diagnostic.per_site:
                record = replace(record, composition=measure.composition, site=measure.site)
            records.append(record)
        return records

    def untrained(self, kind: str, measure: Measure, step: int, *, interval: bool = False) -> list[Record]:
        """HE or binding in the untrained network: a control, of which no direction is expected."""
        name = f"{kind}_untrained"
        controls = []
        for record in self.take(measure, step, [kind], interval=interval)[:1]:
            warnings = record.warnings if kind == "he" else ()  # it is no fault of it to be a bag of parts
            controls.append(replace(record, kind=name, column=name, warnings=warnings))
        return controls


def to_stored(taken: Taken) -> list[dict[str, Any]]:
    """The records that `analyze` would otherwise take again, as JSON values."""
    versions = {item.name: item.version for item in DIAGNOSTICS if not item.on_request}
    stored = []
    for (name, measure, step), records in taken.items():
        if records and name in versions:
            place = {"kind": name, "version": versions[name], "measure": measure.model_dump(), "step": step}
            stored.append(place | {"records": [record.to_json() for record in records]})
    return stored


def from_stored(stored: Iterable[Mapping[str, Any]]) -> Taken:
    """The inverse of `to_stored`, less the diagnostics that have since changed their meaning."""
    versions = {item.name: item.version for item in DIAGNOSTICS}
    taken = {}
    for entry in stored:
        if entry["version"] == versions.get(entry["kind"]):
            key = entry["kind"], Measure.parse(entry["measure"]), entry["step"]
            taken[key] = list(map(Record.from_json, entry["records"]))
    return taken
