"""Choosing the penalty of a large ridge problem without trying every one on every column.

Every second penalty is tried on a few random projections of the whole, and then the neighbours of each
that may be a local minimum. A projection's squared error is an unbiased estimate of the whole's, so their
spread says which penalties might still be the best. Only those are tried on the whole itself.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from repdiag.diagnostics.he.cross_validation import FoldPlan, TrainTest, by_training_set
from repdiag.diagnostics.he.learner import Tuning
from repdiag.diagnostics.rows import Rows
from repdiag.diagnostics.threads import each

PROJECTIONS = 32
_CLEAR = 3  # standard errors
_AS_THE_MEAN = 2e-3  # penalties whose errors are this near the mean's all fit nothing
_MEAN = -1  # the setting that stands for the training mean


class Searchable(Protocol):
    """What the search needs of a solver."""

    rows: Rows
    penalties: np.ndarray
    seed: int

    def projected(self, directions: np.ndarray) -> "Searchable":
        """The same solver for the whole times `directions`."""

    def column_errors(
        self, train: np.ndarray, validation: list[np.ndarray], settings: Sequence[int]
    ) -> np.ndarray:
        """[validation sets, settings + 1, columns] squared errors. The last setting is the training mean."""


class Trials:
    """A solver's squared errors in each column, for the splits and settings that have been tried."""

    def __init__(self, solver: Searchable) -> None:
        self.solver = solver
        self.errors: dict[tuple[tuple[bytes, bytes], int], np.ndarray] = {}

    def run(self, wanted: Iterable[tuple[TrainTest, int]]) -> None:
        """Try each (split, setting) that is new, setting up each training set once."""
        missing = []
        settings_by_train: dict[bytes, set[int]] = defaultdict(set)
        for split, setting in wanted:
            if (split.key, setting) not in self.errors:
                missing.append(split)
                settings_by_train[split.train.tobytes()].add(setting)

        def score(sharing: list[TrainTest]) -> None:
            train = sharing[0].train
            settings = sorted(settings_by_train[train.tobytes()])
            tables = self.solver.column_errors(train, [split.scored for split in sharing], settings)
            for split, table in zip(sharing, tables, strict=True):
                for setting, errors in zip([*settings, _MEAN], table, strict=True):
                    self.errors[split.key, setting] = errors

        each(score, by_training_set(missing), self.solver.rows.columns)

    def run_inner(self, plan: FoldPlan, settings_by_fold: list[list[int]]) -> None:
        """Try each fold's settings on its inner splits."""
        wanted = []
        for fold, settings in zip(plan.folds, settings_by_fold, strict=True):
            wanted += [(split, setting) for split in fold.inner for setting in settings]
        self.run(wanted)

    def totals(self, splits: list[TrainTest], settings: Sequence[int]) -> np.ndarray:
        """[settings, columns], summed over the splits."""
        return np.sum([[self.errors[split.key, setting] for setting in settings] for split in splits], axis=0)


def search(solver: Searchable, plan: FoldPlan, refits: bool) -> Tuning:
    """What `Learner.tune` gives, for a fraction of the work."""
    exact = rough = Trials(solver)
    columns = solver.rows.whole.shape[1]
    if columns > 2 * PROJECTIONS:
        signs = np.random.default_rng(solver.seed).choice([-1.0, 1.0], (columns, PROJECTIONS))
        rough = Trials(solver.projected(signs))

    count = len(solver.penalties)
    coarse = list(range(1, count - 1, 2))
    rough.run_inner(plan, [coarse] * len(plan.folds))
    candidates = [_refined(coarse, rough.totals(fold.inner, coarse), count) for fold in plan.folds]
    rough.run_inner(plan, candidates)
    if rough is not exact:
        candidates = [
            _contenders(settings, rough.totals(fold.inner, [*settings, _MEAN]))
            for fold, settings in zip(plan.folds, candidates, strict=True)
        ]
        exact.run_inner(plan, [settings if len(settings) > 1 else [] for settings in candidates])

    chosen = []
    for fold, settings in zip(plan.folds, candidates, strict=True):
        best = exact.totals(fold.inner, settings).sum(axis=1).argmin() if len(settings) > 1 else 0
        chosen.append(settings[best])
    if refits:
        exact.run((split, chosen[fold]) for deletion in plan.deletions for fold, split in deletion.refits)
    return Tuning(chosen, lambda split, setting: exact.totals([split], [setting, _MEAN]).sum(axis=1))


def _may_be_lower(errors: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each row's sum is below the other's, or not clearly above it given the columns' spread."""
    excess = errors - others
    standard_error = excess.std(axis=1) / np.sqrt(max(1, excess.shape[1] - 1))
    return excess.mean(axis=1) < _CLEAR * standard_error


def _refined(coarse: list[int], errors: np.ndarray, count: int) -> list[int]:
    """The coarse settings, and those on either side of each that may be a local minimum of `errors`."""
    may_be_minimum = np.ones(len(coarse), bool)
    may_be_minimum[1:] &= _may_be_lower(errors[1:], errors[:-1])
    may_be_minimum[:-1] &= _may_be_lower(errors[:-1], errors[1:])
    may_be_minimum[errors.sum(axis=1).argmin()] = True
    before, after = [-1, *coarse[:-1]], [*coarse[1:], count]
    settings = set(coarse)
    for k in np.flatnonzero(may_be_minimum):
        settings.update(range(before[k] + 1, after[k]))
    return sorted(settings)


def _contenders(settings: list[int], errors: np.ndarray) -> list[int]:
    """The settings that the projections cannot tell from the best. errors: [settings + 1, projections]."""
    errors, of_mean = errors[:-1], errors[-1]
    best = errors.sum(axis=1).argmin()
    possible = _may_be_lower(errors, errors[best])
    fits_nothing = np.abs(errors - of_mean).mean(axis=1) < _AS_THE_MEAN * of_mean.mean()
    if fits_nothing[best]:
        possible &= ~fits_nothing
    possible[best] = True
    return [settings[k] for k in np.flatnonzero(possible)]
