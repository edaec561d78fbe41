"""Whether the operator's row error picks out wrong answers, beside the model's own sequence probability."""

import numpy as np
import pandas as pd

from repdiag.core.errors import InputError
from repdiag.diagnostics.failure_signals import Figure, SignalComparison, compare_signals
from repdiag.runs.evaluation import Curves, Evaluation, Exhibit, Table
from repdiag.workflows.diagnosis import Diagnosis
from repdiag.workflows.pretrained.answers import Answered

_RIVAL = "sequence probability"


def row_errors(diagnosis: Diagnosis) -> pd.DataFrame:
    """[n, sites] each row's error, by a fit that has not seen its combination. NaN where there is none."""
    heldout = diagnosis.codes.heldout
    columns = {}
    for site, he in diagnosis.he.items():
        errors = np.full(len(heldout), np.nan)
        errors[~heldout] = he.by_row["error"]
        if site in diagnosis.transfer:
            errors[heldout] = diagnosis.transfer[site].by_row["error"][heldout]
            # Transfer HE has a denominator of its own, and rows that are ranked together need the same one
            errors[heldout] *= _mean_spread(diagnosis.transfer[site].by_row) / _mean_spread(he.by_row)
        columns[site] = errors
    return pd.DataFrame(columns)


def _mean_spread(by_row: pd.DataFrame) -> float:
    return float(by_row["squared_spread"].mean())


def failures_evaluation(errors: pd.DataFrame, answered: Answered, combination: np.ndarray) -> Evaluation:
    """The comparison as a run keeps it: a verdict, outcomes, a curve and a table."""
    usable = errors.notna().all(axis=1).to_numpy() & np.isfinite(answered.probabilities)
    signals = {site: errors[site].to_numpy()[usable] for site in errors}
    doubt = -answered.probabilities[usable]
    try:
        comparison = compare_signals(signals, doubt, ~answered.correct[usable], combination[usable])
    except InputError as error:
        reason = f"Row error was not compared with the {_RIVAL}: {error}"
        next_step = "more combinations, or texts of which the model gets some right and some wrong."
        return Evaluation({}, verdict=[reason], next_step=next_step)

    outcomes = {
        "row_error_auc": comparison.aucs[comparison.site].value,
        "sequence_probability_auc": comparison.rival.value,
        "joint_auc": comparison.joint.value,
    }
    exhibits: list[Exhibit] = [_curves(comparison), _table(comparison, left_out=int((~usable).sum()))]
    return Evaluation(
        outcomes, exhibits=exhibits, verdict=verdict(comparison), next_step=_next_step(comparison)
    )


def _next_step(comparison: SignalComparison) -> str:
    if comparison.adds:
        return f"confirm it on another table, with --sites {comparison.site}. answers.csv has both signals."
    if comparison.rival.low > 0.5:
        return f"pick out doubtful answers by their {_RIVAL}, and read the wrong ones in answers.csv."
    return f"read the wrong answers in answers.csv. The {_RIVAL} is not shown to pick them out either."


def verdict(comparison: SignalComparison) -> list[str]:
    """Whether row error adds anything, and then the figures for that."""
    own, difference = comparison.aucs[comparison.site], comparison.differences[comparison.site]
    if comparison.adds:
        conclusion = "adds to"
    elif comparison.gain.high <= 0 and difference.high < 0:
        conclusion = "adds nothing to"
    else:
        conclusion = "is not shown to add anything to"

    if difference.low > 0:
        alone = "better"
    elif difference.high < 0:
        alone = "worse"
    else:
        alone = "not clearly better or worse"
    sentences = [
        f"For picking out the wrong answers, the operator's row error {conclusion} the model's own {_RIVAL}.",
        f"At {comparison.site}, chosen on other rows, its AUC is {own.value:.2f} against "
        f"{comparison.rival.value:.2f}, where chance is 0.5.",
        f"That is {alone}: the difference is {difference.value:+z.2f} "
        f"(95% interval {_ends(difference, '+')}).",
    ]
    if comparison.weight < 1:
        sentences.append(
            f"The two together reach {comparison.joint.value:.2f}, which is {comparison.gain.value:+z.2f} "
            f"({_ends(comparison.gain, '+')}) on the probability alone."
        )
    if own.low <= 0.5 and difference.high >= 0:
        sentences.append("Row error is not clearly above chance.")
    return sentences


def _ends(figure: Figure, sign: str = "") -> str:
    return f"{figure.low:{sign}.2f} to {figure.high:{sign}.2f}"


def _curves(comparison: SignalComparison) -> Curves:
    numbers = range(1, len(comparison.aucs) + 1)
    lines: dict[str, list[tuple[float, float]]] = {
        "row error": [(number, auc.value) for number, auc in enumerate(comparison.aucs.values(), start=1)],
        _RIVAL: [(number, comparison.rival.value) for number in numbers],
        "chance": [(number, 0.5) for number in numbers],
    }
    caption = (
        "The AUC is the chance that a wrong answer has a higher row error, or a lower probability, than a "
        "right one. Row error is how far a row's code is from the operator's prediction. The sequence "
        "probability is the product of the probabilities of the answer's tokens."
    )
    return Curves("Picking out wrong answers", caption, lines, "site, as numbered in the next table", "AUC")


def _table(comparison: SignalComparison, left_out: int) -> Table:
    def row(
        signal: str, auc: Figure, difference: Figure | None = None, choosing: float | None = None
    ) -> dict:
        return {
            "signal": signal,
            "AUC": auc.value,
            "95% interval": _ends(auc),
            "difference": None if difference is None else difference.value,
            "paired 95% interval": None if difference is None else _ends(difference, "+"),
            "AUC on choosing rows": choosing,
        }

    rows = [row(_RIVAL, comparison.rival)]
    for number, (site, auc) in enumerate(comparison.aucs.items(), start=1):
        name = f"{number}: {site}" + (" (chosen)" if site == comparison.site else "")
        rows.append(row(name, auc, comparison.differences[site], comparison.choosing_aucs[site]))
    rows.append(row("both together", comparison.joint, comparison.gain))

    choosing = int(comparison.choosing.sum())
    caption = (
        f"A third of the combinations ({choosing:,} rows) chose the site, and its weight of "
        f"{comparison.weight:.0%} in a mean of both signals' ranks. The other "
        f"{len(comparison.choosing) - choosing:,} rows give the figures, with the combination as the unit of "
        "each interval. A difference is from the probability's AUC. "
        "Quote the chosen site: the best of the others is partly luck."
    )
    if left_out:
        caption += f" Left out, for want of a row error or a probability: {left_out:,} rows."
    return Table("Row error against the sequence probability", caption, rows)
