"""The model's answers, which `Tracker.finish` reads in one more pass, and the forecast from them."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, collecting, require_choice, warn
from repdiag.diagnostics.forecast import NO_ESTIMATE, Forecast
from repdiag.diagnostics.heldout import scored_by_ids
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.decisions import DecisionReader, needs_output, read_correct
from repdiag.instrument.interventions.forecast import forecast
from repdiag.instrument.runner import ModelRunner, RunOptions
from repdiag.runs.evaluation import Evaluation, Plan, finding
from repdiag.workflows.measure.engine import Engine
from repdiag.workflows.measure.evaluation import evaluate_answers
from repdiag.workflows.tracking.distributed import is_sharded
from repdiag.workflows.tracking.isolation import apart_from_training

# What `Tracker(forecast={...})` may hold, besides the options for running the model
_ARGUMENTS = ("site", "logits", "parts", "where", "operator", "seed")
T = TypeVar("T")


def read_forecast_options(wanted: bool | Mapping[str, Any]) -> dict[str, Any] | None:
    """The further arguments for `forecast` that a Tracker was given, or None if it is to make none."""
    if isinstance(wanted, bool):
        return {} if wanted else None
    if not isinstance(wanted, Mapping):
        raise InputError(f"forecast must be True, False or a dictionary, but is {wanted!r:.60}.")
    for name in wanted:
        require_choice("A key of forecast", name, [*_ARGUMENTS, *RunOptions.names()])
    return dict(wanted)


def final_answers(
    model: nn.Module,
    data: Compositions,
    codes: Codes,
    plan: Plan,
    arguments: Mapping[str, Any],
    with_forecast: bool,
) -> Evaluation:
    """The accuracy and the forecast as a run keeps them, or a finding on why either is missing.

    codes: the last that were recorded.
    arguments: of `forecast`. The site and the operator are the headline's, unless they are among these.
    """
    arguments = {"site": plan.he.site, "operator": plan.he.operator, **arguments}
    problems: list[str] = []

    def attempted(work: Callable[[], T], consequence: str) -> T | None:
        """Whatever goes wrong, also in the user's own functions, a training must not be lost to it."""
        try:
            with collecting():  # a result's warnings are among the run's findings
                return work()
        except Exception as error:
            cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            problems.extend(warn([f"{consequence}. {cause}"]))
            return None

    result = None
    if with_forecast and codes.heldout.any():
        result = attempted(lambda: _forecast(model, data, arguments), NO_ESTIMATE)
    if result is not None:
        warn(result.warnings)
        codes = codes.with_answers(result.codes.answers, result.codes.confidence, result.codes.correct)
    elif arguments["correct"] is not None:
        codes = attempted(lambda: _scored(model, data, codes, arguments), "No answer was scored") or codes

    engine = Engine(lambda *_: codes, plan)
    evaluation = (
        attempted(lambda: evaluate_answers(engine, 0, result), "No answer was scored") or Evaluation()
    )
    return sum((finding("warning", text=problem) for problem in problems), evaluation)


def _forecast(model: nn.Module, data: Compositions, arguments: Mapping[str, Any]) -> Forecast:
    _require_unsharded(model)
    with apart_from_training(model):
        return scored_by_ids(forecast(model, data, **arguments))


def _scored(model: nn.Module, data: Compositions, codes: Codes, arguments: Mapping[str, Any]) -> Codes:
    """The codes with each row's correctness, and with the model's confidence if it has any."""
    correct, read, logits = arguments["correct"], arguments["read"], arguments.get("logits")
    if is_sharded(model) and not callable(correct):
        return codes.with_answers(correct=correct)
    _require_unsharded(model)
    options = RunOptions(**{name: arguments[name] for name in RunOptions.names()})
    with apart_from_training(model):
        outputs = ModelRunner(model, data.whole, options=options).outputs(
            keep=needs_output(read, logits, correct)
        )
    if outputs.heads or needs_output(read, logits):
        codes = DecisionReader(read, logits, outputs)(outputs).onto(codes)
    return codes.with_answers(correct=read_correct(correct, outputs, codes.heldout))


def _require_unsharded(model: nn.Module) -> None:
    if is_sharded(model):  # its pass would wait for ranks that have gone on
        raise InputError("The model is sharded, and rank 0 cannot run it alone.")
