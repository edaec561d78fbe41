"""Choosing the penalty of a large ridge problem without trying every one on every column.

Every second penalty is tried on a few random projections of the whole, and then the neighbours of each
that may be a local minimum. A projection's squared error is an unbiased estimate of the whole's, so their
spread says which penalties might still be the best. Only those are tried on the whole itself.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from repdiag.diagnostics.he.cross_validation import FoldPlan, TrainTest, Tuning, by_training_set, split_key
from repdiag.diagnostics.threads import each

if TYPE_CHECKING:
    from repdiag.diagnostics.he.wide import Wide

PROJECTIONS = 32
_CLEAR = 3  # standard errors
_AS_THE_MEAN = 2e-3  # penalties whose errors are this near the mean's all fit nothing
_MEAN = -1  # the setting that stands for the training mean


class Trials:
    """A learner's squared errors in each column, for the splits and settings that have been asked for."""

    def __init__(self, learner: "Wide") -> None:
        self.learner = learner
        self.errors: dict[tuple[tuple[bytes, bytes], int], np.ndarray] = {}

    def run(self, wanted: Iterable[tuple[TrainTest, int]]) -> None:
        missing = [(split, s) for split, s in wanted if (split_key(split), s) not in self.errors]
        settings: dict[bytes, set[int]] = {}
        for split, setting in missing:
            settings.setdefault(split.train.tobytes(), set()).add(setting)

        def run(splits: list[TrainTest]) -> None:
            chosen = sorted(settings[splits[0].train.tobytes()])
            table = self.learner.column_errors(splits[0].train, [split.scored for split in splits], chosen)
            for split, errors in zip(splits, table, strict=True):
                self.errors.update(
                    zip([(split_key(split), s) for s in (*chosen, _MEAN)], errors, strict=True)
                )

        each(run, by_training_set(split for split, _ in missing), self.learner.rows.columns)

    def totals(self, splits: list[TrainTest], settings: Sequence[int]) -> np.ndarray:
        """[settings, columns], summed over the splits."""
        return np.sum([[self.errors[key, s] for s in settings] for key in map(split_key, splits)], axis=0)


def search(learner: "Wide", plan: FoldPlan, refits: bool) -> Tuning:
    exact, columns = Trials(learner), learner.rows.whole.shape[1]
    rough = exact
    if columns > 2 * PROJECTIONS:
        signs = np.random.default_rng(learner.seed).choice([-1.0, 1.0], (columns, PROJECTIONS))
        rough = Trials(learner.projected(signs))
    inner = [fold.inner for fold in plan.folds]

    def run(trials: Trials, settings: list[list[int]]) -> None:
        pairs = zip(inner, settings, strict=True)
        trials.run((split, s) for splits, chosen in pairs for split in splits for s in chosen)

    count = len(learner.penalties)
    coarse = list(range(1, count - 1, 2))
    run(rough, [coarse] * len(inner))
    tried = [_refined(coarse, rough.totals(splits, coarse), count) for splits in inner]
    run(rough, tried)
    if rough is not exact:
        tried = [
            _contenders(s, rough.totals(splits, [*s, _MEAN])) for splits, s in zip(inner, tried, strict=True)
        ]
        run(exact, [chosen if len(chosen) > 1 else [] for chosen in tried])
    settings = [
        chosen[exact.totals(splits, chosen).sum(axis=1).argmin() if len(chosen) > 1 else 0]
        for splits, chosen in zip(inner, tried, strict=True)
    ]
    if refits:
        exact.run((split, settings[fold]) for deletion in plan.deletions for fold, split in deletion.refits)
    return Tuning(settings, lambda split, setting: exact.totals([split], [setting, _MEAN]).sum(axis=1))


def _may_be_lower(errors: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each row's sum is below the other's, or not clearly above it given the columns' spread."""
    excess = errors - others
    return excess.mean(axis=1) < _CLEAR * excess.std(axis=1) / np.sqrt(max(1, excess.shape[1] - 1))


def _refined(coarse: list[int], errors: np.ndarray, count: int) -> list[int]:
    """The coarse settings, and those on either side of each that may be a local minimum of `errors`."""
    minima = np.r_[True, _may_be_lower(errors[1:], errors[:-1])]
    minima[:-1] &= _may_be_lower(errors[:-1], errors[1:])
    minima[errors.sum(axis=1).argmin()] = True
    edges = [-1, *coarse, count]
    return sorted(set(coarse).union(*(range(edges[k] + 1, edges[k + 2]) for k in np.flatnonzero(minima))))


def _contenders(settings: list[int], errors: np.ndarray) -> list[int]:
    """The settings that the projections cannot tell from the best. errors: [settings + 1, projections]."""
    errors, of_mean = errors[:-1], errors[-1]
    best = errors.sum(axis=1).argmin()
    possible = _may_be_lower(errors, errors[best])
    idle = np.abs(errors - of_mean).mean(axis=1) < _AS_THE_MEAN * of_mean.mean()
    possible &= ~(idle & idle[best])
    possible[best] = True
    return [settings[k] for k in np.flatnonzero(possible)]
