"""The adaptation and the forecast that `Tracker.finish` adds to a run whose data has held-out rows."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, collecting, require_choice, warn
from repdiag.diagnostics.adaptation.heldout import RowsForAdapt, rows_for_adapt
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.forecast import Forecast, forecast
from repdiag.instrument.runner import RunOptions
from repdiag.runs.adaptations import adaptation_evaluation
from repdiag.runs.evaluation import Evaluation, Measure
from repdiag.runs.forecasts import forecast_evaluation
from repdiag.workflows.tracking.distributed import is_sharded
from repdiag.workflows.tracking.isolation import apart_from_training

# What `Tracker(forecast={...})` may hold, besides the options for running the model
_ARGUMENTS = ("site", "logits", "parts", "where", "operator", "seed")
T = TypeVar("T")


def read_forecast_options(wanted: bool | Mapping[str, Any], **given: Any) -> dict[str, Any] | None:
    """The arguments for `forecast` that a Tracker was given, or None if it is to make none."""
    if isinstance(wanted, bool):
        return given if wanted else None
    if not isinstance(wanted, Mapping):
        raise InputError(f"forecast must be True, False or a dictionary, but is {wanted!r:.60}.")
    for name in wanted:
        require_choice("A key of forecast", name, [*_ARGUMENTS, *RunOptions.names()])
    return given | dict(wanted)


def final_forecast(
    model: nn.Module, data: Compositions, codes: Codes, headline: Measure, options: Mapping[str, Any]
) -> Evaluation:
    """The adaptation and the forecast as a run keeps them, or a sentence on why there is none.

    codes: the last that were recorded. Without a forecast, they are adapted as bare embeddings.
    options: arguments of `forecast`. The site and the operator are the headline's, unless they are given.
    """
    arguments: dict[str, Any] = {"site": headline.site, "operator": headline.operator, **options}
    result = _forecast_or_reason(model, data, arguments)
    if isinstance(result, Forecast):
        warn(result.warnings)
        site = arguments["site"]
        return _adapted(lambda: result._rows, site) + forecast_evaluation(result, site)

    def bare_rows() -> RowsForAdapt | None:
        whole = codes.whole[headline.site]
        return rows_for_adapt(whole, codes.groups, codes.heldout, codes.part_names, seed=arguments["seed"])

    sentences = list(warn([f"There is no forecast. {result}"]))
    return _adapted(bare_rows, headline.site) + Evaluation({}, sentences=sentences)


def _adapted(rows: Callable[[], RowsForAdapt | None], site: str) -> Evaluation:
    adapted = _result_or_reason(lambda: adaptation_evaluation(rows(), site))
    if isinstance(adapted, Evaluation):
        return adapted
    return Evaluation({}, sentences=list(warn([f"There are no adapted answers. {adapted}"])))


def _forecast_or_reason(model: nn.Module, data: Compositions, arguments: dict[str, Any]) -> Forecast | str:
    if is_sharded(model):  # its pass would wait for ranks that have gone on
        return "The model is sharded, and rank 0 cannot run it alone."

    def make() -> Forecast:
        with apart_from_training(model):
            return forecast(model, data, **arguments)

    return _result_or_reason(make)


def _result_or_reason(work: Callable[[], T]) -> T | str:
    """Whatever goes wrong, also in the user's own functions, a training must not be lost to it."""
    try:
        with collecting():  # a result's warnings are among the run's sentences
            return work()
    except InputError as error:
        return str(error)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
