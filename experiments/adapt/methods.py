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
from repdiag.diagnostics.adaptation.candidates import read_candidates
from repdiag.diagnostics.adaptation.classifier import fit_classifier
from repdiag.diagnostics.adaptation.geometry import Labelled
from repdiag.diagnostics.adaptation.inputs import unit_rows
from repdiag.diagnostics.auc import auc
from repdiag.diagnostics.estimates import average_thresholded_confidence

PENALTIES = {"": 1.0, ", strong penalty": 0.01}  # scikit-learn's C
SUBSAMPLES = 10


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
    candidates, of_row = read_candidates(dict(enumerate(ids.T)), None)
    classifier = fit_classifier(Labelled(unit_rows(labelled.codes), of_row, candidates))
    logits = classifier.logits(classifier.value_scores(unit_rows(new.codes)), candidates).T
    cells = candidates.as_frame(candidates.cells).to_numpy()
    is_answer = (new.answers[:, None] == cells).all(axis=2)
    probabilities = torch.from_numpy(logits).softmax(dim=1).numpy()
    return Output(cells[logits.argmax(axis=1)], (probabilities * is_answer).sum(axis=1))


def rare_group_rivals(labelled: Pass, ids: np.ndarray, new: Pass, rows: np.ndarray) -> dict[str, Output]:
    """The usual remedies for rare groups, fitted on the labelled `rows`. They answer the first factor."""
    classes = ids[rows, 0]
    _, group, counts = np.unique(ids[rows], axis=0, return_inverse=True, return_counts=True)
    outputs = {}

    scaler = StandardScaler().fit(labelled.codes[rows])
    weights = counts.mean() / counts[group]
    for name, inverse_penalty in PENALTIES.items():
        head = LogisticRegression(C=inverse_penalty, max_iter=500)
        head.fit(scaler.transform(labelled.codes[rows]), classes, sample_weight=weights)
        outputs[f"reweighted regression{name}"] = Output(head.predict(scaler.transform(new.codes))[:, None])

    # Deep feature reweighting (Kirichenko and others, arXiv 2204.02937), which averages over subsamples
    scaler = StandardScaler().fit(labelled.last_codes[rows])
    known, unknown = scaler.transform(labelled.last_codes[rows]), scaler.transform(new.last_codes)
    rng = np.random.default_rng(0)
    scores = np.zeros(len(unknown))
    for _ in range(SUBSAMPLES):
        members = [rng.permutation(np.flatnonzero(group == number)) for number in range(len(counts))]
        sample = np.concatenate([own[: counts.min()] for own in members])
        scores += LogisticRegression().fit(known[sample], classes[sample]).decision_function(unknown)
    outputs["last layer on balanced groups"] = Output((scores > 0).astype(int)[:, None])
    return outputs


def score(output: Output, model_answers: np.ndarray, truth: np.ndarray, trained: np.ndarray) -> dict:
    """Accuracy on the factors that the model answers, and the estimate's error and row AUC.

    `gain` is over the model, on all rows. `worst` is the accuracy in the worst combination.
    """
    figures = {}
    answered = slice(model_answers.shape[1])
    fails = (model_answers != truth[:, answered]).any(axis=1)
    if output.answers is not None:
        right = (output.answers[:, answered] == truth[:, answered]).all(axis=1)
        for name, rows in (("new", ~trained), ("trained", trained)):
            if rows.any():
                figures[name] = right[rows].mean()
        figures["gain"] = right.mean() - (1 - fails.mean())
        group = np.unique(truth, axis=0, return_inverse=True)[1].ravel()
        figures["worst"] = (np.bincount(group, right) / np.bincount(group)).min()
    if output.right is not None:
        figures["error"] = output.right.mean() - (1 - fails.mean())
        ranking = output.right if output.ranking is None else output.ranking
        if (area := auc(-ranking, fails)) is not None:
            figures["auc"] = area.value
    return figures
