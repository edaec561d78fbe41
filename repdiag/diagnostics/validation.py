"""Carry out a plan: choose each fold's setting on its inner splits, then fit and score."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from repdiag.diagnostics.folds import Plan, Split
from repdiag.diagnostics.learners import Learner, Model


class CrossValidation:
    """`refits` says that the jackknife's refits will be wanted, so they can share the inner splits' work."""

    def __init__(self, learner: Learner, plan: Plan, *, refits: bool = False) -> None:
        self.learner, self.plan = learner, plan
        splits = [split for fold in plan.folds if fold.fits or refits for split in fold.inner]
        if refits:
            splits += [split for deletion in plan.deletions for _, split in deletion.refits]
        self._errors = _evaluate(learner, splits)
        self.settings = [
            int(np.argmin(sum(self._errors[_key(split)][:-1] for split in fold.inner)))
            if fold.fits or refits
            else 0
            for fold in plan.folds
        ]

    def models(self) -> Iterator[tuple[Model, np.ndarray]]:
        """Each fitted operator, with the groups that it is to score."""
        for fold, setting in zip(self.plan.folds, self.settings, strict=True):
            for fit in fold.fits:
                yield self.learner.fit(fit.train, setting, fold), fit.scored

    def by_group(self) -> np.ndarray:
        """[2, groups]: squared errors and squared distances from the mean; 0 for groups not scored."""
        rows, sums = self.learner.rows, np.zeros((2, len(self.plan.block)))
        for model, scored in self.models():
            group = rows.group[rows.index(scored)]
            for total, values in zip(sums, self.learner.row_errors(model, scored), strict=True):
                total += np.bincount(group, values, len(total))
        return sums

    def value(self) -> float:
        """HE alone, which can need no further pass over the rows."""
        error, spread = np.sum([self.learner.total_error(*pair) for pair in self.models()], axis=0)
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
    errors = {}
    for shared in by_train.values():
        train = next(iter(shared.values())).train
        errors.update(zip(shared, learner.errors(train, [s.scored for s in shared.values()]), strict=True))
    return errors
