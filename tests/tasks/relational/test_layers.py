import torch
from torch.nn import functional as F

from repdiag.tasks.relational.networks import MaxPool, Patches


def test_the_layers_equal_torchs_own():
    maps = torch.randn(3, 4, 6, 8, generator=torch.Generator().manual_seed(0))
    assert torch.equal(MaxPool()(maps), F.max_pool2d(maps, 2))
    assert torch.equal(Patches()(maps[:, :1]), F.pixel_unshuffle(maps[:, :1], 2))
