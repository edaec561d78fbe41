"""What the explorer shows, as plain data: some rows, and where they lie at each site and step."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

HELD_OUT, UNUSED = "held out", "neither trained on nor held out"


@dataclass(frozen=True)
class View:
    """One site at one step."""

    points: np.ndarray  # [n, 2]
    variance: np.ndarray  # the share of it along each axis
    errors: np.ndarray  # the operator's row errors, with NaN for a row that is not scored
    caption: str


@dataclass(frozen=True)
class Scene:
    """Every table and array has an entry for each row that is shown, in the order of drawing."""

    title: str
    notes: tuple[str, ...]
    # Its number among the codes as `row`, its `status`, its `ids`, those in words as its `combination`, and
    # if there is one its `text` or its `image`, as a data URL
    rows: pd.DataFrame
    answers: pd.DataFrame  # the columns that `Explorer.to_frame` has for them
    labels: dict[str, np.ndarray]
    steps: dict[int, str]  # what to call each
    views: dict[str, dict[int, View]]  # by site and step
    first_site: str

    def marked(self, column: str, mark: bool) -> np.ndarray:
        """A mask of the rows that `correct` or `adapted_correct` knows to be right, or to be wrong."""
        if column not in self.answers:
            return np.zeros(len(self.rows), bool)
        return (self.answers[column] == mark).to_numpy(bool, na_value=False)


def choose_rows(heldout: np.ndarray, most: int) -> np.ndarray:
    """At most `most` rows. Held-out ones may take half, or their share if that is more.

    The order is random, so that no class is always drawn over another, but held-out rows are on top.
    """
    order = np.random.default_rng(0).permutation(len(heldout))
    kept, held = order[~heldout[order]], order[heldout[order]]
    most_held = max(most // 2, int(most * heldout.mean()), most - len(kept))
    held = held[:most_held]
    return np.concatenate([kept[: most - len(held)], held])
