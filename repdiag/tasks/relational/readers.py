"""How the judge and the auditor learn to read real digits."""

import torch
from torch import Tensor
from torch.nn import functional as F

from repdiag.instrument.precision import without_autocast
from repdiag.runs.training.cache import train_once
from repdiag.runs.training.devices import seeded
from repdiag.runs.training.loop import Context
from repdiag.runs.training.optimizer import AdamW
from repdiag.runs.training.task import Objective, Stage
from repdiag.tasks.relational.config import Config
from repdiag.tasks.relational.data import Digits, Images, blur
from repdiag.tasks.relational.networks import Auditor, Judge, Reader

RECIPE = 1  # raise it with any change that would train other weights
_BATCH = 64
_BLENDS = 16


def trained_reader(name: str, config: Config, digits: Digits, device: torch.device) -> Reader:
    """The frozen "judge" or "auditor". Their names give them different random numbers."""
    context = Context(config.judge_seed, device, config.bf16)
    with seeded(device, context.seed, name):
        reader = (Judge() if name == "judge" else Auditor()).to(device)
    key = {"recipe": RECIPE, "data": digits.fingerprint, "steps": config.judge_steps}
    train_once(
        name, reader, lambda: reader_stage(name, reader, digits.train, config.judge_steps), context, key
    )
    return reader.freeze()


def reader_stage(name: str, reader: Reader, real: Images, steps: int) -> Stage:
    def loss(step: int) -> dict[str, Tensor]:
        images, labels = real.sample(_BATCH)
        images, targets = _distorted(images), torch.eye(10, device=images.device)[labels]
        if name == "judge":
            images, targets = _with_fakes(images, targets)
        return {"loss": F.cross_entropy(reader.read(images), targets)}

    return Stage(name, steps, reader, [Objective(AdamW(reader.parameters(), 4e-3, weight_decay=0.05), loss)])


def _distorted(images: Tensor) -> Tensor:
    """Shift, turn, shear and scale each image a little, and blur about half of them."""
    count, device = len(images), images.device
    warp = torch.eye(2, 3, device=device) + 0.09 * torch.randn(count, 2, 3, device=device)
    with without_autocast(device):
        moved = F.grid_sample(images, F.affine_grid(warp, list(images.shape), False), align_corners=False)
    return blur(moved, 3 * torch.rand(count, device=device) - 1.5)


def _with_fakes(images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Add overlays of two digits, labelled as both, and speckle every image.

    A code between two classes draws such an overlay. A judge that is sure of those can be satisfied
    without a legible digit.
    """
    share = torch.rand(_BLENDS, 1, device=images.device)
    first, second = slice(_BLENDS), slice(_BLENDS, 2 * _BLENDS)
    images = torch.cat(
        [images, torch.lerp(images[first].float(), images[second].float(), share[..., None, None])]
    )
    targets = torch.cat([targets, torch.lerp(targets[first], targets[second], share)])
    strength = 0.2 * torch.rand(len(images), 1, 1, 1, device=images.device)
    return (images + strength * torch.randn_like(images)).clamp(0, 1), targets
