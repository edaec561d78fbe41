"""Shape bias: when shape and texture disagree, which does a classifier follow?"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike, require_same_order, same_rows
from repdiag.core.errors import InputError, require_callable, warn
from repdiag.core.estimate import wilson
from repdiag.core.plots import GREY, Axes, bars
from repdiag.core.progress import working
from repdiag.core.result import Result
from repdiag.diagnostics.factors.table import factor_columns
from repdiag.instrument.audits import images as pictures

_DECISIONS = ["shape_decisions", "texture_decisions"]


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
    _pairs: pd.DataFrame = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        """The counts for each pair of a shape's class and a texture's class."""
        return self._pairs.copy()

    def _draw(self, ax: Axes) -> None:
        counts = self._pairs.groupby("shape")[_DECISIONS].sum()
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
    model: Callable[[Any], Any],
    images: Any,
    shapes: ArrayLike,
    textures: ArrayLike,
    *,
    batch_size: int = 256,
    **options: Any,
) -> ShapeBias:
    """How often `model` follows shape rather than texture, on images where the two disagree.

    Args:
        model: takes a batch of images, and gives logits [batch, classes] or classes [batch]. A module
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
    require_callable(model, "model")
    pictures.check_options("shape_bias", batch_size=batch_size, **options)
    rows = pictures.count_images(images, "images")
    shape, texture = factor_columns({"shapes": shapes, "textures": textures}, "labels").values()
    same_rows({"images": range(rows), "shapes": shape, "textures": texture})
    if (shape.dtype.kind == "U") != (texture.dtype.kind == "U"):
        raise InputError(f"shapes ({shape.dtype}) and textures ({texture.dtype}) must name the same classes.")
    require_same_order(shapes=shapes, textures=textures)
    conflict, classes = shape != texture, np.union1d(shape, texture)
    if not conflict.any():
        raise InputError(f"shapes and textures agree on all {rows} images, but must conflict.")

    answers = []
    with working("Classifying images"):
        for batch in pictures.batches(images, batch_size):
            answers.append(pictures.decisions(pictures.ask(model, batch), len(batch), classes))
    decision, shape, texture = np.concatenate(answers)[conflict], shape[conflict], texture[conflict]

    votes = pd.DataFrame({"shape": shape, "texture": texture, "images": 1})
    votes["shape_decisions"], votes["texture_decisions"] = decision == shape, decision == texture
    total, for_shape, for_texture = votes[["images", *_DECISIONS]].sum().tolist()
    decided = for_shape + for_texture
    return ShapeBias(
        value=for_shape / decided if decided else math.nan,
        ci=wilson(for_shape, decided) if decided else None,
        shape_decisions=for_shape,
        texture_decisions=for_texture,
        other_decisions=total - decided,
        warnings=warn(_warnings(decision, shape, texture, decided)),
        _pairs=votes.groupby(["shape", "texture"], as_index=False).sum(),
    )


def _warnings(decision: np.ndarray, shape: np.ndarray, texture: np.ndarray, decided: int) -> list[str]:
    """A classifier that ignores its images still gets a bias, usually near one half."""
    if not decided:
        return ["No decision matched an image's shape or its texture, so shape bias is undefined."]
    rows = len(decision)
    answers, counts = np.unique(decision, return_counts=True)
    cues = Counter(shape.tolist() + texture.tolist())
    matching = np.array([cues[answer] for answer in answers.tolist()]) / rows  # the images that each matches
    chance = float(counts @ matching / rows)
    # With two classes every answer matches a cue, so that only a constant answer gives itself away.
    beats_chance = decided > rows * chance + 2 * math.sqrt(rows * chance * (1 - chance))
    if len(answers) > 1 and (matching.min() == 1 or beats_chance):
        return []
    return [
        f"{decided / rows:.0%} of the decisions match an image's shape or texture, not clearly more than the "
        f"{chance:.0%} of a classifier that ignores the images. Check the labels and the images' scaling."
    ]
