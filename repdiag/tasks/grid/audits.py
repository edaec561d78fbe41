"""The audits of a run: whether its augmentations leak, and which cues and frequencies its model follows."""

from functools import partial

import numpy as np
from torch import Tensor

from repdiag.core.estimate import wilson
from repdiag.diagnostics.factors.table import cell_name
from repdiag.instrument.audits.frequency_reliance import frequency_reliance
from repdiag.instrument.audits.leak_audit import LOW_SENSITIVITY, NOISY_BASELINE, leak_audit
from repdiag.instrument.audits.shape_bias import shape_bias
from repdiag.runs.evaluation import Evaluation, Gallery, Table, finding
from repdiag.tasks.exhibits import model_texture, reliance_curves
from repdiag.tasks.grid.data import Grid
from repdiag.tasks.grid.models import SITES, Classifier
from repdiag.tasks.grid.training import Augment

_AUGMENTED_IMAGES = 512
_CONTROL_IMAGES = 192
_CONFLICT_IMAGES = 2048
_FILTERED_IMAGES = 128
_CUTOFFS = (0.05, 0.1, 0.2, 0.3, 0.45)
_NOISY_IMAGES = 256
_FEATURE_MAPS = ("trunks.*.2", "trunks.*.5")
_SHOWN = 12


def leaks(reader: Classifier, grid: Grid, augment: Augment, seed: int) -> Evaluation:
    """Audits the training cells' test images, since the reader was fitted on their other images."""
    cells = grid.cells[grid.status == "heldout"]
    images = grid.images(grid.tests(_AUGMENTED_IMAGES, "seen"))
    controls = grid.images(grid.sample(grid.scored & grid.within("heldout"), _CONTROL_IMAGES))
    audit = leak_audit(
        augment, images, reader.read, cells.tolist(), heldout_images=controls, batched=True, seed=seed
    )
    assert audit.sensitivity is not None
    poor_reader = audit.sensitivity < LOW_SENSITIVITY or audit.baseline > NOISY_BASELINE
    caption = (
        "A separate network, trained on every cell, reads the factors of images from the training cells "
        f"before and after augmentation. It recognises {audit.sensitivity:.0%} of true held-out images as "
        f"held out. The one-sided p-value for a rise is {audit.p:.2g}; below 0.01 is a leak."
    )
    rows = []
    for cell, shares in zip(cells, audit.to_frame().itertuples(), strict=True):
        percent = {"augmented": f"{shares.rate:.1%}", "unaugmented": f"{shares.baseline:.1%}"}
        rows.append({"held-out cell": cell_name(grid.table.values(cell)), **percent})
    figures = {"leak_rate": audit.rate, "leak_baseline": audit.baseline, "leak_found": float(audit.leaks)}
    facts = finding("leak_audit", augmentations=augment.describe(), poor_reader=poor_reader)
    return Evaluation(diagnostics=figures, exhibits=[Table("Leak audit", caption, rows)]) + facts


def cue_conflict(model: Classifier, grid: Grid) -> Evaluation:
    """Shape bias, if the grid has factors called shape and texture.

    Heads that name both never have to choose. So shapes are paired with textures to make classes, and
    the model picks the class that its two heads together find likeliest. Each rotation of the pairing gets
    images of its own, so that no image counts twice.
    """
    shape, texture = grid.factor("shape"), grid.factor("texture")
    if shape is None or texture is None:
        return Evaluation()
    rows = grid.tests(_CONFLICT_IMAGES, "seen", "unused")
    labels = grid.table.codes[:, [shape, texture]]
    shapes, textures = (np.unique(column) for column in labels[rows].T)
    classes, turns = sorted((len(shapes), len(textures)))

    def classify(pairs: np.ndarray, images: Tensor) -> Tensor:
        logits = model(images)
        return logits[shape].cpu()[:, pairs[0]] + logits[texture].cpu()[:, pairs[1]]

    followed, decided = np.zeros((2, *labels.max(axis=0) + 1), int)  # by shape and texture
    notes: list[str] = []
    for turn in range(turns):
        by = (turn, 0) if len(shapes) >= len(textures) else (0, turn)  # the factor with more values rotates
        pairs = np.stack([np.roll(shapes, by[0])[:classes], np.roll(textures, by[1])[:classes]])
        own = rows[turn::turns]
        matches = labels[own][:, :, None] == pairs  # [images, 2, classes]
        cue = matches.argmax(axis=2)  # the class of each image's shape, and that of its texture
        usable = matches.any(axis=2).all(axis=1) & (cue[:, 0] != cue[:, 1])
        if usable.any():
            result = shape_bias(partial(classify, pairs), grid.images(own[usable]), *cue[usable].T)
            notes += result.warnings
            for a, b, _, for_shape, for_texture in result.to_frame().itertuples(index=False):
                followed[pairs[0, a], pairs[1, b]] += for_shape
                decided[pairs[0, a], pairs[1, b]] += for_shape + for_texture
    if not decided.sum():
        return Evaluation()

    bias = float(followed.sum() / decided.sum())
    low, high = wilson(followed.sum(), decided.sum())
    shapes, textures = shapes[:_SHOWN], textures[:_SHOWN]
    images = np.ones((len(textures), len(shapes), *grid.pixels.shape[1:]), np.float32)
    shares = np.full(images.shape[:2], "", object)
    for i, j in np.ndindex(shares.shape):
        cell = shapes[j], textures[i]
        in_cell = rows[(labels[rows] == cell).all(axis=1)]
        if in_cell.size:
            images[i, j] = grid.pixels[in_cell[0]].numpy() / 255
        if decided[cell]:
            shares[i, j] = f"{followed[cell] / decided[cell]:.0%}"
    caption = (
        "Shapes are paired with textures to make classes, and the model must give one class to an image "
        "with one class's shape and another's texture. Under each image is the share of such decisions that "
        f"followed shape. Overall it is {bias:.0%} (95% interval {low:.0%} to {high:.0%}). "
        "Held-out cells are not used."
    )
    titles = [grid.table.levels[texture][t] for t in textures], [grid.table.levels[shape][s] for s in shapes]
    gallery = Gallery("Cue conflict", " ".join([caption, *notes[:1]]), images, *titles, shares.tolist())
    return Evaluation(diagnostics={"shape_bias": bias}, exhibits=[gallery]) + finding("shape_bias")


def frequencies(model: Classifier, grid: Grid) -> Evaluation:
    """Each head's accuracy on filtered test images of the training cells."""
    rows = grid.tests(_FILTERED_IMAGES, "seen")
    images = grid.images(rows)

    def head(k: int, batch: Tensor) -> Tensor:
        return model(batch)[k]

    results = {}
    for k, name in enumerate(grid.table.names):
        labels = grid.table.codes[rows, k]
        results[name] = frequency_reliance(partial(head, k), images, labels, cutoffs=_CUTOFFS)
    return Evaluation(exhibits=[reliance_curves("Each head's accuracy on seen cells", results)])


def sensitivity(model: Classifier, grid: Grid) -> Evaluation:
    """Which frequencies move each layer's code, on test images of the training cells."""
    images = grid.images(grid.tests(_NOISY_IMAGES, "seen"))
    subject = (
        "The classifier on test images of seen cells, from the feature maps of its first two layers "
        "(trunks) to the code that its heads read."
    )
    return model_texture(model, images, [*_FEATURE_MAPS, *SITES], "code", subject)
