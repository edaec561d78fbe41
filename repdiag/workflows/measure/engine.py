"""Take the table's diagnostics on sets of codes, each measurement once."""

import dataclasses
import functools
from collections.abc import Callable, Collection

from repdiag.core.codes import Codes
from repdiag.runs.evaluation import Evaluation, Measure
from repdiag.runs.summary import Record
from repdiag.workflows.measure.diagnostic import Options
from repdiag.workflows.measure.table import DIAGNOSTICS

Taken = dict[tuple[str, Measure, int], list[Record]]  # by diagnostic, measure and step


class Engine:
    """codes: gives the codes of a composition at a step. evaluation: is about the `headline` composition."""

    def __init__(self, codes: Callable[[str, int], Codes], headline: Measure, evaluation: Evaluation) -> None:
        self.codes, self._headline, self._evaluation = functools.cache(codes), headline, evaluation
        self._taken: Taken = {}

    @property
    def records(self) -> list[Record]:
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
        """The records of the diagnostics named in `kinds`, by default all, at one site."""
        own = measure.composition == self._headline.composition
        evaluation = self._evaluation if own else Evaluation({})
        options = Options(measure.operator, measure.holdout, interval, controls, evaluation)
        found = []
        for diagnostic in DIAGNOSTICS:
            wanted = kinds is None or diagnostic.name in kinds
            if not wanted or not (diagnostic.per_site or measure == self._headline):
                continue
            if (key := (diagnostic.name, measure, step)) not in self._taken:
                site = (
                    {"composition": measure.composition, "site": measure.site} if diagnostic.per_site else {}
                )
                self._taken[key] = [
                    dataclasses.replace(record, kind=record.kind or diagnostic.name, step=step, **site)  # type: ignore[arg-type]
                    for record in diagnostic.measure(
                        self.codes(measure.composition, step), measure.site, options
                    )
                ]
            found += self._taken[key]
        return found

    def untrained(
        self, measure: Measure, step: int, *, interval: bool = False, known: Taken | None = None
    ) -> Record:
        """HE of the untrained network: a control, of which no direction is expected.

        known: what other engines have taken on the same codes, with the same `interval`. This is added to it.
        """
        key, known = ("he", measure, step), {} if known is None else known
        if key in known:
            self._taken.setdefault(key, known[key])
        known[key] = self.take(measure, step, ["he"], interval=interval)
        return dataclasses.replace(known[key][0], kind="he_untrained", column="he_untrained")
