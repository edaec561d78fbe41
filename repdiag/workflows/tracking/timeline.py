"""A Tracker's rules for time: what a step is, when one is dropped, and what `finish` guarantees.

1. A step is a whole number that names the model at one moment of a training. Steps do not fall.
2. Recording a step again replaces it. A record is written whole or not at all.
3. Steps are dropped only when training goes on from an earlier one, and only a record shows that it does:
   the first of a new Tracker, or the first after a checkpoint's state was loaded. It drops the steps from
   its own on, and any that the checkpoint did not have. Loading a state drops nothing. Nor does recording
   the checkpoint's own weights after the last step, as one does to end on the best model.
4. Without a state, the earlier steps are kept. If nothing shows that they are of this training, the run
   says so.
5. Step 0 is the untrained control, if the weights are those that the Tracker was made with and no other
   control is given. If the same training records a trained step 0 over it, it is kept as the control.
6. `finish` drops nothing. The run ends at its last recorded step, and says so if the model has changed since.
7. A finished run is never changed. Recording the same codes again passes, and other codes are refused.
8. A folder belongs to one training. A Tracker stops writing once something else has written steps there.

`schedule` turns a trainer's events into these terms, and `runs.journal` stores the result.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError, some, warn
from repdiag.report.run.findings import words_of
from repdiag.runs.evaluation import Plan, finding
from repdiag.runs.journal import Change, Contents, Journal, checksum_of, read_contents
from repdiag.runs.manifest import CONTROL_STEP, Snapshot, Tracked, Weights, is_run, read_manifest
from repdiag.runs.writer import codes_file_name, require_same_config
from repdiag.workflows.tracking.checkpoint import Checkpoint, holds_codes, weights_at
from repdiag.workflows.tracking.weights import known_to_differ, known_to_match


@dataclass(frozen=True)
class Recording:
    """One step, measured and ready to be written.

    Attributes:
        codes: the content of its file.
        control: that of the untrained control, if the user gave one and this is a Tracker's first record.
        setup: a hash of what is measured, and how. Steps compare only if they share it.
    """

    step: int
    codes: bytes
    control: bytes | None
    tracked: Tracked
    plan: Plan
    setup: str


class Timeline:
    """Applies the rules to one Tracker's folder.

    Attributes:
        own_steps: the checksum, by step, of the codes known to be of this training. None until any are.
        initial_weights: the model's when the Tracker was made.
    """

    def __init__(self, folder: Path, config: Mapping[str, Any], initial_weights: Weights | None) -> None:
        self.folder = folder
        self.journal = Journal(folder, config)
        self.initial_weights = initial_weights
        self.own_steps: dict[int, str] | None = None
        self._checkpoint: Checkpoint | None = None
        self._is_under_way = False  # whether a step was written since the Tracker was made or went back
        self._attempted: Change | None = None
        self._matches_finished: dict[int, bool] = {}  # by step, where a finished run is being repeated
        if (contents := read_contents(folder)) is not None:
            self._require_same_run(contents)

    @property
    def is_finished(self) -> bool:
        return is_run(self.folder) and read_manifest(self.folder).status == "complete"

    def go_back(self, checkpoint: Checkpoint | None) -> None:
        """Note that the next record may go on from an earlier step. The folder is not touched (rule 3)."""
        self._checkpoint = checkpoint
        self.own_steps = None if checkpoint is None else dict(checkpoint.steps)
        self._attempted = None
        self._is_under_way = False

    def add(self, recording: Recording, *, was_trained: bool = True) -> None:
        """Write one step.

        was_trained: False if a trainer only loaded this step and stopped, so that it may replace nothing.
        """
        checksum = checksum_of(recording.codes)
        with self._held() as contents:
            has_reached_step = contents.last_step is not None and contents.last_step >= recording.step
            if has_reached_step and not was_trained:
                return
            if contents.is_finished:
                self._compare_with_finished(recording.step, checksum)
                return
            if self._is_under_way:
                warnings = self._add_next(recording, checksum)
            else:
                warnings = self._add_first(recording, checksum)
        warn(warnings)

    @contextlib.contextmanager
    def finishing(self) -> Iterator[Contents]:
        """Hold the folder while the run is completed, with all its steps (rule 6)."""
        with self._held() as contents:
            if not contents.steps:
                raise InputError("No step has been recorded. Call record(step) before finish.")
            for step, matches in self._matches_finished.items():
                if not matches:  # a callback has let the training go on
                    raise self.finished_otherwise(f"its codes at step {step} are not these")
            if self._checkpoint is not None and not contents.is_finished:
                warn(self._lost_steps(self._checkpoint.lost_from(contents)))
            yield contents

    def finished_otherwise(self, reason: str) -> InputError:
        return InputError(
            f"{self.folder} holds a finished run of another training: {reason}. It is left as it is. "
            "Choose another folder, or skip training where tracker.finished is true."
        )

    @contextlib.contextmanager
    def _held(self) -> Iterator[Contents]:
        with self.journal.held() as was_read_again:
            contents = self.journal.contents
            if was_read_again:
                self._require_same_run(contents)
                self._require_no_other_writer(contents)
            yield contents

    def _require_same_run(self, contents: Contents) -> None:
        if contents.plan is not None:
            saved, wanted = contents.manifest.config, dict(self.journal.config)
            unset = dict.fromkeys([*saved, *wanted])  # so that a key on one side only is a difference
            require_same_config(self.folder, unset | saved, unset | wanted)
        if any(snapshot.tracked is None for snapshot in contents.steps.values()):
            raise InputError(f"{self.folder} holds a run that no Tracker wrote. Choose another folder.")

    def _require_no_other_writer(self, contents: Contents) -> None:
        """Rule 8. A record that was interrupted just after it took effect is this Tracker's own."""
        if contents.is_finished:
            return
        if self._attempted is not None and contents.last_change == self._attempted:
            self._take_over(contents)
        elif self._is_under_way and contents.checksums() != self.own_steps:
            raise InputError(
                f"Something else has changed the run in {self.folder} since this Tracker last "
                "wrote to it. Give each training a folder of its own."
            )

    def _take_over(self, contents: Contents) -> None:
        """From here on, every step in the folder counts as this training's."""
        self.own_steps = contents.checksums()
        self._checkpoint = None
        self._attempted = None
        self._is_under_way = True

    def _compare_with_finished(self, step: int, checksum: str) -> None:
        """Rule 7. A step that the run skipped passes, since a resumed training adds one."""
        contents = self.journal.contents
        if step in contents.steps:
            matches = holds_codes(contents, step, checksum)
        else:
            matches = contents.last_step is not None and step < contents.last_step
        self._matches_finished[step] = matches or self._matches_finished.get(step, False)
        if not matches:
            raise self.finished_otherwise(f"its codes at step {step} are not these")
        if not self._is_under_way:
            self._take_over(contents)

    def _add_next(self, recording: Recording, checksum: str) -> list[str]:
        """Add to a training that is under way (rule 2), without looking at its earlier steps."""
        contents = self.journal.contents
        step = recording.step
        dropped = list(itertools.takewhile(lambda other: other >= step, reversed(contents.steps)))
        if len(dropped) < len(contents.steps):
            self._require_same_setup(recording)
        warnings = self._write(
            recording,
            checksum,
            dropped=dropped,
            replaces_own=step in contents.steps,
            restarted_after=_restarted_after(contents, step),
        )
        assert self.own_steps is not None
        for other in dropped:
            del self.own_steps[other]
        self.own_steps[step] = checksum
        return warnings

    def _add_first(self, recording: Recording, checksum: str) -> list[str]:
        """Add the step that shows where training goes on from (rules 3 and 4)."""
        contents = self.journal.contents
        step = recording.step
        trusted = self._trusted_steps(recording)
        kept = {other for other in trusted if other < step}
        if kept:
            self._require_same_setup(recording)

        warnings = []
        restarted_after = _restarted_after(contents, step) if kept else None
        if self._checkpoint is not None:
            lost = [other for other in self._checkpoint.lost_from(contents) if other < step]
            warnings += self._lost_steps(lost)
        elif kept and not self._continues_from(max(kept), step, checksum):
            restarted_after = max(kept)
            warnings += words_of(finding("restarted", before=restarted_after, after=step)).warnings

        dropped = [other for other in contents.steps if other not in kept]
        is_same_training = bool(trusted) and contents.data_fingerprint == recording.setup
        if contents.control is not None and (recording.control is not None or not is_same_training):
            dropped.append(CONTROL_STEP)
        warnings += self._write(
            recording,
            checksum,
            dropped=dropped,
            replaces_own=is_same_training and step in trusted,
            restarted_after=restarted_after,
        )
        self._take_over(contents)
        return warnings

    def _trusted_steps(self, recording: Recording) -> set[int]:
        """The folder's steps that count as this training's, at a first record."""
        contents = self.journal.contents
        checkpoint = self._checkpoint
        if checkpoint is None:
            return {step for step in contents.steps if step < recording.step}
        is_after_last_step = contents.last_step is not None and recording.step > contents.last_step
        is_trained_no_further = known_to_match(recording.tracked.weights, checkpoint.weights_in(contents))
        if is_after_last_step and is_trained_no_further and not checkpoint.lost_from(contents):
            return set(contents.steps)
        return checkpoint.steps_in(contents)

    def _continues_from(self, earlier_step: int, step: int, checksum: str) -> bool:
        """Whether anything shows, without a checkpoint's state, that `step` is of the folder's training."""
        contents = self.journal.contents
        began_with_its_weights = known_to_match(weights_at(contents, earlier_step), self.initial_weights)
        return began_with_its_weights or holds_codes(contents, step, checksum)

    def _require_same_setup(self, recording: Recording) -> None:
        if self.journal.contents.data_fingerprint != recording.setup:
            raise InputError(
                f"{self.folder} was begun with other data, sites or options, so its steps would not "
                "compare with this one. Use those, start from the first step, or choose another folder."
            )

    def _write(
        self,
        recording: Recording,
        checksum: str,
        *,
        dropped: list[int],
        replaces_own: bool,
        restarted_after: int | None,
    ) -> list[str]:
        """Drop and add in one change, with the control of rule 5. Returns the warnings.

        replaces_own: whether the folder has this step already, from the same training.
        """
        contents = self.journal.contents
        step = recording.step
        previous = contents.steps[step] if replaces_own else None
        keeps_control = contents.control is not None and CONTROL_STEP not in dropped
        control = None if keeps_control else recording.control

        warnings = []
        is_control = False
        if step == 0 and control is None and not keeps_control:
            if self._is_untrained(recording.tracked.weights):
                is_control = True
            elif previous is not None and previous.untrained:
                control = self.journal.read(previous)
            else:
                warnings.append(
                    "The weights changed between making the Tracker and step 0, so the run has no "
                    "untrained control. Record step 0 before training, or pass untrained."
                )

        replaced: list[str] = []
        if previous is not None and previous.tracked is not None:
            earlier_codes = [*previous.tracked.replaced, contents.checksum(step)]
            replaced = [other for other in earlier_codes if other != checksum]
        notes = {"restarted_after": restarted_after, "replaced": tuple(replaced)}
        snapshot = _snapshot(recording.plan, step, is_control, recording.tracked.model_copy(update=notes))

        added, files, checksums = [snapshot], {snapshot.file: recording.codes}, {snapshot.file: checksum}
        if control is not None:
            control_snapshot = _snapshot(recording.plan, CONTROL_STEP, True, None)
            added.append(control_snapshot)
            files[control_snapshot.file] = control
            checksums[control_snapshot.file] = checksum_of(control)
        self._attempted = Change(
            plan=recording.plan,
            data_fingerprint=recording.setup,
            dropped=tuple(dropped),
            added=tuple(added),
            files=checksums,
        )
        self.journal.commit(self._attempted, files)
        return warnings

    def _is_untrained(self, weights: Weights | None) -> bool:
        """Whether these are the weights that the Tracker was made with, or those of the run's control."""
        contents = self.journal.contents
        if not known_to_differ(weights, self.initial_weights):
            return True
        has_control_at_0 = 0 in contents.steps and contents.steps[0].untrained
        return has_control_at_0 and known_to_match(weights, weights_at(contents, 0))

    def _lost_steps(self, steps: list[int]) -> list[str]:
        if not steps:
            return []
        listed = some([str(step) for step in steps])
        return [f"{self.folder} no longer holds the checkpoint's steps [{listed}], so the run lacks them."]


def _restarted_after(contents: Contents, step: int) -> int | None:
    """The doubt that `step` carries already. Recording it again does not settle it."""
    snapshot = contents.steps.get(step)
    if snapshot is None or snapshot.tracked is None:
        return None
    return snapshot.tracked.restarted_after


def _snapshot(plan: Plan, step: int, untrained: bool, tracked: Tracked | None) -> Snapshot:
    composition = plan.he.composition
    file = codes_file_name(composition, step)
    return Snapshot(composition=composition, step=step, untrained=untrained, file=file, tracked=tracked)
