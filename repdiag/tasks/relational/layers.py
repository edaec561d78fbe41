"""Layers that keep feature maps channels-last, where convolution is fastest, without copies."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Patches(nn.Module):
    """[n, 1, h, w] to [n, 4, h/2, w/2], one channel for each pixel of a 2 × 2 patch.

    A convolution over these is a strided one over the pixels, without the slow one-channel kernels.
    """

    def forward(self, images: Tensor) -> Tensor:
        count, _, height, width = images.shape
        rows = images.reshape(count, height // 2, 2, width // 2, 2).unbind(2)
        return torch.cat(rows, dim=-1).permute(0, 3, 1, 2)


class MaxPool(nn.Module):
    """nn.MaxPool2d(2), which spends most of its time on the indices that only a gradient needs."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.requires_grad:
            return F.max_pool2d(maps, 2)
        rows = torch.maximum(maps[:, :, 0::2], maps[:, :, 1::2])
        return torch.maximum(rows[..., 0::2], rows[..., 1::2])


class FlattenMaps(nn.Module):
    """From [n, channels, h, w] feature maps to rows, with the channels last."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class UnflattenMaps(nn.Module):
    """The inverse of `FlattenMaps`, for square maps with the given side."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, rows: Tensor) -> Tensor:
        return rows.unflatten(1, (self.side, self.side, -1)).permute(0, 3, 1, 2)
