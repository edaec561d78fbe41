"""Reading files, and writing them so that a crash or a full disk never leaves half of one."""

import contextlib
import json
import math
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError

_TEMPORARY = f".*.{8 * '[0-9a-f]'}.partial"
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


@contextlib.contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a failure to write under `path` into an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {path}: {error.strerror or error}. Earlier files are whole; "
            "fix that or choose another folder, then repeat the command."
        ) from error


def write_file(path: Path, content: bytes | str) -> None:
    write_files({path: content})


def write_files(contents: Mapping[Path, bytes | str]) -> None:
    """Write all under temporary names, then rename them in order. The files' mode follows the umask."""
    temporaries = {path: path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial") for path in contents}
    try:
        for path, content in contents.items():
            with writing_to(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                with open(temporaries[path], "xb") as file:
                    file.write(content.encode() if isinstance(content, str) else content)
                    file.flush()
                    os.fsync(file.fileno())
        for path, temporary in temporaries.items():
            with writing_to(path):
                os.replace(temporary, path)
    finally:
        for temporary in temporaries.values():
            with contextlib.suppress(OSError):
                temporary.unlink()


def remove_temporaries(folder: Path) -> None:
    """Delete what a killed `write_files` left in `folder`."""
    with writing_to(folder):
        for path in folder.glob(_TEMPORARY):
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn a failure to read `path` into an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error


def read_file(path: Path) -> bytes:
    """A file's bytes. A link is refused, so that a folder from someone else cannot point outside itself."""
    if path.is_symlink():
        raise InputError(f"{path} is a link, which repdiag does not follow. Put the file itself there.")
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    with reading(path):
        return path.read_bytes()


def read_at_most(path: Path, limit: int) -> bytes:
    """The bytes of a file that a user named, which may be a link or a pipe."""
    with reading(path), path.open("rb") as file:
        raw = file.read(limit + 1)
    require_size(path, len(raw), limit)
    return raw


def require_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{path} is over the limit of {limit:,} bytes. Keep only what you need.")


def decode(raw: bytes, path: str | Path) -> str:
    """The text in a user's file: UTF-8, Windows-1252, or UTF-16 or UTF-32 with a byte-order mark."""
    from charset_normalizer import from_bytes  # here, so that `repdiag --help` does not wait for it

    # A sample of one byte turns off the scoring for prose, which takes some UTF-8 tables for Windows-1252
    match = from_bytes(
        raw, steps=1, chunk_size=1, threshold=10, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252. Save it as UTF-8.")
    return str(match).replace("\ufeff", "")  # files that were joined end to end have a mark each


def json_ready(value: Any) -> Any:
    """`value` in the types of strict JSON: arrays become lists, and NaN and infinity become None."""
    if value is None or type(value) in (str, int, bool):  # most values are, so this is asked first
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def to_json(value: Any, indent: int | None = 2) -> str:
    return json.dumps(json_ready(value), indent=indent, allow_nan=False) + "\n"
