"""What the explorer says of each row, and the ways to narrow the view to some of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repdiag.report.explorer.inputs import shortened
from repdiag.report.explorer.scene import Scene

_MOST_LARGE_POINTS = 2000
_LONGEST_OPTION = 90
_IMAGE_STYLE = "height:84px;max-width:252px;object-fit:contain;image-rendering:pixelated"
# A line of a row's description, in which @name stands for its entry in a column, under that column's name
_DESCRIPTION = {
    "image": f'<img src="@image" alt="" style="{_IMAGE_STYLE}">',
    "text": "<i>@text</i>",
    "combination": "<b>@combination</b>",
    "status": "row @row, @status",
    "truth": "true answer: @truth",
    "answer": "model's answer: @answer",
    "adapted": "adapted answer: @adapted",
    "broken": "rule broken: @broken",
}


@dataclass(frozen=True)
class Combinations:
    """The distinct combinations, those that the model gets wrong most often first."""

    names: list[str]
    of_row: np.ndarray  # each row's place in `names`


def columns(scene: Scene) -> dict[str, Any]:
    """The columns of the points' table that no control changes."""
    answers = scene.answers
    size = 7 if len(scene.rows) <= _MOST_LARGE_POINTS else 4
    optional = {
        "text": scene.texts,
        "image": scene.images,
        "truth": _judged(answers.true, []),
        "answer": _judged(answers.model, answers.correct),
        "adapted": _judged(answers.adapted, answers.adapted_correct),
        "broken": [rule or "none found" for rule in answers.broken],
    }
    return {name: values for name, values in optional.items() if values} | {
        "row": scene.rows.astype(np.int32),
        "combination": scene.combinations,
        "status": np.where(scene.heldout, "held out", "not held out").tolist(),
        "marker": np.where(scene.heldout, "diamond", "circle").tolist(),
        "size": np.where(scene.heldout, 2 * size, size).astype(np.uint8),
        "outline": np.where(scene.heldout, 1, 0.25).astype(np.float32),
    }


def description(names: Sequence[str]) -> str:
    """The HTML that describes a row, from the columns with these names."""
    return "".join(f"<div>{line}</div>" for name, line in _DESCRIPTION.items() if name in names)


def flagged(scene: Scene, correct: Sequence[bool | None], wanted: bool) -> np.ndarray:
    """A mask of the rows that are known to be right, or known to be wrong."""
    if not correct:
        return np.zeros(len(scene.rows), bool)
    return np.array([right is wanted for right in correct])


def subsets(scene: Scene) -> dict[str, np.ndarray]:
    """The choices under Show, each with a mask of its rows."""
    answers = scene.answers
    right, wrong = (flagged(scene, answers.correct, wanted) for wanted in (True, False))
    adapted_right, adapted_wrong = (
        flagged(scene, answers.adapted_correct, wanted) for wanted in (True, False)
    )
    masks = {"all rows": np.ones(len(scene.rows), bool)}
    if answers.correct:
        masks |= {"the model's failures": wrong, "the model's successes": right}
    if answers.adapted_correct:
        masks["failures after adapting"] = adapted_wrong
    if answers.correct and answers.adapted_correct:
        masks |= {"mended by adapting": wrong & adapted_right, "spoiled by adapting": right & adapted_wrong}
    if scene.heldout.any():
        masks |= {"held out": scene.heldout, "not held out": ~scene.heldout}
    return masks


def combinations(scene: Scene) -> Combinations:
    distinct, first_rows, of_row = np.unique(scene.groups, axis=0, return_index=True, return_inverse=True)
    of_row = of_row.ravel()
    wrong = np.bincount(of_row, flagged(scene, scene.answers.correct, False)).astype(int)
    scored = wrong + np.bincount(of_row, flagged(scene, scene.answers.correct, True)).astype(int)
    order = np.argsort(-wrong / np.maximum(scored, 1), kind="stable")

    names = []
    for k in order:
        name = shortened(", ".join(map(str, distinct[k])), _LONGEST_OPTION)
        if scene.heldout[first_rows[k]]:
            name += " (held out)"
        names.append(f"{name}: {wrong[k]} of {scored[k]} wrong" if scored[k] else name)
    return Combinations(names, np.argsort(order)[of_row].astype(np.int32))


def _judged(answers: Sequence[str | None], correct: Sequence[bool | None]) -> list[str]:
    """Each row's answer, followed by whether it is right. Either list may be empty."""
    texts = []
    for row in range(max(len(answers), len(correct))):
        answer = answers[row] if answers else None
        text = "not recorded" if answer is None else shortened(answer) or "(empty)"
        if correct and correct[row] is not None:
            text += " (right)" if correct[row] else " (wrong)"
        texts.append(text)
    return texts
