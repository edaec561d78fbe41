"""The display: drawn digits with printed signs between them, in square slots."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from repdiag.instrument.precision import without_autocast
from repdiag.tasks.relational.pairs import SIGNS

SIDE = 28
_IMPOSSIBLE = -1e4  # the logit of the seven classes that a sign has fewer than a digit


class Display(nn.Module):
    """Lays out a relation's statements, and reads them back. It has no weights."""

    glyphs: Tensor
    unmixing: Tensor

    def __init__(self, relation: str) -> None:
        super().__init__()
        self.digits = 3 if relation == "minus" else 2
        self.chooses_sign = relation == "compare"
        signs = {"compare": SIGNS, "minus": "-="}.get(relation, relation)
        glyphs = torch.stack([_glyph(sign) for sign in signs])
        self.register_buffer("glyphs", glyphs, persistent=False)
        self.register_buffer("unmixing", glyphs.flatten(1).double().pinverse().float(), persistent=False)

    def forward(self, digits: Tensor, signs: Tensor | None = None) -> Tensor:
        """[n × k, 1, 28, 28] digits, each display's in turn, as [n, 1, 28, 28 × (2k − 1)] displays.

        signs: for compare, the [n, 3] probabilities by which its glyphs are blended.
        """
        first, *others = digits.unflatten(0, (-1, self.digits)).unbind(1)
        if signs is None:
            between = [glyph.to(first.dtype).expand_as(first) for glyph in self.glyphs]
        else:
            with without_autocast(signs.device):
                between = [(signs.to(self.glyphs.dtype) @ self.glyphs.flatten(1)).view(first.shape)]
        row = [first]
        for sign, digit in zip(between, others, strict=True):
            row += [sign, digit]
        return torch.cat(row, dim=-1)

    def logits(self, reader: nn.Module, displays: Tensor) -> Tensor:
        """[n, symbols, 10] logits of the statements. A sign is printed, so every reader reads it exactly."""
        logits = reader(displays)
        if not self.chooses_sign:
            return logits
        with without_autocast(displays.device):
            sign_slot = displays[..., SIDE : 2 * SIDE].flatten(1)
            blend = sign_slot @ self.unmixing  # each glyph's weight in the slot
            sign_logits = F.pad(blend.clamp_min(1e-6).log(), (0, 10 - len(SIGNS)), value=_IMPOSSIBLE)
            return torch.cat([logits, sign_logits[:, None]], dim=1)


def slots(displays: Tensor) -> Tensor:
    """The digits of displays: the inverse of `Display.forward`."""
    return torch.stack(displays.split(SIDE, dim=-1)[::2], dim=1).flatten(0, 1)


def _glyph(sign: str) -> Tensor:
    """The [28, 28] image of a sign."""
    row, column = torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")
    height = (row - 13.5).abs()  # above or below the middle
    if sign in "-=":  # one bar, or two
        bar_height = 4 if sign == "=" else 0.5
        on_bar = (height - bar_height).abs() < 1
        return on_bar.float() * ((column - 13.5).abs() < 8)
    stroke_column = 21 - 1.9 * height  # two slanted strokes that meet on the right
    stroke = (2.4 - (column - stroke_column).abs()).clamp(0, 1) * (height < 8)
    return stroke if sign == ">" else stroke.flip(1)
