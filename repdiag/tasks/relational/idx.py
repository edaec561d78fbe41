"""MNIST and Fashion-MNIST: reading their IDX files, gzipped or not, and downloading those into the cache."""

import gzip
import hashlib
import http.client
import math
import struct
import urllib.request
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from repdiag.core.errors import InputError
from repdiag.core.files import write_file
from repdiag.core.progress import progress_bar
from repdiag.runs.locks import exclusive
from repdiag.runs.training.cache_folder import cache_folder

STEMS = {
    "train-images": "train-images-idx3-ubyte",
    "train-labels": "train-labels-idx1-ubyte",
    "t10k-images": "t10k-images-idx3-ubyte",
    "t10k-labels": "t10k-labels-idx1-ubyte",
}
MOST_IMAGES = 2_000_000
TIMEOUT_SECONDS = 30.0


class Source(NamedTuple):
    """Where a set is published, and how to recognise it."""

    torchvision_folder: str
    first_labels: list[int]  # the sets have the same file names and sizes, and repackaging changes checksums
    mirrors: list[str]
    md5s: list[str]  # of the gzipped files, in the order of STEMS


SOURCES = {
    "mnist": Source(
        "MNIST",
        [5, 0, 4, 1, 9, 2, 1, 3, 1, 4],
        ["https://ossci-datasets.s3.amazonaws.com/mnist/", "http://yann.lecun.com/exdb/mnist/"],
        [
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ],
    ),
    "fashion-mnist": Source(
        "FashionMNIST",
        [9, 0, 0, 3, 0, 2, 7, 2, 5, 5],
        ["http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"],
        [
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ],
    ),
}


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
    for other, source in SOURCES.items():
        if other != name and arrays["train-labels"][:10].tolist() == source.first_labels:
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
    places = (folder / SOURCES[name].torchvision_folder / "raw", folder / "raw", folder / name, folder)
    spellings = (f"{stem}.gz", stem, stem.replace("-idx", ".idx"))
    for path in (place / spelling for place in places for spelling in spellings):
        if path.is_file():
            return path
    raise InputError(f"{folder} has no {stem} or {stem}.gz. Give the folder with {name}'s four IDX files.")


def download(name: str) -> Path:
    """The folder with the set's four files. A file gets there only whole and with the right checksum."""
    folder = cache_folder() / name
    files = [folder / f"{stem}.gz" for stem in STEMS.values()]
    if not all(map(Path.exists, files)):
        with exclusive(folder, wait=True), progress_bar(name, len(files), unit="file") as bar:
            for file, md5 in zip(files, SOURCES[name].md5s, strict=True):
                if not file.exists():
                    write_file(file, _fetch(name, file.name, md5))
                bar.update()
    return folder


def _fetch(name: str, file: str, md5: str) -> bytes:
    failures = []
    for address in [mirror + file for mirror in SOURCES[name].mirrors]:
        try:
            with urllib.request.urlopen(address, timeout=TIMEOUT_SECONDS) as response:
                content = response.read()
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"{address}: {error}")
            continue
        if hashlib.md5(content, usedforsecurity=False).hexdigest() == md5:
            return content
        failures.append(f"{address}: wrong checksum")
    raise InputError(
        f"Cannot download {name} ({'; '.join(failures)}).\n"
        "Put its four IDX files in a folder and pass --data-dir, or use --data mnist-5k, which is offline."
    )
