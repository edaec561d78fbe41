"""A model's inputs as the text or the small image that is shown beside a point."""

import base64
import io
from collections.abc import Callable, Mapping, Sized
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset

from repdiag.core.arrays import to_numpy
from repdiag.core.errors import InputError
from repdiag.core.progress import counted
from repdiag.instrument.pretrained.images import PREVIEW_SIDE, ImageFiles

_MOST_IMAGE_BYTES = 25_000_000
_ROWS_FOR_RANGE = 256
_KEYS = ("image", "pixel_values", "text")  # of a batch or of a data set's item


def previews(inputs: Any, count: int, rows: np.ndarray, *, stated: bool) -> dict[str, list[str]]:
    """The column `text` or `image` for `rows`, among `count` inputs.

    stated: the user gave these inputs to be shown. Otherwise a row with two axes is not taken for an image,
        since a sequence of vectors looks the same.
    """
    items = _by_row(inputs, count)

    def item(row: int) -> Any:
        return items.preview(row) if isinstance(items, ImageFiles) else _main(items[row])

    if isinstance(item(int(rows[0])), str):
        return {"text": [str(item(row)) for row in rows.tolist()]}
    return {"image": _images(lambda place: _pixels(item(int(rows[place])), stated), len(rows))}


def _by_row(inputs: Any, count: int) -> Any:
    """The inputs as something that a row's number indexes."""
    items: Any = inputs.dataset if isinstance(inputs, DataLoader) else inputs
    is_tuple_of_texts = isinstance(items, tuple) and bool(items) and isinstance(items[0], str)
    if not is_tuple_of_texts:
        items = _main(items)
    if hasattr(items, "iloc"):  # by position, and not by pandas' index
        items = np.asarray(items)

    wanted = f"inputs must hold a text or an image for each of the {count} rows"
    is_sequence = hasattr(items, "__getitem__") and isinstance(items, Sized) and getattr(items, "ndim", 1) > 0
    if not is_sequence or isinstance(items, str | Mapping | IterableDataset):
        raise InputError(f"{wanted}, but is a {type(items).__name__}.")
    if len(items) != count:
        raise InputError(f"{wanted}, but has {len(items)} in a {type(items).__name__}.")
    return items


def _images(pixels: Callable[[int], np.ndarray], count: int) -> list[str]:
    """A data URL for each row or, once they fill the page's allowance, for a random share of the rows."""
    # One scale for all, so that brightness can be compared. Normalized images are stretched to fit.
    order = np.random.default_rng(0).permutation(count)
    low, high = 0.0, 1.0
    first = {place: pixels(place) for place in order[:_ROWS_FOR_RANGE]}
    for image in first.values():
        low, high = min(low, image.min()), max(high, image.max())

    urls, size = [""] * count, 0
    for place in counted(order):
        image = first.pop(place) if place in first else pixels(place)
        urls[place] = _data_url((image - low) / (high - low))
        size += len(urls[place])
        if size > _MOST_IMAGE_BYTES:
            break
    return urls


def _main(value: Any) -> Any:
    """The input itself, out of (input, label) or a dictionary."""
    if isinstance(value, Mapping):
        return next((value[key] for key in _KEYS if key in value), value)
    return value[0] if isinstance(value, tuple) and value else value


def _pixels(item: Any, stated: bool) -> np.ndarray:
    """[h, w, 3] floats of the size that is shown, in [0, 1] if they were bytes."""
    array = to_numpy(np.asarray(item.convert("RGB")) if isinstance(item, Image.Image) else item, "inputs")
    if array.ndim == 2 and stated:
        array = array[None]
    elif array.ndim == 3 and array.shape[0] not in (1, 3):
        array = np.moveaxis(array, -1, 0)
    if array.ndim != 3 or len(array) not in (1, 3) or array.dtype.kind not in "biuf" or not array.size:
        raise InputError(
            "inputs must hold texts, or images with one or three channels, "
            f"but has a {type(item).__name__} of shape {np.shape(item)}."
        )
    white = 255 if array.dtype == np.uint8 else 1
    small = np.stack([_shrunk(channel) for channel in array], axis=-1) / white
    return np.broadcast_to(small, (*small.shape[:2], 3))


def _shrunk(channel: np.ndarray) -> np.ndarray:
    if channel.dtype != np.uint8:
        channel = np.nan_to_num(channel.astype(np.float32), copy=False, posinf=0, neginf=0)
    image = Image.fromarray(channel)
    image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE), Image.Resampling.BILINEAR)
    return np.asarray(image, np.float32)


def _data_url(pixels: np.ndarray) -> str:
    image, file = Image.fromarray(np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)), io.BytesIO()
    image.save(file, "JPEG", quality=90, subsampling=0, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
