"""Carry out a plan: choose each fold's setting on its inner splits, then fit and score."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from repdiag.diagnostics.folds import Plan, Split
from repdiag.diagnostics.learners import Learner, Model
from repdiag.diagnostics.threads import Output, each


class CrossValidation:
    """`refits` says that the jackknife's refits will be wanted, so they can share the inner splits' work."""

    def __init__(self, learner: Learner, plan: Plan, *, refits: bool = False) -> None:
        self.learner, self.plan = learner, plan
        splits = [split for fold in plan.folds for split in fold.inner]
        if refits:
            splits += [split for deletion in plan.deletions for _, split in deletion.refits]
        self._errors = _evaluate(learner, splits)
        self.settings = [
            int(np.argmin(sum(self._errors[_key(split)][:-1] for split in fold.inner))) for fold in plan.folds
        ]

    def each_fit(self, use: Callable[[Model, np.ndarray], Output]) -> list[Output]:
        """`use` of each fitted operator and the groups that it is to score. No operator is kept."""

        def run(number: int) -> list[Output]:
            fold, setting = self.plan.folds[number], self.settings[number]
            return [use(self.learner.fit(fit.train, setting, fold), fit.scored) for fit in fold.fits]

        outputs = each(run, range(len(self.plan.folds)), self.learner.rows.columns)
        return [output for fold in outputs for output in fold]

    def by_group(self) -> np.ndarray:
        """[2, groups]: squared errors and squared distances from the mean; 0 for groups not scored."""
        rows = self.learner.rows
        errors = np.hstack(self.each_fit(self.learner.row_errors))
        group = np.concatenate([rows.group[rows.index(fit.scored)] for fit in self.plan.fits])
        return np.array([np.bincount(group, values, len(self.plan.block)) for values in errors])

    def value(self) -> float:
        """HE alone, which can need no further pass over the rows."""
        error, spread = np.sum(self.each_fit(self.learner.total_error), axis=0)
        return float(error / spread)

    def refit(self, fold: int, split: Split) -> np.ndarray:
        """The squared error and squared distance from the mean of one of the jackknife's refits."""
        return self._errors[_key(split)][[self.settings[fold], -1]]


def _key(split: Split) -> tuple[bytes, bytes]:
    return split.train.tobytes(), split.scored.tobytes()


def _evaluate(learner: Learner, splits: Iterable[Split]) -> dict[tuple[bytes, bytes], np.ndarray]:
    """Every split's errors, with one decomposition for each distinct training set."""
    by_train: dict[bytes, dict[tuple[bytes, bytes], Split]] = defaultdict(dict)
    for split in splits:
        by_train[split.train.tobytes()][_key(split)] = split

    def run(shared: dict[tuple[bytes, bytes], Split]) -> np.ndarray:
        return learner.errors(next(iter(shared.values())).train, [split.scored for split in shared.values()])

    tables = each(run, list(by_train.values()), learner.rows.columns)
    pairs = zip(by_train.values(), tables, strict=True)
    return {key: errors for shared, table in pairs for key, errors in zip(shared, table, strict=True)}
