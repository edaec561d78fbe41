"""Reshaping layers that keep feature maps channels-last, where convolution is fastest, without copies."""

from torch import Tensor, nn


class Patches(nn.Module):
    """[n, 1, h, w] to [n, 4, h/2, w/2], one channel for each pixel of a 2 × 2 patch.

    A convolution over these is a strided one over the pixels, without the slow one-channel kernels.
    """

    def forward(self, images: Tensor) -> Tensor:
        count, _, height, width = images.shape
        patches = images.reshape(count, height // 2, 2, width // 2, 2).transpose(2, 3)
        return patches.flatten(3).permute(0, 3, 1, 2)


class FlattenMaps(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class UnflattenMaps(nn.Module):
    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, rows: Tensor) -> Tensor:
        return rows.unflatten(1, (self.side, self.side, -1)).permute(0, 3, 1, 2)
