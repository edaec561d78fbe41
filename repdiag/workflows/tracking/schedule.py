"""When a trainer's callback records, and what it does if that fails. Imports no trainer.

It records when training begins, after each epoch or every so many steps, and when training ends. The first
record may raise, since no training is at stake yet. A later one that fails only gives a warning.
"""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from repdiag.core.errors import InputError, reason_for, require_count, warn
from repdiag.instrument.sites import unwrap
from repdiag.workflows.tracking.timeline import Checkpoint
from repdiag.workflows.tracking.tracker import Tracker
from repdiag.workflows.tracking.weights import hash_exactly

STATE_KEY = "repdiag.Tracker"  # what the keys of Trackers' states begin with, in a trainer's checkpoint
Log = Callable[[dict[str, float]], object]


class Schedule:
    """Drives a Tracker from a trainer's events. `log` is called with the figures of each record."""

    def __init__(self, tracker: Tracker, every: int | None) -> None:
        if not isinstance(tracker, Tracker):
            raise InputError(f"tracker must be a repdiag.Tracker, but is a {type(tracker).__name__}.")
        if every is not None:
            require_count(every, "every")
        self.tracker, self.every = tracker, every
        self.is_training = False  # from `begin` to `end`, so also after an error in between
        self._step: int | None = None  # of the latest attempt to record
        self._timeline = tracker.timeline
        # A hash of the folder, since checkpoints get published and paths should not
        self._key = f"{STATE_KEY}:{hashlib.sha256(bytes(self._timeline.folder)).hexdigest()[:16]}"

    def saved_state(self) -> dict[str, Any]:
        """The entry for a trainer's checkpoint. Each Tracker has a key of its own."""
        return {self._key: Checkpoint(snapshots=self._timeline.own_steps).model_dump(mode="json")}

    def begin(
        self, model: nn.Module, step: int, saved: Mapping[str, Any], log: Log, will_train: bool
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
            self._timeline.go_back(self._own_checkpoint(states))
        self._step = None
        self._timeline.is_idle = not will_train
        if will_train:
            self._record(step, log)
        self.is_training = True

    def begin_again(self, step: int, log: Log) -> None:
        """The trainer gave up its attempt by itself, and counts again from `step`."""
        self._timeline.go_back(Checkpoint(snapshots=self._timeline.own_steps))
        self._record_or_warn(step, log)

    def after_step(self, step: int, log: Log, *, is_last: bool = False) -> None:
        self._timeline.is_idle = False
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
        if step != self._step or hash_exactly(self.tracker.model) != self._timeline.last_weights:
            self._record_or_warn(step, log)
        self._timeline.is_idle = False

    def _own_checkpoint(self, states: Mapping[str, Any]) -> Checkpoint:
        """This Tracker's among a checkpoint's states. The folder may have moved, so its steps count most."""
        if self._timeline.is_writer:
            self._timeline.journal.read_again()
        best, best_rank = Checkpoint(snapshots=None), (0, False, 0)
        for key, state in states.items():
            checkpoint = Checkpoint.from_state(state)
            lost = len(self._timeline.lost_steps(checkpoint.snapshots))
            rank = (len(checkpoint.snapshots or ()) - lost, key == self._key, -lost)
            if rank > best_rank:
                best, best_rank = checkpoint, rank
        return best

    def _record(self, step: int, log: Log) -> None:
        self._step = step
        figures = self.tracker.record(step)
        # he@layer becomes he/layer: dashboards group by what precedes a slash, and MLflow refuses an @.
        log({name.replace("@", "/"): value for name, value in figures.items()})

    def _record_or_warn(self, step: int, log: Log) -> None:
        try:
            self._record(step, log)
        except Warning:  # the user has asked for warnings to be errors
            raise
        except Exception as error:
            warn([f"Tracking failed at step {step}, and training goes on. {reason_for(error)}"])
