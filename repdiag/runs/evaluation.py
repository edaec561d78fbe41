"""What a task leaves behind for `analyze`: its evaluation, and which measurements are the headline ones.

Exhibits are plain data, which the report draws without knowing the task. Findings are named facts, which it
puts into words. Stored runs hold the exhibits' class names and the findings' names.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from repdiag.core.settings import Settings

# The part of the report where an exhibit goes
Place = Literal["outcomes", "he", "baselines", "spectra"]
# For each method, the columns of its estimate of held-out accuracy, and of the accuracy after mending
ESTIMATE_COLUMNS = {
    "operator": ("forecast", "repaired_exact"),
    "adapt": ("adapted_estimate", "adapted_exact"),
    "rules": ("adapted_estimate", "adapted_exact"),
}
# The accuracies that any run may have, and their estimates
HIGHER_IS_BETTER = (
    *("exact", "seen_exact", "heldout_exact", "repaired_exact", "adapted_exact", "adapted_parts_exact"),
    *("forecast", "adapted_estimate", "simulated", "confidence", "atc", "untrained_answers"),
    "heldout_agreement",
)


@dataclass(frozen=True)
class Gallery:
    """A grid of images: floats in [0, 1], shaped [rows, columns, h, w] or [rows, columns, h, w, 3]."""

    title: str
    caption: str
    images: np.ndarray
    rows: list[str]
    columns: list[str] = field(default_factory=list)
    notes: list[list[str]] = field(default_factory=list)  # a short text under each image
    marked: list[list[bool]] = field(default_factory=list)  # cells to outline, such as the held-out ones


def percent(share: float) -> str:
    """A share in whole percent, where 100 says that nothing failed."""
    return f"{100 if share == 1 else min(100 * share, 99):.0f}"


@dataclass(frozen=True)
class Heatmap:
    """A [rows, columns] table of shares in [0, 1]. NaN cells stay empty."""

    title: str
    caption: str
    values: np.ndarray
    rows: list[str]
    columns: list[str]
    row_title: str
    column_title: str
    value_title: str
    notes: list[list[str]] = field(default_factory=list)  # each cell's text; by default its percentage
    marked: list[list[bool]] = field(default_factory=list)


@dataclass(frozen=True)
class Curves:
    """Named lines, each a list of (x, y) points."""

    title: str
    caption: str
    lines: dict[str, list[tuple[float, float]]]
    x_title: str
    y_title: str
    place: Place = "outcomes"


@dataclass(frozen=True)
class Table:
    """Rows with the same keys, whose values are text or numbers."""

    title: str
    caption: str
    rows: list[dict[str, Any]]
    place: Place = "outcomes"


Exhibit = Gallery | Heatmap | Curves | Table


class Measure(Settings):
    """One way to measure HE."""

    composition: str
    site: str
    operator: str = "linear"
    holdout: str = "combinations"


class Plan(Settings):
    """What `analyze` measures beyond every diagnostic at every site, and what the outcomes mean."""

    he: Measure
    """The headline: the site whose diagnostics are the run's `he`, `he_transfer` and so on."""
    also: dict[str, Measure] = {}
    """Further diagnostics by name, such as he_untouched."""
    operators: tuple[str, ...] = ()
    """Further operators to fit at every site of the trained network."""
    primary: tuple[str, ...] = ()
    """The outcomes that measure generalization, the main one first."""
    higher_is_better: dict[str, bool] = {}
    """For each outcome whose direction was declared."""
    seed: int = 0
    """Fixes the folds and the controls of every measurement."""
    no_composition: str = ""
    """Why the recorded parts are not what the inputs are composed of, if so. Then no code is measured."""

    def at(self, composition: str, site: str) -> Measure:
        """The headline's composition is measured the headline's way at every site, so that sites compare."""
        own = composition == self.he.composition
        return (
            self.he.model_copy(update={"site": site}) if own else Measure(composition=composition, site=site)
        )

    def measures(self) -> dict[str, Any]:
        """The part that figures depend on, but for the seed. Saved runs are recognised by a hash of it."""
        return self.model_dump(include={"he", "also", "operators"})


class Combination(Settings):
    """How the trained model does on one combination of the headline composition."""

    ids: tuple[int | float | bool | str, ...]
    """Its row of `Codes.groups`."""
    status: Literal["seen", "unused", "heldout"]
    """Trained on; left out of training to thin it; or reserved for testing."""
    exact: float


@dataclass(frozen=True)
class Answers:
    """What a model answered for each row of the headline composition's codes, and whether it was right.

    Each list has an entry for every row, which is None where that row has none, or else is empty.
    `runs.answers.row_answers` makes one from arrays and tables.
    """

    true: list[str | None] = field(default_factory=list)
    model: list[str | None] = field(default_factory=list)
    correct: list[bool | None] = field(default_factory=list)
    adapted: list[str | None] = field(default_factory=list)
    adapted_correct: list[bool | None] = field(default_factory=list)
    broken: list[str | None] = field(default_factory=list)  # the rule that a generated answer broke


@dataclass(frozen=True)
class Finding:
    """Something to tell the reader of a run. report/run/findings has the words for each name."""

    name: str
    facts: dict[str, Any]  # JSON values


@dataclass(frozen=True)
class Evaluation:
    """Everything about a trained model that takes the model to find out."""

    outcomes: dict[str, float] = field(default_factory=dict)  # a built-in task's include heldout_exact
    diagnostics: dict[str, float] = field(default_factory=dict)  # joins those that analyze computes
    findings: list[Finding] = field(default_factory=list)
    combinations: list[Combination] = field(default_factory=list)
    exhibits: list[Exhibit] = field(default_factory=list)
    # Sets of [n, h, w] or [n, c, h, w] images for the spectra. The first gives texture_share.
    images: dict[str, np.ndarray] = field(default_factory=dict)
    real_images: str | None = None  # the set that the others are compared with
    # Lists of text, such as a vocabulary, without which the task could not use its networks again
    names: dict[str, list[str]] = field(default_factory=dict)
    answers: Answers | None = None  # for the explorer

    def __add__(self, other: "Evaluation") -> "Evaluation":
        """Both together, this one first."""
        return Evaluation(
            outcomes=self.outcomes | other.outcomes,
            diagnostics=self.diagnostics | other.diagnostics,
            findings=self.findings + other.findings,
            combinations=self.combinations + other.combinations,
            exhibits=self.exhibits + other.exhibits,
            images=self.images | other.images,
            real_images=self.real_images or other.real_images,
            names=self.names | other.names,
            answers=self.answers or other.answers,
        )

    def facts(self, name: str) -> dict[str, Any] | None:
        """Those of the first finding with this name, if there is one."""
        return next((item.facts for item in self.findings if item.name == name), None)


def finding(name: str, /, **facts: Any) -> Evaluation:
    """An evaluation that holds one finding, to add to another."""
    return Evaluation(findings=[Finding(name, facts)])
