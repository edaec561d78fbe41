"""Lightning's events, passed on to a Schedule. Imports no trainer."""

from typing import Any

from torch import nn

from repdiag.workflows.tracking.schedule import STATE_KEY, Log, Schedule
from repdiag.workflows.tracking.tracker import Tracker


class LightningHooks:
    """The same for both of Lightning's packages, whose trainers each refuse the other's Callback.

    Lightning keeps one state for each class of callback, so the Trackers' go under keys of their own.
    """

    def __init__(self, tracker: Tracker, *, every: int | None = None) -> None:
        self._schedule = Schedule(tracker, every)
        self.tracker = tracker
        self._loaded_states: dict[str, Any] = {}
        self._has_begun = False

    def setup(self, trainer: Any, module: nn.Module, stage: str) -> None:
        self._loaded_states = {}  # a checkpoint that an earlier call tested is not resumed by this one
        self._has_begun = False

    def on_save_checkpoint(self, trainer: Any, module: nn.Module, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(STATE_KEY, {}).update(self._schedule.saved_state())

    def on_load_checkpoint(self, trainer: Any, module: nn.Module, checkpoint: dict[str, Any]) -> None:
        self._loaded_states = checkpoint.get(STATE_KEY, {})
        state_of_format_2 = checkpoint.get("callbacks", {}).get(type(self).__qualname__)
        if state_of_format_2 and not self._loaded_states:
            self._loaded_states = {STATE_KEY: state_of_format_2}

    def on_train_start(self, trainer: Any, module: nn.Module) -> None:
        self._begin(trainer, module, will_train=True)

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        self._schedule.after_step(trainer.global_step, _log_to(trainer))

    def on_train_epoch_end(self, trainer: Any, module: nn.Module) -> None:
        self._schedule.after_epoch(trainer.global_step, _log_to(trainer))

    def on_train_end(self, trainer: Any, module: nn.Module) -> None:
        self._schedule.end(trainer.global_step, _log_to(trainer))

    def on_fit_end(self, trainer: Any, module: nn.Module) -> None:
        """By here the model is on the CPU, but every other callback has had its turn to change it."""
        if not self._has_begun:  # the checkpoint had no training left
            self._begin(trainer, module, will_train=False)
        self._schedule.end(trainer.global_step, _log_to(trainer))

    def _begin(self, trainer: Any, module: nn.Module, *, will_train: bool) -> None:
        step, log = trainer.global_step, _log_to(trainer)
        self._schedule.begin(module, step, self._loaded_states, log, will_train)
        self._has_begun = True


def _log_to(trainer: Any) -> Log:
    def log(figures: dict[str, float]) -> None:
        for logger in trainer.loggers:  # each writes from rank 0 alone
            logger.log_metrics(figures, step=trainer.global_step)

    return log
