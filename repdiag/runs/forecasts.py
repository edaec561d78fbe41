"""The estimate of held-out accuracy as a run keeps it: figures for runs.csv, and a finding for the report."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from repdiag.core.estimate import Estimate
from repdiag.diagnostics.forecast import Forecast
from repdiag.runs.evaluation import ESTIMATE_COLUMNS, Evaluation, finding

_KEPT_COMBINATIONS = 24


def estimate_evaluation(
    method: str | None,
    estimates: Mapping[str, float | None],
    actual: float | None,
    aucs: Mapping[str, Estimate | None],
    *,
    mended: float | None = None,
    **facts: Any,
) -> Evaluation:
    """Estimates are diagnostics. Their misses and AUCs are outcomes, since those take the labels.

    Args:
        method: A key of ESTIMATE_COLUMNS, or None if there are only baselines.
        estimates, aucs: By signal. "forecast" is the method's own, and the others are its baselines.
        actual, mended: The held-out accuracy, before and after mending.
        facts: Further ones for the report.
    """
    column, mended_column = ESTIMATE_COLUMNS.get(method or "", ("", ""))
    evaluation = Evaluation({} if mended is None else {mended_column: mended})
    signals = {}
    for signal in dict.fromkeys([*estimates, *aucs]):
        name = column if signal == "forecast" else signal
        value, area = estimates.get(signal), aucs.get(signal)
        if value is not None:
            evaluation.diagnostics[name] = value
            signals[signal] = {"value": value, "auc": area}
        if value is not None and actual is not None:
            evaluation.outcomes[f"{name}_miss"] = abs(value - actual)
        if area is not None:
            evaluation.outcomes[f"{name}_auc"] = area.value
    return evaluation + finding(
        "estimate", method=method, signals=signals, actual=actual, mended=mended, **facts
    )


def forecast_evaluation(forecast: Forecast, **baselines: float | None) -> Evaluation:
    """A Forecast's figures. `baselines` are further estimates, such as `simulated`."""
    worst = forecast.by_group.sort_values("forecast", kind="stable").head(_KEPT_COMBINATIONS)
    columns = worst.columns.intersection(["group", "forecast", "correct", "repaired_correct"])
    # The confidence of a model whose output may not even be logits estimates nothing
    is_classifier = forecast.accuracy is not None or forecast.actual is not None
    estimates = {"forecast": forecast.accuracy, **baselines, **forecast.baselines}
    aucs: dict[str, Estimate | None] = dict(forecast.auc)
    if forecast.method == "operator":  # studies score the share that agree, whether or not it is an estimate
        estimates["heldout_agreement"], aucs["heldout_agreement"] = forecast.accuracy, aucs.get("forecast")
    if not forecast.trusted:
        estimates["forecast"] = aucs["forecast"] = None
    evaluation = estimate_evaluation(
        forecast.method,
        estimates if is_classifier else {},
        forecast.actual,
        aucs,
        mended=forecast.repaired_accuracy,
        site=forecast.site,
        all_new=forecast.adaptation is not None and forecast.adaptation.new_share == 1,
        trusted=forecast.trusted,
        warnings=forecast.warnings,
        combinations=len(forecast.by_group),
        worst=[] if forecast.accuracy is None else worst[columns].to_dict("records"),
    )
    if forecast.method == "operator":
        agreement = forecast.trained_agreement
        evaluation.diagnostics["trained_agreement"] = math.nan if agreement is None else agreement
    return evaluation


def failing_examples(forecast: Forecast, count: int) -> np.ndarray:
    """Positions among the held-out rows: failures at even steps, chosen whatever their repair gives."""
    failing = np.flatnonzero(forecast.by_row["correct"].to_numpy() == 0)
    return failing[np.unique(np.linspace(0, len(failing) - 1, min(count, len(failing))).round().astype(int))]
