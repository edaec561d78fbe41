"""When a trainer's callback records, and what it does if that fails. Imports no trainer.

A callback only passes its trainer's events on to a `Schedule`. The rules for steps are in `timeline`.

- It records when training begins, after each epoch or every so many steps, and when training ends.
- The first record may raise, since no training is at stake yet. A later one that fails gives a warning that
  names the step, and training goes on.
- A checkpoint's state counts only if the trainer was told to train from it, and not to test it.
"""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from repdiag.core.errors import InputError, require_count, warn
from repdiag.instrument.sites import unwrap
from repdiag.runs.journal import read_contents
from repdiag.workflows.tracking.checkpoint import Checkpoint, to_state
from repdiag.workflows.tracking.tracker import Tracker
from repdiag.workflows.tracking.weights import has_changed

# What the keys of Trackers' states begin with, in a trainer's checkpoint
STATE_KEY = "repdiag.Tracker"
Log = Callable[[dict[str, float]], object]


class Schedule:
    """Drives a Tracker from a trainer's events. `log` is called with the figures of each record."""

    def __init__(self, tracker: Tracker, every: int | None) -> None:
        if not isinstance(tracker, Tracker):
            raise InputError(f"tracker must be a repdiag.Tracker, but is a {type(tracker).__name__}.")
        if every is not None:
            require_count(every, "every")
        self.tracker = tracker
        self.every = every
        self.is_training = False  # from `begin` to `end`, so also after an error in between
        self._step: int | None = None  # of the latest attempt to record
        self._was_trained = False

    def saved_state(self) -> dict[str, Any]:
        """The entry for a trainer's checkpoint. Each Tracker has a key of its own."""
        return {self._key: to_state(self.tracker._timeline.own_steps, None)}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Go back to a state that the user restores by hand."""
        self.tracker.load_state_dict(state)
        self._step = None

    def begin(
        self, model: nn.Module, step: int, saved: Mapping[str, Any], log: Log, *, will_train: bool = True
    ) -> None:
        """Training begins at `step`.

        saved: the entries of the checkpoint that it resumes from, if any. Those of others are ignored.
        will_train: False if the checkpoint is at the end already.
        """
        if unwrap(self.tracker.model) not in model.modules():
            raise InputError(
                "The tracker's model is not the one that is being trained, nor a part of it. "
                "Give the same object to both."
            )
        states = {key: state for key, state in saved.items() if str(key).startswith(STATE_KEY)}
        if states:
            self.tracker._go_back(self._own_checkpoint(states))
        self._step = None
        self._was_trained = will_train
        if will_train:
            self._record(step, log)
        self.is_training = True

    def begin_again(self, step: int, log: Log) -> None:
        """The trainer gave up its attempt by itself, and counts again from `step`."""
        own_steps = self.tracker._timeline.own_steps
        self.tracker._go_back(None if own_steps is None else Checkpoint(own_steps))
        self._record_or_warn(step, log)

    def after_step(self, step: int, log: Log, *, is_last: bool = False) -> None:
        self._was_trained = True
        # A step may count several optimizers, and so pass a multiple of `every` without landing on it.
        is_due = self.every is not None and step // self.every > (self._step or 0) // self.every
        if (is_due or is_last) and step != self._step:
            self._record_or_warn(step, log)

    def after_epoch(self, step: int, log: Log, *, is_last: bool = False) -> None:
        if (self.every is None or is_last) and step != self._step:
            self._record_or_warn(step, log)

    def end(self, step: int, log: Log) -> None:
        """Record the model that training leaves, such as an average of its weights. It can be repeated."""
        self.is_training = False
        if step != self._step or has_changed(self.tracker.model, since=self.tracker._last_weights):
            self._record_or_warn(step, log)

    @property
    def _key(self) -> str:
        # A hash, since checkpoints get published and paths should not
        folder = hashlib.sha256(bytes(self.tracker._timeline.folder)).hexdigest()[:16]
        return f"{STATE_KEY}:{folder}"

    def _own_checkpoint(self, states: Mapping[str, Any]) -> Checkpoint | None:
        """This Tracker's among a checkpoint's states. The folder may have moved, so its steps count most."""
        contents = read_contents(self.tracker._timeline.folder) if self.tracker._is_writer() else None
        best, best_rank = None, (0, False, 0)
        for key, state in states.items():
            checkpoint = Checkpoint.from_state(state)
            if checkpoint is None:
                continue
            lost = len(checkpoint.steps if contents is None else checkpoint.lost_from(contents))
            shared = len(checkpoint.steps) - lost
            rank = (shared, key == self._key, -lost)
            if rank > best_rank:
                best, best_rank = checkpoint, rank
        return best

    def _record(self, step: int, log: Log) -> None:
        self._step = step
        figures = self.tracker._record(step, was_trained=self._was_trained)
        # he@layer becomes he/layer: dashboards group by what precedes a slash, and MLflow refuses an @.
        log({name.replace("@", "/"): value for name, value in figures.items()})

    def _record_or_warn(self, step: int, log: Log) -> None:
        try:
            self._record(step, log)
        except Warning:  # the user has asked for warnings to be errors
            raise
        except Exception as error:
            reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            warn([f"Tracking failed at step {step}, and training goes on. {reason}"])
