"""Shape bias: when shape and texture disagree, which does a classifier follow?"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from repdiag.core.arrays import ArrayLike, as_numbers, require_same_order, same_rows, to_numpy
from repdiag.core.errors import InputError, require_callable, warn
from repdiag.core.plots import GREY, bars
from repdiag.core.result import Result
from repdiag.diagnostics.factors.cell_accuracy import wilson
from repdiag.diagnostics.factors.table import factor_columns
from repdiag.instrument.audits import images as pictures
from repdiag.instrument.runner import only_logits

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_COLUMNS = ("shape", "texture", "images", "shape_decisions", "texture_decisions")


@dataclass(frozen=True, repr=False, eq=False)
class ShapeBias(Result):
    """How far a classifier follows shape rather than texture.

    Attributes:
        value, ci: shape decisions ÷ (shape + texture decisions), with its 95% interval; NaN and None if
            there were none.
        shape_decisions, texture_decisions: how many images got their shape's class, or their texture's.
        other_decisions: how many were given neither.
        warnings: reasons to doubt the result.

    Example:
        >>> import torch, repdiag
        >>> shapes = torch.tensor([0, 1] * 10)
        >>> images = shapes[:, None, None].expand(20, 4, 4)
        >>> bias = repdiag.shape_bias(lambda batch: batch[:, 0, 0], images, shapes, textures=1 - shapes)
        >>> bias.shape_decisions, bias.texture_decisions
        (20, 0)
    """

    value: float
    ci: tuple[float, float] | None
    shape_decisions: int
    texture_decisions: int
    other_decisions: int
    warnings: tuple[str, ...]
    _pairs: tuple[tuple[Any, ...], ...] = field(repr=False)

    def to_frame(self) -> "pd.DataFrame":
        """The counts for each pair of a shape's class and a texture's class."""
        import pandas as pd

        return pd.DataFrame(self._pairs, columns=_COLUMNS)

    def _draw(self, ax: "Axes") -> None:
        counts = self.to_frame().groupby("shape")[list(_COLUMNS[3:])].sum()
        rows = [*counts.itertuples(name=None), ("all", self.shape_decisions, self.texture_decisions)]
        bars(
            ax,
            [name for name, _, _ in rows],
            [shape / (shape + texture) if shape + texture else math.nan for _, shape, texture in rows],
            [wilson(shape, shape + texture) if shape + texture else None for _, shape, texture in rows],
            xlabel="shape bias (0: follows texture, 1: follows shape)",
        )
        ax.axvline(0.5, color=GREY, linestyle=":")
        ax.set(xlim=(0, 1), ylabel="the shape's class")


def shape_bias(
    classifier: Callable[[Any], Any],
    images: Any,
    shapes: ArrayLike,
    textures: ArrayLike,
    *,
    batch_size: int = 256,
    **options: Any,
) -> ShapeBias:
    """How often `classifier` follows shape rather than texture, on images where the two disagree.

    Args:
        classifier: takes a batch of images, and gives logits [batch, classes] or classes [batch]. A module
            runs in eval mode on its own device, and is left as it was.
        images: an array, a list of tensors, arrays or PIL images, or a dataset.
        shapes, textures: [n] classes that each image's shape and texture belong to; for logits, their
            indices. Images where they agree are left out.
        batch_size: the most images in one call.
        **options: the other run options of `encode`. No site is read, so those about sites have no effect.

    Returns:
        A `ShapeBias`.

    Example:
        >>> import torch, repdiag
        >>> shapes = torch.tensor([0, 1] * 10)
        >>> images = shapes[:, None, None].expand(20, 4, 4)
        >>> repdiag.shape_bias(lambda batch: batch[:, 0, 0], images, shapes, textures=1 - shapes).value
        1.0
    """
    require_callable(classifier, "classifier")
    run_options = pictures.image_options("shape_bias", batch_size=batch_size, **options)
    rows = pictures.count_images(images, "images")
    shape, texture = factor_columns({"shapes": shapes, "textures": textures}, "labels").values()
    same_rows({"images": range(rows), "shapes": shape, "textures": texture})
    if (shape.dtype.kind == "U") != (texture.dtype.kind == "U"):
        raise InputError(f"shapes ({shape.dtype}) and textures ({texture.dtype}) must name the same classes.")
    require_same_order(shapes=shapes, textures=textures)
    conflict, classes = shape != texture, np.union1d(shape, texture)
    if not conflict.any():
        raise InputError(
            f"shapes and textures agree on all {rows} images. Shape bias needs them to conflict."
        )

    answers = []
    with pictures.observing(classifier):
        for start in range(0, rows, batch_size):
            batch = pictures.stacked(pictures.copies(images, start, start + batch_size))
            answers.append(_decisions(pictures.ask(classifier, batch, run_options), len(batch), classes))
    decision, shape, texture = np.concatenate(answers)[conflict], shape[conflict], texture[conflict]

    pairs, group = np.unique(
        np.searchsorted(classes, np.stack([shape, texture], 1)), axis=0, return_inverse=True
    )
    votes = (np.ones(len(shape), bool), decision == shape, decision == texture)
    counts = np.stack([np.bincount(group.ravel(), vote) for vote in votes], axis=1).astype(int)
    total, for_shape, for_texture = counts.sum(axis=0).tolist()
    decided = for_shape + for_texture
    return ShapeBias(
        value=for_shape / decided if decided else math.nan,
        ci=wilson(for_shape, decided) if decided else None,
        shape_decisions=for_shape,
        texture_decisions=for_texture,
        other_decisions=total - decided,
        warnings=warn(_warnings(decision, shape, texture, decided)),
        _pairs=tuple((*p, *c) for p, c in zip(classes[pairs].tolist(), counts.tolist(), strict=True)),
    )


def _decisions(output: Any, rows: int, classes: np.ndarray) -> np.ndarray:
    name = "The classifier's output"
    array = to_numpy(only_logits(output, rows), name)
    named = classes.dtype.kind == "U"
    if array.shape == (rows,):
        if (array.dtype.kind in "OU") == named and (named or not (as_numbers(array, name) % 1.0).any()):
            return array.astype(str) if named else array
    elif (
        array.ndim == 2 and len(array) == rows and not named and np.isin(classes, range(array.shape[1])).all()
    ):
        return as_numbers(array, name).argmax(axis=1)
    raise InputError(
        f"classifier gave {array.dtype} of shape {array.shape} for {rows} images, whose classes run from "
        f"{classes[0].item()!r} to {classes[-1].item()!r}. It must give one such class for each image, or "
        "[images, classes] logits that the classes are indices of."
    )


def _warnings(decision: np.ndarray, shape: np.ndarray, texture: np.ndarray, decided: int) -> list[str]:
    """A classifier that ignores its images still gets a bias, usually near one half."""
    if not decided:
        return ["No decision matched an image's shape or its texture, so shape bias is undefined."]
    answers, counts = np.unique(decision, return_counts=True)
    matching = np.array([np.mean((shape == answer) | (texture == answer)) for answer in answers])
    rows = len(decision)
    chance = float(counts @ matching / rows)
    # With two classes every answer matches a cue, so that only a constant answer gives itself away.
    if len(answers) > 1 and (
        matching.min() == 1 or decided > rows * chance + 2 * math.sqrt(rows * chance * (1 - chance))
    ):
        return []
    return [
        f"{decided / rows:.0%} of the decisions match an image's shape or texture, not clearly more than the "
        f"{chance:.0%} of a classifier that ignores the images. Check the labels and the images' scaling."
    ]
