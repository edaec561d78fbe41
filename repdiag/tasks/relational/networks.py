"""The weaver, its critic, the splitter, the two readers, and the pipeline that joins them.

The small layers at the end keep feature maps channels-last, where convolution is fastest, without copies.
"""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from repdiag.tasks.relational.display import Display, slots
from repdiag.tasks.relational.pairs import ANSWERED, SIGNS

ROWS_AT_ONCE = 128  # in one pass of a measurement
CLASS_WIDTH = 16
STYLE_WIDTH = 8
CODE_WIDTH = CLASS_WIDTH + STYLE_WIDTH
STYLE_SPREAD = 0.7  # weavers learn on unit styles; the tails, where they draw worst, are not used afterwards
_CRITIC_NOISE = 0.1


class Freezable(nn.Module):
    """After `freeze`, neither an optimizer nor a parent's `train()` can move its weights or buffers."""

    frozen = False

    def freeze(self) -> Self:
        self.frozen = True
        return self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)


def on_sphere(class_codes: Tensor) -> Tensor:
    """Class codes at the embeddings' norm. Longer ones would draw patterns that are no digit."""
    return F.normalize(class_codes, dim=-1) * CLASS_WIDTH**0.5


class Weaver(Freezable):
    """Draws one digit from a code: [class embedding; style]."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Parameter(nn.init.orthogonal_(torch.empty(10, CLASS_WIDTH)))
        self.hidden = nn.Sequential(nn.Linear(CODE_WIDTH, 128), nn.BatchNorm1d(128), nn.ReLU())
        self.canvas = nn.Sequential(
            nn.Linear(128, 32 * 7 * 7),
            _Canvas(),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.Conv2d(32, 32, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(32, 16, 3, padding=1),
            nn.PixelShuffle(4),
        )
        nn.init.constant_(self.canvas[-2].get_parameter("bias"), -2.0)  # most of a digit is background

    def code(self, digits: Tensor) -> Tensor:
        """[..., CODE_WIDTH] codes for the digits, each in a random style."""
        style = STYLE_SPREAD * torch.randn(*digits.shape, STYLE_WIDTH, device=digits.device)
        return torch.cat([on_sphere(self.embedding)[digits], style], dim=-1)

    def logits(self, codes: Tensor) -> Tensor:
        return self.canvas(self.hidden(codes))

    def forward(self, codes: Tensor) -> Tensor:
        return self.logits(codes).sigmoid()


class Reader(Freezable):
    """A digit classifier. Its input is a display; `read` takes single digits."""

    features: nn.Module
    head: nn.Module

    def read(self, digits: Tensor) -> Tensor:
        return self.head(self.features(digits))

    def forward(self, displays: Tensor) -> Tensor:
        """[n, digits, 10] logits for the digits of n displays, from left to right."""
        return self.read(slots(displays)).unflatten(0, (len(displays), -1))


class Judge(Reader):
    """The reader through which the splitter is trained: strided convolutions, smooth activations."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            Patches(),
            nn.Conv2d(4, 16, 3),
            nn.BatchNorm2d(16),
            nn.SiLU(),
            nn.Conv2d(16, 32, 3, 2, 1),
            nn.BatchNorm2d(32),
            nn.SiLU(),
            nn.Conv2d(32, 32, 3),
            nn.BatchNorm2d(32),
            nn.SiLU(),
            FlattenMaps(),
            nn.Linear(32 * 4 * 4, 64),
            nn.SiLU(),
        )
        self.head = nn.Linear(64, 10)


class Auditor(Reader):
    """The reader that only ever scores: full-resolution convolutions with max pooling."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 16, 5).to(memory_format=torch.channels_last),  # type: ignore[call-overload]
            MaxPool(),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 5),
            MaxPool(),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            FlattenMaps(),
            nn.Linear(32 * 4 * 4, 128),
            nn.ReLU(),
        )
        self.head = nn.Linear(128, 10)


class Critic(nn.Module):
    """A projection discriminator (Miyato and Koyama, 2018) with a class head.

    It takes images in twos of one class and also judges how each two differ. Without that the generator
    ignores its style and draws one image for each digit.
    """

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            Patches(),
            nn.Conv2d(4, 16, 3),
            nn.LeakyReLU(0.2),
            nn.Conv2d(16, 32, 3, 2, 1),
            nn.LeakyReLU(0.2),
            FlattenMaps(),
            nn.Linear(32 * 6 * 6, 128),
            nn.LeakyReLU(0.2),
        )
        self.realness = nn.Linear(128, 1)
        self.projection = nn.Linear(128, 10)
        self.classes = nn.Linear(128, 10)
        self.twins = nn.Sequential(nn.Linear(128, 64), nn.LeakyReLU(0.2), nn.Linear(64, 1))

    def forward(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(2 * (images + _CRITIC_NOISE * torch.randn_like(images)) - 1)
        of_class = (self.projection(features) * torch.eye(10, device=labels.device)[labels]).sum(dim=1)
        of_twins = self.twins((features[0::2] - features[1::2]).abs()).expand(-1, 2).flatten()
        return self.realness(features)[:, 0] + of_class + of_twins, self.classes(features)


class Splitter(nn.Module):
    """Squeezes two codes through one latent, and splits that into class codes: X's, Y's and any answer's.

    The factored form has the same layers, cut in two so that neither slot sees the other.
    """

    def __init__(self, factored: bool, relation: str = ">") -> None:
        super().__init__()
        linear, symbols = _PerSlot if factored else nn.Linear, 3 if relation in ANSWERED else 2
        self.encoder = nn.Sequential(linear(2 * CODE_WIDTH, 128), nn.GELU())
        self.latent = linear(128, 32)
        self.decoder = nn.Sequential(linear(32, 128), nn.GELU())
        self.out = nn.Sequential(linear(128, symbols * CLASS_WIDTH), _OnSpheres())

    def forward(self, codes: Tensor) -> Tensor:
        """[n, 2, CODE_WIDTH] to [n, symbols, CODE_WIDTH]. Styles pass through, and an answer takes X's."""
        classes = self.out(self.decoder(self.latent(self.encoder(codes.flatten(1)))))
        classes, styles = classes.unflatten(1, (-1, CLASS_WIDTH)), codes[..., CLASS_WIDTH:]
        if classes.shape[1] > styles.shape[1]:
            styles = torch.cat([styles, styles[:, :1]], dim=1)
        return torch.cat([classes, styles], dim=-1)


class Pipeline(nn.Module):
    """From a pair's [n, 2, CODE_WIDTH] codes to its display, through the splitter and no other way."""

    def __init__(self, splitter: Splitter, weaver: Weaver, relation: str) -> None:
        super().__init__()
        self.splitter, self.weaver, self.display = splitter, weaver, Display(relation)

    def forward(self, codes: Tensor, class_scale: float = 1.0) -> Tensor:
        return self.weave(self.splitter(codes), class_scale)

    def weave(self, symbols: Tensor, class_scale: float = 1.0) -> Tensor:
        """The splitter's outputs as displays. Below 1, `class_scale` shortens class codes, to draw blends."""
        digits = symbols[:, : self.display.digits].flatten(0, 1)
        classes, styles = digits.split([CLASS_WIDTH, STYLE_WIDTH], dim=1)
        drawn = self.weaver(torch.cat([class_scale * classes, styles], dim=1))
        # A sign's code is as long as a digit's, so that HE weighs them alike. It starts with the logits.
        signs = symbols[:, 2, : len(SIGNS)].softmax(dim=1) if self.display.chooses_sign else None
        return self.display(drawn, signs)


class _PerSlot(nn.Module):
    """A linear layer for each half of a row, so that the left and right digits never mix."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.left, self.right = nn.Linear(inputs // 2, outputs // 2), nn.Linear(inputs // 2, outputs // 2)

    def forward(self, both: Tensor) -> Tensor:
        left, right = both.chunk(2, dim=1)
        return torch.cat([self.left(left), self.right(right)], dim=1)


class _OnSpheres(nn.Module):
    """Scales each class code in a row to the embeddings' norm."""

    def forward(self, both: Tensor) -> Tensor:
        return on_sphere(both.unflatten(1, (-1, CLASS_WIDTH))).flatten(1)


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


class _Canvas(nn.Module):
    """From rows to 7 × 7 feature maps: the inverse of `FlattenMaps`."""

    def forward(self, rows: Tensor) -> Tensor:
        return rows.unflatten(1, (7, 7, -1)).permute(0, 3, 1, 2)
