"""How the trained model does in each cell, the estimate of that without labels, and the mended answers."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repdiag.core.codes import Codes
from repdiag.core.errors import attempt
from repdiag.core.estimate import wilson
from repdiag.diagnostics.factors.cell_accuracy import cell_accuracy
from repdiag.diagnostics.forecast import Forecast
from repdiag.diagnostics.heldout import adapted_answers, forecast_by_adapt, scored_by_ids
from repdiag.instrument.capture import capture
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.simulate import simulate
from repdiag.runs.answers import row_answers
from repdiag.runs.evaluation import (
    Answers,
    Combination,
    Evaluation,
    Exhibit,
    Gallery,
    Table,
    finding,
    percent,
)
from repdiag.runs.forecasts import failing_examples, forecast_evaluation
from repdiag.tasks.grid.config import Config, find_novel
from repdiag.tasks.grid.data import Grid
from repdiag.tasks.grid.models import OPERATOR_SITE, SITES, Classifier

_BATCH = 256
_SHOWN = (12, 16)
_KINDS = {"seen": "seen", "unused": "unused", "heldout": "held out", "novel": "never-seen value"}
_TRAINED_ROWS = 768
_EXAMPLES = 8


def _logits(model: Classifier, grid: Grid, rows: np.ndarray) -> list[Tensor]:
    """Each head's logits for the images with these indices, on the CPU."""
    batches = [model(grid.images(rows[start : start + _BATCH])) for start in range(0, len(rows), _BATCH)]
    return [torch.cat(head).cpu() for head in zip(*batches, strict=True)]


def evaluate(model: Classifier, grid: Grid, config: Config) -> Evaluation:
    """The accuracy on each kind of cell and in each cell, with its exhibits."""
    rows, names = np.flatnonzero(grid.scored), grid.table.names
    heads = _logits(model, grid, rows)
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
    result = cell_accuracy(grid.columns(grid.table.codes[rows[both]]), exact[both], sides["heldout"][both])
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
            text = f"{percent(by_cell[cell])}%" if cell in by_cell else "–"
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


def observe(model: Classifier, grid: Grid, rows: np.ndarray) -> tuple[Codes, list[Tensor]]:
    """The codes of the images with these indices, and each head's logits."""
    with capture(model, SITES) as wholes:
        heads = _logits(model, grid, rows)
    columns = grid.columns(grid.table.codes[rows])
    one_hots = [(column[:, None] == np.unique(column)).astype(np.float32) for column in columns.values()]
    cells, heldout = np.stack(list(columns.values()), axis=1), grid.within("heldout")[rows]
    codes = Codes(one_hots, dict(wholes), cells, labels=columns, heldout=heldout, part_names=grid.table.names)
    return codes, heads


def _named(grid: Grid, heads: list[Tensor]) -> pd.DataFrame:
    """The value that each head names."""
    return pd.DataFrame(grid.columns(np.stack([head.argmax(dim=1).cpu().numpy() for head in heads], axis=1)))


def estimate(model: Classifier, grid: Grid) -> Evaluation:
    """Everything is fitted on test images of the seen cells, and applied to every scored held-out one."""
    trained = grid.tests(_TRAINED_ROWS, "seen")
    heldout = np.flatnonzero(grid.scored & grid.within("heldout"))
    codes, heads = observe(model, grid, np.concatenate([trained, heldout]))
    answers = _named(grid, heads)
    confidence = np.prod([head.double().softmax(dim=1).amax(dim=1).numpy() for head in heads], axis=0)
    forecast = scored_by_ids(forecast_by_adapt(codes.with_answers(answers, confidence), OPERATOR_SITE))

    def exact(heads: list[Tensor], wanted: np.ndarray) -> np.ndarray:
        return (_named(grid, heads).to_numpy() == wanted).all(axis=1)

    seen = Compositions(None, grid.images(trained), codes.groups[~codes.heldout])
    cells = np.unique(codes.groups[codes.heldout], axis=0)
    simulation, _ = attempt(lambda: simulate(model, seen, OPERATOR_SITE, cells, exact))
    evaluation = forecast_evaluation(forecast, simulated=simulation.accuracy if simulation else None)
    shown = failing_examples(forecast, _EXAMPLES)
    if forecast.accuracy is not None and len(shown):
        versions = [answers.to_numpy()[codes.heldout][shown], adapted_answers(forecast).to_numpy()[shown]]
        evaluation.exhibits.append(_failures(grid, heldout[shown], versions))
    return evaluation + Evaluation(answers=recorded_answers(model, grid, forecast))


def recorded_answers(model: Classifier, grid: Grid, forecast: Forecast | None = None) -> Answers:
    """The answers for the rows whose codes the run records. Those of seen cells need no mending."""
    codes, heads = observe(model, grid, grid.recorded)
    answers, adapted = _named(grid, heads), None
    if forecast is not None and forecast.adaptation is not None and forecast.accuracy is not None:
        adapted, new = answers.copy(), ~grid.within("seen")[grid.recorded]
        features = codes.whole[OPERATOR_SITE][new]
        adapted[new] = forecast.adaptation.predict(features, answers[new], all_new=True)
    return row_answers(len(codes), answers=answers, truth=codes.labels, adapted=adapted)


def _failures(grid: Grid, rows: np.ndarray, versions: list[np.ndarray]) -> Gallery:
    """versions: the [rows, factors] answers for the images with these indices, before and after mending."""
    truth: np.ndarray = np.array(grid.table.named(grid.table.codes[rows]))
    return Gallery(
        "Failures and their repairs",
        "Held-out images that the model misnamed, evenly spaced, under their true cells. Below each is its "
        "answer, and then the mended one. Those that are right are outlined.",
        np.stack([(grid.pixels[rows] / 255).numpy()] * 2),
        rows=["answer", "mended"],
        columns=["\n".join(cell) for cell in truth],
        notes=[["\n".join(cell) for cell in answers] for answers in versions],
        marked=[(answers == truth).all(axis=1).tolist() for answers in versions],
    )
