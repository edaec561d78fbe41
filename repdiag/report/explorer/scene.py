"""What the explorer shows, as plain data: some rows, and where they lie at each site and step."""

from dataclasses import dataclass

import numpy as np

from repdiag.runs.evaluation import Answers


@dataclass(frozen=True)
class View:
    """One site at one step."""

    points: np.ndarray  # [n, 2]
    variance: np.ndarray  # the share of it along each axis
    errors: np.ndarray  # the operator's row errors, with NaN for a row that is not scored
    caption: str


@dataclass(frozen=True)
class Scene:
    """Every array and list has an entry for each row that is shown, in the order of drawing."""

    title: str
    notes: tuple[str, ...]
    rows: np.ndarray  # their numbers among the codes
    heldout: np.ndarray
    groups: np.ndarray  # [n, k] ids
    combinations: list[str]  # the same in words
    labels: dict[str, np.ndarray]
    answers: Answers
    texts: list[str]  # empty if there are none
    images: list[str]  # as data URLs; likewise
    steps: dict[int, str]  # what to call each
    views: dict[str, dict[int, View]]  # by site and step
    first_site: str


def choose_rows(heldout: np.ndarray, most: int) -> np.ndarray:
    """At most `most` rows. Held-out ones may take half, or their share if that is more.

    The order is random, so that no class is always drawn over another, but held-out rows are on top.
    """
    order = np.random.default_rng(0).permutation(len(heldout))
    kept, held = order[~heldout[order]], order[heldout[order]]
    most_held = max(most // 2, int(most * heldout.mean()), most - len(kept))
    held = held[:most_held]
    return np.concatenate([kept[: most - len(held)], held])


def answers_of(answers: Answers, rows: np.ndarray) -> Answers:
    """The answers of these rows alone."""
    chosen = {}
    for name, entries in vars(answers).items():
        chosen[name] = [entries[row] for row in rows] if entries else []
    return Answers(**chosen)
