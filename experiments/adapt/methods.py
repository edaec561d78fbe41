"""`adapt` and its rivals, each applied to one trained network and scored in the same way."""

from dataclasses import dataclass

import numpy as np
import torch
from families import Family, within
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

import repdiag
from repdiag.diagnostics.adaptation.inputs import unit_rows
from repdiag.diagnostics.auc import auc
from repdiag.diagnostics.estimates import average_thresholded_confidence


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
    repaired, nearest = _nearest_code(model, family, labelled, ids, new)
    return {
        "the model, and its confidence": Output(new.answers, new.confidence),
        "ATC": Output(None, np.array(confident), new.confidence),
        "forecast and repair": repaired,
        "nearest predicted code": nearest,
        "refitted last layer": _refitted(labelled, ids, new),
        "untrained combinations only": _restricted(family, ids, new),
        "step 1 alone": _first_step(labelled, ids, new),
    }


def _nearest_code(
    model: nn.Module, family: Family, labelled: Pass, ids: np.ndarray, new: Pass
) -> tuple[Output, Output]:
    """Take a row for the combination whose predicted code is nearest: patch that code in, or just name it."""
    sizes = family.ids.max(axis=0) + 1
    cells = np.indices(sizes).reshape(len(sizes), -1).T

    def one_hots(rows: np.ndarray) -> list[np.ndarray]:
        return [np.eye(size)[column] for size, column in zip(sizes, rows.T, strict=True)]

    predicted = repdiag.fit_operator(one_hots(ids), labelled.codes, groups=ids)(one_hots(cells))
    nearest = pairwise_distances_argmin(new.codes.astype(float), predicted)
    with repdiag.patch(model, family.site, lambda code: torch.tensor(predicted[nearest]).to(code)):
        repaired = run(model, family, new.inputs).answers
    outputs = [
        Output(answers, (answers == new.answers).all(axis=1).astype(float))
        for answers in (repaired, cells[nearest])
    ]
    return outputs[0], outputs[1]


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
