"""The adaptation, the forecast, the repair and the simulation of a trained classifier."""

import dataclasses

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repdiag.core.errors import attempt
from repdiag.diagnostics.adaptation.heldout import RowsForAdapt
from repdiag.diagnostics.adaptation.result import Adaptation
from repdiag.instrument.capture import capture
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.forecast import forecast
from repdiag.instrument.interventions.simulate import simulate
from repdiag.runs.adaptations import adaptation_evaluation
from repdiag.runs.answers import row_answers
from repdiag.runs.evaluation import Answers, Evaluation, Gallery
from repdiag.runs.forecasts import failing_examples, forecast_evaluation
from repdiag.tasks.grid.accuracy import logits
from repdiag.tasks.grid.data import Grid
from repdiag.tasks.grid.models import OPERATOR_SITE, Classifier

_TRAINED_ROWS = 768
_EXAMPLES = 8


def evaluate(model: Classifier, grid: Grid) -> Evaluation:
    """Everything is fitted on test images of the seen cells, and applied to every scored held-out one."""
    trained = grid.sample(grid.test & grid.within("seen"), _TRAINED_ROWS)
    rows = np.concatenate([trained, np.flatnonzero(grid.scored & grid.within("heldout"))])

    codes, answers = _read(model, grid, rows)
    heldout = np.arange(len(rows)) >= len(trained)
    marked = RowsForAdapt(codes, pd.DataFrame(grid.columns(rows)), heldout, answers, seed=0)
    adapted = adaptation_evaluation(marked, OPERATOR_SITE)
    adapted = dataclasses.replace(adapted, answers=recorded_answers(model, grid, marked.outcome[0]))
    return adapted + _forecast(model, grid, trained, rows)


def recorded_answers(model: Classifier, grid: Grid, adaptation: Adaptation | None = None) -> Answers:
    """The answers for the rows whose codes the run records."""
    codes, answers = _read(model, grid, grid.recorded)
    adapted = None if adaptation is None else adaptation.predict(codes, answers)
    return row_answers(len(codes), answers=answers, truth=grid.columns(grid.recorded), adapted=adapted)


def _read(model: Classifier, grid: Grid, rows: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
    """The codes of the images with these indices, and the values that the model names."""
    with capture(model, OPERATOR_SITE) as codes:
        heads = logits(model, grid, rows, next(model.parameters()).device)
    factors = zip(grid.table.names, grid.table.levels, heads, strict=True)
    answers = {name: np.array(values)[head.argmax(dim=1).numpy()] for name, values, head in factors}
    return codes[OPERATOR_SITE].numpy(), pd.DataFrame(answers)


def _forecast(model: Classifier, grid: Grid, trained: np.ndarray, rows: np.ndarray) -> Evaluation:
    """rows: indices of images. The first of them are `trained`, and the others are held out."""
    ids, heldout = np.stack(list(grid.columns(rows).values()), axis=1), np.arange(len(rows)) >= len(trained)

    def named(heads: list[Tensor]) -> np.ndarray:
        pairs = zip(grid.table.levels, heads, strict=True)
        return np.stack(
            [np.array(values)[head.argmax(dim=1).cpu().numpy()] for values, head in pairs], axis=1
        )

    def exact(heads: list[Tensor], wanted: np.ndarray = ids) -> np.ndarray:
        return (named(heads) == wanted).all(axis=1)

    data = Compositions(None, grid.images(rows), ids, heldout=heldout)
    result, notes = attempt(lambda: forecast(model, data, OPERATOR_SITE, correct=exact, logits=list))
    if result is None:
        return Evaluation({}, sentences=[f"There is no forecast. {notes[0]}"])
    seen = Compositions(None, data.whole[: len(trained)], ids[~heldout])
    cells = np.unique(ids[heldout], axis=0)
    simulation, _ = attempt(lambda: simulate(model, seen, OPERATOR_SITE, cells, exact))
    evaluation = forecast_evaluation(
        result, OPERATOR_SITE, simulated=simulation.accuracy if simulation else None
    )
    nearest = float((np.array(result.by_row["nearest"].tolist()) == ids[heldout]).all(axis=1).mean())
    sentence = f"Naming the cell whose predicted code is nearest, in place of the heads, gives {nearest:.1%}."
    evaluation += Evaluation({"nearest_exact": nearest}, sentences=[sentence])
    if not len(shown := failing_examples(result, _EXAMPLES)):
        return evaluation
    images = data.whole[len(trained) + shown]
    answers = (
        named(model(images.to(model.heads[0].get_parameter("bias").device))),
        named(result.repaired)[shown],
    )
    gallery = Gallery(
        "Failures and their repairs",
        "Held-out images that the model misnamed, evenly spaced, under their true cells. Below each is its "
        "answer, and its answer with the operator's code for the nearest cell. Repairs that are right are "
        "outlined.",
        torch.stack([images.permute(0, 2, 3, 1)] * 2).numpy(),
        rows=["answer", "repaired"],
        columns=["\n".join(cell) for cell in ids[heldout][shown]],
        notes=[["\n".join(cell) for cell in row] for row in answers],
        marked=[(row == ids[heldout][shown]).all(axis=1).tolist() for row in answers],
    )
    return evaluation + Evaluation({}, exhibits=[gallery])
