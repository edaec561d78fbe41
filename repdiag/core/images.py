"""Finding the image files that a table names, and reading them as a viewer shows them."""

import contextlib
import functools
import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageFilter, ImageOps

# Pillow can also hand a file to Ghostscript, which no image set needs
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000", "TGA")
_MOST_PIXELS = 180_000_000
_FAINT = 8  # of 255: a difference in colour that hardly shows


def find_files(names: Iterable[str], folder: Path) -> list[Path]:
    """Each name's file under `folder`, as the disk spells it. A file that is not there keeps its name.

    Systems differ in the slash, in how they store accents, and in whether case counts.
    """

    @functools.cache
    def entries(parent: Path) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for entry in os.listdir(parent) if os.access(parent, os.R_OK) and parent.is_dir() else ():
            spellings.setdefault(_folded(entry), []).append(entry)
        return spellings

    files = []
    for name in names:
        file = folder / os.path.expanduser(name)
        if not os.path.isfile(file):
            file = folder
            for step in Path(os.path.expanduser(name.replace("\\", "/"))).parts:
                alike = entries(file).get(_folded(step), [])
                file /= alike[0] if len(alike) == 1 else step
        files.append(file)
    return files


def open_image(file: Path, side: int | None = None) -> Image.Image:
    """The image, upright, in RGB or, if it has transparency, in RGBA.

    Args:
        side: If given, a JPEG may be decoded smaller, down to this many pixels a side.

    Raises:
        ValueError: With the reason why the file cannot be read.
    """
    formats = [name for name in _FORMATS if name in Image.registered_extensions().values()]
    try:
        with without_pillows_limit(), Image.open(file, formats=formats) as image:
            image.decodermaxblock = 2**24  # after each block, it must wait for Python's other threads
            if side is not None:
                image.draft(None, (side, side))
            elif image.width * image.height > _MOST_PIXELS:
                image.draft(None, (image.width // 4, image.height // 4))
            if image.width * image.height > _MOST_PIXELS:
                raise ValueError(f"it has over {_MOST_PIXELS // 10**6} megapixels")
            ImageOps.exif_transpose(image, in_place=True)
            mode = "RGBA" if image.has_transparency_data else "RGB"
            return image if image.mode == mode else _in_bytes(image).convert(mode)
    except Image.UnidentifiedImageError as error:
        raise ValueError("it is not a known kind of image, such as PNG or JPEG") from error
    except (OSError, SyntaxError, EOFError) as error:
        raise ValueError(str(error).rstrip(".")) from error


def on_background(image: Image.Image, colour: str) -> Image.Image:
    """The image in RGB, with `colour` where it is transparent."""
    if image.mode == "RGB":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image).convert("RGB")


def blends_into(image: Image.Image, colour: str) -> bool:
    """Whether most of the image's outline has that colour, so that its shape would be lost on it."""
    if image.mode == "RGB":
        return False
    alpha = image.getchannel("A")
    outline = np.asarray(alpha) > np.asarray(alpha.filter(ImageFilter.MinFilter(3)))
    differences = np.abs(np.asarray(image)[outline, :3] - np.array(ImageColor.getrgb(colour)))
    return bool(outline.any() and np.median(differences.max(axis=1)) < _FAINT)


@contextlib.contextmanager
def without_pillows_limit() -> Iterator[None]:
    """It would refuse a large JPEG before that can be asked for a smaller size.

    The limit is global, so whoever opens images in several threads must hold this around them all.
    """
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def _in_bytes(image: Image.Image) -> Image.Image:
    """An image of 16 bits or of floats, scaled to 8 bits. Converting it would clip it to white."""
    if image.mode[0] not in "IF":
        return image
    pixels = np.asarray(image)
    white = 1.0 if image.mode == "F" else 65535
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise ValueError(f"its values are not between 0 and {white:g}")
    scaled = np.rint(pixels / white * 255).astype(np.uint8)
    if np.ptp(pixels) and np.ptp(scaled) <= 1:
        raise ValueError(f"its values span so little of 0 to {white:g} that it is blank in 8 bits")
    return Image.fromarray(scaled)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
