"""A learner is an operator together with its data and a plan of cross-validation.

It works in two rounds. `tune` tries every *setting*, such as a penalty, on each fold's inner splits, and
picks the best. `predictions` then fits with that setting, and predicts the rows that each fit has not seen.
"""

import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from repdiag.core.progress import working
from repdiag.diagnostics.he.cross_validation import Fold, FoldPlan, TrainTest, by_training_set
from repdiag.diagnostics.rows import Rows, batches
from repdiag.diagnostics.threads import Output, each

PENALTIES = np.logspace(-8, 3, 12)  # times the number of fitting rows

Array = Any  # NumPy's or torch's. A saved operator predicts with either.
Arrays = dict[str, Array]
Predicted = tuple[np.ndarray, np.ndarray, np.ndarray]  # row numbers, the operator's wholes and the mean


class Fit(NamedTuple):
    """An operator that has been fitted to some rows.

    Attributes:
        y_mean: [d] the mean of their wholes.
        predict: From row numbers to predicted wholes.
        arrays: Works out what a saved operator holds.
    """

    y_mean: np.ndarray
    predict: Callable[[np.ndarray], np.ndarray]
    arrays: Callable[[], Arrays]


class Tuning(NamedTuple):
    """What the inner splits chose.

    Attributes:
        settings: For each fold, the position of its setting.
        errors: From a split and its fold's setting to the squared errors of the operator and of the mean.
    """

    settings: list[int]
    errors: Callable[[TrainTest, int], np.ndarray]


class Learner:
    """The base of all learners. Each defines `errors` and `fit`. A set of groups is a mask over them."""

    def __init__(self, rows: Rows, plan: FoldPlan, seed: int) -> None:
        self.rows, self.plan, self.seed = rows, plan, seed
        self.penalties = PENALTIES * len(rows.index(plan.fitting))

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        """[validation sets, settings + 1] squared errors. The last column is the training mean's."""
        raise NotImplementedError

    def fit(self, split: TrainTest, setting: int, fold: Fold) -> Fit:
        """The operator for `split`, which is one of the fold's fits."""
        raise NotImplementedError

    def without(self, part: int) -> "Learner":
        """The learner of the same operator on the other parts."""
        return type(self)(self.rows.without(part), self.plan, self.seed)

    def tune(self, refits: bool = False) -> Tuning:
        """Choose each fold's setting. With `refits`, the jackknife's splits are scored along the way."""
        splits = self.plan.inner + [split for _, split in self.plan.refits if refits]
        errors = {}

        def score(sharing: list[TrainTest]) -> None:
            table = self.errors(sharing[0].train, [split.scored for split in sharing])
            for split, row in zip(sharing, table, strict=True):
                errors[split.key] = row

        each(score, by_training_set(splits), self.rows.columns)
        settings = []
        for fold in self.plan.folds:
            totals = sum(errors[split.key][:-1] for split in fold.inner)
            settings.append(int(np.argmin(totals)))
        return Tuning(settings, lambda split, setting: errors[split.key][[setting, -1]])

    def each_fold(self, function: Callable[[Fold, int], Output], tuning: Tuning) -> list[Output]:
        """`function` of each fold and its setting."""
        tuned = list(zip(self.plan.folds, tuning.settings, strict=True))
        return each(lambda pair: function(*pair), tuned, self.rows.columns)

    def predictions(self, fold: Fold, setting: int) -> Iterator[Predicted]:
        """The predictions for the rows that the fold scores."""
        for split in fold.fits:
            fit = self.fit(split, setting, fold)
            for index in batches(self.rows.index(split.scored), self.rows.columns):
                yield index, fit.predict(index), fit.y_mean
            del fit  # it can be large

    def totals(self, fold: Fold, setting: int) -> np.ndarray:
        """The squared errors of the operator and of the mean, over the rows that the fold scores."""
        totals = np.zeros(2)
        for index, predicted, mean in self.predictions(fold, setting):
            totals += squared_errors(self.rows.whole[index], predicted, mean)
        return totals

    def he(self, name: str) -> float:
        """HE alone, with none of its breakdowns. `name` is what the progress line calls it."""
        with working(name):
            error, spread = np.sum(self.each_fold(self.totals, self.tune()), axis=0)
        return float(error / spread)


def squared_errors(whole: np.ndarray, *predictions: np.ndarray) -> list[float]:
    """How far each prediction is from the wholes."""
    misses = (whole - prediction for prediction in predictions)
    return [np.vdot(miss, miss) for miss in misses]


def library_of(array: Array) -> ModuleType:
    """NumPy or torch."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]
