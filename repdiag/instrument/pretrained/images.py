"""Image files as a model's inputs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps
from torch.utils.data import Dataset

from repdiag.core.errors import InputError
from repdiag.instrument.pretrained.source import in_one_line


class ImageFiles(Dataset[Any]):
    """Each file's image after `preprocess`. A file is read when it is asked for, so none is kept."""

    def __init__(self, files: Sequence[Path], preprocess: Callable[[Image.Image], Any]) -> None:
        self._files = files
        self._preprocess = preprocess

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, row: int) -> Any:
        return self._preprocess(read_image(self._files[row]))


def read_image(file: Path) -> Image.Image:
    """The image in RGB as a viewer shows it: upright, and on white where it is transparent."""
    with in_one_line(f"Cannot read the image {file}", "Save it as PNG or JPEG."), Image.open(file) as image:
        if image.mode.startswith(("I", "F")):  # converting would clip it to white
            raise InputError(f"The image {file} has over 8 bits a pixel. Save it with 8 bits a channel.")
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    white = Image.new("RGBA", upright.size, "white")
    return Image.alpha_composite(white, upright).convert("RGB")
