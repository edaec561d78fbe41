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
from repdiag.instrument.sites import Sites, as_module
from repdiag.runs.evaluation import Evaluation, Plan
from repdiag.runs.manifest import RESTORE, Tracked, Weights
from repdiag.runs.serialization import decode_codes, encode_codes, pack_arrays, unpack_arrays
from repdiag.runs.writer import plain_config
from repdiag.workflows.diagnosis import COMPOSITION, read_outcomes
from repdiag.workflows.load import LoadedRun
from repdiag.workflows.tracking.answers import final_answers, read_forecast_options
from repdiag.workflows.tracking.checkpoint import Checkpoint, to_state
from repdiag.workflows.tracking.distributed import is_other_rank
from repdiag.workflows.tracking.finishing import complete, complete_again, describe_steps
from repdiag.workflows.tracking.isolation import lazy_layers, repeatable
from repdiag.workflows.tracking.measuring import Measurer
from repdiag.workflows.tracking.options import read_options
from repdiag.workflows.tracking.timeline import Recording, Timeline
from repdiag.workflows.tracking.weights import has_changed, hash_weights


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
        self.model = model
        self._forecast_options = read_forecast_options(forecast)
        self._scoring = {"read": read, "correct": correct}
        self._measurer = Measurer(repeatable(data, model), sites, *read_options(options))
        # A lazy layer gets its first weights later, which is no training.
        initial_weights = None if lazy_layers(model) else hash_weights(model)
        self._timeline = Timeline(Path(out).expanduser().absolute(), plain_config(config), initial_weights)
        self._last_step: int | None = None  # since the Tracker was made, or went back to a checkpoint
        self._last_weights: Weights | None = None  # at the latest attempt to record
        self._missed_steps: set[int] = set()
        self._changes_when_run = False
        self._was_other_rank = is_other_rank()

    @property
    def finished(self) -> bool:
        """Whether the folder holds this run, finished, so that training can be skipped."""
        return self._timeline.is_finished

    def record(self, step: int) -> dict[str, float]:
        """Save the model's codes as they are, and measure them.

        Recording a step again replaces it. The first record of a new Tracker, and the first after
        `load_state_dict`, drop the later steps that an unfinished run held, since training goes on from here.

        Args:
            step: a whole number, no lower than the one before, such as the count of optimizer steps.

        Returns:
            `{"he@<site>": value, ...}` for your logger: HE, transfer HE and probe scores, wherever they
            can be measured. If training has made the codes NaN or infinite, the step is skipped with a
            warning, and this is empty.
        """
        return self._record(step)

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
        if not self._is_writer():
            return None
        with self._timeline.finishing() as contents:
            codes = self._last_codes()
            site = codes.sites[-1] if headline is None else headline
            require_choice("headline", site, codes.sites)
            assert contents.plan is not None
            plan = Plan(he=contents.plan.at(COMPOSITION, site), seed=contents.plan.seed, **declared)
            if contents.is_finished:
                complete_again(self._timeline, plan, values)
            else:
                description = describe_steps(contents, hash_weights(self.model), self._missed_steps)
                complete(self._timeline, plan, values, description + self._answers(plan, codes))
        return LoadedRun(self._timeline.folder)

    def state_dict(self) -> dict[str, Any]:
        """Which steps are of this training. Keep it in your checkpoint, as you do the optimizer's state.

        Returns:
            A dictionary in JSON's types.
        """
        return to_state(self._timeline.own_steps, hash_weights(self.model))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go back to a checkpoint. The steps after it are dropped once training goes on and records one.

        Args:
            state: from `state_dict`.
        """
        self._go_back(Checkpoint.from_state(state))

    def _go_back(self, checkpoint: Checkpoint | None) -> None:
        self._timeline.go_back(checkpoint)
        self._last_step = None

    def _record(self, step: int, *, was_trained: bool = True) -> dict[str, float]:
        step = self._valid_step(step)
        is_first = self._last_step is None
        self._last_weights = hash_weights(self.model)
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
        if self._is_writer():
            if is_first:  # once, and while there is still time to put it right
                warn([*measured.warnings, *measured.failures])
            recording = Recording(
                step=step,
                codes=_packed(measured.codes),
                control=None if measured.control is None else _packed(measured.control),
                tracked=Tracked(
                    figures=measured.figures, weights=self._last_weights, warnings=measured.warnings
                ),
                plan=measured.plan,
                setup=self._measurer.setup(measured.codes),
            )
            self._timeline.add(recording, was_trained=was_trained)
        self._missed_steps.discard(step)
        self._last_step = step
        self._check_model_was_left_alone(step)
        return measured.figures

    def _check_model_was_left_alone(self, step: int) -> None:
        """Some layers write to their own weights in ways that cannot be foreseen. Say so, once."""
        if not self._changes_when_run and has_changed(self.model, since=self._last_weights):
            self._changes_when_run = True
            sentence = (
                f"Recording step {step} changed the model's weights, so this training differs from one "
                "without a Tracker. Some layer writes to them in a pass, or when its mode is switched."
            )
            warn([sentence])

    def _valid_step(self, step: Any) -> int:
        if isinstance(step, bool) or not hasattr(step, "__index__") or step < 0:
            raise InputError(f"step must be a whole number, 0 or more, but is {step!r:.60}.")
        if self._last_step is not None and step < self._last_step:
            raise InputError(
                f"step is {step}, but step {self._last_step} has been recorded. Count steps across epochs. "
                "To train again, make a new Tracker; to go back to a checkpoint, call load_state_dict."
            )
        return operator.index(step)

    def _is_writer(self) -> bool:
        # Remembered, since the process group may be gone by the time of `finish`
        self._was_other_rank = self._was_other_rank or is_other_rank()
        return not self._was_other_rank

    def _last_codes(self) -> Codes:
        journal = self._timeline.journal
        snapshot = journal.contents.steps[max(journal.contents.steps)]
        arrays, note = unpack_arrays(journal.read(snapshot), journal.folder / snapshot.file, RESTORE)
        return decode_codes(arrays, note)

    def _answers(self, plan: Plan, codes: Codes) -> Evaluation:
        arguments = self._measurer.options_for_forecast() | self._scoring | (self._forecast_options or {})
        data = self._measurer.observer.data
        return final_answers(self.model, data, codes, plan, arguments, self._forecast_options is not None)


def _packed(codes: Codes) -> bytes:
    return pack_arrays(*encode_codes(codes))
