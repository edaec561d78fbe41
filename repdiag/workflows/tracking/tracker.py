"""`Tracker`: codes and diagnostics at steps of a user's own loop, in an ordinary run folder."""

import dataclasses
import hashlib
import inspect
import operator
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from repdiag.core.arrays import ArrayLike
from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, at_sites, collecting, require_choice, warn
from repdiag.core.files import to_json
from repdiag.diagnostics.he.operators import OPERATORS
from repdiag.diagnostics.he.problem import HOLDOUTS
from repdiag.diagnostics.linalg import choose_device, computing_on
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.decisions import Read
from repdiag.instrument.interventions.forecast import forecast as make_forecast
from repdiag.instrument.sites import Sites
from repdiag.runs.evaluation import Evaluation, Measure, Plan, Table
from repdiag.runs.forecasts import SIGNALS, forecast_evaluation
from repdiag.runs.manifest import Tracked
from repdiag.runs.reader import Run
from repdiag.runs.writer import RunWriter, plain_config
from repdiag.workflows.diagnose import COMPOSITION, diagnose, read_outcomes
from repdiag.workflows.encoding import Encoder, check_untrained, require_alike
from repdiag.workflows.load import LoadedRun
from repdiag.workflows.measure.engine import Engine
from repdiag.workflows.tracking.state import (
    is_other_rank,
    is_sharded,
    known_to_differ,
    own_random_numbers,
    weights_fingerprint,
)
from repdiag.workflows.tracking.timeline import Timeline, restart_sentence, snapshots


class Tracker:
    """Records a model's codes during training. Call `record(step)` in your loop, and `finish` after it.

    model, data, sites, options: as for `diagnose`. Without `untrained`, step 0 is the untrained control.
    out: the run folder, which may also hold your checkpoints and logs.
    config: what sets this run apart, such as {"seed": 0}.
    read, correct: as for `forecast`, which `finish` records if `data` has held-out rows.
    forecast: False for none, or further arguments of it, such as {"site": "features"}.

    The model's mode and all random state are left as they were. Under torch.distributed only rank 0 writes,
    and no rank waits for another.
    """

    def __init__(
        self,
        model: nn.Module,
        data: Compositions,
        sites: Sites,
        *,
        out: str | os.PathLike[str],
        config: Mapping[str, Any] | None = None,
        read: Read | None = None,
        correct: ArrayLike | Callable[[Any], ArrayLike] | None = None,
        forecast: bool | Mapping[str, Any] = True,
        **options: Any,
    ) -> None:
        if not isinstance(model, nn.Module) or not isinstance(data, Compositions):
            raise InputError(
                "Tracker takes a torch.nn.Module, and data from combine or Compositions. "
                f"It got model: {type(model).__name__}, data: {type(data).__name__}."
            )
        if not isinstance(out, str | os.PathLike):
            raise InputError(f"out must be a folder's path, but is a {type(out).__name__}.")
        if not isinstance(forecast, bool | Mapping):
            raise InputError(f"forecast must be True, False or a dictionary, but is {forecast!r:.60}.")
        defaults = _keywords(diagnose)
        for name in options:
            require_choice("An option", name, [*defaults, *_keywords(Tracker)])
        options = defaults | options
        self._fit = {name: options.pop(name) for name in ("operator", "holdout")}
        require_choice("operator", self._fit["operator"], OPERATORS)
        require_choice("holdout", self._fit["holdout"], HOLDOUTS)
        self._kinds = ["he", "he_transfer", *["probe"] * bool(options.pop("probes"))]
        self._untrained, self._device = options.pop("untrained"), options.pop("device")
        choose_device(self._device, [])
        check_untrained(self._untrained)
        further = forecast if isinstance(forecast, Mapping) else {}
        for name in further:
            require_choice("A key of forecast", name, ["site", *_keywords(make_forecast)])
        self._forecast = None if forecast is False else {"read": read, "correct": correct, **further}
        self.model = model
        self._encoder = Encoder(data, sites, self._fit["holdout"], options)
        folder = Path(out).expanduser().absolute()
        self._timeline = Timeline(folder, plain_config(config), weights_fingerprint(model))
        self._step: int | None = None
        self._other_rank = is_other_rank()
        if (manifest := self._timeline.manifest()) is not None:
            self._timeline.check(manifest)

    @property
    def finished(self) -> bool:
        """Whether the folder holds this run, finished, so that training can be skipped."""
        manifest = self._timeline.manifest()
        return manifest is not None and manifest.status == "complete"

    def record(self, step: int) -> dict[str, float]:
        """Save the codes as they are now, and return {"he@<site>": value, ...} for your logger.

        The figures are HE, transfer HE and the probes' scores, wherever they can be measured.
        A Tracker's first step replaces whatever an unfinished run had recorded from that step on.
        """
        step, first = self._next(step), self._step is None
        with own_random_numbers(self.model), collecting():
            codes, control, notes = self._encoder.codes(self.model, self._untrained if first else None)
            if control is not None:
                require_alike(codes, control)
                self._untrained = control
            notes += at_sites(self._encoder.check_norms(codes, self.model))
            plan = Plan(he=Measure(composition=COMPOSITION, site=codes.sites[-1], **self._fit))
            engine = Engine(lambda *_: codes, plan.he, Evaluation({}))
            with computing_on(choose_device(self._device, list(self.model.parameters()))):
                for site in codes.sites:
                    engine.take(plan.at(COMPOSITION, site), step, self._kinds)
        figures = {f"{r.column}@{r.site}": float(r.value) for r in engine.records if r.value is not None}
        if self._writes():
            if first:  # once, and while there is still time to put it right
                failed = [r for r in engine.records if r.kind == "he" and r.value is None]
                warn([*notes, *(f"At {r.site!r}, HE at step {step}: {r.warnings[0]}" for r in failed)])
            weights = weights_fingerprint(self.model)
            tracked = Tracked(figures=figures, weights=weights, warnings=tuple(dict.fromkeys(notes)))
            self._timeline.add(step, codes, tracked, control, plan, self._setup(codes))
        self._step = step
        return figures

    def finish(
        self,
        outcomes: Mapping[str, float] | None = None,
        *,
        headline: str | None = None,
        primary: str | None = None,
        higher_is_better: Mapping[str, bool] | None = None,
    ) -> LoadedRun | None:
        """Add the outcomes and the forecast, and return the finished run; on ranks other than 0, None.

        The arguments are those of `Diagnosis.save`. The run's diagnostics are of the last recorded step.
        """
        values, declared = read_outcomes(outcomes, primary, higher_is_better)
        if not self._writes():
            return None
        with self._timeline.opened() as writer:
            manifest = writer.manifest
            if manifest.plan is None or not snapshots(manifest):
                raise InputError("No step has been recorded. Call record(step) before finish.")
            codes = writer.codes(list(snapshots(manifest).values())[-1])
            site = codes.sites[-1] if headline is None else headline
            require_choice("headline", site, codes.sites)
            plan = Plan(he=manifest.plan.at(COMPOSITION, site), **declared)
            if manifest.status == "complete":
                self._finish_again(writer, plan, values)
            else:
                self._finish(writer, plan, values, heldout=bool(codes.heldout.any()))
        return LoadedRun(self._timeline.folder)

    def state_dict(self) -> dict[str, Any]:
        """Which snapshots are of this training. Keep it in your checkpoint, as you do the optimizer's."""
        own = self._timeline.own
        return {"snapshots": None if own is None else {str(step): mark for step, mark in own.items()}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a checkpoint. The run keeps just the snapshots that it had when that was saved."""
        if not isinstance(state, Mapping) or not isinstance(state.get("snapshots", 0), Mapping | None):
            raise InputError(f"state must come from a Tracker's state_dict(), but is {state!r:.60}.")
        own = state["snapshots"]
        self._timeline.restore(None if own is None else {int(step): mark for step, mark in own.items()})
        self._step = None

    def _writes(self) -> bool:
        # Remembered, since the process group may be gone by the time of `finish`
        self._other_rank = self._other_rank or is_other_rank()
        return not self._other_rank

    def _next(self, step: Any) -> int:
        if isinstance(step, bool) or not hasattr(step, "__index__") or step < 0:
            raise InputError(f"step must be a whole number, 0 or more, but is {step!r:.60}.")
        if self._step is not None and step < self._step:
            raise InputError(
                f"step is {step}, but step {self._step} has been recorded. Count steps across epochs. "
                "To train again, make a new Tracker; to go back to a checkpoint, call load_state_dict."
            )
        return operator.index(step)

    def _setup(self, codes: Codes) -> str:
        shapes = {site: whole.shape for site, whole in codes.whole.items()}
        options = [self._encoder.options[name] for name in ("pool", "prefix")]
        plain = [option for option in options if isinstance(option, str)]
        described = to_json([self._fit, shapes, plain, codes.groups, codes.heldout], indent=None)
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    def _finish(self, writer: RunWriter, plan: Plan, outcomes: dict[str, float], *, heldout: bool) -> None:
        steps = {step: s.tracked for step, s in snapshots(writer.manifest).items() if s.tracked}
        last = max(steps)
        sentences = [f"Codes were recorded at step {last}."]
        if len(steps) > 1:
            sentences = [f"Codes were recorded at {len(steps)} steps, from {min(steps)} to {last}."]
        if any(snapshot.untrained and snapshot.step == 0 for snapshot in writer.manifest.snapshots):
            sentences[0] += " The untrained network is the model as it was at step 0."
        sentences += [restart_sentence(t.seam, step) for step, t in steps.items() if t.seam is not None]
        sentences += steps[last].warnings
        if known_to_differ(weights_fingerprint(self.model), steps[last].weights):
            sentences += warn(
                [
                    f"The weights changed after step {last}, the last that was recorded, so the diagnostics "
                    "may be of another model than the outcomes. Record a step just before finish."
                ]
            )
        if f"he@{plan.he.site}" not in steps[last].figures:
            warn([f"The headline site {plan.he.site!r} has no HE at step {last}, so neither will the run."])
        found = self._forecast_at(plan.he) if heldout and self._forecast is not None else Evaluation({})
        if found.exhibits and outcomes:
            rows = [{"outcome": name, "value": value} for name, value in outcomes.items()]
            found = Evaluation({}, exhibits=[Table("Outcomes", "", rows)]) + found
        evaluation = Evaluation(outcomes, sentences=sentences) + found
        evaluation = dataclasses.replace(evaluation, outcomes=evaluation.outcomes | outcomes)
        directions = {name: True for name in SIGNALS if name in found.diagnostics} | plan.higher_is_better
        # How far a forecast missed is no measure of generalization, so it must not be taken for one.
        primary = plan.primary or (tuple(outcomes) if found.outcomes else ())
        writer.update(plan=plan.model_copy(update={"primary": primary, "higher_is_better": directions}))
        writer.finish(evaluation, [{"step": step} | tracked.figures for step, tracked in steps.items()])

    def _finish_again(self, writer: RunWriter, plan: Plan, outcomes: dict[str, float]) -> None:
        run = Run(writer.folder)
        if plan.he != run.plan.he or not outcomes.items() <= run.evaluation().outcomes.items():
            raise self._timeline.finished_otherwise("its outcomes or its headline are not these")
        declared = {
            "primary": plan.primary or run.plan.primary,
            "higher_is_better": run.plan.higher_is_better | plan.higher_is_better,
        }
        if (again := run.plan.model_copy(update=declared)) != run.plan:
            writer.update(plan=again)  # no figure depends on it

    def _forecast_at(self, headline: Measure) -> Evaluation:
        if is_sharded(self.model):  # its pass would wait for ranks that have gone on
            return _no_forecast("The model is sharded, and rank 0 cannot run it alone.")
        running = {key: value for key, value in self._encoder.options.items() if key not in ("pool", "mask")}
        arguments: dict[str, Any] = running | {"site": headline.site, "operator": headline.operator}
        arguments |= self._forecast or {}
        try:
            with own_random_numbers(self.model), collecting():  # its warnings are among its sentences
                result = make_forecast(self.model, self._encoder.data, **arguments)
        except Exception as error:  # also from the user's own functions: a training must not be lost to it
            reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            return _no_forecast(reason)
        warn(result.warnings)
        return forecast_evaluation(result, arguments["site"])


def _no_forecast(reason: str) -> Evaluation:
    return Evaluation({}, sentences=list(warn([f"There is no forecast. {reason}"])))


def _keywords(function: Callable[..., Any]) -> dict[str, Any]:
    """The keyword-only arguments, with their defaults."""
    given = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in given if p.kind is p.KEYWORD_ONLY}
