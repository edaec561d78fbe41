"""Lightning's events, passed on to a Schedule. Imports no trainer."""

from typing import Any

from torch import nn

from repdiag.workflows.tracking.schedule import STATE_KEY, Log, Schedule
from repdiag.workflows.tracking.tracker import Tracker


class LightningHooks:
    """The same for both of Lightning's packages, whose trainers each refuse the other's Callback.

    A checkpoint keeps one `state_dict` for each class of callback. So that several Trackers each keep theirs,
    `on_save_checkpoint` also saves it under a key of the Tracker's own, and that is what a resume reads.
    """

    state_key: Any  # Lightning's name for the class

    def __init__(self, tracker: Tracker, *, every: int | None = None) -> None:
        self._schedule = Schedule(tracker, every)
        self.tracker = tracker
        self.every = every
        self._loaded_states: dict[str, Any] = {}
        self._trainer_loads_next = False
        self._has_begun = False

    def setup(self, trainer: Any, module: nn.Module, stage: str) -> None:
        self._loaded_states = {}  # a checkpoint that an earlier call tested is not resumed by this one
        self._has_begun = False

    def on_save_checkpoint(self, trainer: Any, module: nn.Module, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(STATE_KEY, {}).update(self._schedule.saved_state())

    def on_load_checkpoint(self, trainer: Any, module: nn.Module, checkpoint: dict[str, Any]) -> None:
        self._loaded_states = checkpoint.get(STATE_KEY, {})
        self._trainer_loads_next = self.state_key in checkpoint["callbacks"]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the Tracker by hand, as its own `load_state_dict` does.

        Args:
            state_dict: from `state_dict`.
        """
        if self._trainer_loads_next:
            # It counts only if training begins, and if the checkpoint is of run format 2, with no other.
            self._loaded_states = self._loaded_states or {STATE_KEY: state_dict}
            self._trainer_loads_next = False
        else:
            self._loaded_states = {}
            self._schedule.load_state(state_dict)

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
        self._schedule.begin(module, step, self._loaded_states, log, will_train=will_train)
        self._has_begun = True


def _log_to(trainer: Any) -> Log:
    def log(figures: dict[str, float]) -> None:
        for logger in trainer.loggers:  # each writes from rank 0 alone
            logger.log_metrics(figures, step=trainer.global_step)

    return log
