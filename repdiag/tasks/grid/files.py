"""A user's own images, listed in a table with their factors."""

import os
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from repdiag.core.errors import InputError
from repdiag.core.images import find_files, on_background, open_image
from repdiag.core.progress import counted
from repdiag.stats.table.columns import as_text, as_units, find_column
from repdiag.stats.table.reader import read_table
from repdiag.tasks.grid.config import Config, require_room

_SUFFIXES = r"(?i).*\.(png|jpe?g|bmp|gif|tiff?|webp|p[bgp]m)"


def read_factors(config: Config) -> tuple[list[Path], dict[str, np.ndarray]]:
    """Each row's image, and each factor's column as text."""
    assert config.factors_file is not None
    source = config.factors_file.expanduser()
    table = read_table(source)
    files = _image_column(table, config.image_column, source)
    names = [find_column(table, name, "factors") for name in config.factors]
    columns = {name: as_units(table, name, "factors") for name in names or table.columns if name != files}
    for name, column in {files: table[files], **columns}.items():
        if column.isna().any():
            raise InputError(f"{_row(source, int(column.isna().argmax()))} has no value for {name!r}.")
    if len(columns) < 2:
        raise InputError(f"{source} needs two columns of factors beside {files!r}, but has {list(columns)}.")
    for name, column in columns.items():
        _require_factor(name, column, source)

    folder = config.data_dir.expanduser() if config.data_dir else source.parent
    paths = find_files(as_text(table[files]).str.strip(), folder)
    first: dict[Path, int] = {}
    for row, path in enumerate(paths):
        if first.setdefault(path, row) != row:  # it could land among both the training and the test images
            raise InputError(f"{_row(source, row)} lists {path} again, after row {first[path] + 1}.")
    return paths, {name: column.to_numpy(str) for name, column in columns.items()}


def read_images(paths: list[Path], config: Config) -> np.ndarray:
    """[n, size, size, 3] bytes. An image keeps its proportions, on black."""
    size, source = config.image_size, config.factors_file
    require_room(len(paths), size)
    images = np.empty((len(paths), size, size, 3), np.uint8)
    for row, path in enumerate(counted(paths)):
        listed = f"{_row(source, row)} lists {path}"
        if not os.path.exists(path):
            raise InputError(f"{listed}, which does not exist. Fix the row, or set data_dir.")
        try:
            image = _on_black(open_image(path))
        except ValueError as error:
            raise InputError(f"{listed}, which cannot be read: {error}. Fix or drop the row.") from error
        images[row] = np.asarray(ImageOps.pad(image, (size, size), Image.Resampling.BILINEAR))
    return images


def _on_black(image: Image.Image) -> Image.Image:
    flat = on_background(image, "black")
    if flat.getbbox() is None and image.mode == "RGBA" and np.ptp(np.asarray(image.getchannel("A"))):
        raise ValueError("it is black on a transparent background, which is read as black too")
    return flat


def _image_column(table: pd.DataFrame, name: str | None, source: Path) -> str:
    if name is not None:
        return find_column(table, name, "image_column")
    candidates = []
    for column, cells in table.items():
        if as_text(cells).str.strip().str.fullmatch(_SUFFIXES).any():
            candidates.append(str(column))
    if len(candidates) != 1:
        raise InputError(
            f"{source} has {len(candidates)} columns of image files among {list(table.columns)}. "
            "Name the right one with image_column."
        )
    return candidates[0]


def _require_factor(name: str, column: pd.Series, source: Path) -> None:
    values = list(column.cat.categories)
    if len(values) == 1 or len(values) > len(column) / 2:
        raise InputError(
            f"The grid in {source} cannot be split: the factor {name!r} has {len(values)} distinct "
            f"value{'s' * (len(values) > 1)} in {len(column)} rows. Choose the columns to use with factors."
        )
    spellings: dict[str, str] = {}
    for value in values:
        folded = " ".join(unicodedata.normalize("NFKC", value).casefold().rstrip(".").split())
        other = spellings.setdefault(folded, value)
        if other != value:
            raise InputError(f"In {source}, the factor {name!r} has both {other!r} and {value!r}. Use one.")


def _row(source: Path | None, row: int) -> str:
    return f"{source}: row {row + 1} below the header"
