"""The model's answers, which `Tracker.finish` reads in one more pass, and the forecast from them."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, collecting, reason_for, warn
from repdiag.diagnostics.forecast import NO_ESTIMATE
from repdiag.diagnostics.heldout import scored_by_ids
from repdiag.instrument.compositions import PartSites
from repdiag.instrument.interventions.decisions import DecisionReader, needs_output, read_correct
from repdiag.instrument.interventions.forecast import forecast
from repdiag.instrument.observe import Observer
from repdiag.instrument.runner import ModelRunner, RunOptions, WithoutChoice
from repdiag.runs.evaluation import Evaluation, Plan, finding
from repdiag.workflows.measure.engine import Engine
from repdiag.workflows.measure.evaluation import evaluate_answers
from repdiag.workflows.tracking.isolation import apart_from_training, is_sharded


def final_answers(
    model: nn.Module, observer: Observer, codes: Codes, plan: Plan, given: Mapping[str, Any], estimate: bool
) -> Evaluation:
    """The accuracy and the forecast as a run keeps them, or a finding on why either is missing.

    codes: the last that were recorded.
    given: the user's arguments of `forecast`. The others are those that the headline was measured with.
    estimate: whether to make the forecast.
    """
    # A forecast replaces a site's whole output, so it takes no mask to pool by
    mask = observer.options.mask
    options = replace(observer.options, mask=None if mask is None else WithoutChoice(mask))
    given = {"site": plan.he.site, "operator": plan.he.operator, "seed": observer.seed, **given}
    problems: list[str] = []

    @contextlib.contextmanager
    def attempting(consequence: str) -> Iterator[None]:
        """Whatever goes wrong, also in the user's own functions, a training must not be lost to it."""
        try:
            with collecting():  # a result's warnings are among the run's findings
                yield
        except Exception as error:
            problems.extend(warn([f"{consequence}. {reason_for(error)}"]))

    result = None
    if estimate and codes.heldout.any():
        with attempting(NO_ESTIMATE), _alone(model):
            sites = PartSites(model, observer.sites, observer.data.part_site)
            arguments = vars(sites.options_at(given["site"], options)) | given
            result = scored_by_ids(forecast(model, observer.data, **arguments))
    if result is not None:
        warn(result.warnings)
        codes = codes.with_answers(result.codes.answers, result.codes.confidence, result.codes.correct)
    elif given["correct"] is not None:
        with attempting("No answer was scored"):
            codes = _scored(model, observer.data.whole, codes, vars(options) | given)

    evaluation = Evaluation()
    with attempting("No answer was scored"):
        evaluation = evaluate_answers(Engine(lambda *_: codes, plan), 0, result)
    return sum((finding("warning", text=problem) for problem in problems), evaluation)


def _scored(model: nn.Module, inputs: Any, codes: Codes, arguments: Mapping[str, Any]) -> Codes:
    """The codes with each row's correctness, and with the model's confidence if it has any."""
    correct, read, logits = arguments["correct"], arguments["read"], arguments.get("logits")
    if is_sharded(model) and not callable(correct):
        return codes.with_answers(correct=correct)
    options = RunOptions(**{name: arguments[name] for name in RunOptions.names()})
    with _alone(model):
        outputs = ModelRunner(model, inputs, options=options).outputs(
            keep=needs_output(read, logits, correct)
        )
    if outputs.heads or needs_output(read, logits):
        codes = DecisionReader(read, logits, outputs).reference.onto(codes)
    return codes.with_answers(correct=read_correct(correct, outputs, codes.heldout))


def _alone(model: nn.Module) -> contextlib.AbstractContextManager[None]:
    """A block in which rank 0 runs the model. A sharded one would wait for ranks that have gone on."""
    if is_sharded(model):
        raise InputError("The model is sharded, and rank 0 cannot run it alone.")
    return apart_from_training(model)
