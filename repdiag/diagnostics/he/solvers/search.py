"""Choosing the penalty of a large ridge problem without trying every one on every column.

Every second penalty is tried on a few random projections of the whole, and then the neighbours of each
that may be a local minimum. A projection's squared error is an unbiased estimate of the whole's, so their
spread says which penalties might still be the best. Only those are tried on the whole itself.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from repdiag.diagnostics.he.cross_validation import TrainTest, by_training_set
from repdiag.diagnostics.he.learner import Learner, Tuning
from repdiag.diagnostics.he.ridge import System
from repdiag.diagnostics.rows import batches
from repdiag.diagnostics.threads import each

PROJECTIONS = 32
_CLEAR = 3  # standard errors
_AS_THE_MEAN = 2e-3  # penalties whose errors are this near the mean's all fit nothing
_MEAN = -1  # the setting that stands for the training mean

Systems = Callable[[np.ndarray], System]  # from a training set to its equations


class Trials:
    """The squared errors in each column of the whole, or along `directions`, of the fits tried so far."""

    def __init__(self, learner: Learner, system_of: Systems, directions: np.ndarray | None = None) -> None:
        self.learner, self.system_of, self.directions = learner, system_of, directions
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
            self._score(sharing, settings_by_train[sharing[0].train.tobytes()])

        each(score, by_training_set(missing), self.learner.rows.columns)

    def run_inner(self, settings_by_fold: list[list[int]]) -> None:
        """Try each fold's settings on its inner splits."""
        wanted = []
        for fold, settings in zip(self.learner.plan.folds, settings_by_fold, strict=True):
            wanted += [(split, setting) for split in fold.inner for setting in settings]
        self.run(wanted)

    def totals(self, splits: list[TrainTest], settings: Sequence[int]) -> np.ndarray:
        """[settings, columns], summed over the splits."""
        return np.sum([[self.errors[split.key, setting] for setting in settings] for split in splits], axis=0)

    def _score(self, sharing: list[TrainTest], settings: set[int]) -> None:
        """Try the settings on splits that share a training set."""
        rows, system = self.learner.rows, self.system_of(sharing[0].train)
        system = replace(system, target=self._projected(system.target))
        sets = [rows.index(split.scored) for split in sharing]
        count = sum(map(len, sets))
        predictors = {
            setting: system.predictor(self.learner.penalties[setting], count) for setting in settings
        }
        predictors[_MEAN] = lambda _: np.zeros(1)
        for split, index in zip(sharing, sets, strict=True):
            errors = np.zeros((len(predictors), system.target.shape[1]))
            for piece in batches(index, len(system.gram)):
                design, y = system.design(piece), self._projected(rows.whole[piece] - system.y_mean)
                for total, predict in zip(errors, predictors.values(), strict=True):
                    residuals = predict(design) - y
                    total += np.einsum("ij,ij->j", residuals, residuals)
            for setting, total in zip(predictors, errors, strict=True):
                self.errors[split.key, setting] = total

    def _projected(self, values: np.ndarray) -> np.ndarray:
        return values if self.directions is None else values @ self.directions


def search(learner: Learner, system_of: Systems, refits: bool) -> Tuning:
    """What `Learner.tune` gives, from a Cholesky factor for each penalty that is tried."""
    folds, columns = learner.plan.folds, learner.rows.whole.shape[1]
    exact = rough = Trials(learner, system_of)
    if columns > 2 * PROJECTIONS:
        signs = np.random.default_rng(learner.seed).choice([-1.0, 1.0], (columns, PROJECTIONS))
        rough = Trials(learner, system_of, signs)

    count = len(learner.penalties)
    coarse = list(range(1, count - 1, 2))
    rough.run_inner([coarse] * len(folds))
    candidates = [_refined(coarse, rough.totals(fold.inner, coarse), count) for fold in folds]
    rough.run_inner(candidates)
    if rough is not exact:
        for fold, settings in zip(folds, candidates, strict=True):
            settings[:] = _contenders(settings, rough.totals(fold.inner, [*settings, _MEAN]))
        exact.run_inner([settings if len(settings) > 1 else [] for settings in candidates])

    chosen = []
    for fold, settings in zip(folds, candidates, strict=True):
        best = exact.totals(fold.inner, settings).sum(axis=1).argmin() if len(settings) > 1 else 0
        chosen.append(settings[best])
    if refits:
        exact.run((split, chosen[fold]) for fold, split in learner.plan.refits)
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
