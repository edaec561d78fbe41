"""A forecast as a run keeps it: figures for runs.csv, and sentences and exhibits for the report."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from repdiag.diagnostics.baselines import AUC
from repdiag.runs.evaluation import Evaluation, Heatmap, Table

if TYPE_CHECKING:
    from repdiag.instrument.interventions.forecast import Forecast

# The estimates of held-out accuracy that take none of its labels
SIGNALS = {
    "forecast": "agreement with the operator's code",
    "simulated": "the score of made-up codes, with no held-out input",
    "confidence": "the mean probability of the answers",
    "atc": "the share of confident answers, calibrated on trained rows",
    "untrained_answers": "the share of answers that name an untrained combination",
}
_SHOWN_GROUPS = 24


def signals_evaluation(
    estimates: Mapping[str, float | None], actual: float | None, aucs: Mapping[str, AUC | None]
) -> Evaluation:
    """Estimates are diagnostics. Their misses and AUCs are outcomes, since those take the labels."""
    diagnostics = {}
    for name in SIGNALS:
        estimate = estimates.get(name)
        if estimate is not None:
            diagnostics[name] = estimate

    outcomes, rows = {}, []
    for name, estimate in diagnostics.items():
        row = {"signal": name, "is": SIGNALS[name], "held-out accuracy": f"{estimate:.1%}"}
        if actual is not None:
            outcomes[f"{name}_miss"] = abs(estimate - actual)
            row["miss (points)"] = f"{100 * (estimate - actual):+.1f}"
            row["row AUC"] = _auc_text(aucs.get(name))
        rows.append(row)
    for name, area in aucs.items():
        if area is not None:
            outcomes[f"{name}_auc"] = area.value
    caption = "Estimates of held-out accuracy that use none of its labels."
    if actual is not None:
        caption += (
            f" It was {actual:.1%}. Row AUC, with its 95% interval, is how well a signal picks out the rows "
            "that fail; chance is 0.5."
        )
    if "untrained_answers" in diagnostics:
        caption += " untrained_answers needs to know that every test row is a new combination."
    return Evaluation(
        outcomes, diagnostics, exhibits=[Table("Forecasts of held-out accuracy", caption, rows)]
    )


def _auc_text(area: AUC | None) -> str:
    if area is None:
        return "–"
    low, high = area.ci
    return f"{area.value:.2f} ({low:.2f} to {high:.2f})"


def forecast_evaluation(forecast: "Forecast", site: str, **others: float | None) -> Evaluation:
    """A forecast's figures, sentences and exhibits. `others` are further estimates, such as `simulated`."""
    rows = forecast.by_row
    text = f"From the operator at {site}, {rows['agrees'].sum():,} of the {len(rows):,} held-out rows "
    text += f"({forecast.accuracy:.1%}) were forecast to be right, without their labels."
    if forecast.actual is not None:
        text += f" {rows['correct'].sum():,.0f} were ({forecast.actual:.1%})."
    outcomes = {}
    if forecast.repaired_accuracy is not None:
        outcomes["repaired_exact"] = forecast.repaired_accuracy
        text += f" Repaired with the operator's codes, {rows['repaired_correct'].sum():,.0f} are "
        text += f"({forecast.repaired_accuracy:.1%})."
    agreement = math.nan if forecast.trained_agreement is None else forecast.trained_agreement
    estimates = {"forecast": forecast.accuracy, **others, **forecast.baselines}
    own = Evaluation(
        outcomes, {"trained_agreement": agreement}, [text, *forecast.warnings], exhibits=[_by_group(forecast)]
    )
    return signals_evaluation(estimates, forecast.actual, forecast.auc) + own


def _by_group(forecast: "Forecast") -> Heatmap:
    titles = {"forecast": "forecast", "correct": "actual", "repaired_correct": "repaired"}
    table = forecast.by_group.sort_values("forecast", kind="stable").head(_SHOWN_GROUPS)
    columns = [name for name in titles if name in table]
    caption = "Accuracy in percent, from the lowest forecast up."
    if len(table) < len(forecast.by_group):
        caption += f" Shown: {len(table)} of {len(forecast.by_group)} combinations."
    return Heatmap(
        "Forecast for each held-out combination",
        caption,
        table[columns].to_numpy(np.float64),
        rows=[
            ", ".join(map(str, group)) if isinstance(group, tuple) else str(group) for group in table["group"]
        ],
        columns=[titles[name] for name in columns],
        row_title="combination",
        column_title="",
        value_title="accuracy",
    )


def failing_examples(forecast: "Forecast", count: int) -> np.ndarray:
    """Positions among the held-out rows: failures at even steps, chosen whatever their repair gives."""
    failing = np.flatnonzero(forecast.by_row["correct"].to_numpy() == 0)
    return failing[np.unique(np.linspace(0, len(failing) - 1, min(count, len(failing))).round().astype(int))]
