"""Hand a user's images to a user's function, in the form that they came in, and read its decisions."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.arrays import as_numbers, to_numpy
from repdiag.core.errors import InputError
from repdiag.core.progress import counted
from repdiag.instrument.hooks import evaluating
from repdiag.instrument.precision import full_float32
from repdiag.instrument.runner import ModelRunner, RunOptions, only_logits

Change = Callable[[Any], Any]


def count_images(images: Any, name: str) -> int:
    indexed = hasattr(images, "__getitem__") and hasattr(images, "__len__") and not hasattr(images, "keys")
    if not indexed or isinstance(images, str) or getattr(images, "ndim", 1) == 0:
        raise InputError(f"{name} must be an array or a list of images, but is a {type(images).__name__}.")
    if getattr(images, "ndim", 3) < 3:
        raise InputError(f"{name} must be [n, ...] with an image in each row, not {tuple(images.shape)}.")
    if not len(images):
        raise InputError(f"{name} is empty.")
    return len(images)


def batches(images: Any, size: int, change: Change | None = None, batched: bool = False) -> Iterator[Any]:
    """Copies of the images, after any `change`, which may work in place. A dataset's labels are dropped.

    batched: whether `change` takes a batch, in place of one image.
    """
    for start in counted(range(0, len(images), size)):
        items = [_without_label(images[row]) for row in range(start, min(start + size, len(images)))]
        items = [item.clone() if isinstance(item, Tensor) else copy.deepcopy(item) for item in items]
        if change is None:
            yield _stacked(items)
        elif batched:
            batch = _without_label(change(_stacked(items)))
            if count_images(batch, "augment's output") != len(items):
                raise InputError(f"augment gave {len(batch)} images for {len(items)}, not one for each.")
            yield batch
        else:
            yield _stacked([_without_label(change(item)) for item in items])


def _without_label(item: Any) -> Any:
    """The image of an (image, label) pair, or of albumentations' {"image": image}."""
    if isinstance(item, dict) and "image" in item:
        return item["image"]
    return item[0] if isinstance(item, tuple) else item


def _stacked(items: list[Any]) -> Any:
    """Tensors or arrays of one shape as one batch; anything else, such as PIL images, as a list."""
    if len({getattr(item, "shape", None) for item in items}) == 1:
        if all(isinstance(item, Tensor) for item in items):
            return torch.stack(items)
        if all(isinstance(item, np.ndarray) for item in items):
            return np.stack(items)
    return items


def check_options(function: str, **keywords: Any) -> RunOptions:
    """An audit's run options, checked. Its images have their rows first, and are no texts."""
    options = RunOptions.from_keywords(function, keywords)
    if options.input_batch_dim == 1:
        raise InputError(f"{function} takes images with their rows first. Leave input_batch_dim out.")
    if options.prefix:
        raise InputError(f"prefix is for texts, but {function} takes images.")
    return options


def ask(function: Any, batch: Any) -> Any:
    """`function(batch)`, without gradients or TF32. A module runs in eval mode, and gets its modes back."""
    is_module = isinstance(function, nn.Module)
    if is_module and isinstance(batch, Tensor | np.ndarray):
        options = RunOptions(batch_size=len(batch), input_batch_dim=0)
        return ModelRunner(function, batch, options=options).call()
    with full_float32(), evaluating(function) if is_module else torch.no_grad():
        return function(batch)


def decisions(output: Any, rows: int, classes: np.ndarray, *, logits_only: bool = False) -> np.ndarray:
    """The class that a model gave each of `rows` images: by its largest logit, or else by name or number."""
    name = "The model's output"
    array = to_numpy(only_logits(output, rows), name)
    are_names = classes.dtype.kind == "U"
    if array.ndim == 2 and len(array) == rows and array.shape[1] > 1 and not are_names:
        if np.isin(classes, np.arange(array.shape[1])).all():
            return as_numbers(array, name).argmax(axis=1)
    elif array.shape == (rows,) and not logits_only and (array.dtype.kind in "OU") == are_names:
        if are_names:
            return array.astype(str)
        if not (as_numbers(array, name) % 1.0).any():
            return array
    raise InputError(
        f"model gave {array.dtype} of shape {array.shape} for {rows} images, whose classes run from "
        f"{classes[0].item()!r} to {classes[-1].item()!r}. It must give [images, classes] logits that the "
        f"classes are indices of{'' if logits_only else ', or one such class for each image'}."
    )
