"""`adapt` and its rivals, each applied to one trained network and scored in the same way."""

from dataclasses import dataclass

import numpy as np
import torch
from families import Family, within
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

import repdiag
from repdiag.diagnostics.adaptation.inputs import unit_rows
from repdiag.diagnostics.baselines import auc, average_thresholded_confidence


@dataclass(frozen=True)
class Pass:
    """A network's pass over n inputs: their codes at the family's two sites, and each head's log softmax."""

    inputs: Tensor
    codes: np.ndarray
    last_codes: np.ndarray
    log_probabilities: list[np.ndarray]

    @property
    def answers(self) -> np.ndarray:
        return np.stack([head.argmax(axis=1) for head in self.log_probabilities], axis=1)

    @property
    def confidence(self) -> np.ndarray:
        return np.exp(sum(head.max(axis=1) for head in self.log_probabilities))


@dataclass(frozen=True)
class Output:
    """What a method says of n rows. Any of it may be missing.

    answers: [n, k]. right: [n] scores whose mean estimates the model's accuracy.
    ranking: [n] higher where the model is likelier right; by default `right`.
    """

    answers: np.ndarray | None = None
    right: np.ndarray | None = None
    ranking: np.ndarray | None = None

    def of(self, rows: np.ndarray) -> "Output":
        return Output(*(None if array is None else array[rows] for array in vars(self).values()))


def run(model: nn.Module, family: Family, inputs: Tensor) -> Pass:
    with torch.no_grad(), repdiag.capture(model, [family.site, family.last_site]) as codes:
        heads = [head.log_softmax(dim=1).numpy() for head in model(inputs)]
    return Pass(inputs, codes[family.site].numpy(), codes[family.last_site].numpy(), heads)


def rivals(model: nn.Module, family: Family, labelled: Pass, ids: np.ndarray, new: Pass) -> dict[str, Output]:
    """The methods that treat each new row alone. `ids` [n, k] are those of the labelled rows."""
    known_right = (labelled.answers == ids).all(axis=1)
    confident = [average_thresholded_confidence(labelled.confidence, known_right, c) for c in new.confidence]
    repaired, nearest = _forecast(model, family, labelled, ids, new)
    return {
        "the model, and its confidence": Output(new.answers, new.confidence),
        "ATC": Output(None, np.array(confident), new.confidence),
        "forecast and repair": repaired,
        "nearest predicted code": nearest,
        "refitted last layer": _refitted(labelled, ids, new),
        "untrained combinations only": _restricted(family, ids, new),
        "step 1 alone": _first_step(labelled, ids, new),
    }


def _forecast(
    model: nn.Module, family: Family, labelled: Pass, ids: np.ndarray, new: Pass
) -> tuple[Output, Output]:
    heldout = np.arange(len(ids) + len(new.inputs)) >= len(ids)
    unread = np.zeros_like(new.answers)  # the new rows' ids would only sort the forecast's table
    inputs = torch.cat([labelled.inputs, new.inputs])
    data = repdiag.Compositions(None, inputs, np.concatenate([ids, unread]), heldout=heldout)
    forecast = repdiag.forecast(model, data, family.site, logits=list)
    repaired = np.stack([head.argmax(dim=1).numpy() for head in forecast.repaired], axis=1)
    nearest = np.array(forecast.by_row["nearest"].tolist())
    agrees = forecast.by_row["agrees"].to_numpy(float)
    return Output(repaired, agrees), Output(nearest, (nearest == new.answers).all(axis=1).astype(float))


def _refitted(labelled: Pass, ids: np.ndarray, new: Pass) -> Output:
    """A new linear head for each factor, on the last hidden layer."""
    head = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
    columns = [head.fit(labelled.last_codes, column).predict(new.last_codes) for column in ids.T]
    return Output(np.stack(columns, axis=1))


def _restricted(family: Family, ids: np.ndarray, new: Pass) -> Output:
    """The model's likeliest untrained combination. Its estimate is the share of answers that name one."""
    untrained = family.cells[~within(family.cells, np.unique(ids, axis=0))]
    scores = sum(head[:, values] for head, values in zip(new.log_probabilities, untrained.T, strict=True))
    return Output(untrained[scores.argmax(axis=1)], within(new.answers, untrained).astype(float))


def _first_step(labelled: Pass, ids: np.ndarray, new: Pass) -> Output:
    decoder = repdiag.adapt(labelled.codes, ids)._decoder
    logits = np.concatenate([logits for _, logits in decoder.logits(unit_rows(new.codes))], axis=1).T
    cells = decoder.candidates.as_frame(decoder.candidates.cells).to_numpy()
    is_answer = (new.answers[:, None] == cells).all(axis=2)
    probabilities = torch.from_numpy(logits).softmax(dim=1).numpy()
    return Output(cells[logits.argmax(axis=1)], (probabilities * is_answer).sum(axis=1))


def score(output: Output, model_answers: np.ndarray, truth: np.ndarray, trained: np.ndarray) -> dict:
    """Accuracy on rows of new and of trained combinations, and the estimate's error and row AUC."""
    figures = {}
    if output.answers is not None:
        right = (output.answers == truth).all(axis=1)
        for name, rows in (("new", ~trained), ("trained", trained)):
            if rows.any():
                figures[name] = right[rows].mean()
    if output.right is not None:
        fails = (model_answers != truth).any(axis=1)
        figures["error"] = output.right.mean() - (1 - fails.mean())
        ranking = output.right if output.ranking is None else output.ranking
        if (area := auc(-ranking, fails)) is not None:
            figures["auc"] = area.value
    return figures
