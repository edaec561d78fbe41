"""What a Tracker measures at one step, and the options that say how."""

import hashlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, at_sites, collecting, require_choice
from repdiag.core.files import to_json
from repdiag.diagnostics.he.operators import OPERATORS
from repdiag.diagnostics.he.problem import HOLDOUTS
from repdiag.diagnostics.linalg import choose_device, computing_on
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.forecast import forecast as make_forecast
from repdiag.instrument.sites import Sites
from repdiag.runs.evaluation import Evaluation, Measure, Plan
from repdiag.workflows.diagnose import COMPOSITION, diagnose
from repdiag.workflows.encoding import Encoder, check_untrained, require_alike
from repdiag.workflows.measure.engine import Engine
from repdiag.workflows.tracking.isolation import apart_from_training

_TRACKERS_OWN_OPTIONS = ("out", "config", "read", "correct", "forecast")


class NotFinite(InputError):
    """The model's codes are NaN or infinite, as after a training has diverged."""


@dataclass(frozen=True)
class Measured:
    """A model's codes at one step, and their figures.

    Attributes:
        control: the codes of the untrained control, if one was given and asked for.
        figures: {"<name>@<site>": value}.
        warnings: reasons to doubt the codes.
        failures: for each site that has no HE, why.
    """

    codes: Codes
    control: Codes | None
    plan: Plan
    figures: dict[str, float]
    warnings: tuple[str, ...]
    failures: tuple[str, ...]


class Measurer:
    """Measures a model in the same way at each step. `options` are those of `diagnose`."""

    def __init__(self, data: Compositions, sites: Sites, options: Mapping[str, Any]) -> None:
        defaults = _keywords(diagnose)
        for name in options:
            require_choice("An option", name, [*defaults, *_TRACKERS_OWN_OPTIONS])
        options = defaults | dict(options)
        self._operator = options.pop("operator")
        self._holdout = options.pop("holdout")
        self._untrained = options.pop("untrained")
        self._device = options.pop("device")
        self._diagnostics = ["he", "he_transfer"]
        if options.pop("probes"):
            self._diagnostics.append("probe")
        require_choice("operator", self._operator, OPERATORS)
        require_choice("holdout", self._holdout, HOLDOUTS)
        check_untrained(self._untrained)
        choose_device(self._device, [])
        self._encoder = Encoder(data, sites, self._holdout, options)

    @property
    def data(self) -> Compositions:
        return self._encoder.data

    def measure(self, model: nn.Module, step: int, *, with_control: bool) -> Measured:
        """Run the model over the data, and measure each site. It raises no warnings, but returns them."""
        with apart_from_training(model, self.data), collecting():
            codes, control, warnings = self._encode(model, step, with_control)
            warnings += at_sites(self._encoder.check_norms(codes, model))
            headline = Measure(
                composition=COMPOSITION, site=codes.sites[-1], operator=self._operator, holdout=self._holdout
            )
            plan = Plan(he=headline)
            engine = Engine(lambda *_: codes, headline, Evaluation({}))
            with computing_on(choose_device(self._device, list(model.parameters()))):
                for site in codes.sites:
                    engine.take(plan.at(COMPOSITION, site), step, self._diagnostics)

        figures, failures = {}, []
        for record in engine.records:
            if record.value is not None:
                figures[f"{record.column}@{record.site}"] = float(record.value)
            elif record.kind == "he":
                failures.append(f"At {record.site!r}, HE at step {step}: {record.warnings[0]}")
        return Measured(codes, control, plan, figures, tuple(dict.fromkeys(warnings)), tuple(failures))

    def setup(self, codes: Codes) -> str:
        """A hash of what is measured, and how. Unfinished runs hold it, so its recipe cannot change."""
        fit = {"operator": self._operator, "holdout": self._holdout}
        shapes = {site: whole.shape for site, whole in codes.whole.items()}
        options = [self._encoder.options[name] for name in ("pool", "prefix")]
        named_options = [option for option in options if isinstance(option, str)]
        description = to_json([fit, shapes, named_options, codes.groups, codes.heldout], indent=None)
        return hashlib.sha256(description.encode()).hexdigest()[:16]

    def options_for_forecast(self) -> dict[str, Any]:
        """How the model is run. A forecast replaces a site's whole output, so it pools nothing."""
        return {key: value for key, value in self._encoder.options.items() if key not in ("pool", "mask")}

    def _encode(
        self, model: nn.Module, step: int, with_control: bool
    ) -> tuple[Codes, Codes | None, list[str]]:
        try:
            codes, control, warnings = self._encoder.codes(model, self._untrained if with_control else None)
        except InputError as error:
            if "NaN or infinite" not in str(error):
                raise
            raise NotFinite(
                f"Step {step} was not recorded: the model's codes are NaN or infinite. "
                "Its training may have diverged, or the inputs may hold such values."
            ) from error
        if control is not None:
            require_alike(codes, control)
            self._untrained = control  # so that it is run only once
        return codes, control, warnings


def read_forecast_options(forecast: bool | Mapping[str, Any], **given: Any) -> dict[str, Any] | None:
    """The arguments for `forecast` that a Tracker was given, or None if it is to make none."""
    if isinstance(forecast, bool):
        return given if forecast else None
    if not isinstance(forecast, Mapping):
        raise InputError(f"forecast must be True, False or a dictionary, but is {forecast!r:.60}.")
    for name in forecast:
        require_choice("A key of forecast", name, ["site", *_keywords(make_forecast)])
    return given | dict(forecast)


def _keywords(function: Callable[..., Any]) -> dict[str, Any]:
    """The keyword-only arguments, with their defaults."""
    given = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in given if p.kind is p.KEYWORD_ONLY}
