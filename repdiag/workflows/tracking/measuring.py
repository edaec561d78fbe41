"""What a Tracker measures at one step."""

import hashlib
import inspect
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import collecting, require_choice, require_seed
from repdiag.core.files import to_json
from repdiag.core.progress import working
from repdiag.diagnostics.he.operators import OPERATORS
from repdiag.diagnostics.he.problem import HOLDOUTS
from repdiag.diagnostics.linalg import choose_device, computing_on
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.observe import Observer, check_untrained
from repdiag.instrument.runner import RunOptions
from repdiag.instrument.sites import Sites
from repdiag.runs.evaluation import Measure, Plan
from repdiag.workflows.diagnose import diagnose
from repdiag.workflows.diagnosis import COMPOSITION
from repdiag.workflows.measure.engine import Engine
from repdiag.workflows.tracking.isolation import apart_from_training

_ROUNDING = 0.01  # the share of their norm by which codes may differ between devices


@dataclass(frozen=True)
class Measured:
    """A model's codes at one step, and their figures."""

    codes: Codes
    control: Codes | None  # the codes of the untrained control, if one was given and asked for
    plan: Plan
    setup: str  # a hash of what is measured, and how. Steps compare only if they share it.
    figures: dict[str, float]  # by "<name>@<site>"
    warnings: tuple[str, ...]  # reasons to doubt the codes
    failures: tuple[str, ...]  # for each site that has no HE, why


class Measurer:
    """Measures a model in the same way at each step. `options` are those of `diagnose`, checked at once."""

    def __init__(self, data: Compositions, sites: Sites, options: Mapping[str, Any]) -> None:
        defaults = inspect.getfullargspec(diagnose).kwonlydefaults or {}
        of_tracker = ("out", "config", "read", "correct", "forecast")  # to suggest after a typing mistake
        for name in options:
            require_choice("An option", name, [*defaults, *RunOptions.names(), *of_tracker])
        run_options = RunOptions(**{name: options[name] for name in options if name not in defaults})
        self._options = options = defaults | dict(options)
        check_untrained(options["untrained"])
        require_choice("operator", options["operator"], OPERATORS)
        require_choice("holdout", options["holdout"], HOLDOUTS)
        choose_device(options["device"], [])
        require_seed(options["seed"])

        self._untrained = options["untrained"]
        self._fit = {"operator": options["operator"], "holdout": options["holdout"]}
        data = data._with_part_ids() if options["holdout"] == "parts" else data
        self.observer = Observer(data, sites, run_options, options["pool"], options["seed"], nullcontext)

    def measure(self, model: nn.Module, step: int, *, with_control: bool) -> Measured:
        """Run the model over the data, and measure each site. It raises no warnings, but returns them."""
        diagnostics = ["he", "he_transfer", "probe"] if self._options["probes"] else ["he", "he_transfer"]
        with apart_from_training(model), working(f"recording step {step}"), collecting() as warnings:
            codes = self.observer.codes(model)
            control = self.observer.control(model, self._untrained if with_control else None, codes, warnings)
            self._untrained = control or self._untrained  # so that it is run only once
            headline = Measure(composition=COMPOSITION, site=codes.sites[-1], **self._fit)
            plan = Plan(he=headline, seed=self.observer.seed)
            engine = Engine(lambda *_: codes, plan)
            with computing_on(choose_device(self._options["device"], list(model.parameters()))):
                for site in codes.sites:
                    engine.take(plan.at(COMPOSITION, site), step, diagnostics)

        figures, failures = {}, []
        for record in engine.records:
            if record.value is not None:
                figures[f"{record.column}@{record.site}"] = float(record.value)
            elif record.kind == "he":
                failures.append(f"At {record.site!r}, HE at step {step}: {record.warnings[0]}")
        distinct = tuple(dict.fromkeys(warnings))
        return Measured(codes, control, plan, self._setup(codes), figures, distinct, tuple(failures))

    def gives_other_codes(self, model: nn.Module, recorded: Codes) -> bool:
        """Whether the model's codes differ from the `recorded` ones by more than rounding."""
        with apart_from_training(model), collecting():
            codes = self.observer.codes(model)
        for site, before in recorded.whole.items():
            tolerance = _ROUNDING + 4 * max(codes.resolution[site], recorded.resolution[site])
            before = before.astype(float)
            if np.linalg.norm(codes.whole[site] - before) > tolerance * np.linalg.norm(before):
                return True
        return False

    def _setup(self, codes: Codes) -> str:
        """Unfinished runs hold this hash, so its recipe cannot change."""
        observer = self.observer
        fit = self._fit | ({"seed": observer.seed} if observer.seed else {})
        shapes = {site: whole.shape for site, whole in codes.whole.items()}
        texts = [text for text in (observer.pool, observer.options.prefix) if isinstance(text, str)]
        description = to_json([fit, shapes, texts, codes.groups, codes.heldout], indent=None)
        return hashlib.sha256(description.encode()).hexdigest()[:16]
