"""A Tracker's callback for the Hugging Face Trainer."""

from typing import Any

from transformers import Trainer
from transformers import TrainerCallback as _TrainerCallback

from repdiag.workflows.tracking.schedule import Log, Schedule
from repdiag.workflows.tracking.tracker import Tracker

__all__ = ["TrackerCallback"]


class TrackerCallback(_TrainerCallback):
    """Records with a Tracker during `train`, and logs its figures with `trainer.log`.

    Call `tracker.finish` afterwards. Once training has begun, a record that fails only gives a warning.

    Args:
        tracker: a Tracker of the trainer's model, or of a part of it.
        trainer: the Trainer that this callback is added to.
        every: how many optimizer steps lie between records. By default there is one after each epoch.

    Example:
        >>> import torch, repdiag
        >>> ids = torch.cartesian_prod(torch.arange(4), torch.arange(4))
        >>> model = torch.nn.Sequential(torch.nn.Embedding(4, 8), torch.nn.Flatten())
        >>> tracker = repdiag.Tracker(model, repdiag.Compositions(None, ids, ids), "1", out="runs/example")
        >>> import tempfile, transformers
        >>> from repdiag.callbacks.transformers import TrackerCallback
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     arguments = transformers.TrainingArguments(folder, report_to="none", use_cpu=True)
        ...     trainer = transformers.Trainer(model, arguments)
        ...     trainer.add_callback(TrackerCallback(tracker, trainer, every=100))
    """

    def __init__(self, tracker: Tracker, trainer: Trainer, *, every: int | None = None) -> None:
        self._schedule = Schedule(tracker, every)
        self.tracker = tracker
        self.trainer = trainer

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step, log = state.global_step, self._log_to(state, control)
        ran_out_of_memory = args.auto_find_batch_size and self._schedule.is_training
        if ran_out_of_memory:
            self._schedule.begin_again(step, log)
        else:
            saved, will_train = state.stateful_callbacks, step < state.max_steps
            self._schedule.begin(self.trainer.model, step, saved, log, will_train)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        log = self._log_to(state, control)
        self._schedule.after_step(state.global_step, log, is_last=control.should_training_stop)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        log = self._log_to(state, control)
        self._schedule.after_epoch(state.global_step, log, is_last=control.should_training_stop)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        if args.load_best_model_at_end and state.best_global_step not in (None, step):
            step += 1  # the outcomes will be the best model's, so that must be the last one recorded
        # The trainer's loggers have closed, and some would start a new run if they were written to.
        self._schedule.end(step, lambda figures: None)

    def _log_to(self, state: Any, control: Any) -> Log:
        def log(figures: dict[str, float]) -> None:
            state.stateful_callbacks.update(self._schedule.saved_state())  # saved with each checkpoint
            loss_is_due = control.should_log  # logging anything clears this
            self.trainer.log(figures)
            control.should_log = loss_is_due

        return log
