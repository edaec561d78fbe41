"""`Tracker`: codes and diagnostics at steps of a user's own loop, in an ordinary run folder."""

import operator
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from repdiag.core.arrays import ArrayLike
from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, NotFinite, require_choice, warn
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.decisions import Read
from repdiag.instrument.interventions.forecast import require_order_of
from repdiag.instrument.runner import RunOptions
from repdiag.instrument.sites import Sites, as_module
from repdiag.report.run.findings import words_of
from repdiag.runs.evaluation import Evaluation, Plan, finding
from repdiag.runs.manifest import CONTROL_STEP, RESTORE, Weights, is_run, read_manifest
from repdiag.runs.serialization import decode_codes, unpack_arrays
from repdiag.runs.writer import plain_config, with_own_outcomes
from repdiag.workflows.diagnosis import COMPOSITION, read_outcomes
from repdiag.workflows.load import LoadedRun
from repdiag.workflows.tracking.answers import final_answers
from repdiag.workflows.tracking.isolation import is_lazy, repeatable
from repdiag.workflows.tracking.measuring import Measurer
from repdiag.workflows.tracking.timeline import Checkpoint, Timeline
from repdiag.workflows.tracking.weights import hash_exactly, hash_weights, other_weights, same_weights

_FORECAST_KEYS = ("site", "logits", "parts", "where", "operator", "seed")  # and the run options


class Tracker:
    """Records a model's codes during training. Call `record(step)` in your loop, and `finish` after it.

    The training is the same, bit for bit, with a Tracker as without, or else the Tracker says so. Under
    torch.distributed only rank 0 writes, and no rank waits for another.

    Args:
        model: the network that is being trained, or a part of it.
        data: the composed inputs to measure it on, from `combine` or `Compositions`.
        sites: the layers to measure, by name or pattern.
        out: the run folder, which may also hold your checkpoints and logs.
        config: what sets this run apart, such as {"seed": 0}.
        read: as for `forecast`, which `finish` records if `data` has held-out rows.
        correct: which rows the model gets right, as for `forecast`. With any task, it gives the accuracy by
            combination, and shows how well HE picks out failures.
        forecast: False for no forecast, or further arguments of it, such as {"site": "features"}.
        **options: those of `diagnose`. Without `untrained`, step 0 is the untrained control.

    Example:
        >>> import tempfile, torch, repdiag
        >>> ids = torch.cartesian_prod(torch.arange(5), torch.arange(5))
        >>> inputs = torch.nn.functional.one_hot(ids).flatten(1).float()
        >>> model = torch.nn.Sequential(torch.nn.Linear(10, 16), torch.nn.ReLU())
        >>> optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        >>> data = repdiag.Compositions(None, inputs, groups=ids)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     tracker = repdiag.Tracker(model, data, "1", out=folder)
        ...     figures = tracker.record(0)
        ...     model(inputs).mean().backward()
        ...     optimizer.step()
        ...     figures = tracker.record(1)
        ...     tracker.finish({"accuracy": 0.5}).steps
        (0, 1)
        >>> list(figures)
        ['he@1']
    """

    def __init__(
        self,
        model: nn.Module,
        data: Compositions,
        sites: Sites,
        *,
        out: str | os.PathLike[str],
        config: Mapping[str, Any] | None = None,
        read: Read | str | None = None,
        correct: ArrayLike | Callable[[Any], ArrayLike] | None = None,
        forecast: bool | Mapping[str, Any] = True,
        **options: Any,
    ) -> None:
        model = as_module(model)
        if not isinstance(model, nn.Module) or not isinstance(data, Compositions):
            raise InputError(
                "Tracker takes a torch.nn.Module, and data from combine or Compositions. "
                f"It got model: {type(model).__name__}, data: {type(data).__name__}."
            )
        if not isinstance(out, str | os.PathLike):
            raise InputError(f"out must be a folder's path, but is a {type(out).__name__}.")
        if not isinstance(forecast, bool | Mapping):
            raise InputError(f"forecast must be True, False or a dictionary, but is {forecast!r:.60}.")
        further = {} if isinstance(forecast, bool) else dict(forecast)
        for name in further:
            require_choice("A key of forecast", name, [*_FORECAST_KEYS, *RunOptions.names()])
        require_order_of(data, further.get("parts"), correct)

        self.model = model
        self._forecasts = forecast is not False
        self._scoring = {"read": read, "correct": correct} | further
        self._measurer = Measurer(repeatable(data, model), sites, options)
        # A lazy layer gets its first weights later, which is no training.
        initial_weights = () if any(map(is_lazy, model.modules())) else hash_weights(model)
        self.timeline = Timeline(Path(out).expanduser().absolute(), plain_config(config), initial_weights)
        self._missed_steps: set[int] = set()
        self._last_buffers: Weights = ()
        self._changes_when_run = False

    @property
    def finished(self) -> bool:
        """Whether the folder holds this run, finished, so that training can be skipped."""
        return is_run(self.timeline.folder) and read_manifest(self.timeline.folder).status == "complete"

    def record(self, step: int) -> dict[str, float]:
        """Save the model's codes as they are, and measure them.

        It replaces this step and any later ones that an unfinished run held, since training goes on from
        here. After `load_state_dict` and further training, it also drops those that the checkpoint lacked.

        Args:
            step: a whole number, no lower than the one before, such as the count of optimizer steps.

        Returns:
            `{"he@<site>": value, ...}` for your logger: HE, transfer HE and probe scores, wherever they
            can be measured. If training has made the codes NaN or infinite, the step is skipped with a
            warning, and this is empty.
        """
        step = self._valid_step(step)
        is_first = self.timeline.last_step is None
        weights, self.timeline.last_weights = hash_weights(self.model), hash_exactly(self.model)
        # The step counts as missed until it is written, and those after it are of an abandoned training.
        self._missed_steps = {missed for missed in self._missed_steps if missed < step} | {step}
        try:
            measured = self._measurer.measure(self.model, step, with_control=is_first)
        except NotFinite as error:
            sentence = (
                f"Step {step} was not recorded: the model's codes are NaN or infinite. "
                "Its training may have diverged, or the inputs may hold such values."
            )
            if step == 0:  # no training is to blame, or at stake
                raise InputError(sentence) from error
            warn([sentence])
            return {}
        if self.timeline.is_writer:
            if is_first:  # once, and while there is still time to put it right
                warn([*measured.warnings, *measured.failures])
            self.timeline.add(step, measured, weights)
        self._missed_steps.discard(step)
        self.timeline.last_step = step
        self._last_buffers = hash_weights(self.model, buffers=True)

        if not self._changes_when_run and hash_exactly(self.model) != self.timeline.last_weights:
            self._changes_when_run = True
            sentence = (
                f"Recording step {step} changed the model's weights, so this training differs from one "
                "without a Tracker. Some layer writes to them in a pass, or when its mode is switched."
            )
            warn([sentence])
        return measured.figures

    def finish(
        self,
        outcomes: Mapping[str, float] | None = None,
        *,
        headline: str | None = None,
        primary: str | None = None,
        higher_is_better: Mapping[str, bool] | None = None,
    ) -> LoadedRun | None:
        """Complete the run, with its outcomes and the forecast.

        It keeps every step. The run's diagnostics are of the last, with a warning if the model has changed.

        Args:
            outcomes: how the model did, as flat numbers, such as {"ood_accuracy": 0.8}.
            headline: the site whose HE is the run's `he`. By default it is the last site.
            primary: the outcome that measures generalization. By default it is the first.
            higher_is_better: {outcome: True or False}.

        Returns:
            The finished run, as from `load`. On ranks other than 0, None.
        """
        values, declared = read_outcomes(outcomes, primary, higher_is_better)
        if not self.timeline.is_writer:
            return None
        with self.timeline.held() as journal:
            self.timeline.check_before_finishing()
            last = max(journal.steps)
            codes = decode_codes(*unpack_arrays(journal.read(last), journal.folder, RESTORE))
            site = codes.sites[-1] if headline is None else headline
            require_choice("headline", site, codes.sites)
            assert journal.plan is not None
            plan = Plan(he=journal.plan.at(COMPOSITION, site), seed=journal.plan.seed, **declared)
            if journal.is_finished:
                run = LoadedRun(journal.folder)
                if plan.he != run.plan.he or not values.items() <= run.evaluation().outcomes.items():
                    raise self.timeline.finished_otherwise("its outcomes or its headline are not these")
                journal.redeclare(plan)
            else:
                evaluation, observer = self._describe_steps(codes), self._measurer.observer
                evaluation += final_answers(self.model, observer, codes, plan, self._scoring, self._forecasts)
                if f"he@{site}" not in journal.steps[last].figures:
                    warn([f"The headline site {site!r} has no HE at step {last}, so neither will the run."])
                evaluation, plan = with_own_outcomes(evaluation, plan, values)
                journal.complete(plan, evaluation)
        return LoadedRun(journal.folder)

    def state_dict(self) -> dict[str, Any]:
        """Which steps are of this training. Keep it in your checkpoint, as you do the optimizer's state.

        Returns:
            A dictionary in JSON's types.
        """
        checkpoint = Checkpoint(snapshots=self.timeline.own_steps, weights=hash_weights(self.model))
        return checkpoint.model_dump(mode="json")

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go back to a checkpoint. The steps after it are dropped once training goes on and records one.

        Args:
            state: from `state_dict`.
        """
        self.timeline.go_back(Checkpoint.from_state(state))

    def _valid_step(self, step: Any) -> int:
        if isinstance(step, bool) or not hasattr(step, "__index__") or step < 0:
            raise InputError(f"step must be a whole number, 0 or more, but is {step!r:.60}.")
        if step < (self.timeline.last_step or 0):
            raise InputError(
                f"step is {step}, but step {self.timeline.last_step} has been recorded. "
                "Count steps across epochs. To train again, make a new Tracker; to go back to a checkpoint, "
                "call load_state_dict."
            )
        return operator.index(step)

    def _describe_steps(self, codes: Codes) -> Evaluation:
        """Findings on what was recorded. It warns if the last `codes` are not of the model as it is."""
        steps, snapshots = self.timeline.journal.steps, self.timeline.journal.snapshots
        first, last = min(steps), max(steps)
        is_control = CONTROL_STEP not in snapshots and snapshots[first].untrained
        found = finding(
            "tracked_steps", count=len(steps), first=first, last=last, first_is_control=is_control
        )
        for step, tracked in steps.items():
            if tracked.restarted_after is not None:
                found += finding("restarted", before=tracked.restarted_after, after=step)
        if lacking := sorted(self._missed_steps - steps.keys()):
            found += finding("missed_steps", steps=lacking)
        for sentence in steps[last].warnings:
            found += finding("warning", text=sentence)

        weights = hash_weights(self.model)
        is_trained = other_weights(weights, steps[last].weights)
        if is_trained or self._has_other_buffers(codes):
            alike = [step for step in steps if step != last and same_weights(weights, steps[step].weights)]
            change = finding("changed_after", step=last, weights=is_trained, as_at=min(alike, default=None))
            warn(words_of(change).warnings)
            found += change
        return found

    def _has_other_buffers(self, codes: Codes) -> bool:
        """The folder holds no hash of them, so a Tracker that has recorded nothing tells by the `codes`."""
        buffers = hash_weights(self.model, buffers=True)
        if self._last_buffers or not buffers:
            return other_weights(buffers, self._last_buffers)
        try:
            return self._measurer.gives_other_codes(self.model, codes)
        except Exception as error:  # a training must not be lost to this check
            return isinstance(error, NotFinite)
