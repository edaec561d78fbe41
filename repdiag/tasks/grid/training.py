"""What the model under test is trained on, and the separate reader that the leak audit needs."""

from collections.abc import Mapping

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
from repdiag.tasks.grid.augment import Augment
from repdiag.tasks.grid.config import Config
from repdiag.tasks.grid.data import Grid, as_images
from repdiag.tasks.grid.models import OPERATOR_SITE, SITES, Classifier, dependence

_READER_VERSION = 1
_READER_BATCH = 64
_READER_RATE = 1e-2
_HE_ROWS_PER_COLUMN = 5


class Pool:
    """Some of a grid's images, on the device. A training step can reach no others."""

    def __init__(self, grid: Grid, rows: np.ndarray, device: torch.device) -> None:
        self.pixels = grid.pixels[torch.from_numpy(rows)].to(device)
        self.labels = torch.from_numpy(grid.table.codes[rows]).to(device)
        self._identities = [torch.eye(size, device=device) for size in grid.table.sizes]

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(self.labels), (count,), device=self.labels.device)
        return as_images(self.pixels.index_select(0, rows)), self.labels[rows]

    def one_hots(self, labels: Tensor) -> list[Tensor]:
        return [identity[column] for identity, column in zip(self._identities, labels.T, strict=True)]


def model_stage(
    model: Classifier, grid: Grid, augment: Augment, config: Config, device: torch.device
) -> Stage:
    pool = Pool(grid, grid.training, device)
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


def train_reader(reader: nn.Module, grid: Grid, config: Config, device: torch.device) -> None:
    """Train on every cell, the held-out ones too.

    It sees the run's shifts, or its mistakes on shifted images would pass for a leak. It sees no flips or
    hue jitter, which can change a factor, and would teach it to overlook just that.
    """
    shift = Augment(flip=False, shift=config.shift, hue_jitter=0)

    def make_stage() -> Stage:
        pool = Pool(grid, ~grid.test, device)

        def loss(step: int) -> dict[str, Tensor]:
            images, labels = pool.draw(_READER_BATCH)
            return {"loss": torch.stack(_errors(reader(shift(images)), labels)).sum(dim=0).mean()}

        optimizer = AdamW(reader.parameters(), _READER_RATE)
        return Stage("reader", config.steps, reader, [Objective(optimizer, loss)])

    key = {"version": _READER_VERSION, "data": grid.fingerprint}
    key |= config.model_dump(include={"width", "steps", "shift"})
    train_once("grid-reader", reader, make_stage, Context(config.seed, device), key)
    reader.eval()


def _errors(logits: list[Tensor], labels: Tensor) -> list[Tensor]:
    """Each head's cross-entropy on each image."""
    return [functional.cross_entropy(x, y, reduction="none") for x, y in zip(logits, labels.T, strict=True)]
