"""How the model under test is trained, on which augmentations, and the reader that audits those."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from repdiag.instrument.capture import capture
from repdiag.instrument.losses import he_loss, recombine_codes
from repdiag.runs.training.cache import train_once
from repdiag.runs.training.loop import Context
from repdiag.runs.training.optimizer import AdamW
from repdiag.runs.training.task import Objective, Stage
from repdiag.tasks.grid.config import Config
from repdiag.tasks.grid.data import Grid, as_images
from repdiag.tasks.grid.models import OPERATOR_SITE, SITES, Classifier, dependence
from repdiag.tasks.grid.render import from_hue

_READER_VERSION = 1
_READER_BATCH = 64
_READER_RATE = 1e-2
_HE_ROWS_PER_COLUMN = 5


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


class Pool:
    """Some of a grid's images, on the device. A training step can reach no others."""

    def __init__(self, grid: Grid, rows: np.ndarray) -> None:
        self.pixels = grid.pixels[torch.from_numpy(rows)].to(grid.device)
        self.labels = torch.from_numpy(grid.table.codes[rows]).to(grid.device)
        self._identities = [torch.eye(size, device=grid.device) for size in grid.table.sizes]

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(self.labels), (count,), device=self.labels.device)
        return as_images(self.pixels.index_select(0, rows)), self.labels[rows]

    def one_hots(self, labels: Tensor) -> list[Tensor]:
        return [identity[column] for identity, column in zip(self._identities, labels.T, strict=True)]


def model_stage(model: Classifier, grid: Grid, augment: Augment, config: Config) -> Stage:
    pool, device = Pool(grid, grid.training), grid.device
    colour = grid.factor("colour", "color", "hue")
    penalized = config.model == "factored" and config.independence > 0
    he_rows = _HE_ROWS_PER_COLUMN * sum(grid.table.sizes)
    # The training batch can serve the operator too, unless it is small or its colour labels no longer hold.
    he_apart = config.batch_size < he_rows or config.hue_jitter > 0
    into = {"trained": ["seen"], "not-heldout": ["seen", "unused"], "all": ["seen", "unused", "heldout"]}
    targets = torch.from_numpy(grid.cells[np.isin(grid.status, into[config.recombine_into])]).to(device)

    def run(images: Tensor) -> tuple[list[Tensor], Mapping[str, Tensor]]:
        with capture(model, SITES, detach=False) as codes:
            return model(images), codes

    def loss(step: int) -> dict[str, Tensor]:
        images, labels = pool.draw(config.batch_size)
        images, turned = augment.recolour(augment.move(images))
        logits, codes = run(images)
        errors = _errors(logits, labels)
        if colour is not None:  # a jittered image teaches the other heads only: its colour label is false
            errors[colour] = errors[colour] * ~turned
        terms = {"cross_entropy": torch.stack(errors).sum(dim=0).mean()}
        total = terms["cross_entropy"]
        if penalized:
            terms["dependence"] = dependence(codes["code"], pool.one_hots(labels))
            total = total + config.independence * terms["dependence"]
        if he_apart and (config.he_reg or config.recombine):
            images, labels = pool.draw(max(he_rows, config.batch_size))
            codes = run(augment.move(images))[1]
        if config.he_reg:
            terms["he_loss"] = he_loss(pool.one_hots(labels), codes["code"])
            total = total + config.he_reg * terms["he_loss"]
        if config.recombine:
            new = targets[torch.randint(len(targets), (len(labels),), device=device)]
            moved = recombine_codes(pool.one_hots(labels), codes[OPERATOR_SITE], pool.one_hots(new))
            terms["recombination_loss"] = torch.stack(_errors(model.classify(moved), new)).sum(dim=0).mean()
            total = total + config.recombine * terms["recombination_loss"]
        return {"loss": total, **terms}

    optimizer = AdamW(model.parameters(), config.learning_rate)
    return Stage("model", config.steps, model, [Objective(optimizer, loss)])


def train_reader(reader: nn.Module, grid: Grid, config: Config) -> None:
    """Train on every cell, the held-out ones too.

    It sees the run's shifts, or its mistakes on shifted images would pass for a leak. It sees no flips or
    hue jitter, which can change a factor, and would teach it to overlook just that.
    """
    shift = Augment(flip=False, shift=config.shift, hue_jitter=0)

    def make_stage() -> Stage:
        pool = Pool(grid, ~grid.test)

        def loss(step: int) -> dict[str, Tensor]:
            images, labels = pool.draw(_READER_BATCH)
            return {"loss": torch.stack(_errors(reader(shift(images)), labels)).sum(dim=0).mean()}

        optimizer = AdamW(reader.parameters(), _READER_RATE)
        return Stage("reader", config.steps, reader, [Objective(optimizer, loss)])

    key = {"version": _READER_VERSION, "data": grid.fingerprint}
    key |= config.model_dump(include={"width", "steps", "shift"})
    train_once("grid-reader", reader, make_stage, Context(config.seed, grid.device), key)
    reader.eval()


def _errors(logits: list[Tensor], labels: Tensor) -> list[Tensor]:
    """Each head's cross-entropy on each image."""
    return [functional.cross_entropy(x, y, reduction="none") for x, y in zip(logits, labels.T, strict=True)]
