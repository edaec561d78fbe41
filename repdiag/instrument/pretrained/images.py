"""Image files as a model's inputs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from torch.utils.data import Dataset

from repdiag.core.errors import InputError
from repdiag.core.images import on_background, open_image

_KEPT_BYTES = 64 * 2**20


class ImageFiles(Dataset[Any]):
    """Each file's image, on `background`, after `preprocess`.

    A file is read when it is asked for. The first results are kept, for the model's checks and its control.

    side: If given, an image may come smaller, down to this many pixels a side.
    """

    def __init__(
        self,
        files: Sequence[Path],
        background: str,
        preprocess: Callable[[Image.Image], Any],
        side: int | None = None,
    ) -> None:
        self._files = files
        self._background = background
        self._preprocess = preprocess
        self._side = side
        self._kept: dict[int, Any] = {}
        self._room = _KEPT_BYTES

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, row: int) -> Any:
        if row in self._kept:
            return self._kept[row]
        image = read_image(self._files[row], self._side)
        pixels = self._preprocess(on_background(image, self._background))
        if pixels.nbytes <= self._room:
            self._kept[row] = pixels
            self._room -= pixels.nbytes
        return pixels


def read_image(file: Path, side: int | None = None) -> Image.Image:
    """`open_image`, with an error that names the file."""
    try:
        return open_image(file, side)
    except ValueError as error:
        raise InputError(f"Cannot read the image {file}: {error}. Fix or drop its row.") from error
