"""The images of a grid, rendered or read from files, and the part that each cell plays in a run."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from repdiag.core.errors import InputError
from repdiag.core.progress import working
from repdiag.diagnostics.factors.split_factors import covering, split_factors, spread
from repdiag.diagnostics.factors.table import Cell, FactorTable, as_factors
from repdiag.runs.training.devices import derive_seed, seeded
from repdiag.tasks.grid import files
from repdiag.tasks.grid.config import LEVELS, Config, find_cells, find_novel
from repdiag.tasks.grid.render import render

_RENDERER_VERSION = 1
_SCORED_PER_CELL = 64
_CODE_ROWS = 576
_PIXELS_AT_ONCE = 1 << 16  # small enough for the renderer's temporaries to stay in the cache


@dataclass(frozen=True)
class Grid:
    """n images in m cells.

    status: for each cell, "seen", "unused" (left out to thin the training set), "heldout" or "novel".
    rank: each image's place in a shuffle of its cell. The first quarter of a cell is never trained on.
    """

    table: FactorTable
    pixels: Tensor  # [n, size, size, 3] bytes, on the CPU
    cells: np.ndarray  # [m, k]
    cell_of: np.ndarray  # [n]
    status: np.ndarray
    rank: np.ndarray
    fingerprint: str
    device: torch.device  # where the model is

    @property
    def test(self) -> np.ndarray:
        sizes = np.bincount(self.cell_of)[self.cell_of]
        return (self.rank < sizes / 4) & (sizes > 1)

    @property
    def training(self) -> np.ndarray:
        return self.within("seen") & ~self.test

    @property
    def scored(self) -> np.ndarray:
        """The test images, topped up in small cells that training has no use for."""
        return self.test | (~self.within("seen") & (self.rank < _SCORED_PER_CELL))

    @property
    def recorded(self) -> np.ndarray:
        """The indices of the test images whose codes a run records."""
        return self.tests(_CODE_ROWS, "seen", "unused", "heldout")

    def within(self, *statuses: str) -> np.ndarray:
        return np.isin(self.status, statuses)[self.cell_of]

    def sample(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Indices of about `count` rows of a mask: evenly from its cells, and two or more from each."""
        each = max(2, count // max(1, len(np.unique(self.cell_of[rows]))))
        return np.flatnonzero(rows & (self.rank < each))

    def tests(self, count: int, *statuses: str) -> np.ndarray:
        """Indices of about `count` test images in the cells that have these statuses."""
        return self.sample(self.test & self.within(*statuses), count)

    def images(self, rows: np.ndarray) -> Tensor:
        return as_images(self.pixels[torch.from_numpy(rows)].to(self.device))

    def columns(self, codes: np.ndarray) -> dict[str, np.ndarray]:
        """Each factor's values as text, for [n, k] positions among its levels."""
        factors = zip(self.table.names, self.table.levels, codes.T, strict=True)
        return {name: np.array(levels)[column] for name, levels, column in factors}

    def factor(self, *names: str) -> int | None:
        """The position of the factor with one of these names, in any case."""
        return next((k for k, name in enumerate(self.table.names) if name.casefold() in names), None)


def as_images(pixels: Tensor) -> Tensor:
    """[n, 3, size, size] in [0, 1], in the channels-last layout that the bytes already have."""
    return pixels.permute(0, 3, 1, 2) / 255


def load_grid(config: Config, device: torch.device | str = "cpu") -> Grid:
    if config.factors_file is None:
        every = np.array(list(np.ndindex(*map(len, LEVELS.values()))))
        codes = every.repeat(config.images_per_cell, axis=0)
        table = FactorTable(tuple(LEVELS), tuple(LEVELS.values()), codes)
    else:
        paths, columns = files.read_factors(config)
        table = as_factors(columns)
    cells, cell_of = table.cells()
    status = assign_cells(FactorTable(table.names, table.levels, cells), config)
    if np.bincount(cell_of)[status == "seen"].max() < 2:
        raise InputError(
            f"No training cell of {' × '.join(table.names)} has a second image to test on. "
            "Choose fewer columns with factors, or add images."
        )

    if config.factors_file is None:
        pixels = _render(table.codes, config)
        fingerprint = f"rendered-{_RENDERER_VERSION}-{config.image_size}px-{config.images_per_cell}"
    else:
        with working("Reading images"):
            images = files.read_images(paths, config)
        description = repr((table.names, table.levels, images.shape))
        digest = hashlib.sha256(description.encode() + table.codes.tobytes())
        digest.update(images.data)
        pixels, fingerprint = torch.from_numpy(images), digest.hexdigest()[:16]

    order = np.lexsort((_rng(config, "test images").random(len(cell_of)), cell_of))
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - np.searchsorted(cell_of[order], cell_of[order])
    return Grid(table, pixels, cells, cell_of, status, rank, fingerprint, torch.device(device))


def assign_cells(grid: FactorTable, config: Config) -> np.ndarray:
    """Each cell's status. A seed holds out the same cells at every coverage, and its training sets nest."""
    status = np.full(len(grid.codes), "unused", dtype="U7")
    levels = dict(zip(grid.names, grid.levels, strict=True))
    novel = find_novel(config.novel or "none", levels)
    if novel:
        k = grid.names.index(novel[0])
        status[grid.codes[:, k] == grid.levels[k].index(novel[1])] = "novel"

    known = np.flatnonzero(status != "novel")
    cells: list[Cell] = [grid.values(codes) for codes in grid.codes[known]]
    count = config.heldout_count(cells, levels)
    split = split_factors(
        dict(zip(grid.names, zip(*cells, strict=True), strict=True)),
        heldout=find_cells(config.heldout, cells, levels) if config.heldout else count,
        seed=derive_seed(config.seed, "held-out cells"),
    )
    status[known[split.heldout]] = "heldout"

    rest = known[~split.heldout]
    wanted, rng = config.train_cells or len(rest), _rng(config, "training cells")
    needed = covering(grid.codes[rest], wanted, rng)
    if not len(needed) <= wanted <= len(rest):
        name = max(levels, key=lambda factor: len(levels[factor]))
        raise InputError(
            f"train_cells is {wanted}, but must be between {len(needed)}, to show every value of {name!r} "
            f"and the other factors, and {len(rest)}, the cells that are not held out."
        )
    status[rest[spread(grid.codes[rest], wanted, rng, needed)]] = "seen"
    return status


def _rng(config: Config, purpose: str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(config.seed, purpose))


def _render(codes: np.ndarray, config: Config) -> Tensor:
    """On the CPU, so that a seed gives the same images on every device."""
    size = config.image_size
    pixels = torch.empty(len(codes), size, size, 3, dtype=torch.uint8)
    step = max(1, _PIXELS_AT_ONCE // size**2)
    with seeded(torch.device("cpu"), config.seed, "images"):
        for block, cells in zip(pixels.split(step), torch.from_numpy(codes).split(step), strict=True):
            block.copy_((255 * render(cells, size)).round().permute(0, 2, 3, 1))
    return pixels
