"""The leak audit of a run's own augmentations."""

import torch

from repdiag.diagnostics.factors.table import cell_name
from repdiag.instrument.audits.leak_audit import leak_audit
from repdiag.runs.evaluation import Evaluation, Finding, Table
from repdiag.tasks.grid.augment import Augment
from repdiag.tasks.grid.data import Grid
from repdiag.tasks.grid.models import Classifier

_IMAGES = 512
_CONTROL_IMAGES = 192


def evaluate(reader: Classifier, grid: Grid, augment: Augment, seed: int, device: torch.device) -> Evaluation:
    """Audits the training cells' test images, since the reader was fitted on their other images."""
    cells = grid.cells[grid.status == "heldout"]
    audit = leak_audit(
        augment,
        grid.images(grid.sample(grid.test & grid.within("seen"), _IMAGES), device),
        lambda images: dict(zip(grid.table.names, reader.read(images).T, strict=True)),
        cells.tolist(),
        heldout_images=grid.images(
            grid.sample(grid.scored & grid.within("heldout"), _CONTROL_IMAGES), device
        ),
        batched=True,
        seed=seed,
    )
    assert audit.sensitivity is not None
    poor_reader = audit.sensitivity < 0.8 or audit.baseline > 0.05
    caption = (
        "A separate network, trained on every cell, reads the factors of images from the training cells "
        f"before and after augmentation. It recognises {audit.sensitivity:.0%} of true held-out images as "
        f"held out. The one-sided p-value for a rise is {audit.p:.2g}; below 0.01 is a leak."
    )
    shares = audit.to_frame().to_numpy()[:, -2:]
    rows = [
        {
            "held-out cell": cell_name(grid.table.values(cell)),
            "augmented": f"{rate:.1%}",
            "unaugmented": f"{baseline:.1%}",
        }
        for cell, (rate, baseline) in zip(cells, shares, strict=True)
    ]
    return Evaluation(
        diagnostics={
            "leak_rate": audit.rate,
            "leak_baseline": audit.baseline,
            "leak_found": float(audit.leaks),
        },
        findings=[Finding("leak_audit", {"augmentations": augment.describe(), "poor_reader": poor_reader})],
        exhibits=[Table("Leak audit", caption, rows)],
    )
