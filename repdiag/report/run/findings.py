"""Looking things up in a run's summary, and saying what its HE means."""

from typing import Any

from repdiag.report.document import show, show_interval
from repdiag.runs.reader import Run

Record = dict[str, Any]
_SHORT_OUTCOMES = ("heldout_exact", "heldout_relation", "seen_exact", "seen_relation", "judge_heldout_exact")


def headline_warnings(summary: dict[str, Any]) -> list[str]:
    """The warnings on the diagnostics he and he_transfer, each of which is the first record of its kind."""
    found = []
    for kind, prefix in (("he", ""), ("he_transfer", "Transfer HE: ")):
        first = next((record for record in summary["records"] if record["kind"] == kind), {"warnings": ()})
        found += [prefix + sentence for sentence in first["warnings"]]
    return found


class RunFindings:
    def __init__(self, run: Run, summary: dict[str, Any]) -> None:
        self.run, self.summary, self.last = run, summary, run.steps[-1]
        self.headline = self.first(kind="he", step=self.last, **run.plan.he.model_dump())

    def all(self, **wanted: Any) -> list[Record]:
        return [record for record in self.summary["records"] if wanted.items() <= record.items()]

    def first(self, **wanted: Any) -> Record:
        """The first record that has these fields, or an empty one."""
        return next(iter(self.all(**wanted)), {})

    def by_site(self, composition: str) -> list[Record]:
        """Each site's final HE with its controls, in the network's order."""
        main = self.run.plan.he
        own = composition == main.composition
        way = {
            "operator": main.operator if own else "linear",
            "holdout": main.holdout if own else "combinations",
        }
        sites = self.run.codes(composition=composition).sites
        return [self.first(kind="he", composition=composition, site=s, step=self.last, **way) for s in sites]

    def at_step(self, record: Record, step: int | None) -> Record:
        """The same measurement as `record` at another step."""
        same = {key: record[key] for key in ("kind", "composition", "site", "operator", "holdout")}
        return self.first(step=step, **same)

    def transfer(self, record: Record) -> Record:
        return self.first(
            kind="he_transfer", **{key: record[key] for key in ("composition", "site", "operator")}
        )

    def he_sentences(self) -> list[str]:
        he, diagnostics = self.headline, self.summary["diagnostics"]
        subject = f"{he['composition']} HE" if len(self.run.compositions) > 1 else "HE"
        if he["value"] is None:
            return [f"There is no {subject} at {he['site']}. {' '.join(he['warnings'])}"]
        interval = f" (95% interval {show_interval(he['ci'])})" if he["ci"] else ""
        unseen = (
            "wholes with unseen parts" if he["holdout"] == "parts" else "combinations it was not fitted on"
        )
        meaning = (
            f"leaves {he['value']:.1%} of the variance unexplained in {unseen}"
            if he["value"] < 1
            else f"does no better than the mean on {unseen}"
        )
        text = (
            f"At {he['site']}, {subject} is {show(he['value'])}{interval}: the {he['operator']} operator, "
            f"which predicts the whole's code from its parts' codes, {meaning}."
        )
        if (transfer := diagnostics.get("he_transfer")) is not None:
            text += f" On the held-out combinations, transfer HE is {show(transfer)}."
        if (untrained := diagnostics.get("he_untrained")) is not None:
            text += f" The untrained network has {show(untrained)}"
            text += (
                ", so this HE is no sign that training made it compose." if untrained <= he["value"] else "."
            )
        if headline_warnings(self.summary):
            text += " Read the warnings under Homomorphism Error before relying on these figures."
        if self.run.config.get("he_reg"):
            text += " The HE loss lowers HE directly, so judge it by held-out accuracy and by other sites."
        return [text]

    def short_table(self) -> tuple[dict[str, Any], ...]:
        outcomes = self.summary["outcomes"]
        chosen = {name: outcomes[name] for name in _SHORT_OUTCOMES if name in outcomes} or outcomes
        return tuple(
            {"measure": name, "value": v} for name, v in (chosen | self.summary["diagnostics"]).items()
        )
