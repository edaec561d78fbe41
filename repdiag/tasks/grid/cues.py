"""Which cues the trained model follows: shape or texture, and low or high frequencies."""

from collections import Counter
from functools import partial

import numpy as np
import torch
from torch import Tensor

from repdiag.diagnostics.factors.cell_accuracy import wilson
from repdiag.instrument.audits.frequency_reliance import frequency_reliance
from repdiag.instrument.audits.shape_bias import shape_bias
from repdiag.runs.evaluation import Evaluation, Exhibit, Gallery, finding
from repdiag.tasks.exhibits import model_texture, reliance_curves
from repdiag.tasks.grid.data import Grid
from repdiag.tasks.grid.models import SITES, Classifier

_CONFLICT_IMAGES = 2048
_FILTERED_IMAGES = 128
_CUTOFFS = (0.05, 0.1, 0.2, 0.3, 0.45)
_NOISY_IMAGES = 256
_FEATURE_MAPS = ("trunks.*.2", "trunks.*.5")
_SHOWN = 12


def cue_conflict(model: Classifier, grid: Grid, device: torch.device) -> Evaluation:
    """Shape bias, if the grid has factors called shape and texture.

    Heads that name both never have to choose. So shapes are paired with textures to make classes, and
    the model picks the class that its two heads together find likeliest. Each rotation of the pairing gets
    images of its own, so that no image counts twice.
    """
    shape, texture = grid.factor("shape"), grid.factor("texture")
    if shape is None or texture is None:
        return Evaluation()
    rows = grid.sample(grid.test & grid.within("seen", "unused"), _CONFLICT_IMAGES)
    labels = grid.table.codes[:, [shape, texture]]
    shapes, textures = (np.unique(column) for column in labels[rows].T)
    classes, turns = sorted((len(shapes), len(textures)))

    def classify(pairs: np.ndarray, images: Tensor) -> Tensor:
        logits = model(images)
        return logits[shape].cpu()[:, pairs[0]] + logits[texture].cpu()[:, pairs[1]]

    followed: Counter[tuple[int, int]] = Counter()
    decided: Counter[tuple[int, int]] = Counter()
    notes: list[str] = []
    for turn in range(turns):
        by = (turn, 0) if len(shapes) >= len(textures) else (0, turn)
        pairs = np.stack([np.roll(shapes, by[0])[:classes], np.roll(textures, by[1])[:classes]])
        own = rows[turn::turns]
        matches = labels[own][:, :, None] == pairs
        cue = matches.argmax(axis=2)
        usable = matches.any(axis=2).all(axis=1) & (cue[:, 0] != cue[:, 1])
        if usable.any():
            result = shape_bias(partial(classify, pairs), grid.images(own[usable], device), *cue[usable].T)
            notes += result.warnings
            for a, b, _, for_shape, for_texture in result.to_frame().itertuples(index=False):
                followed[pairs[0, a], pairs[1, b]] += for_shape
                decided[pairs[0, a], pairs[1, b]] += for_shape + for_texture
    if not decided.total():
        return Evaluation()

    bias, (low, high) = followed.total() / decided.total(), wilson(followed.total(), decided.total())
    shapes, textures = shapes[:_SHOWN], textures[:_SHOWN]
    images = np.ones((len(textures), len(shapes), *grid.pixels.shape[1:]), np.float32)
    for i, j in np.ndindex(images.shape[:2]):
        in_cell = rows[(labels[rows] == (shapes[j], textures[i])).all(axis=1)]
        if in_cell.size:
            images[i, j] = grid.pixels[in_cell[0]].numpy() / 255
    caption = (
        "Shapes are paired with textures to make classes, and the model must give one class to an image "
        "with one class's shape and another's texture. Under each image is the share of such decisions that "
        f"followed shape. Overall it is {bias:.0%} (95% interval {low:.0%} to {high:.0%}). "
        "Held-out cells are not used."
    )
    gallery = Gallery(
        "Cue conflict",
        " ".join([caption, *notes[:1]]),
        images,
        [grid.table.levels[texture][t] for t in textures],
        [grid.table.levels[shape][s] for s in shapes],
        [
            [f"{followed[s, t] / decided[s, t]:.0%}" if decided[s, t] else "" for s in shapes]
            for t in textures
        ],
    )
    return Evaluation(diagnostics={"shape_bias": bias}, exhibits=[gallery]) + finding("shape_bias")


def frequencies(model: Classifier, grid: Grid, device: torch.device) -> Evaluation:
    """Each head's accuracy on filtered test images of the training cells."""
    rows = grid.sample(grid.test & grid.within("seen"), _FILTERED_IMAGES)
    images = grid.images(rows, device)

    def head(k: int, batch: Tensor) -> Tensor:
        return model(batch)[k]

    results = {}
    for k, name in enumerate(grid.table.names):
        result = frequency_reliance(partial(head, k), images, grid.table.codes[rows, k], cutoffs=_CUTOFFS)
        results[name] = result
    caption = "Each head's accuracy on seen cells, with only the frequencies {} the cutoff."
    exhibits: list[Exhibit] = [
        reliance_curves(
            f"Frequency reliance: {band}-pass", caption.format(kept), results, {f"{band}_pass": ""}
        )
        for band, kept in (("low", "up to"), ("high", "above"))
    ]
    return Evaluation(exhibits=exhibits)


def sensitivity(model: Classifier, grid: Grid, device: torch.device) -> Evaluation:
    """Which frequencies move each layer's code, on test images of the training cells."""
    images = grid.images(grid.sample(grid.test & grid.within("seen"), _NOISY_IMAGES), device)
    subject = (
        "The classifier on test images of seen cells, from the feature maps of its first two layers "
        "(trunks) to the code that its heads read."
    )
    return model_texture(model, images, [*_FEATURE_MAPS, *SITES], "code", subject)
