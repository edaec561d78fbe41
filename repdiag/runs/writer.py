"""Writing a run folder."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repdiag.core.codes import Codes
from repdiag.core.errors import InputError
from repdiag.core.files import json_ready, to_json, write_file
from repdiag.runs import manifest as layout
from repdiag.runs.evaluation import HIGHER_IS_BETTER, Evaluation, Plan
from repdiag.runs.locks import LOCK, exclusive, require_held
from repdiag.runs.manifest import Manifest, Snapshot
from repdiag.runs.reader import Run
from repdiag.runs.serialization import pack_codes, pack_evaluation, pack_tensors, run_fingerprints

if TYPE_CHECKING:
    from torch import nn

_SYSTEM_FILES = ("Thumbs.db", "desktop.ini")  # which, like those with a leading dot, users do not see


class RunWriter:
    """Adds files to a folder that `open_run` holds. Each is in place before run.json lists it."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest

    def update(self, **changes: Any) -> None:
        """Write run.json with these of its fields changed."""
        require_held(self.folder)
        self.manifest = self.manifest.model_copy(update=changes | {"format": layout.FORMAT})
        write_file(self.folder / layout.MANIFEST, to_json(self.manifest.model_dump(mode="json")))

    def begin_again(self, config: Mapping[str, Any]) -> None:
        """Forget an unfinished run's files, so that another attempt can replace them."""
        fresh = Manifest(config=dict(config), order=self.manifest.order, versions=layout.package_versions())
        self.update(**dict(fresh))

    def redeclare(self, plan: Plan) -> None:
        """Add to a finished run what `plan` newly declares of its outcomes. No figure depends on that."""
        stored = self.manifest.plan or plan
        directions = stored.higher_is_better | plan.higher_is_better
        declared = {"primary": plan.primary or stored.primary, "higher_is_better": directions}
        if stored.model_copy(update=declared) != self.manifest.plan:
            self.update(plan=stored.model_copy(update=declared))

    def add_codes(self, composition: str, step: int, codes: Codes, *, untrained: bool) -> None:
        """Save one composition's codes at `step`, in place of any that it had there."""
        new = Snapshot.at(composition, step, untrained)
        others = [snapshot for snapshot in self.manifest.snapshots if snapshot.file != new.file]
        self.update(files=self._add({new.file: pack_codes(codes)}), snapshots=(*others, new))

    def finish(
        self,
        evaluation: Evaluation,
        history: Sequence[Mapping[str, Any]] = (),
        networks: Mapping[str, "nn.Module"] | None = None,
        measured: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        """Save the last files, and mark the run as complete."""
        names, contents = {}, {}
        for name, network in (networks or {}).items():
            names[name] = f"weights-{layout.slug(name)}.safetensors"
            contents[names[name]] = pack_tensors(network.state_dict())
        contents[layout.EVALUATION] = pack_evaluation(evaluation)
        if measured:
            contents[layout.MEASURED] = to_json(measured, indent=None).encode()
        contents[layout.HISTORY] = "".join(to_json(row, indent=None) for row in history).encode()
        self.update(files=self._add(contents), networks=names, status="complete", error=None)
        if networks:  # in a user's run, a file of that name is the user's
            (self.folder / layout.RESUME).unlink(missing_ok=True)

    def _add(self, contents: Mapping[str, bytes]) -> dict[str, str]:
        """Write the files, and return the checksums of all the run's files, by name."""
        require_held(self.folder)
        checksums = dict(self.manifest.files)
        for name, content in contents.items():
            write_file(self.folder / name, content)
            checksums[name] = layout.checksum_of(content)
        return checksums


@contextlib.contextmanager
def open_run(folder: Path, config: Mapping[str, Any], *, shared: bool = False) -> Iterator[RunWriter]:
    """Hold `folder` for writing, with the run that is there already or a new one that is not yet saved.

    shared: whether a new run may begin among a user's files, unless it would replace one or hide a run.
    """
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder for the run.")
    if folder.is_dir() and not layout.is_run(folder):
        in_the_way = _files_in_the_way(folder, shared)
        if in_the_way and not layout.is_run(folder):  # asked again: another command may just have begun one
            raise InputError(
                f"{folder} holds other files ({in_the_way[0]}) and is not a run. "
                "Choose a new or empty folder."
            )
    created = not folder.exists()
    with exclusive(folder):
        new = Manifest(config=dict(config), versions=layout.package_versions())
        try:
            manifest = layout.read_manifest(folder) if layout.is_run(folder) else new
            if manifest.order is not None and manifest.plan is None:  # a sweep made it for a function to fill
                manifest = new.model_copy(update={"order": manifest.order})
            yield RunWriter(folder, manifest)
        finally:
            if created and not layout.is_run(folder):  # nothing came of it, so leave nothing
                with contextlib.suppress(OSError):
                    for path in folder.glob(f"{LOCK}*"):
                        path.unlink()
                    folder.rmdir()


def _files_in_the_way(folder: Path, shared: bool) -> list[str]:
    """The files that keep a new run from beginning in `folder`."""
    if not shared:
        names = [path.name for path in folder.iterdir()]
        return [name for name in names if not name.startswith(".") and name not in _SYSTEM_FILES]
    own_names = (layout.HISTORY, layout.EVALUATION, layout.SUMMARY, layout.REPORT, layout.JOURNAL, "codes-*")
    patterns = (*own_names, f"**/{layout.MANIFEST}")
    return [str(path.relative_to(folder)) for pattern in patterns for path in folder.glob(pattern)]


def require_same_config(folder: Path, saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Refuse to go on with a run that has another config."""
    changed = [key for key in wanted if key in saved and saved[key] != wanted[key]]
    if saved.get("task") != wanted.get("task"):
        changed = ["task"]
    if changed:
        pairs = [f"{key} is {saved.get(key)!r} there and {wanted.get(key)!r} here" for key in changed]
        shown = "; ".join(pairs)
        raise InputError(f"{folder} holds a run with another config: {shown}. Choose another folder.")


def plain_config(config: object) -> dict[str, Any]:
    """A user's config, as JSON values."""
    if config is not None and not isinstance(config, Mapping):
        raise InputError(f"config must be a dictionary, but is a {type(config).__name__}.")
    try:
        to_json(config)
    except TypeError as error:
        raise InputError(f"config must hold numbers, text, booleans and lists of them: {error}.") from error
    return json_ready(config or {})


def write_codes_run(
    path: str | Path,
    codes: Codes,
    plan: Plan,
    *,
    untrained: Codes | None = None,
    config: Mapping[str, Any] | None = None,
    outcomes: Mapping[str, float] | None = None,
    derived: Callable[[], tuple[Evaluation, Sequence[Mapping[str, Any]]]] = lambda: (Evaluation(), ()),
    before_finishing: Callable[[], None] = lambda: None,
) -> Run:
    """Save codes that were not trained here as a run: the untrained ones as step 0, the others as step 1.

    Saving the same thing again changes nothing. Anything else that is in the folder is never replaced.

    Args:
        outcomes: the user's own.
        derived: gives what repdiag adds to those, and the measurements that `analyze` need not take again.
            Neither plays a part in recognising the run.
        before_finishing: writes any further files, without which the run is not complete.
    """
    folder, options, own = Path(path), plain_config(config), dict(outcomes or {})
    snapshots = {1: codes} if untrained is None else {0: untrained, 1: codes}
    fingerprints = run_fingerprints(options, plan, list(snapshots.values()), own)
    with open_run(folder, options) as writer:
        if writer.manifest.plan is not None and writer.manifest.data_fingerprint not in fingerprints:
            require_same_config(folder, writer.manifest.config, options)
            raise InputError(f"{folder} holds a run with other codes or outcomes. Choose another folder.")
        if writer.manifest.status != "complete":
            evaluation, measured = derived()
            evaluation, plan = with_own_outcomes(evaluation, plan, own)
            writer.update(plan=plan, data_fingerprint=fingerprints[0])
            for step, item in snapshots.items():
                writer.add_codes(plan.he.composition, step, item, untrained=step == 0)
            before_finishing()
            writer.finish(evaluation, measured=measured)
        else:
            writer.redeclare(plan)
    return Run(folder)


def with_own_outcomes(derived: Evaluation, plan: Plan, own: dict[str, float]) -> tuple[Evaluation, Plan]:
    """A user's outcomes come first, win where names are the same, and are what measures generalization."""
    primary = plan.primary or (tuple(own) if derived.outcomes else ())
    directions = {name: True for name in HIGHER_IS_BETTER if name in derived.outcomes | derived.diagnostics}
    declared = {"primary": primary, "higher_is_better": directions | plan.higher_is_better}
    evaluation = dataclasses.replace(derived, outcomes=own | derived.outcomes | own)
    return evaluation, plan.model_copy(update=declared)
