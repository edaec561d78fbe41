"""How the trained model does in each cell."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repdiag.diagnostics.factors.cell_accuracy import cell_accuracy, wilson
from repdiag.runs.evaluation import Combination, Evaluation, Exhibit, Gallery, Table, finding
from repdiag.tasks.grid.config import Config, find_novel
from repdiag.tasks.grid.data import Grid
from repdiag.tasks.grid.models import Classifier

_BATCH = 256
_SHOWN = (12, 16)
_KINDS = {"seen": "seen", "unused": "unused", "heldout": "held out", "novel": "never-seen value"}


def logits(model: Classifier, grid: Grid, rows: np.ndarray) -> list[Tensor]:
    """Each head's logits for the images with these indices, on the CPU."""
    batches = [model(grid.images(rows[start : start + _BATCH])) for start in range(0, len(rows), _BATCH)]
    return [torch.cat(head).cpu() for head in zip(*batches, strict=True)]


def evaluate(model: Classifier, grid: Grid, config: Config) -> Evaluation:
    """The accuracy on each kind of cell and in each cell, with its exhibits."""
    rows, names = np.flatnonzero(grid.scored), grid.table.names
    heads = logits(model, grid, rows)
    answers = np.stack([head.argmax(dim=1).numpy() for head in heads], axis=1)
    right = answers == grid.table.codes[rows]  # [rows, factors]
    exact = right.all(axis=1)
    cell_of = grid.cell_of[rows]

    statuses = grid.status[cell_of]
    sides = {status: statuses == status for status in _KINDS if status in statuses}
    counts = {status: int((grid.status == status).sum()) for status in _KINDS}

    outcomes = {}
    for status in ("seen", "heldout"):
        for name, column in zip(names, right.T, strict=True):
            outcomes[f"{status}_{name}"] = float(column[sides[status]].mean())
    summary = []
    for status, side in sides.items():
        outcomes[f"{status}_exact"] = float(exact[side].mean())
        low, high = wilson(exact[side].sum(), side.sum())
        line = {
            "cells": _KINDS[status],
            "number": counts[status],
            "images": int(side.sum()),
            "exact": f"{exact[side].mean():.1%}",
            "95% interval": f"{low:.1%} to {high:.1%}",
        }
        for name, column in zip(names, right.T, strict=True):
            line[f"{name} right"] = f"{column[side].mean():.1%}"
        summary.append(line)
    outcomes["gap_exact"] = outcomes["seen_exact"] - outcomes["heldout_exact"]
    novel = find_novel(config.novel or "none", dict(zip(names, grid.table.levels, strict=True)))
    if novel:
        factor, side = names.index(novel[0]), sides["novel"]
        outcomes["novel_others"] = float(np.delete(right[side], factor, axis=1).all(axis=1).mean())
        outcomes["novel_confidence"] = float(heads[factor][side].softmax(dim=1).amax(dim=1).mean())

    both = sides["seen"] | sides["heldout"]
    result = cell_accuracy(grid.columns(rows[both]), exact[both], sides["heldout"][both])
    caption = "Exact means that every factor is right."
    if "unused" in sides:
        caption += " Unused cells were left out to thin the training set."
    if result.gap_ci_cells is not None:
        low, high = result.gap_ci_cells
        caption += f" For other cells like these, the gap's 95% interval is {low:.0%} to {high:.0%}."

    by_cell = pd.Series(exact).groupby(cell_of).mean().to_dict()
    combinations = []
    for cell, share in by_cell.items():
        if grid.status[cell] != "novel":
            ids = grid.table.values(grid.cells[cell])
            combinations.append(Combination(ids=ids, status=grid.status[cell].item(), exact=share))
    exhibits: list[Exhibit] = [_gallery(grid, by_cell), Table("Accuracy by kind of cell", caption, summary)]
    facts = finding("grid_model", factors=names, cells=counts, gap_ci=result.gap_ci, novel=novel)
    return Evaluation(outcomes, combinations=combinations, exhibits=exhibits) + facts


def _gallery(grid: Grid, by_cell: dict[int, float]) -> Gallery:
    """A row for each value of the first factor, and a column for each combination of the others."""
    levels = grid.table.levels
    others, column_of = np.unique(grid.cells[:, 1:], axis=0, return_inverse=True)
    shape = min(len(levels[0]), _SHOWN[0]), min(len(others), _SHOWN[1])
    images = np.ones((*shape, *grid.pixels.shape[1:]), np.float32)
    notes, marked = np.full(shape, "", object), np.zeros(shape, bool)
    for first in np.flatnonzero(grid.rank == 0):
        cell = int(grid.cell_of[first])
        place, status = (grid.cells[cell, 0], column_of.ravel()[cell]), grid.status[cell]
        if place[0] < shape[0] and place[1] < shape[1]:
            text = f"{by_cell[cell]:.0%}" if cell in by_cell else "–"
            images[place], marked[place] = grid.pixels[first].numpy() / 255, status == "heldout"
            notes[place] = text if status in ("seen", "heldout") else f"({text})"
    caption = "One image of each cell, with the cell's exact accuracy. Held-out cells are outlined."
    if grid.within("unused", "novel").any():
        caption += " Brackets mark the other cells that were not trained on."
    if shape != (len(levels[0]), len(others)):
        caption += f" Shown: {shape[0]} of {len(levels[0])} rows and {shape[1]} of {len(others)} columns."
    columns = ["\n".join(levels[k][code] for k, code in enumerate(codes, 1)) for codes in others[: shape[1]]]
    return Gallery(
        "The grid", caption, images, list(levels[0][: shape[0]]), columns, notes.tolist(), marked.tolist()
    )
