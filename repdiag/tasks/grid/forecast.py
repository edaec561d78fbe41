"""The estimate of a trained classifier's held-out accuracy, and its mended answers."""

import numpy as np
import pandas as pd
from torch import Tensor

from repdiag.core.codes import Codes
from repdiag.core.errors import attempt
from repdiag.diagnostics.forecast import Forecast
from repdiag.diagnostics.heldout import adapted_answers, forecast_by_adapt, scored_by_ids
from repdiag.instrument.capture import capture
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.simulate import simulate
from repdiag.runs.answers import row_answers
from repdiag.runs.evaluation import Answers, Evaluation, Exhibit, Gallery
from repdiag.runs.forecasts import failing_examples, forecast_evaluation
from repdiag.tasks.grid.accuracy import logits
from repdiag.tasks.grid.data import Grid
from repdiag.tasks.grid.models import OPERATOR_SITE, SITES, Classifier

_TRAINED_ROWS = 768
_EXAMPLES = 8


def observe(model: Classifier, grid: Grid, rows: np.ndarray, *, with_answers: bool = True) -> Codes:
    """The codes of the images with these indices, and if wanted the values that the model names."""
    with capture(model, SITES) as wholes:
        heads = logits(model, grid, rows)
    columns = grid.columns(rows)
    codes = Codes(
        [(column[:, None] == np.unique(column)).astype(np.float32) for column in columns.values()],
        dict(wholes),
        np.stack(list(columns.values()), axis=1),
        labels=columns,
        heldout=grid.within("heldout")[rows],
        part_names=grid.table.names,
    )
    if not with_answers:
        return codes
    confidence = np.prod([head.double().softmax(dim=1).amax(dim=1).numpy() for head in heads], axis=0)
    return codes.with_answers(_named(grid, heads), confidence)


def _named(grid: Grid, heads: list[Tensor]) -> pd.DataFrame:
    factors = zip(grid.table.names, grid.table.levels, heads, strict=True)
    return pd.DataFrame(
        {name: np.array(values)[head.argmax(dim=1).cpu().numpy()] for name, values, head in factors}
    )


def evaluate(model: Classifier, grid: Grid) -> Evaluation:
    """Everything is fitted on test images of the seen cells, and applied to every scored held-out one."""
    trained = grid.tests(_TRAINED_ROWS, "seen")
    heldout = np.flatnonzero(grid.scored & grid.within("heldout"))
    codes = observe(model, grid, np.concatenate([trained, heldout]))
    forecast = scored_by_ids(forecast_by_adapt(codes, OPERATOR_SITE))

    def exact(heads: list[Tensor], wanted: np.ndarray) -> np.ndarray:
        return (_named(grid, heads).to_numpy() == wanted).all(axis=1)

    seen = Compositions(None, grid.images(trained), codes.groups[~codes.heldout])
    cells = np.unique(codes.groups[codes.heldout], axis=0)
    simulation, _ = attempt(lambda: simulate(model, seen, OPERATOR_SITE, cells, exact))
    evaluation = forecast_evaluation(forecast, simulated=simulation.accuracy if simulation else None)
    return evaluation + Evaluation(
        exhibits=_failures(grid, heldout, forecast), answers=recorded_answers(model, grid, forecast)
    )


def recorded_answers(model: Classifier, grid: Grid, forecast: Forecast | None = None) -> Answers:
    """The answers for the rows whose codes the run records. Those of seen cells need no mending."""
    codes = observe(model, grid, grid.recorded)
    answers, adapted = pd.DataFrame(codes.answers, columns=list(codes.answer_names)), None
    if forecast is not None and forecast.adaptation is not None and forecast.accuracy is not None:
        adapted, new = answers.copy(), ~grid.within("seen")[grid.recorded]
        features = codes.whole[OPERATOR_SITE][new]
        adapted[new] = forecast.adaptation.predict(features, answers[new], all_new=True)
    return row_answers(len(codes), answers=answers, truth=codes.labels, adapted=adapted)


def _failures(grid: Grid, heldout: np.ndarray, forecast: Forecast) -> list[Exhibit]:
    """heldout: the indices of the forecast's images."""
    shown = failing_examples(forecast, _EXAMPLES)
    if forecast.accuracy is None or not len(shown):
        return []
    codes = forecast.codes
    assert codes.answers is not None
    truth = codes.groups[codes.heldout][shown]
    answers = codes.answers[codes.heldout][shown], adapted_answers(forecast).to_numpy()[shown]
    gallery = Gallery(
        "Failures and their repairs",
        "Held-out images that the model misnamed, evenly spaced, under their true cells. Below each is its "
        "answer, and then the mended one. Those that are right are outlined.",
        np.stack([(grid.pixels[heldout[shown]] / 255).numpy()] * 2),
        rows=["answer", "mended"],
        columns=["\n".join(cell) for cell in truth],
        notes=[["\n".join(cell) for cell in row] for row in answers],
        marked=[(row == truth).all(axis=1).tolist() for row in answers],
    )
    return [gallery]
