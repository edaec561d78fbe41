"""Batched blur and augmentation of [n, 1, h, w] images. No gradient passes through either."""

import torch
from torch import Tensor
from torch.nn import functional as F

from repdiag.instrument.precision import without_autocast


def blur(images: Tensor, sigma: Tensor) -> Tensor:
    """A Gaussian blur of square images, with one sigma for all or one for each. Sigma 0 changes nothing."""
    position = torch.arange(images.shape[-1], device=images.device)
    distance = (position[:, None] - position) / sigma.clamp_min(0.01).reshape(-1, 1, 1, 1)
    # The floor keeps the tails out of the subnormal floats, which CPUs multiply very slowly.
    kernel = (-0.5 * distance.square()).clamp_min(-30).softmax(dim=-1)
    return kernel @ images @ kernel.mT


def distort(images: Tensor) -> Tensor:
    """Shift, turn, shear and scale each image a little, and blur about half of them."""
    count, device = len(images), images.device
    warp = torch.eye(2, 3, device=device) + 0.09 * torch.randn(count, 2, 3, device=device)
    with without_autocast(device):
        moved = F.grid_sample(images, F.affine_grid(warp, list(images.shape), False), align_corners=False)
    return blur(moved, 3 * torch.rand(count, device=device) - 1.5)
