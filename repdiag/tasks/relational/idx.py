"""Reading MNIST and Fashion-MNIST from their IDX files, gzipped or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from repdiag.core.errors import InputError

STEMS = {
    "train-images": "train-images-idx3-ubyte",
    "train-labels": "train-labels-idx1-ubyte",
    "t10k-images": "t10k-images-idx3-ubyte",
    "t10k-labels": "t10k-labels-idx1-ubyte",
}
TORCHVISION_NAMES = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}
MOST_IMAGES = 2_000_000
# The two sets have the same file names and sizes, and repackaging changes their checksums, so they are
# told apart by their first training labels.
_FIRST_LABELS = {"mnist": [5, 0, 4, 1, 9, 2, 1, 3, 1, 4], "fashion-mnist": [9, 0, 0, 3, 0, 2, 7, 2, 5, 5]}


def read_set(name: str, folder: Path) -> dict[str, np.ndarray]:
    """The four arrays, from `folder` itself or from torchvision's layout under it."""
    paths = {key: _find(stem, folder.expanduser(), name) for key, stem in STEMS.items()}
    arrays = {key: read_idx(path, (28, 28) if "images" in key else ()) for key, path in paths.items()}
    for part in ("train", "t10k"):
        images, labels, path = arrays[f"{part}-images"], arrays[f"{part}-labels"], paths[f"{part}-labels"]
        if len(images) != len(labels):
            raise InputError(f"{path} has {len(labels)} labels for {len(images)} images.")
        classes = np.unique(labels).tolist()
        if classes != list(range(10)):
            raise InputError(f"{path} must have the classes 0 to 9, but has {classes}.")
    for other, first in _FIRST_LABELS.items():
        if other != name and arrays["train-labels"][:10].tolist() == first:
            raise InputError(
                f"{folder} holds {other}, not {name}. Use --data {other}, or another --data-dir."
            )
    return arrays


def read_idx(path: Path, item_shape: tuple[int, ...]) -> np.ndarray:
    """An IDX file of unsigned bytes, shaped [n, *item_shape]."""
    axes = 1 + len(item_shape)
    damaged = f"{path} is truncated or damaged. Get the file again."
    try:
        with path.open("rb") as raw:
            zipped = raw.read(2) == b"\x1f\x8b"  # browsers may unzip a download and keep its name
        with gzip.open(path) if zipped else path.open("rb") as file:
            magic, *shape = struct.unpack(f">{1 + axes}I", file.read(4 + 4 * axes))
            if magic != 0x800 + axes or tuple(shape[1:]) != item_shape:
                kind = "28 × 28 images" if item_shape else "labels"
                raise InputError(f"{path} is not an IDX file of {kind}.")
            if shape[0] > MOST_IMAGES:
                raise InputError(f"{path} declares {shape[0]:,} items; the limit is {MOST_IMAGES:,}.")
            content = file.read(math.prod(shape) + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise InputError(damaged) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) != math.prod(shape):
        raise InputError(damaged)
    return np.frombuffer(content, np.uint8).reshape(shape)


def _find(stem: str, folder: Path, name: str) -> Path:
    places = (folder / TORCHVISION_NAMES[name] / "raw", folder / "raw", folder / name, folder)
    spellings = (f"{stem}.gz", stem, stem.replace("-idx", ".idx"))
    for path in (place / spelling for place in places for spelling in spellings):
        if path.is_file():
            return path
    raise InputError(f"{folder} has no {stem} or {stem}.gz. Give the folder with {name}'s four IDX files.")
