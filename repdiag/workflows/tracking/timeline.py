"""Which steps a Tracker's folder keeps. The rule of time is:

Recording a step drops that step and all later ones. The first record after a checkpoint's state was loaded
also drops the steps that the checkpoint did not have, unless the model has not been trained since.
Nothing else drops a step, and a finished run never changes.

A step is known by the checksum of its codes. `runs.journal` stores each change, whole or not at all.
"""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from repdiag.core.errors import InputError, some, warn
from repdiag.core.settings import Settings
from repdiag.report.run.findings import words_of
from repdiag.runs.evaluation import finding
from repdiag.runs.journal import Journal
from repdiag.runs.manifest import CONTROL_STEP, Snapshot, Tracked, Weights, checksum_of
from repdiag.runs.serialization import pack_codes
from repdiag.runs.writer import require_same_config
from repdiag.workflows.tracking.isolation import is_other_rank
from repdiag.workflows.tracking.measuring import Measured
from repdiag.workflows.tracking.weights import other_weights, same_weights

_NO_CONTROL = (
    "The weights changed between making the Tracker and step 0, so the run has no untrained control. "
    "Record step 0 before training, or pass untrained."
)


class Checkpoint(Settings):
    """A Tracker's state: the steps of its training, if it knows of any, and the weights at that moment."""

    snapshots: dict[int, str] | None
    weights: Weights = ()

    @classmethod
    def from_state(cls, state: Any) -> Self:
        return cls.parse(state, "state must come from a Tracker's state_dict()")


class Timeline:
    """Applies the rule of time to one Tracker's folder.

    Attributes:
        own_steps: the checksum, by step, of the codes known to be of this training. None until any are.
        last_step: the latest that was recorded since the Tracker was made, or went back to a checkpoint.
        last_weights: the exact hash of the model at the latest attempt to record.
        is_idle: set while a trainer has only loaded a checkpoint, whose step may then replace nothing.
    """

    def __init__(self, folder: Path, config: dict[str, Any], initial_weights: Weights) -> None:
        self.folder = folder
        self.journal = Journal(folder, config)
        self.is_idle, self.last_weights = False, ""
        self._initial_weights = initial_weights
        self._is_other_rank = is_other_rank()
        self._repeats: dict[int, bool] = {}  # by step, whether this training gave a finished run's codes
        self.go_back(Checkpoint(snapshots=None))
        self._require_same_run()

    @property
    def is_writer(self) -> bool:
        """Whether this is rank 0. It is remembered, since the process group may be gone by the end."""
        self._is_other_rank = self._is_other_rank or is_other_rank()
        return not self._is_other_rank

    def go_back(self, checkpoint: Checkpoint) -> None:
        """Note that the next record goes on from `checkpoint`. The folder is not touched."""
        self.own_steps: dict[int, str] | None = checkpoint.snapshots
        self.last_step: int | None = None
        self._checkpoint: Checkpoint | None = checkpoint  # None once a record has gone on from it
        self._attempted: dict[int, str] | None = None  # the steps that the latest write was to leave

    def lost_steps(self, steps: Mapping[int, str] | None) -> list[int]:
        """Those of `steps` that the folder lacks, or holds with another training's codes."""
        steps = steps or {}
        return sorted(step for step in steps if steps[step] not in self.journal.checksums_at(step))

    def add(self, step: int, measured: Measured, weights: Weights) -> None:
        """Write one step."""
        codes = pack_codes(measured.codes)
        warnings: list[str] = []
        with self.held() as journal:
            if self.is_idle and step <= max(journal.steps, default=-1):
                return
            if journal.is_finished:
                self._compare_with_finished(step, checksum_of(codes))
            else:
                warnings = self._write(step, codes, measured, weights)
            self.own_steps, self._checkpoint = journal.checksums(), None
        warn(warnings)

    @contextlib.contextmanager
    def held(self) -> Iterator[Journal]:
        """Lock the folder, which must still hold this training and no other."""
        with self.journal.held():
            self._require_same_run()
            found = self.journal.checksums()
            if found == self._attempted:  # also if that write was interrupted just after it took effect
                self.own_steps, self._checkpoint = found, None
            elif self._checkpoint is None and found != self.own_steps and not self.journal.is_finished:
                raise InputError(
                    f"Something else has changed the run in {self.folder} since this Tracker last "
                    "wrote to it. Give each training a folder of its own."
                )
            yield self.journal

    def check_before_finishing(self) -> None:
        if not self.journal.steps:
            raise InputError("No step has been recorded. Call record(step) before finish.")
        for step, repeats in self._repeats.items():
            if not repeats:  # a callback has let the training go on
                raise self.finished_otherwise(f"its codes at step {step} are not these")
        if not self.journal.is_finished:
            warn(self._about_lost(self.lost_steps(self.own_steps)))

    def finished_otherwise(self, reason: str) -> InputError:
        return InputError(
            f"{self.folder} holds a finished run of another training: {reason}. It is left as it is. "
            "Choose another folder, or skip training where tracker.finished is true."
        )

    def _require_same_run(self) -> None:
        manifest, wanted = self.journal.manifest, self.journal.config
        if manifest.plan is None:
            return
        unset = dict.fromkeys(manifest.config | wanted)  # so that a key on one side only is a difference
        require_same_config(self.folder, unset | manifest.config, unset | wanted)
        if manifest.snapshots and not self.journal.steps:
            raise InputError(f"{self.folder} holds a run that no Tracker wrote. Choose another folder.")

    def _compare_with_finished(self, step: int, checksum: str) -> None:
        """A step that the run skipped passes, since a resumed training adds one."""
        recorded = self.journal.checksums_at(step)
        repeats = checksum in recorded if recorded else step < max(self.journal.steps)
        self._repeats[step] = repeats or self._repeats.get(step, False)
        if not repeats:
            raise self.finished_otherwise(f"its codes at step {step} are not these")

    def _steps_of_this_training(self, step: int, checksum: str, weights: Weights) -> list[int]:
        """The folder's steps that a record of these codes and weights takes for its own training's."""
        steps, checkpoint = self.journal.steps, self._checkpoint
        if checkpoint is None:
            return list(steps)
        had = checkpoint.snapshots
        if had is None:
            return [other for other in steps if other < step]
        lost = self.lost_steps(had)
        last = max(had, default=-1)
        # A trainer's checkpoint has no hash of the weights, so those of its last step stand in
        saved_weights = checkpoint.weights or (steps[last].weights if last in steps else ())
        if not lost and (same_weights(weights, saved_weights) or checksum == had.get(last)):
            return list(steps)
        own = [other for other in had if other not in lost]
        # A loop may save its checkpoint first, and then record the same weights
        following = min((other for other in steps if other > last), default=None)
        if following is not None and same_weights(steps[following].weights, checkpoint.weights):
            own.append(following)
        return own

    def _write(self, step: int, codes: bytes, measured: Measured, weights: Weights) -> list[str]:
        """Drop and add in one change, and return the warnings.

        The untrained control is the one that was given, or else the one that the run has, or else step 0.
        """
        journal, checksum = self.journal, checksum_of(codes)
        own = self._steps_of_this_training(step, checksum, weights)
        kept = [other for other in own if other < step]
        is_same_training = bool(own) and journal.setup == measured.setup
        if kept and not is_same_training:
            raise InputError(
                f"{self.folder} was begun with other data, sites or options, so its steps would not "
                "compare with this one. Use those, start from the first step, or choose another folder."
            )
        warnings = self._about_lost([other for other in self.lost_steps(self.own_steps) if other < step])

        # Recording a step again does not settle the doubt of a restart before it
        restarted_after = journal.steps[step].restarted_after if kept and step in journal.steps else None
        if kept and self.own_steps is None:
            began_with_its_weights = same_weights(journal.steps[max(kept)].weights, self._initial_weights)
            if not began_with_its_weights and checksum not in journal.checksums_at(step):
                restarted_after = max(kept)
                warnings += words_of(finding("restarted", before=restarted_after, after=step)).warnings
        earlier_codes = journal.checksums_at(step) if is_same_training and step in own else []
        tracked = Tracked(
            figures=measured.figures,
            weights=weights,
            warnings=measured.warnings,
            restarted_after=restarted_after,
            replaced=tuple(other for other in earlier_codes if other != checksum),
        )

        composition = measured.plan.he.composition
        control = None if measured.control is None else pack_codes(measured.control)
        keeps_control = control is None and is_same_training and CONTROL_STEP in journal.snapshots
        needs_control = step == 0 and control is None and not keeps_control
        is_control = needs_control and self._is_untrained(weights)
        if needs_control and not is_control:
            if earlier_codes and journal.snapshots[0].untrained:  # it moves aside for the trained step 0
                control = journal.read(0)
            else:
                warnings.append(_NO_CONTROL)

        added = [(Snapshot.at(composition, step, is_control, tracked), codes)]
        if control is not None:
            added.append((Snapshot.at(composition, CONTROL_STEP, True), control))
        checksums = journal.checksums()
        self._attempted = {other: checksums[other] for other in kept} | {step: checksum}
        journal.commit(measured.plan, measured.setup, [*kept, CONTROL_STEP] if keeps_control else kept, added)
        return warnings

    def _is_untrained(self, weights: Weights) -> bool:
        """Whether these are the weights that the Tracker was made with, or those of an untrained step 0."""
        journal = self.journal
        was_untrained = 0 in journal.steps and journal.snapshots[0].untrained
        is_as_it_was = was_untrained and same_weights(weights, journal.steps[0].weights)
        return is_as_it_was or not other_weights(weights, self._initial_weights)

    def _about_lost(self, steps: list[int]) -> list[str]:
        if not steps:
            return []
        listed = some([str(step) for step in steps])
        return [f"{self.folder} no longer holds the checkpoint's steps [{listed}], so the run lacks them."]
