"""run.json: what a run is, how far it got, and the checksum of each of its files."""

import functools
import hashlib
import json
import platform
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, StringConstraints

from repdiag.core.errors import InputError
from repdiag.core.files import read_file
from repdiag.core.settings import Settings
from repdiag.core.version import __version__
from repdiag.runs.evaluation import Plan
from repdiag.runs.migrations import migrated_manifest, migrated_weights

FORMAT = 4
MANIFEST = "run.json"
JOURNAL = "repdiag-steps.jsonl"
HISTORY = "history.jsonl"
EVALUATION = "evaluation.safetensors"
MEASURED = "measured.json"
RESUME = "resume.safetensors"
SUMMARY = "summary.json"
REPORT = "report.html"
# Where a tracked run keeps a control that is no step of its training. Not -1, which would be read as "last".
CONTROL_STEP = -999_999
RESTORE = "Restore it from a copy, or train again into an empty folder."

# No separators, so that a manifest cannot name a file outside its folder.
FileName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")]

# Hashes of a model's weights, which show whether it was trained between two moments. Empty if not known.
Weights = Annotated[tuple[str, ...], BeforeValidator(migrated_weights)]


class Tracked(Settings):
    """What a Tracker noted at one step."""

    figures: dict[str, float]
    weights: Weights
    warnings: tuple[str, ...] = ()
    # The step before this one, if a restart lies between them and nothing shows them to be of one training
    restarted_after: int | None = None
    # The checksums of other codes that the same training recorded at this step before these
    replaced: tuple[str, ...] = ()


class Snapshot(Settings):
    """One file of codes."""

    composition: str
    step: int
    untrained: bool
    file: FileName
    tracked: Tracked | None = None

    @classmethod
    def at(cls, composition: str, step: int, untrained: bool, tracked: Tracked | None = None) -> Self:
        file = codes_file_name(composition, step)
        return cls(composition=composition, step=step, untrained=untrained, file=file, tracked=tracked)


class Order(Settings):
    """What a sweep asked of a user's function. It is a record: nothing is ever imported from it."""

    options: dict[str, Any]
    source: str | None = None  # a hash of the function's text


class Manifest(Settings):
    """The content of run.json."""

    format: int = FORMAT  # as its files are written, whatever they are read as
    status: Literal["training", "failed", "complete"] = "training"
    error: str | None = None
    config: dict[str, Any]
    order: Order | None = None
    versions: dict[str, str]
    device: str | None = None
    threads: int | None = None
    data_fingerprint: str | None = None
    frozen_fingerprint: str | None = None
    plan: Plan | None = None
    snapshots: tuple[Snapshot, ...] = ()
    networks: dict[str, FileName] = {}
    files: dict[FileName, str] = {}  # each file's SHA-256


def is_run(path: Path) -> bool:
    return (path / MANIFEST).exists()


def read_manifest(folder: Path) -> Manifest:
    """The run.json in `folder`, in today's format whichever it was written in."""
    if not is_run(folder):
        cause = f"it has no {MANIFEST}" if folder.exists() else "it does not exist"
        raise InputError(f"{folder} is not a run folder: {cause}. Give the folder that `train` wrote.")
    path = folder / MANIFEST
    text = read_file(path)
    try:
        content = json.loads(text)
        version = int(content["format"])
        content = migrated_manifest(content, version)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or was not written by repdiag. {RESTORE}") from error
    if version > FORMAT:
        raise InputError(
            f"{folder} is in run format {version}, but repdiag {__version__} reads formats up to {FORMAT}. "
            "Upgrade repdiag."
        )
    return Manifest.parse(content, f"{path} is damaged")


def read_listed(folder: Path, manifest: Manifest, name: str) -> bytes:
    """A file that the manifest lists, checked against its checksum."""
    if name not in manifest.files:
        raise InputError(f"{folder / MANIFEST} does not list {name}. {RESTORE}")
    content = read_file(folder / name)
    if checksum_of(content) != manifest.files[name]:
        raise InputError(f"{folder / name} is truncated or was altered. {RESTORE}")
    return content


def checksum_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def codes_file_name(composition: str, step: int) -> str:
    return f"codes-{slug(composition)}-{step:06d}.safetensors"


def slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", name)[:60]


@functools.cache
def package_versions() -> dict[str, str]:
    from importlib import metadata

    versions = {name: metadata.version(name) for name in ("torch", "numpy", "scipy", "scikit-learn")}
    return {"repdiag": __version__, "python": platform.python_version()} | versions
