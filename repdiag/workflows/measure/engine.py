"""Take the table's diagnostics on sets of codes, each measurement once."""

import functools
from collections.abc import Callable, Collection
from dataclasses import replace

from repdiag.core.codes import Codes
from repdiag.runs.evaluation import Evaluation, Measure
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Diagnostic, Options
from repdiag.workflows.measure.table import DIAGNOSTICS

Taken = dict[tuple[str, Measure, int], list[Record]]  # by diagnostic, measure and step
_CODES_IN_MEMORY = 3  # the trained network's, the untrained one's, and those of a step between


class Engine:
    """Measures codes on request, and remembers every record.

    Args:
        codes: Gives the codes of a composition at a step.
        headline: The composition and site that stand for the run.
        evaluation: Is about the headline composition.
        seed: Fixes the folds and the controls.
    """

    def __init__(
        self, codes: Callable[[str, int], Codes], headline: Measure, evaluation: Evaluation, *, seed: int = 0
    ) -> None:
        self.codes = functools.lru_cache(_CODES_IN_MEMORY)(codes)
        self._headline = headline
        self._evaluation = evaluation
        self._seed = seed
        self._taken: Taken = {}

    @property
    def records(self) -> list[Record]:
        """All that has been measured, in the order in which it was first asked for."""
        return [record for records in self._taken.values() for record in records]

    def take(
        self,
        measure: Measure,
        step: int,
        kinds: Collection[str] | None = None,
        *,
        interval: bool = False,
        controls: bool = False,
    ) -> list[Record]:
        """The records of the diagnostics named in `kinds`, by default all, at one site.

        A diagnostic that was taken before is not taken again, so ask for its interval and controls first.
        """
        is_headline_composition = measure.composition == self._headline.composition
        evaluation = self._evaluation if is_headline_composition else Evaluation({})
        options = Options(measure.operator, measure.holdout, interval, controls, evaluation, self._seed)
        records = []
        for diagnostic in DIAGNOSTICS:
            wanted = kinds is None or diagnostic.name in kinds
            applies = diagnostic.per_site or measure == self._headline
            if wanted and applies:
                key = (diagnostic.name, measure, step)
                if key not in self._taken:
                    self._taken[key] = self._measure(diagnostic, measure, step, options)
                records += self._taken[key]
        return records

    def _measure(self, diagnostic: Diagnostic, measure: Measure, step: int, options: Options) -> list[Record]:
        """The diagnostic's records, each marked with where and when it was taken."""
        if ("he", measure, step) in self._taken:
            options = replace(options, he=self._taken["he", measure, step][0])
        records = []
        for record in diagnostic.measure(self.codes(measure.composition, step), measure.site, options):
            record = replace(record, kind=record.kind or diagnostic.name, step=step)
            if diagnostic.per_site:
                record = replace(record, composition=measure.composition, site=measure.site)
            records.append(record)
        return records

    def untrained(
        self, measure: Measure, step: int, *, interval: bool = False, known: Taken | None = None
    ) -> Record:
        """HE of the untrained network: a control, of which no direction is expected.

        Args:
            known: What other engines have taken on the same codes, with the same `interval`. This is added.
        """
        key = ("he", measure, step)
        if known is not None and key in known:
            self._taken.setdefault(key, known[key])
        records = self.take(measure, step, ["he"], interval=interval)
        if known is not None:
            known[key] = records
        return replace(records[0], kind="he_untrained", column="he_untrained")

    def untrained_binding(self, measure: Measure, step: int) -> list[Record]:
        """Binding in the untrained network, if the data allows it: a control, and often above chance."""
        name = "binding_untrained"
        records = self.take(measure, step, ["binding"])
        return [replace(record, kind=name, column=name, warnings=()) for record in records]
