"""Keep the snapshots in a tracked run's folder those of one training, through kills and repeats.

The folder is held only while it is written, so nothing is left locked when a notebook's cell is stopped.
"""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError, warn
from repdiag.runs import manifest as layout
from repdiag.runs.evaluation import Plan
from repdiag.runs.manifest import CONTROL_STEP, Manifest, Snapshot, Tracked
from repdiag.runs.serialization import encode_codes, pack_arrays
from repdiag.runs.writer import RunWriter, open_run, require_same_config
from repdiag.workflows.tracking.state import known_to_differ


def snapshots(manifest: Manifest) -> dict[int, Snapshot]:
    """By step, in order, without the untrained control."""
    return {s.step: s for s in sorted(manifest.snapshots, key=lambda s: s.step) if s.step != CONTROL_STEP}


def checksums(manifest: Manifest) -> dict[int, str]:
    return {step: manifest.files[snapshot.file] for step, snapshot in snapshots(manifest).items()}


class Timeline:
    """weights: the model's fingerprint when tracking began.

    own: the checksum, by step, of each snapshot that is known to be of this training; None until any is.
    """

    def __init__(self, folder: Path, config: Mapping[str, Any], weights: str | None) -> None:
        self.folder, self.config, self.weights = folder, config, weights
        self.own: dict[int, str] | None = None
        self._begun = False

    def restore(self, own: dict[int, str] | None) -> None:
        self.own, self._begun = own, False

    def check(self, manifest: Manifest) -> None:
        """Refuse a run that is not this one."""
        if manifest.plan is not None:
            keys = dict.fromkeys([*manifest.config, *self.config])
            require_same_config(self.folder, keys | manifest.config, keys | dict(self.config))
        if any(snapshot.tracked is None for snapshot in snapshots(manifest).values()):
            raise InputError(f"{self.folder} holds a run that no Tracker wrote. Choose another folder.")

    @contextlib.contextmanager
    def opened(self) -> Iterator[RunWriter]:
        with open_run(self.folder, self.config, shared=True) as writer:
            self.check(writer.manifest)
            if writer.manifest.status != "complete":
                if self._begun and checksums(writer.manifest) != self.own:
                    raise InputError(
                        f"Something else has changed the run in {self.folder} since this Tracker last "
                        "wrote to it. Give each training a folder of its own."
                    )
                if not self._begun and self.own is not None:
                    self._return_to_checkpoint(writer, self.own)
            yield writer
            self.own, self._begun = checksums(writer.manifest), True

    def _return_to_checkpoint(self, writer: RunWriter, own: Mapping[int, str]) -> None:
        kept = {step for step, _ in own.items() & checksums(writer.manifest).items()}
        writer.keep_codes({*kept, CONTROL_STEP})
        if lost := sorted(own.keys() - kept):
            warn([f"{self.folder} no longer holds the checkpoint's steps {lost}, so the run will lack them."])

    def add(
        self, step: int, codes: Codes, tracked: Tracked, control: Codes | None, plan: Plan, setup: str
    ) -> None:
        """Write `step`, in place of any that was recorded from there on.

        control: given with a Tracker's first step. setup: a hash of what is measured, and how.
        """
        checksum = hashlib.sha256(pack_arrays(*encode_codes(codes))).hexdigest()
        with self.opened() as writer:
            found = checksums(writer.manifest)
            if writer.manifest.status == "complete":
                if found.get(step, checksum) != checksum or step > max(found):
                    raise self.finished_otherwise(f"its codes at step {step} are not these")
                return
            earlier = [s for s in snapshots(writer.manifest).values() if s.step < step]
            if earlier and writer.manifest.data_fingerprint != setup:
                raise InputError(
                    f"{self.folder} was begun with other data, sites or options, so its steps would not "
                    "compare with this one. Use those, start from the first step, or choose another folder."
                )
            if (
                earlier
                and self.own is None
                and found.get(step) != checksum
                and not self._follows(earlier[-1])
            ):
                tracked = tracked.model_copy(update={"seam": earlier[-1].step})
                warn([restart_sentence(earlier[-1].step, step)])
            elif (replaced := snapshots(writer.manifest).get(step)) and replaced.tracked and earlier:
                tracked = tracked.model_copy(update={"seam": replaced.tracked.seam})
            writer.keep_codes({s.step for s in earlier} | ({CONTROL_STEP} if self._begun else set()))
            writer.update(plan=plan, data_fingerprint=setup, status="training", error=None)
            if control is not None:
                writer.add_codes(plan.he.composition, CONTROL_STEP, control, untrained=True)
            controlled = any(snapshot.untrained for snapshot in writer.manifest.snapshots)
            unchanged = step == 0 and not known_to_differ(tracked.weights, self.weights)
            if step == 0 and not (unchanged or controlled):
                warn(
                    [
                        "The weights changed between making the Tracker and step 0, so the run has no "
                        "untrained control. Record step 0 before training, or pass untrained."
                    ]
                )
            untrained = unchanged and not controlled
            writer.add_codes(plan.he.composition, step, codes, untrained=untrained, tracked=tracked)

    def _follows(self, snapshot: Snapshot) -> bool:
        """Whether tracking began with the very weights that `snapshot` was taken with."""
        return self.weights is not None and bool(
            snapshot.tracked and snapshot.tracked.weights == self.weights
        )

    def finished_otherwise(self, reason: str) -> InputError:
        return InputError(
            f"{self.folder} holds a finished run of another training: {reason}. It is left as it is. "
            "Choose another folder, or skip training where tracker.finished is true."
        )

    def manifest(self) -> Manifest | None:
        return layout.read_manifest(self.folder) if layout.is_run(self.folder) else None


def restart_sentence(before: int, after: int) -> str:
    return (
        f"The steps up to {before} were recorded before a restart, and nothing shows that the training from "
        f"step {after} on continues them. If it does not, the curves over training join two trainings. To be "
        "sure, keep tracker.state_dict() in your checkpoints."
    )
