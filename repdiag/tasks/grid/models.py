"""The classifiers. Each has a head for each factor: one label a cell could not name an unseen cell."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from repdiag.instrument.precision import without_autocast

SITES = ("features", "code")
OPERATOR_SITE = "features"  # for the forecast and for recombination: it has some network left after it


class Classifier(nn.Module):
    """Entangled: all heads read one encoder. Factored: each head has an encoder of its own.

    The site `features` holds the encoders' pooled convolutions side by side, and `code` what the heads read.
    """

    def __init__(self, classes: Sequence[int], width: int, *, factored: bool) -> None:
        super().__init__()
        self.branches = len(classes) if factored else 1
        # Weights grow with the square of the width, so this keeps the two models about equal in size.
        width = max(1, round(width / math.sqrt(self.branches) / 4)) * 4  # odd widths are slow
        self.trunks = nn.ModuleList(_trunk(width) for _ in range(self.branches))
        self.features = nn.Identity()
        self.necks = nn.ModuleList(
            nn.Sequential(nn.Linear(3 * width, 2 * width), nn.GELU()) for _ in range(self.branches)
        )
        self.code = nn.Identity()
        self.heads = nn.ModuleList(nn.Linear(2 * width, count) for count in classes)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Each factor's logits, for [n, 3, h, w] images in [0, 1]."""
        images = images.contiguous(memory_format=torch.channels_last)
        pooled = torch.cat([trunk(images).mean(dim=(2, 3)) for trunk in self.trunks], dim=1)
        return self.classify(self.features(pooled))

    def classify(self, features: Tensor) -> list[Tensor]:
        """The rest of the network, from the site `features` on."""
        inputs = features.chunk(self.branches, dim=1)
        outputs = [neck(x) for neck, x in zip(self.necks, inputs, strict=True)]
        code = self.code(torch.cat(outputs, dim=1))
        branch_codes = itertools.cycle(code.chunk(self.branches, dim=1))  # a lone branch serves every head
        return [head(x) for head, x in zip(self.heads, branch_codes, strict=False)]

    def read(self, images: Tensor) -> Tensor:
        """[n, k]: the value that each head names."""
        return torch.stack([logits.argmax(dim=1) for logits in self(images)], dim=1)


def dependence(code: Tensor, one_hots: Sequence[Tensor]) -> Tensor:
    """How far each branch's code moves with the others' among images that share its own factor's value.

    It is the squared cross-covariance as a share of the two codes' variances, summed over ordered pairs of
    branches. Without the condition, a thin grid, where factors are correlated, would penalize right answers.
    """
    count = len(one_hots)
    with without_autocast(code.device):
        branches = (code.float() - code.float().mean(dim=0)).unflatten(1, (count, -1))
        energy = branches.square().sum(dim=(0, 2), keepdim=True)
        scaled = (branches * (energy + 1e-8).rsqrt()).flatten(1)
        total = scaled.new_zeros(())
        for k, one_hot in enumerate(one_hots):
            means = one_hot.T @ scaled / one_hot.sum(dim=0).clamp_min(1)[:, None]
            within = list((scaled - one_hot @ means).chunk(count, dim=1))
            own = within.pop(k)
            total = total + (own.T @ torch.cat(within, dim=1)).square().sum()
        return total


def _trunk(width: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, kernel in ((3, width, 4), (width, 2 * width, 3), (2 * width, 3 * width, 3)):
        layers += [nn.Conv2d(inputs, outputs, kernel, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
