"""Image files as a model's inputs, and as the small previews that the explorer shows."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import Dataset

from repdiag.core.errors import InputError, some
from repdiag.core.images import blends_into, on_background, open_image, without_pillows_limit
from repdiag.core.progress import counted, working

PREVIEW_SIDE = 96  # pixels
_KEPT_BYTES = 64 * 2**20
_STRIP = 256  # lines of pixels that are hashed at a time, since copying a whole photo is slow
_BACKGROUNDS = ("white", "black", "grey")
_THREADS = min(4, os.cpu_count() or 1)  # each holds an image at its full size


class ImageFiles(Dataset[Any]):
    """Each file's image after `preprocess`.

    All are read at the start, to check them. The first results are kept, so a small set is decoded only once.

    Attributes:
        background: The colour of whatever is transparent: the first on which no image vanishes.
        fingerprint: A short hash of `salt` and of the images' pixels.
    """

    def __init__(self, files: Sequence[Path], preprocess: Callable[[Image.Image], Any], salt: bytes) -> None:
        self._files, self._preprocess = files, preprocess
        self._kept: dict[int, tuple[Any, np.ndarray]] = {}  # a row's input and its preview
        self._room = _KEPT_BYTES
        digest = hashlib.sha256(salt)
        lost_on: dict[str, str] = {}  # a file for each background
        with working("reading the images"), without_pillows_limit(), ThreadPoolExecutor(_THREADS) as threads:
            for start in counted(range(0, len(files), _THREADS)):
                rows = range(len(files))[start : start + _THREADS]
                readings = threads.map(self._first_reading, rows)
                for row, (image, lost, prepared) in zip(rows, readings, strict=True):
                    for top in range(0, image.height, _STRIP):
                        strip = image.crop((0, top, image.width, min(top + _STRIP, image.height)))
                        digest.update(strip.tobytes())
                    lost_on |= dict.fromkeys(lost, str(files[row]))
                    if prepared is not None:
                        self._kept[row] = prepared
                        self._room -= sum(item.nbytes for item in prepared)

        self.fingerprint = digest.hexdigest()[:16]
        self.background = next((colour for colour in _BACKGROUNDS if colour not in lost_on), "")
        if not self.background:
            raise InputError(
                f"--image: {some(list(lost_on.values()))} are {some(list(lost_on))} on a transparent "
                "background, so one would vanish on each of these colours. Save them with a background."
            )
        if self.background != "white":
            self._kept.clear()

    def _first_reading(self, row: int) -> tuple[Image.Image, list[str], tuple[Any, np.ndarray] | None]:
        """The image, the backgrounds that it vanishes on, and what to keep if there is room."""
        image = _read(self._files[row])
        lost = [colour for colour in _BACKGROUNDS if blends_into(image, colour)]
        if "white" in lost:
            return image, lost, None
        image = on_background(image, "white")
        prepared = (self._preprocess(image), _preview(image)) if self._room > 0 else None
        return image, lost, prepared

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, row: int) -> Any:
        if row in self._kept:
            return self._kept[row][0]
        return self._preprocess(on_background(_read(self._files[row]), self.background))

    def preview(self, row: int) -> np.ndarray:
        """The image, at most `PREVIEW_SIDE` pixels a side."""
        if row in self._kept:
            return self._kept[row][1]
        return _preview(on_background(_read(self._files[row], PREVIEW_SIDE), self.background))


def _preview(image: Image.Image) -> np.ndarray:
    factor = max(1, max(image.size) // (2 * PREVIEW_SIDE))
    small = image.reduce(factor)
    small.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    return np.asarray(small)


def _read(file: Path, side: int | None = None) -> Image.Image:
    try:
        return open_image(file, side)
    except ValueError as error:
        raise InputError(f"Cannot read the image {file}: {error}. Fix or drop its row.") from error
