"""The leak audit: does an augmentation turn training images into images of held-out cells?"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from repdiag.core.arrays import to_numpy
from repdiag.core.errors import InputError, require_callable, require_count, require_seed, some, warn
from repdiag.core.estimate import wilson
from repdiag.core.plots import COLOURS, Axes, bars
from repdiag.core.progress import working
from repdiag.core.result import Result
from repdiag.diagnostics.factors.check_split import Split
from repdiag.diagnostics.factors.table import Cell, as_cells, cell_name, factor_columns
from repdiag.diagnostics.factors.values import value_positions
from repdiag.instrument.audits import images as pictures
from repdiag.instrument.randomness import forked_streams

_ALPHA = 0.01
NOISY_BASELINE = 0.05
LOW_SENSITIVITY = 0.8


@dataclass(frozen=True, repr=False, eq=False)
class LeakAudit(Result):
    """How often augmented training images are read as held-out cells.

    Attributes:
        leaks: whether `rate` is above `baseline` by more than the reader's own mistakes explain.
        rate, ci: the share of augmented images read as a held-out cell, and its 95% interval.
        baseline: the same share for the images as they are.
        p: the p-value behind `leaks`, which is true below 0.01.
        reached: {cell: number of augmented images}, commonest first.
        sensitivity: the share of `heldout_images` that were read as held out, if any were given.
        factors: the names of the factors in a cell.
        warnings: what was found, and reasons to doubt it.

    Example:
        >>> import torch, repdiag
        >>> def read(images):  # is the first channel lit, and is the second?
        ...     return images.amax(dim=(2, 3)).long()
        >>> images = torch.eye(2)[:, :, None, None].repeat(10, 1, 4, 4) * torch.eye(4)
        >>> audit = repdiag.leak_audit(lambda image: image.flip(-1), images, read, heldout=[(1, 1)])
        >>> audit.rate, audit.reached
        (0.0, {})
    """

    leaks: bool
    rate: float
    ci: tuple[float, float]
    baseline: float
    p: float
    reached: dict[Cell, int]
    sensitivity: float | None
    factors: tuple[str, ...] = field(repr=False)
    warnings: tuple[str, ...]
    _shares: dict[Cell, tuple[float, float]] = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        """One row for each held-out cell."""
        rows = [(*cell, self.reached.get(cell, 0), *shares) for cell, shares in self._shares.items()]
        return pd.DataFrame(rows, columns=[*self.factors, "images", "rate", "baseline"])

    def _draw(self, ax: Axes) -> None:
        rates, baselines = zip(*self._shares.values(), strict=True)
        names = [cell_name(cell) for cell in self._shares]
        bars(ax, names, rates, xlabel="share of augmented images read as the cell", colours=COLOURS[1])
        ax.plot(baselines, range(len(names)), "k|", markersize=12, label="without augmentation")
        ax.legend()


def leak_audit(
    augment: Callable[[Any], Any],
    images: Any,
    read: Callable[[Any], Any],
    heldout: Split | Sequence[Sequence[Any] | Mapping[str, Any]],
    *,
    heldout_images: Any = None,
    preprocess: Callable[[Any], Any] | None = None,
    batched: bool = False,
    repeats: int = 4,
    batch_size: int = 256,
    seed: int = 0,
    **options: Any,
) -> LeakAudit:
    """Augment training images, read their factors back from the pixels, and count the held-out cells.

    Args:
        augment: takes one image, as torchvision's transforms do. Its mode is left alone.
        images: training images: an array, a list of tensors, arrays or PIL images, or a dataset.
        read: takes a batch (for PIL images, a list), and gives each image's factors: a DataFrame, a mapping
            of columns or an [n, k] array.
        heldout: the held-out cells, or a result of `split_factors` or `check_split`.
        heldout_images: true examples of those cells, to check that `read` can recognise them at all.
        preprocess: the fixed steps of `augment`, such as ToTensor and Normalize, for the unaugmented images.
        batched: whether `augment` and `preprocess` take a batch, in place of one image.
        repeats: how many times each image is augmented.
        batch_size: the most images that are read at once.
        seed: for the global generators of torch, NumPy and Python, whose states are put back afterwards.
        **options: the other run options of `encode`. No site is read, so those about sites have no effect.

    Returns:
        A `LeakAudit`.

    Example:
        >>> import torch, repdiag
        >>> def read(images):  # is the first channel lit, and is the second?
        ...     return images.amax(dim=(2, 3)).long()
        >>> images = torch.eye(2)[:, :, None, None].repeat(10, 1, 4, 4) * torch.eye(4)
        >>> repdiag.leak_audit(lambda image: image.flip(-1), images, read, heldout=[(1, 1)]).leaks
        False
    """
    for name, function in {"augment": augment, "read": read, "preprocess": preprocess or read}.items():
        require_callable(function, name)
    require_count(repeats, "repeats")
    pictures.check_options("leak_audit", batch_size=batch_size, **options)
    require_seed(seed)
    rows = pictures.count_images(images, "images")
    names, named = (heldout.factors, heldout.heldout_cells) if isinstance(heldout, Split) else ((), heldout)
    batches = partial(pictures.batches, size=batch_size, batched=batched)
    # Augmentations draw from the global generators, so those are borrowed and given back.
    gpu_count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    gpus = [torch.device("cuda", number) for number in range(gpu_count)]
    with forked_streams(gpus, int(seed) % 2**32), torch.no_grad(), working("Auditing"):
        idle = _are_same(next(batches(images, change=augment)), next(batches(images, change=preprocess)))
        clean, names = _read_cells(read, batches(images, change=preprocess), names)
        cells = as_cells(named, names, "heldout")
        _require_same_kind(names, clean[0], cells)
        passes = [_read_cells(read, batches(images, change=augment), names)[0] for _ in range(repeats)]
        controls: list[Cell] = []
        if heldout_images is not None:
            pictures.count_images(heldout_images, "heldout_images")
            controls, _ = _read_cells(read, batches(heldout_images, change=preprocess), names)

    before, after = Counter(clean), Counter(itertools.chain(*passes))
    readings = [*before, *after, *controls]
    cells = _as_read(cells, readings)
    wanted = set(cells)
    hits = np.array([[cell in wanted for cell in each] for each in (clean, *passes)])
    reached = {cell: count for cell, count in after.most_common() if cell in wanted}
    rate, baseline, p = float(hits[1:].mean()), float(hits[0].mean()), _excess_p(hits)
    sensitivity = float(np.mean([cell in wanted for cell in controls])) if controls else None

    notes = _warnings(names, cells, readings, baseline, sensitivity)
    if idle:
        notes.append(
            f"augment changed none of the first {min(rows, batch_size)} images, so this audit may have "
            "tested nothing. torchvision's v2 transforms pass NumPy arrays through: give them tensors."
        )
    where = some([cell_name(cell) for cell in reached], 3)
    found = f"{hits[1:].sum()} of {hits[1:].size} augmented images are read as held-out cells ({where})"
    if p < _ALPHA:
        rise = f"That is {rate:.1%}, against {baseline:.1%} without it."
        notes.insert(0, f"The augmentation leaks, which spoils held-out accuracy: {found}. {rise}")
    elif reached and not baseline:
        notes.append(f"{found}, too few to tell from the reader's mistakes. Audit more images.")
    return LeakAudit(
        leaks=p < _ALPHA,
        rate=rate,
        ci=wilson(hits[1:].sum() / repeats, rows),  # the repeats of one image are not independent
        baseline=baseline,
        p=p,
        reached=reached,
        sensitivity=sensitivity,
        factors=names,
        warnings=warn(notes),
        _shares={cell: (after[cell] / rows / repeats, before[cell] / rows) for cell in cells},
    )


def _as_read(cells: Sequence[Cell], readings: Sequence[Cell]) -> list[Cell]:
    """`cells` with each value as the reader gives it, so that 0.3 names a float32's 0.3."""
    columns = []
    for named, read in zip(zip(*cells, strict=True), zip(*readings, strict=True), strict=False):
        known = list(set(read))
        positions = value_positions(known, named)
        columns.append([known[k] if k >= 0 else value for value, k in zip(named, positions, strict=True)])
    return list(zip(*columns, strict=True))


def _read_cells(
    read: Callable[[Any], Any], batches: Iterable[Any], names: tuple[str, ...]
) -> tuple[list[Cell], tuple[str, ...]]:
    """The cell that each image is read as, and the factors' `names`: the reader's, if there were none."""
    cells: list[Cell] = []
    for batch in batches:
        columns = factor_columns(pictures.ask(read, batch), "read's output")
        names = names or tuple(columns)
        shape = (len(next(iter(columns.values()))), len(columns))
        if shape != (len(batch), len(names)):
            raise InputError(
                f"read gave {shape[0]} rows of {shape[1]} values for {len(batch)} images. It must give "
                f"a row for each image, with a value for each of the {len(names)} factors."
            )
        order = names if set(columns) == set(names) else columns
        cells += zip(*(columns[name].tolist() for name in order), strict=True)
    return cells, names


def _are_same(augmented: Any, clean: Any) -> bool:
    """Whether augmenting has left each image of a batch as it was. It may not alter their type."""
    types = [str(getattr(batch[0], "dtype", "not an array")) for batch in (augmented, clean)]
    type_after, type_before = (name.rstrip("0123456789") for name in types)
    if type_after != type_before:
        raise InputError(
            f"An image is {type_after} after augment but {type_before} without it, and read needs both "
            "alike. Pass the fixed steps of the pipeline, such as ToTensor and Normalize, as preprocess."
        )
    return all(
        np.array_equal(to_numpy(after, "augment's output"), to_numpy(before, "images"))
        for after, before in zip(augmented, clean, strict=True)
    )


def _excess_p(hits: np.ndarray) -> float:
    """The exact chance of so few hits in the first row of [1 + repeats, images], if the rows are alike.

    If augmenting changes nothing that the reader sees, each of an image's readings is as likely as any other
    to be the unaugmented one. The first row's total is then a sum of independent coin flips.
    """
    observed, shares = int(hits[0].sum()), hits.mean(axis=0)
    chances = np.ones(1)
    for share in shares[shares > 0]:
        chances = np.convolve(chances, (1 - share, share))[: observed + 1]
    return min(1.0, float(chances.sum()))


def _require_same_kind(names: Sequence[str], reading: Cell, cells: Sequence[Cell]) -> None:
    for k, (name, value) in enumerate(zip(names, reading, strict=True)):
        if all(isinstance(cell[k], str) != isinstance(value, str) for cell in cells):
            raise InputError(
                f"For {name!r}, read gives values like {value!r} and heldout values like {cells[0][k]!r}, so "
                "no leak could be found. Use the same names or numbers in both."
            )


def _warnings(
    names: Sequence[str], cells: list[Cell], readings: list[Cell], baseline: float, sensitivity: float | None
) -> list[str]:
    """Reasons to distrust the reader."""
    notes, unread = [], []
    for k, name in enumerate(names):
        never_read = {cell[k] for cell in cells} - {cell[k] for cell in readings}
        unread += [f"{name} = {value}" for value in sorted(never_read, key=str)]
    if unread:
        notes.append(
            f"The reader never gave {some(unread)}, so cells with those values could not be found. Check "
            "their spelling and the order of the factors, and audit images of every training cell."
        )
    if baseline > NOISY_BASELINE:
        notes.append(
            f"Even without augmentation, {baseline:.0%} of the images are read as held-out cells. Either the "
            "reader is poor, and may hide a leak, or held-out images are among the training images."
        )
    if sensitivity is not None and sensitivity < LOW_SENSITIVITY:
        notes.append(
            f"The reader recognises only {sensitivity:.0%} of true held-out images as held out, so it may "
            "miss a leak. A reader must know every cell: the model under test will not do."
        )
    return notes
