"""The forecast, the repair and the simulation of a trained classifier."""

import numpy as np
import torch
from torch import Tensor

from repdiag.core.errors import attempt
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.forecast import forecast
from repdiag.instrument.interventions.simulate import simulate
from repdiag.runs.evaluation import Evaluation, Gallery
from repdiag.runs.forecasts import failing_examples, forecast_evaluation
from repdiag.tasks.grid.data import Grid
from repdiag.tasks.grid.models import OPERATOR_SITE, Classifier

_TRAINED_ROWS = 768
_EXAMPLES = 8


def evaluate(model: Classifier, grid: Grid) -> Evaluation:
    """The operator is fitted on test images of the seen cells, and every scored held-out one is forecast."""
    trained = grid.sample(grid.test & grid.within("seen"), _TRAINED_ROWS)
    rows = np.concatenate([trained, np.flatnonzero(grid.scored & grid.within("heldout"))])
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
    found = forecast_evaluation(result, OPERATOR_SITE, simulated=simulation.accuracy if simulation else None)
    nearest = float((np.array(result.by_row["nearest"].tolist()) == ids[heldout]).all(axis=1).mean())
    sentence = f"Naming the cell whose predicted code is nearest, in place of the heads, gives {nearest:.1%}."
    found += Evaluation({"nearest_exact": nearest}, sentences=[sentence])
    if not len(shown := failing_examples(result, _EXAMPLES)):
        return found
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
    return found + Evaluation({}, exhibits=[gallery])
