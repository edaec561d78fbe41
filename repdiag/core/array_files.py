"""Fitted objects as .npz files of named arrays. No pickle is written or read."""

import io
import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from repdiag.core.errors import InputError
from repdiag.core.files import reading, write_file

T = TypeVar("T")


def save_arrays(
    path: str | os.PathLike[str], arrays: Mapping[str, Any], kind: str, load: Callable[[Path], object]
) -> None:
    """Write the arrays. A file that is there already is replaced only if `load` reads it, as a `kind`."""
    target = Path(path).expanduser()
    if target.exists():
        try:
            load(target)
        except InputError as error:
            raise InputError(f"{target} exists, and is no saved {kind}. Choose another path.") from error
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_file(target, content.getvalue())


def load_arrays(
    path: str | os.PathLike[str], kind: str, newest_format: int, build: Callable[[dict[str, np.ndarray]], T]
) -> T:
    """What `build` makes of the file's arrays, other than "format". A damaged file is an InputError."""
    with reading(path):
        content = io.BytesIO(Path(path).expanduser().read_bytes())
    try:
        with zipfile.ZipFile(content) as archive:  # reading each member to its end verifies its checksum
            arrays = {Path(name).stem: np.load(io.BytesIO(archive.read(name))) for name in archive.namelist()}
        if arrays.pop("format") <= newest_format:
            return build(arrays)
    except Exception as error:  # damage shows in zipfile, in NumPy's header parser, or as a missing array
        raise InputError(f"{path} is damaged, or is no saved {kind}.") from error
    raise InputError(f"{path} was written by a newer repdiag. Upgrade repdiag.")
