"""Whether the operator's row error picks out wrong answers, beside the model's own confidence."""

from collections.abc import Mapping, Sequence
from typing import Any

from repdiag.core.estimate import Estimate
from repdiag.report.run.findings.words import Context, Words
from repdiag.runs.evaluation import Curves, Table

__all__ = ["failure_signals"]


def failure_signals(run: Context, rival_name: str | None, reason: str = "", **comparison: Any) -> Words:
    """The facts are those of a `SignalComparison`, or the `reason` why there is none.

    It is the main finding only on generated answers, of which there is no estimate.
    """
    is_main = rival_name == "sequence_probability"
    rival = (rival_name or "chance").replace("_", " ")
    if reason and is_main:
        next_step = "more combinations, or texts of which the model gets some right and some wrong."
        return Words(
            verdict=[f"Row error was not compared with the {rival}: {reason}"], next_steps=[next_step]
        )
    if reason:
        return Words()

    site, aucs = comparison["site"], {name: Estimate(*area) for name, area in comparison["aucs"].items()}
    if rival_name is None:
        sentences = [
            f"At {site}, the operator's row error picks out the wrong answers with an AUC of "
            f"{_shown(aucs[site])}."
        ]
    else:
        sentences = _comparison(rival, aucs[site], **comparison)
    words = Words(exhibits=[_table(rival, **comparison)])
    if len(aucs) > 1:
        words.exhibits.insert(0, _curves(rival, aucs, comparison["rival"][0]))
    if not is_main:
        words.about.append(" ".join(sentences))
        return words
    words.verdict += sentences
    if comparison["adds"]:
        words.next_steps.append(
            f"confirm it on another table, with --sites {site}. answers.csv has both signals."
        )
    elif Estimate(*comparison["rival"]).ci[0] > 0.5:
        words.next_steps.append(
            f"pick out doubtful answers by their {rival}, and read the wrong ones in answers.csv."
        )
    else:
        words.next_steps.append(
            f"read the wrong answers in answers.csv. The {rival} is not shown to pick them out either."
        )
    return words


def _comparison(
    name: str, own: Estimate, /, site: str, adds: bool, weight: float, **figures: Any
) -> list[str]:
    """Whether row error adds anything, and then the figures for that."""
    difference, gain = Estimate(*figures["differences"][site]), Estimate(*figures["gain"])
    low, high = difference.ci
    conclusion = "is not shown to add anything to"
    if adds:
        conclusion = "adds to"
    elif gain.ci[1] <= 0 and high < 0:
        conclusion = "adds nothing to"
    alone = "not clearly better or worse"
    if low > 0 or high < 0:
        alone = "better" if low > 0 else "worse"

    sentences = [
        f"For picking out the wrong answers, the operator's row error {conclusion} the model's own {name}.",
        f"At {site}, chosen on other rows, its AUC is {own.value:.2f} against {figures['rival'][0]:.2f}, "
        "where chance is 0.5.",
        f"That is {alone}: the difference is {difference.value:+z.2f} "
        f"(95% interval {_ends(difference.ci, '+')}).",
    ]
    if weight < 1:
        sentences.append(
            f"The two together reach {figures['joint'][0]:.2f}, which is {_shown(gain, '+')} on the "
            f"{name} alone."
        )
    if own.ci[0] <= 0.5 and high >= 0:
        sentences.append("Row error is not clearly above chance.")
    return sentences


def _ends(ci: Sequence[float], sign: str = "") -> str:
    return f"{ci[0]:{sign}z.2f} to {ci[1]:{sign}z.2f}"


def _shown(figure: Estimate, sign: str = "") -> str:
    return f"{figure.value:{sign}z.2f} ({_ends(figure.ci, sign)})"


def _curves(rival: str, aucs: Mapping[str, Estimate], rivals_auc: float) -> Curves:
    numbers = range(1, len(aucs) + 1)
    lines: dict[str, list[tuple[float, float]]] = {
        "row error": [(number, auc.value) for number, auc in enumerate(aucs.values(), start=1)],
        rival: [(number, rivals_auc) for number in numbers],
        "chance": [(number, 0.5) for number in numbers],
    }
    caption = "How well each site's row error picks out the wrong answers. The next table has the figures."
    return Curves("Picking out wrong answers", caption, lines, "site, as numbered in the next table", "AUC")


def _table(
    name: str, /, site: str, weight: float, choosing: int, scoring: int, left_out: int, **figures: Any
) -> Table:
    def row(
        signal: str, auc: Any, difference: Any = None, on_choosing: float | None = None
    ) -> dict[str, Any]:
        return {
            "signal": signal,
            "AUC": auc[0],
            "95% interval": _ends(auc[1]),
            "difference": difference and difference[0],
            "paired 95% interval": difference and _ends(difference[1], "+"),
            "AUC on choosing rows": on_choosing,
        }

    rows = []
    for number, (other, auc) in enumerate(figures["aucs"].items(), start=1):
        signal = f"{number}: {other}" + (" (chosen)" if other == site else "")
        rows.append(row(signal, auc, figures["differences"][other], figures["choosing_aucs"][other]))
    caption = (
        "The AUC is the chance that a wrong answer has a higher row error, or a lower probability, than a "
        "right one. Row error is how far a row's code is from the operator's prediction. "
        f"A third of the combinations ({choosing:,} rows) chose the site"
    )
    if name != "chance":
        rows = [row(name, figures["rival"]), *rows, row("both together", figures["joint"], figures["gain"])]
        caption += f", and its weight of {weight:.0%} in a mean of both signals' ranks"
    caption += (
        f". The other {scoring:,} rows give the figures, with the combination as the unit of each interval. "
        f"A difference is from the AUC of {name}. Quote the chosen site: the best of the others is partly "
        "luck."
    )
    if left_out:
        caption += f" Left out, for want of a row error or a score: {left_out:,} rows."
    return Table(f"Row error against {name}", caption, rows)
