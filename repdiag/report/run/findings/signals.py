"""Whether the operator's row error picks out wrong answers, beside confidence and the parts alone."""

from typing import Any

from repdiag.report.cells import Estimate
from repdiag.report.run.findings.words import Context, Words
from repdiag.runs.evaluation import Curves, Table

_FEW = 30  # right answers, or wrong ones
Facts = dict[str, Any]


def failure_signals(run: Context, rival_name: str | None, reason: str = "", **facts: Any) -> Words:
    """The facts are those of a `SignalComparison`, or the `reason` why there is none.

    It is the main finding only on generated answers, of which there is no estimate. For those, the finding
    "parts_baseline" has the `auc` of the parts alone, row error's `difference` from it, and the counts of
    `right` and `wrong` answers that the figures rest on.
    """
    is_main = rival_name == "sequence_probability"
    rival = (rival_name or "chance").replace("_", " ")
    if reason:
        step = "more combinations, or texts of which the model gets some right and some wrong."
        text = f"Row error was not compared with the {rival}: {reason}"
        return Words(verdict=[text], next_steps=[step]) if is_main else Words()

    parts = run.evaluation.facts("parts_baseline") or {}
    exhibits = [_curves(rival, facts)] if len(facts["aucs"]) > 1 else []
    words = Words(exhibits=[*exhibits, _table(rival, facts, parts)])
    if is_main:
        words.verdict += _comparison(rival, facts, parts)
        words.next_steps.append(_next_step(rival, facts, parts))
    elif rival_name is not None:
        words.about.append(" ".join(_comparison(rival, facts, parts)))
    return words


def _comparison(rival: str, facts: Facts, parts: Facts) -> list[str]:
    """Whether row error adds anything, and then the figures for that."""
    site = facts["site"]
    own, difference = facts["aucs"][site], facts["differences"][site]
    conclusion, caveat = "is not shown to add anything to", ""
    if facts["adds"]:
        conclusion = "adds to"
        if parts and min(parts["right"], parts["wrong"]) < _FEW:
            conclusion = "may add to"
            caveat = f", on only {parts['right']:,} right and {parts['wrong']:,} wrong ones"
        if parts and _side(parts["difference"]) <= 0:
            caveat += ", but is not shown to beat knowing the parts alone"
    elif max(facts["gain"][1]) <= 0 and _side(difference) < 0:
        conclusion = "adds nothing to"

    alone = {1: "better", 0: "not clearly better or worse", -1: "worse"}[_side(difference)]
    sentences = [
        f"For picking out the wrong answers, the operator's row error {conclusion} the model's own "
        f"{rival}{caveat}.",
        f"At {site}, chosen on other rows, its AUC is {own[0]:.2f} against {facts['rival'][0]:.2f}, "
        "where chance is 0.5.",
        f"That is {alone}: the difference, with its 95% interval, is {Estimate(*difference, spec='+z.2f')}.",
    ]
    if facts["weight"] < 1:
        gain = Estimate(*facts["gain"], spec="+z.2f")
        sentences.append(
            f"The two together reach {facts['joint'][0]:.2f}, which is {gain} on the {rival} alone."
        )
    if _side(own, 0.5) <= 0 and _side(difference) >= 0:
        sentences.append("Row error is not clearly above chance.")
    if parts:
        sentences.append(
            f"The parts alone, with no code, reach {Estimate(*parts['auc'], spec='z.2f')}. These figures "
            f"rest on {parts['right']:,} right and {parts['wrong']:,} wrong answers."
        )
    return sentences


def _next_step(rival: str, facts: Facts, parts: Facts) -> str:
    beats_parts = not parts or _side(parts["difference"]) > 0
    if not beats_parts and _side(parts["auc"], 0.5) > 0:
        return (
            "read the wrong answers of the worst values under Accuracy by part, in answers.csv. The failures "
            "follow single values, so they need not be about how the parts combine."
        )
    if facts["adds"]:
        return f"confirm it on another table, with --sites {facts['site']}. answers.csv has both signals."
    if _side(facts["rival"], 0.5) > 0:
        return f"pick out doubtful answers by their {rival}, and read the wrong ones in answers.csv."
    return f"read the wrong answers in answers.csv. The {rival} is not shown to pick them out either."


def _side(estimate: Any, mark: float = 0) -> int:
    """1 if the whole interval is above the mark, -1 if it is below, and otherwise 0."""
    _, (low, high) = estimate
    return int(low > mark) - int(high < mark)


def _curves(rival: str, facts: Facts) -> Curves:
    own = [(number, auc[0]) for number, auc in enumerate(facts["aucs"].values(), start=1)]
    lines: dict[str, Any] = {"row error": own}
    for name, level in ((rival, facts["rival"][0]), ("chance", 0.5)):
        lines[name] = [(number, level) for number, _ in own]
    caption = "How well each site's row error picks out the wrong answers. The next table has the figures."
    return Curves("Picking out wrong answers", caption, lines, "site, as numbered in the next table", "AUC")


def _table(rival: str, facts: Facts, parts: Facts) -> Table:
    def row(signal: str, auc: Any, difference: Any = (None, None), on_choosing: Any = None) -> Facts:
        figures = {"AUC": Estimate(*auc), "difference": Estimate(*difference)}
        return {"signal": signal, **figures, "AUC on choosing rows": on_choosing}

    rows = []
    for number, (site, auc) in enumerate(facts["aucs"].items(), start=1):
        signal = f"{number}: {site}" + (" (chosen)" if site == facts["site"] else "")
        rows.append(row(signal, auc, facts["differences"][site], facts["choosing_aucs"][site]))
    caption = (
        "The AUC is the chance that a wrong answer has a higher row error, or a lower probability, than a "
        "right one. Row error is how far a row's code is from the operator's prediction. "
        f"A third of the combinations ({facts['choosing']:,} rows) chose the site"
    )
    if rival != "chance":
        rows = [row(rival, facts["rival"]), *rows, row("both together", facts["joint"], facts["gain"])]
        caption += f", and its weight of {facts['weight']:.0%} in a mean of both signals' ranks"
    if parts:
        rows.insert(0, row("the parts alone", parts["auc"]))
        caption += ". The parts alone score a row by how often its values failed in that third"
    caption += (
        f". The other {facts['scoring']:,} rows give the figures, with the combination as the unit of each "
        f"95% interval. A difference is from the AUC of {rival}, and its interval is paired. Quote the "
        "chosen site: the best of the others is partly luck."
    )
    if facts["left_out"]:
        caption += f" Left out, for want of a row error or a score: {facts['left_out']:,} rows."
    return Table(f"Row error against {rival}", caption, rows)
