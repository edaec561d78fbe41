"""Hand a user's images to a user's function, in the form that they came in."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError
from repdiag.instrument.hooks import evaluating
from repdiag.instrument.precision import full_float32
from repdiag.instrument.runner import ModelRunner, RunOptions


def count_images(images: Any, name: str) -> int:
    indexed = hasattr(images, "__getitem__") and hasattr(images, "__len__") and not hasattr(images, "keys")
    if not indexed or isinstance(images, str) or getattr(images, "ndim", 1) == 0:
        raise InputError(f"{name} must be an array or a list of images, but is a {type(images).__name__}.")
    if getattr(images, "ndim", 3) < 3:
        raise InputError(f"{name} must be [n, ...] with an image in each row, not {tuple(images.shape)}.")
    if not len(images):
        raise InputError(f"{name} is empty.")
    return len(images)


def copies(images: Any, start: int, stop: int) -> list[Any]:
    """Some of the images, as copies: an augmentation may work in place. A dataset's labels are dropped."""
    items = (without_label(images[row]) for row in range(start, min(stop, len(images))))
    return [item.clone() if isinstance(item, Tensor) else copy.deepcopy(item) for item in items]


def without_label(item: Any) -> Any:
    """The image of an (image, label) pair, or of albumentations' {"image": image}."""
    if isinstance(item, dict) and "image" in item:
        return item["image"]
    return item[0] if isinstance(item, tuple) else item


def stacked(items: Sequence[Any]) -> Any:
    """Tensors or arrays of one shape as one batch; anything else, such as PIL images, as a list."""
    if len({getattr(item, "shape", None) for item in items}) == 1:
        if all(isinstance(item, Tensor) for item in items):
            return torch.stack(list(items))
        if all(isinstance(item, np.ndarray) for item in items):
            return np.stack(items)
    return list(items)


def image_options(function: str, **keywords: Any) -> RunOptions:
    """The run options of an audit. Its images have their rows first, and are no texts."""
    options = RunOptions.from_keywords(function, keywords)
    if options.input_batch_dim == 1:
        raise InputError(f"{function} takes images with their rows first. Leave input_batch_dim out.")
    if options.prefix:
        raise InputError(f"prefix is for texts, but {function} takes images.")
    return options


def ask(function: Any, batch: Any, options: RunOptions) -> Any:
    """`function(batch)`. A module that gets an array is run by the model runner, in one pass.

    No site is read, so there is nothing for a mask to pool.
    """
    if isinstance(function, nn.Module) and isinstance(batch, Tensor | np.ndarray):
        options = dataclasses.replace(options, mask=None, batch_size=len(batch), input_batch_dim=0)
        return ModelRunner(function, batch, options=options).call()
    return function(batch)


@contextlib.contextmanager
def observing(function: object) -> Iterator[None]:
    """No gradients or TF32, and eval mode for a module, which gets its modes back."""
    with (
        torch.no_grad(),
        full_float32(),
        evaluating(function) if isinstance(function, nn.Module) else contextlib.nullcontext(),
    ):
        yield
