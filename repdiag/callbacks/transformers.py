"""A Tracker's callback for the Hugging Face Trainer."""

from typing import Any

from transformers import Trainer, TrainerCallback

from repdiag.callbacks._hooks import Recorder, logged
from repdiag.workflows.tracking.tracker import Tracker

__all__ = ["TrackerCallback"]
_KEY = "repdiag.Tracker"


class TrackerCallback(Recorder, TrainerCallback):
    """Records with `tracker`, and logs its figures with `trainer.log`. Call `tracker.finish` after `train`.

    Add it with `trainer.add_callback(TrackerCallback(tracker, trainer))`.
    every: how many optimizer steps lie between records. By default there is one after each epoch.
    """

    def __init__(self, tracker: Tracker, trainer: Trainer, *, every: int | None = None) -> None:
        super().__init__(tracker, every=every)
        self.trainer = trainer

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._require_trained(self.trainer.model)
        if _KEY in state.stateful_callbacks:
            self.tracker.load_state_dict(state.stateful_callbacks[_KEY])
            self._step = None
        self._log(state.global_step, state, control)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._due(state.global_step) or control.should_training_stop:
            self._log(state.global_step, state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.every is None or control.should_training_stop:
            self._log(state.global_step, state, control)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # The outcomes will be the best model's, so that must be the last one recorded.
        went_back = args.load_best_model_at_end and state.best_global_step not in (None, state.global_step)
        # The trainer's loggers have closed by now, and some would start a new run if they were written to.
        self._record(state.global_step + went_back, lambda figures: None)

    def _log(self, step: int, state: Any, control: Any) -> None:
        loss_is_due = control.should_log  # logging anything clears this
        self._record(step, lambda figures: self.trainer.log(logged(figures)))
        control.should_log = loss_is_due
        state.stateful_callbacks[_KEY] = self.tracker.state_dict()  # saved with each checkpoint
