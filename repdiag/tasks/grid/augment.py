"""The training augmentations, drawn for each image apart and on the device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from repdiag.tasks.grid.render import from_hue


@dataclass(frozen=True)
class Augment:
    """The random flips, shifts and changes of hue that training images get."""

    flip: bool
    shift: int
    hue_jitter: float

    def __call__(self, images: Tensor) -> Tensor:
        return self.recolour(self.move(images))[0]

    def describe(self) -> str:
        used = {
            "flips": self.flip,
            f"shifts of up to {self.shift} px": self.shift,
            f"hue jitter of up to {self.hue_jitter:g} turns": self.hue_jitter,
        }
        return ", ".join(text for text, on in used.items() if on)

    def move(self, images: Tensor) -> Tensor:
        """Flip and shift [n, 3, s, s] images. The border is repeated into the space that a shift leaves."""
        rows, _, size, _ = images.shape
        device = images.device
        offsets = torch.randint(-self.shift, self.shift + 1, (2, rows, 1), device=device)
        y, x = (torch.arange(size, device=device) + offsets).clamp(0, size - 1)
        if self.flip:
            x = torch.where(torch.rand(rows, 1, device=device) < 0.5, size - 1 - x, x)
        pixels = (torch.arange(rows, device=device)[:, None, None] * size + y[:, :, None]) * size + x[:, None]
        moved = images.permute(0, 2, 3, 1).reshape(-1, 3).index_select(0, pixels.flatten())
        return moved.view(rows, size, size, 3).permute(0, 3, 1, 2)

    def recolour(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The images, half of them with their hue turned, and [n] booleans that say which."""
        rows, device = len(images), images.device
        if not self.hue_jitter:
            return images, torch.zeros(rows, dtype=torch.bool, device=device)
        turned = torch.rand(rows, device=device) < 0.5
        turns = (2 * torch.rand(rows, device=device) - 1) * self.hue_jitter
        return turn_hue(images, turns * turned), turned


def turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    """torchvision's `adjust_hue`, with an amount for each image instead of one for the batch."""
    red, green, blue = images.contiguous().unbind(dim=1)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    others = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(value == red, green - blue, others) / (6 * chroma.clamp_min(1e-8))
    return from_hue(hue + turns[:, None, None], value, chroma)
