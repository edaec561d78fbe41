"""The steps of a tracked run, stored so that adding one costs the same however many there are.

Until the run is finished, run.json does not list them. Each record appends one line to a journal instead,
which says what steps go and what steps come. A change is made in three moves:

1. The new codes are written under waiting names, so that they replace nothing.
2. The line is appended. Up to its last byte the run is as it was, and from then on the change holds.
3. The waiting files get their real names, and the dropped steps' files are deleted.

Whoever reads the journal next for writing repeats the third move, in case a kill came before it.
Finishing lists the steps in run.json, and deletes the journal.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError
from repdiag.core.files import read_file, to_json, write_file, writing_to
from repdiag.core.settings import Settings
from repdiag.runs import manifest as layout
from repdiag.runs.evaluation import Evaluation, Plan
from repdiag.runs.locks import exclusive, require_held
from repdiag.runs.manifest import CONTROL_STEP, FileName, Manifest, Snapshot
from repdiag.runs.writer import RunWriter, open_run

_WAITING = ".repdiag-waiting"


class Change(Settings):
    """One line of the journal."""

    plan: Plan
    data_fingerprint: str
    dropped: tuple[int, ...]  # steps
    added: tuple[Snapshot, ...]  # none is at a lower step than one that stays, but for the control
    files: dict[FileName, str]  # the SHA-256 of each added file


class Contents:
    """What a tracked run holds: its run.json, with the journal's changes applied.

    Attributes:
        manifest: run.json as it is on disk.
        steps: the recorded steps, in rising order.
        control: the untrained control, if it is no step of the training.
        last_change: the journal's last line, if it has any.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.plan = manifest.plan
        self.data_fingerprint = manifest.data_fingerprint
        self.files = dict(manifest.files)
        self.steps: dict[int, Snapshot] = {}
        self.control: Snapshot | None = None
        self.last_change: Change | None = None
        self.obsolete_files: list[str] = []  # those that the last change left without a step
        for snapshot in sorted(manifest.snapshots, key=lambda snapshot: snapshot.step):
            self._add(snapshot)

    @property
    def is_finished(self) -> bool:
        return self.manifest.status == "complete"

    @property
    def last_step(self) -> int | None:
        return next(reversed(self.steps), None)

    def checksum(self, step: int) -> str:
        return self.files[self.steps[step].file]

    def checksums(self) -> dict[int, str]:
        return {step: self.checksum(step) for step in self.steps}

    def apply(self, change: Change) -> None:
        self.obsolete_files = []
        for step in change.dropped:
            name = self._remove(step).file
            del self.files[name]
            if name not in change.files:
                self.obsolete_files.append(name)
        for snapshot in change.added:
            self._add(snapshot)
        self.files.update(change.files)
        self.plan = change.plan
        self.data_fingerprint = change.data_fingerprint
        self.last_change = change

    def as_manifest(self) -> Manifest:
        """The run.json that lists all of this."""
        snapshots = list(self.steps.values())
        if self.control is not None:
            snapshots.insert(0, self.control)
        fields = {
            "plan": self.plan,
            "data_fingerprint": self.data_fingerprint,
            "snapshots": tuple(snapshots),
            "files": dict(sorted(self.files.items())),
        }
        return self.manifest.model_copy(update=fields)

    def _add(self, snapshot: Snapshot) -> None:
        if snapshot.step == CONTROL_STEP:
            self.control = snapshot
        else:
            self.steps[snapshot.step] = snapshot

    def _remove(self, step: int) -> Snapshot:
        if step == CONTROL_STEP and self.control is not None:
            control, self.control = self.control, None
            return control
        return self.steps.pop(step)


class Journal:
    """Writes a tracked run. It remembers the run's contents, and reads them again only if another wrote.

    The folder is locked only inside `held`, so nothing stays locked when a notebook's cell is stopped.
    """

    contents: Contents  # up to date inside `held`

    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        self.folder = folder
        self.config = config
        self._path = folder / layout.JOURNAL
        self._length = 0  # of the journal's whole lines, in bytes
        self._stamp_when_left: object = None

    @contextlib.contextmanager
    def held(self) -> Iterator[bool]:
        """Lock the folder and bring `contents` up to date. Yields whether they had to be read from disk."""
        # Forgotten until the block ends well: after an error, only the disk knows what happened.
        stamp, self._stamp_when_left = self._stamp_when_left, None
        if stamp is not None and layout.is_run(self.folder):
            with exclusive(self.folder, tidy=False):
                if stamp == self._stamp():
                    yield False
                    self._stamp_when_left = self._stamp()
                    return
        with open_run(self.folder, self.config, shared=True) as writer:
            self.contents, self._length = _replay(self.folder, writer.manifest)
            self._settle_files()
            with writing_to(self.folder):
                for path in self.folder.glob(f".*{_WAITING}"):  # of a change that was never made
                    path.unlink()
            yield True
            self._stamp_when_left = self._stamp()

    def read(self, snapshot: Snapshot) -> bytes:
        """The file of a step or of the control, checked against its checksum."""
        return layout.read_listed(self.folder, self.contents.as_manifest(), snapshot.file)

    def commit(self, change: Change, files: Mapping[str, bytes]) -> None:
        """Make `change`, whole or not at all. `files` holds the content of each file that it adds."""
        self._mark_as_training(change)
        for name, content in files.items():
            write_file(self._waiting(name, change.files[name]), content)
        self._append(to_json(change.model_dump(mode="json"), indent=None).encode())
        self.contents.apply(change)
        self._settle_files()

    def finish(self, plan: Plan, evaluation: Evaluation, history: list[dict[str, float]]) -> None:
        """Complete the run, with its steps listed in run.json."""
        manifest = self.contents.as_manifest().model_copy(update={"plan": plan})
        writer = RunWriter(self.folder, manifest)
        writer.finish(evaluation, history)
        self.contents = Contents(writer.manifest)
        self._settle_files()

    def update_manifest(self, **changes: Any) -> None:
        """Change fields of run.json, other than its list of steps."""
        writer = RunWriter(self.folder, self.contents.manifest)
        writer.update(**changes)
        self.contents.manifest = writer.manifest

    def _mark_as_training(self, change: Change) -> None:
        """run.json must say that the folder is an unfinished run, in a format that may have a journal."""
        manifest = self.contents.manifest
        if manifest.plan is None:
            self.update_manifest(plan=change.plan, data_fingerprint=change.data_fingerprint)
        elif manifest.format != layout.FORMAT or manifest.status != "training":
            self.update_manifest(status="training", error=None)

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
        change = self.contents.last_change
        with writing_to(self.folder):
            if self.contents.is_finished and self._path.exists():
                self._path.unlink()
            if change is None:
                return
            for name, checksum in change.files.items():
                with contextlib.suppress(FileNotFoundError):
                    os.replace(self._waiting(name, checksum), self.folder / name)
            for name in self.contents.obsolete_files:
                (self.folder / name).unlink(missing_ok=True)

    def _waiting(self, name: str, checksum: str) -> Path:
        return self.folder / f".{name}.{checksum[:16]}{_WAITING}"

    def _stamp(self) -> object:
        """A value that changes whenever run.json or the journal is written."""
        stamps = []
        for path in (self.folder / layout.MANIFEST, self._path):
            if path.exists():
                status = path.lstat()
                stamps.append((status.st_ino, status.st_size, status.st_mtime_ns))
        return stamps


def checksum_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_contents(folder: Path) -> Contents | None:
    """What the run in `folder` holds, or None if there is none. It takes no lock, and changes nothing."""
    if not layout.is_run(folder):
        return None
    contents, _ = _replay(folder, layout.read_manifest(folder))
    return contents


def _replay(folder: Path, manifest: Manifest) -> tuple[Contents, int]:
    """The run's contents, and how many bytes of the journal are whole lines."""
    contents = Contents(manifest)
    path = folder / layout.JOURNAL
    if contents.is_finished or not os.path.lexists(path):
        return contents, 0
    *lines, _unfinished_line = read_file(path).split(b"\n")
    for number, line in enumerate(lines, start=1):
        try:
            contents.apply(Change.parse(json.loads(line)))
        except (ValueError, KeyError) as error:
            raise InputError(f"Line {number} of {path} is damaged. {layout.RESTORE}") from error
    return contents, sum(len(line) + 1 for line in lines)
