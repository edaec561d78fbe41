"""The steps of a tracked run, stored so that adding one writes the same amount however many there are.

Until the run is finished, run.json does not list them. Each record appends one line to a journal instead,
which says what steps go and what steps come. A change is made in three moves:

1. The new codes are written under waiting names, so that they replace nothing.
2. The line is appended. Up to its last byte the run is as it was, and from then on the change holds.
3. The waiting files get their real names, and the dropped steps' files are deleted.

Whoever reads the journal next for writing repeats the third move, in case a kill came before it.
Finishing lists the steps in run.json, and deletes the journal.
"""

import contextlib
import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError
from repdiag.core.files import read_file, to_json, write_file, writing_to
from repdiag.core.settings import Settings
from repdiag.runs import manifest as layout
from repdiag.runs.evaluation import Evaluation, Plan
from repdiag.runs.locks import exclusive, require_held
from repdiag.runs.manifest import FileName, Manifest, Snapshot, codes_file_name
from repdiag.runs.writer import RunWriter, open_run

_WAITING = ".repdiag-waiting"


class Change(Settings):
    """One line of the journal."""

    plan: Plan
    data_fingerprint: str
    dropped: tuple[int, ...]  # steps
    added: tuple[Snapshot, ...]
    files: dict[FileName, str]  # the SHA-256 of each added file


class Journal(RunWriter):
    """A tracked run's folder. It remembers what that holds, and reads it again only if another wrote.

    The folder is locked only inside `held`, so nothing stays locked when a notebook's cell is stopped.

    Attributes:
        manifest: run.json as it is on disk, or as it will be. It has no plan before the first record.
        snapshots: each file of codes by its step, with an untrained control that is no step of the training.
        steps: what the Tracker noted at each step, in rising order.
        plan, setup: of the latest record.
    """

    _stamp_when_left: object

    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self.folder, self.config = folder, config
        self._path = folder / layout.JOURNAL
        self.read_again()

    @property
    def is_finished(self) -> bool:
        return self.manifest.status == "complete"

    def checksums(self) -> dict[int, str]:
        return {step: self._files[self.snapshots[step].file] for step in self.steps}

    def checksums_at(self, step: int) -> list[str]:
        """Those of all the codes that the run's training has recorded at `step`, the latest last."""
        if step not in self.steps:
            return []
        return [*self.steps[step].replaced, self._files[self.snapshots[step].file]]

    def read(self, step: int) -> bytes:
        """The file of a step's codes, checked against its checksum."""
        return layout.read_listed(self.folder, self._listing(), self.snapshots[step].file)

    def read_again(self) -> None:
        """Bring the attributes up to date. It takes no lock, and changes nothing on disk."""
        has_begun = layout.is_run(self.folder)
        self._replay(layout.read_manifest(self.folder) if has_begun else Manifest(config={}, versions={}))

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Lock the folder for writing, and bring the attributes up to date."""
        # Forgotten until the block ends well: after an error, only the disk knows what happened.
        stamp, self._stamp_when_left = self._stamp_when_left, None
        if stamp == self._stamp():
            with exclusive(self.folder, tidy=False):
                if stamp == self._stamp():
                    yield
                    self._stamp_when_left = self._stamp()
                    return
        with open_run(self.folder, self.config, shared=True) as writer:
            self._replay(writer.manifest)
            self._settle_files()
            with writing_to(self.folder):
                for path in self.folder.glob(f".*{_WAITING}"):  # of a change that was never made
                    path.unlink()
            yield
            self._stamp_when_left = self._stamp() or None

    def commit(
        self, plan: Plan, setup: str, kept: Collection[int], added: list[tuple[Snapshot, bytes]]
    ) -> None:
        """Drop all but the `kept` steps, and add these files of codes, whole or not at all."""
        change = Change(
            plan=plan,
            data_fingerprint=setup,
            dropped=tuple(sorted(self.snapshots.keys() - kept)),
            added=tuple(snapshot for snapshot, _ in added),
            files={snapshot.file: layout.checksum_of(content) for snapshot, content in added},
        )
        # run.json must say that the folder is an unfinished run, in a format that may have a journal
        if self.manifest.plan is None:
            self.update(plan=plan, data_fingerprint=setup)
        elif self.manifest.format != layout.FORMAT or self.manifest.status != "training":
            self.update(status="training", error=None)
        for snapshot, content in added:
            write_file(self._waiting(snapshot.file, change), content)
        self._append(to_json(change.model_dump(mode="json"), indent=None).encode())
        self._apply(change)
        self._settle_files()

    def complete(self, plan: Plan, evaluation: Evaluation) -> None:
        """Finish the run, with its steps listed in run.json and their figures as its history."""
        self.manifest = self._listing().model_copy(update={"plan": plan})
        self.finish(evaluation, [{"step": step, **tracked.figures} for step, tracked in self.steps.items()])
        self._settle_files()

    def _listing(self) -> Manifest:
        """The run.json that lists every file."""
        snapshots = tuple(self.snapshots[step] for step in sorted(self.snapshots))
        listed = {"snapshots": snapshots, "files": dict(sorted(self._files.items()))}
        return self.manifest.model_copy(update=listed | {"data_fingerprint": self.setup})

    def _replay(self, manifest: Manifest) -> None:
        """Begin with what run.json lists, and apply the journal's whole lines."""
        self.manifest = manifest
        self.plan, self.setup, self._files = manifest.plan, manifest.data_fingerprint, dict(manifest.files)
        self.snapshots = {item.step: item for item in sorted(manifest.snapshots, key=lambda item: item.step)}
        self.steps = {step: item.tracked for step, item in self.snapshots.items() if item.tracked}
        self._last_change: Change | None = None
        self._stamp_when_left = None
        self._length = 0  # of the whole lines, in bytes
        if manifest.plan is None or self.is_finished or not os.path.lexists(self._path):
            return
        *lines, _unfinished_line = read_file(self._path).split(b"\n")
        for number, line in enumerate(lines, start=1):
            try:
                self._apply(Change.parse(json.loads(line)))
            except (ValueError, KeyError) as error:
                raise InputError(f"Line {number} of {self._path} is damaged. {layout.RESTORE}") from error
            self._length += len(line) + 1

    def _apply(self, change: Change) -> None:
        for step in change.dropped:
            del self._files[self.snapshots.pop(step).file]
            self.steps.pop(step, None)
        for snapshot in change.added:
            self.snapshots[snapshot.step] = snapshot
            if snapshot.tracked is not None:
                self.steps[snapshot.step] = snapshot.tracked
        self._files.update(change.files)
        self.plan, self.setup, self._last_change = change.plan, change.data_fingerprint, change

    def _append(self, line: bytes) -> None:
        require_held(self.folder)
        with writing_to(self._path):
            try:
                with open(self._path, "ab") as file:
                    file.truncate(self._length)  # a kill may have left part of a line
                    file.write(line)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError:
                with contextlib.suppress(OSError):
                    os.truncate(self._path, self._length)
                raise
        self._length += len(line)

    def _settle_files(self) -> None:
        """Make the files agree with the last change. It can be repeated."""
        change = self._last_change
        with writing_to(self.folder):
            if self.is_finished and self._path.exists():
                self._path.unlink()
            if change is None:
                return
            for name in change.files:
                with contextlib.suppress(FileNotFoundError):
                    os.replace(self._waiting(name, change), self.folder / name)
            for step in set(change.dropped).difference(self.snapshots):
                (self.folder / codes_file_name(change.plan.he.composition, step)).unlink(missing_ok=True)

    def _waiting(self, name: str, change: Change) -> Path:
        return self.folder / f".{name}.{change.files[name][:16]}{_WAITING}"

    def _stamp(self) -> list[tuple[int, int, int]]:
        """A value that changes whenever run.json or the journal is written."""
        statuses = [path.lstat() for path in (self.folder / layout.MANIFEST, self._path) if path.exists()]
        return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in statuses]
