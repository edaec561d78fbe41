"""All that a run's report is made from, read once."""

from typing import Any

from repdiag.report.run.findings import words_of
from repdiag.runs.evaluation import Evaluation
from repdiag.runs.reader import Run
from repdiag.runs.summary import Record, Summary


class Results:
    """A run with its summary, its evaluation, its findings in words, and its last headline codes.

    Attributes:
        sites: Those of each composition, in the model's order.
        pretrained: What `repdiag diagnose` noted, if it made the run.
    """

    def __init__(self, run: Run, summary: Summary, evaluation: Evaluation) -> None:
        self.run, self.summary, self.evaluation = run, summary, evaluation
        self.headline, self.last = run.plan.he, run.steps[-1]
        self.words = words_of(evaluation, run.config)
        self.pretrained = evaluation.facts("pretrained")
        self.codes = run.codes()
        self.sites = {}
        for name in run.compositions:
            codes = self.codes if name == self.headline.composition else run.codes(composition=name)
            self.sites[name] = codes.sites

    def by_site(self, kind: str, composition: str | None = None, **fields: Any) -> list[Record]:
        """A record for each site, which is empty where nothing was measured.

        By default they are of the headline composition at the last step, and HE is that of the run's plan.
        """
        composition = composition or self.headline.composition
        wanted = {"kind": kind, "composition": composition, "step": self.last}
        if kind in ("he", "floor", "interaction"):
            wanted |= self.run.plan.at(composition, "").model_dump(include={"operator", "holdout"})
        found = {record.site: record for record in reversed(self.summary.all(**wanted | fields))}
        return [found.get(site, Record()) for site in self.sites[composition]]

    def titled(self, title: str, composition: str) -> str:
        return f"{title}: {composition}" if len(self.sites) > 1 else title
