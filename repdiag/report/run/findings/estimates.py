"""The one estimate of held-out accuracy, the accuracy after mending, and further down, the baselines."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from repdiag.report.cells import Estimate, show_share
from repdiag.report.run.findings.words import Context, Words
from repdiag.runs.evaluation import Heatmap, Table

# For each method: who makes the estimate, and where the mended answers come from
_METHODS = {
    "adapt": ("repdiag.adapt", "read afresh from the codes at {site}"),
    "operator": ("the operator", "given with the operator's codes at {site}"),
    "rules": ("repdiag.adapt_sequences", "made to follow the rules of the training pairs"),
}
_BASELINES = {
    "simulated": "the score of made-up codes, with no held-out input",
    "confidence": "the mean probability of the answers",
    "atc": "the share of confident answers, calibrated on trained rows",
    "untrained_answers": "the share of answers that name an untrained combination",
}
_COLUMNS = {"forecast": "estimate", "correct": "actual", "repaired_correct": "mended"}


def estimate(
    run: Context,
    method: str | None,
    signals: Mapping[str, Mapping[str, Any]],
    actual: float | None,
    mended: float | None,
    site: str = "",
    all_new: bool = False,
    trusted: bool = True,
    warnings: Sequence[str] = (),
    combinations: int = 0,
    worst: Sequence[Mapping[str, Any]] = (),
) -> Words:
    """If the estimate is not `trusted`, the first of `warnings` says why, and takes its place."""
    words = Words(warnings=list(warnings))
    if method is not None and trusted:
        who, whence = _METHODS[method]
        value = signals["forecast"]["value"]
        text = f"Without the held-out labels, {who} estimates held-out accuracy at {value:.1%}."
        if actual is not None and mended is not None:
            before, after = show_share(actual), show_share(mended)
            change = f"{'rises' if mended > actual else 'falls'} from {before} to"
            text += f" With the mended answers, {whence.format(site=site)}, the actual accuracy "
            text += f"{'stays at' if before == after else change} {after}."
        words.estimate.append(text)
        if all_new:
            words.estimate.append(f"All that {who} is told of those inputs is that they are new.")
        words.exhibits += _by_combination(worst, combinations)
    elif method is not None:
        words.estimate.append(words.warnings.pop(0))
    if "adapted_parts_exact" in run.figures:
        words.estimate.append(
            f"As a separate task, repdiag.adapt reads the parts from the codes at {site}, and is right on "
            f"{show_share(run.figures['adapted_parts_exact'])} of the held-out rows."
        )
    if signals.keys() & _BASELINES.keys():
        words.exhibits.append(_baselines(method if trusted else None, signals, actual))
    return words


def _by_combination(worst: Sequence[Mapping[str, Any]], count: int) -> list[Heatmap]:
    if not worst:
        return []
    columns = [name for name in _COLUMNS if name in worst[0]]
    caption = "Accuracy in percent, from the lowest estimate up. Held-out labels only score the answers."
    if len(worst) < count:
        caption += f" Shown: {len(worst)} of {count:,} combinations."
    heatmap = Heatmap(
        "Estimate for each held-out combination",
        caption,
        np.array([[row[name] for name in columns] for row in worst], float),
        rows=[", ".join(map(str, np.ravel(np.array(row["group"], object)))) for row in worst],
        columns=[_COLUMNS[name] for name in columns],
        row_title="combination",
        column_title="",
        value_title="accuracy",
    )
    return [heatmap]


def _baselines(method: str | None, signals: Mapping[str, Mapping[str, Any]], actual: float | None) -> Table:
    meanings = {"forecast": f"the estimate of {_METHODS[method][0]}"} if method else {}
    meanings |= _BASELINES
    rows = []
    for name in filter(signals.__contains__, meanings):
        value, area = signals[name]["value"], signals[name]["auc"]
        row: dict[str, Any] = {"signal": "estimate" if name == "forecast" else name, "is": meanings[name]}
        row["held-out accuracy"] = Estimate(value, spec=".1%")
        if actual is not None:
            row["miss (points)"] = Estimate(100 * (value - actual), spec="+z.1f")
            row["row AUC"] = None if area is None else Estimate(*area, spec="z.2f")
        rows.append(row)
    caption = "Simple ways to guess held-out accuracy without its labels, for comparison."
    if actual is not None:
        caption += (
            f" It was {show_share(actual)}. Row AUC, with its 95% interval, is how well a signal picks "
            "out the rows that fail; chance is 0.5."
        )
    return Table("Baselines of the estimate", caption, rows, "baselines")


def earlier_estimates(run: Context) -> Words:
    if run.config.get("task") == "relational":  # its input names the parts, so its forecast stands
        return Words()
    text = (
        "An earlier version of repdiag wrote this run, and the estimates of held-out accuracy below are its "
        "own. Do not quote adapted_estimate, or a forecast where the parts are labels: both were often far "
        "too high. For a sound estimate, train or save the run again, into a new folder."
    )
    return Words(about=[text])
