"""Draw a batch of shapes, each with a colour and a texture, in a few tensor operations."""

import math

import torch
from torch import Tensor

from repdiag.tasks.grid.config import LEVELS

HUES = {"red": 0.0, "yellow": 1 / 6, "green": 1 / 3, "blue": 2 / 3}
BACKGROUND = 0.1
_PERIODS_ACROSS = 6  # of a texture, over the image's side
_TEXTURE_DEPTH = 0.6


def render(cells: Tensor, size: int) -> Tensor:
    """Images [n, 3, size, size] in [0, 1], for [n, 3] positions in `LEVELS`.

    Position, size, rotation, the texture's phase and a little of the hue are random.
    """
    rows = len(cells)

    def uniform(low: float, high: float) -> Tensor:
        return torch.empty(rows, 1, 1, device=cells.device).uniform_(low, high)

    def pick(options: list[Tensor], index: Tensor) -> Tensor:
        return torch.stack(options)[index, torch.arange(rows, device=cells.device)]

    axis = (torch.arange(size, device=cells.device) + 0.5) / size - 0.5
    across, down = axis - uniform(-0.07, 0.07), axis[:, None] - uniform(-0.07, 0.07)
    angle, radius = uniform(-math.pi / 9, math.pi / 9), uniform(0.29, 0.37)
    x, y = across * angle.cos() + down * angle.sin(), down * angle.cos() - across * angle.sin()

    distances = _distances(x / radius, y / radius)
    distance = pick([distances[name] for name in LEVELS["shape"]], cells[:, 0])
    inside = (0.5 - distance * radius * size).clamp(0, 1)  # the edge fades over one pixel

    u, v = (torch.sin(2 * math.pi * (_PERIODS_ACROSS * t + uniform(0, 1))) for t in (x, y))
    dark = {"plain": torch.full_like(u, 0.35), "stripes": (0.5 + u).clamp(0, 1), "dots": (u + v).clamp(0, 1)}
    brightness = 1 - _TEXTURE_DEPTH * pick([dark[name] for name in LEVELS["texture"]], cells[:, 2])

    hues = torch.tensor([HUES[name] for name in LEVELS["colour"]], device=cells.device)
    hue = hues[cells[:, 1], None, None] + uniform(-0.02, 0.02)
    colour = from_hue(hue, torch.ones_like(hue), torch.full_like(hue, 0.85))
    return BACKGROUND + inside[:, None] * (colour * brightness[:, None] - BACKGROUND)


def from_hue(hue: Tensor, value: Tensor, chroma: Tensor) -> Tensor:
    """RGB [n, 3, h, w] from [n, h, w] hues in turns, largest channels, and largest minus smallest."""
    sectors = torch.stack([(6 * hue + offset) % 6 for offset in (5, 3, 1)], dim=1)
    return value[:, None] - chroma[:, None] * torch.minimum(sectors, 4 - sectors).clamp(0, 1)


def _distances(x: Tensor, y: Tensor) -> dict[str, Tensor]:
    """Roughly the distance to each outline, negative inside. The areas are alike, so area tells little."""
    far, near = torch.maximum(x.abs(), y.abs()), torch.minimum(x.abs(), y.abs())
    length = torch.hypot(x, y)
    from_tip = (torch.atan2(x, -y) + math.pi / 5) % (2 * math.pi / 5) - math.pi / 5
    return {
        "circle": length - 0.87,
        "square": far - 0.77,
        "triangle": torch.maximum(y - 0.2, x.abs() * math.sqrt(3) / 2 - (y - 0.2) / 2) - 0.62,
        "cross": torch.maximum(far - 1.05, near - 0.33),
        "star": length * torch.cos(from_tip.abs() - 1.15) - 0.5,
    }
