"""From a user's model's answers to the evaluation of its run."""

from repdiag.diagnostics.forecast import Forecast
from repdiag.diagnostics.heldout import with_correctness
from repdiag.runs.answers import accuracy_evaluation, answers_record
from repdiag.runs.evaluation import Evaluation, finding
from repdiag.runs.forecasts import forecast_evaluation
from repdiag.workflows.measure.engine import Engine


def evaluate_answers(
    engine: Engine, step: int, forecast: Forecast | None, rival: str = "confidence"
) -> Evaluation:
    """The accuracy, the estimate of it and the signals of failure, as far as the codes at `step` tell them.

    rival: what to call the model's confidence.
    """
    codes = with_correctness(engine.codes(engine.plan.he.composition, step))
    evaluation = accuracy_evaluation(codes) + Evaluation(answers=answers_record(codes, forecast))
    if forecast is not None:
        evaluation += forecast_evaluation(forecast)

    signals = engine.first("failure_signals", step)
    rival_name = None if codes.confidence is None else rival
    if signals.details:
        evaluation += finding("failure_signals", rival_name=rival_name, **signals.details)
    if (comparison := signals.result) is not None:
        evaluation.outcomes["row_error_auc"] = comparison.aucs[comparison.site].value
        if rival_name is not None:
            evaluation.outcomes["joint_auc"] = comparison.joint.value
        # With a forecast, confidence_auc is its baseline's, which is of the held-out rows alone
        if rival_name is not None and (forecast is None or rival != "confidence"):
            evaluation.outcomes[f"{rival}_auc"] = comparison.rival.value
    return evaluation
