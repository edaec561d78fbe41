"""What a Tracker measures at one step."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import collecting
from repdiag.core.files import to_json
from repdiag.diagnostics.linalg import choose_device, computing_on
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.observe import Observer
from repdiag.instrument.runner import RunOptions
from repdiag.instrument.sites import Sites
from repdiag.runs.evaluation import Measure, Plan
from repdiag.workflows.diagnosis import COMPOSITION
from repdiag.workflows.measure.engine import Engine
from repdiag.workflows.tracking.isolation import apart_from_training
from repdiag.workflows.tracking.options import MeasureOptions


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
        data = data._with_part_ids() if options.holdout == "parts" else data
        self.observer = Observer(data, sites, run_options, options.pool, options.seed)

    def measure(self, model: nn.Module, step: int, *, with_control: bool) -> Measured:
        """Run the model over the data, and measure each site. It raises no warnings, but returns them."""
        options = self._options
        diagnostics = ["he", "he_transfer", "probe"] if options.probes else ["he", "he_transfer"]
        with apart_from_training(model), collecting() as warnings:
            codes = self.observer.codes(model)
            control = self.observer.control(model, self._untrained if with_control else None, codes, warnings)
            self._untrained = control or self._untrained  # so that it is run only once
            headline = Measure(
                composition=COMPOSITION,
                site=codes.sites[-1],
                operator=options.operator,
                holdout=options.holdout,
            )
            plan = Plan(he=headline, seed=options.seed)
            engine = Engine(lambda *_: codes, plan)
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
        texts = [text for text in (options.pool, self.observer.options.prefix) if isinstance(text, str)]
        description = to_json([fit, shapes, texts, codes.groups, codes.heldout], indent=None)
        return hashlib.sha256(description.encode()).hexdigest()[:16]

    def options_for_forecast(self) -> dict[str, Any]:
        """How the model is run. A forecast replaces a site's whole output, so it takes no mask to pool by."""
        run_options = replace(self.observer.options, mask=None)
        return run_options.as_keywords() | {"seed": self._options.seed}
