"""What a Tracker measures at one step."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, at_sites, collecting
from repdiag.core.files import to_json
from repdiag.diagnostics.linalg import choose_device, computing_on
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.runner import RunOptions
from repdiag.instrument.sites import Sites
from repdiag.runs.evaluation import Evaluation, Measure, Plan
from repdiag.workflows.diagnosis import COMPOSITION
from repdiag.workflows.encoding import Encoder, require_alike
from repdiag.workflows.measure.engine import Engine
from repdiag.workflows.tracking.isolation import apart_from_training
from repdiag.workflows.tracking.options import MeasureOptions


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
    """Measures a model in the same way at each step."""

    def __init__(
        self, data: Compositions, sites: Sites, options: MeasureOptions, run_options: RunOptions
    ) -> None:
        self._options = options
        self._untrained = options.untrained
        self._encoder = Encoder(
            data, sites, options.holdout, run_options, pool=options.pool, seed=options.seed
        )

    @property
    def data(self) -> Compositions:
        return self._encoder.data

    def measure(self, model: nn.Module, step: int, *, with_control: bool) -> Measured:
        """Run the model over the data, and measure each site. It raises no warnings, but returns them."""
        options = self._options
        diagnostics = ["he", "he_transfer", "probe"] if options.probes else ["he", "he_transfer"]
        with apart_from_training(model), collecting():
            codes, control, warnings = self._encode(model, step, with_control)
            warnings += at_sites(self._encoder.check_norms(codes, model))
            headline = Measure(
                composition=COMPOSITION,
                site=codes.sites[-1],
                operator=options.operator,
                holdout=options.holdout,
            )
            plan = Plan(he=headline)
            engine = Engine(lambda *_: codes, headline, Evaluation({}), seed=options.seed)
            with computing_on(choose_device(options.device, list(model.parameters()))):
                for site in codes.sites:
                    engine.take(plan.at(COMPOSITION, site), step, diagnostics)

        figures, failures = {}, []
        for record in engine.records:
            if record.value is not None:
                figures[f"{record.column}@{record.site}"] = float(record.value)
            elif record.kind == "he":
                failures.append(f"At {record.site!r}, HE at step {step}: {record.warnings[0]}")
        return Measured(codes, control, plan, figures, tuple(dict.fromkeys(warnings)), tuple(failures))

    def setup(self, codes: Codes) -> str:
        """A hash of what is measured, and how. Unfinished runs hold it, so its recipe cannot change."""
        options = self._options
        fit: dict[str, Any] = {"operator": options.operator, "holdout": options.holdout}
        if options.seed:
            fit["seed"] = options.seed
        shapes = {site: whole.shape for site, whole in codes.whole.items()}
        texts = [text for text in (options.pool, self._encoder.run_options.prefix) if isinstance(text, str)]
        description = to_json([fit, shapes, texts, codes.groups, codes.heldout], indent=None)
        return hashlib.sha256(description.encode()).hexdigest()[:16]

    def options_for_forecast(self) -> dict[str, Any]:
        """How the model is run. A forecast replaces a site's whole output, so it takes no mask to pool by."""
        run_options = replace(self._encoder.run_options, mask=None)
        return run_options.as_keywords() | {"seed": self._options.seed}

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
