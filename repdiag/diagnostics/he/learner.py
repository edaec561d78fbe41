"""Tune an operator and score it, by a plan of nested cross-validation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from repdiag.diagnostics.he.cross_validation import Fold, FoldPlan, TrainTest, by_training_set
from repdiag.diagnostics.he.floor import noise_direction
from repdiag.diagnostics.he.operators.fit import Fit
from repdiag.diagnostics.rows import Rows, batches, side_by_side
from repdiag.diagnostics.threads import Output, each

Predictor = Callable[[np.ndarray], np.ndarray]  # from row numbers to predicted wholes
_FEWEST_FOR_SPARSE = 17  # groups


class Tuning(NamedTuple):
    """What the inner splits chose.

    Attributes:
        settings: One for each fold.
        errors: From a split and its fold's setting to the squared errors of the operator and of the mean.
    """

    settings: list[int]
    errors: Callable[[TrainTest, int], np.ndarray]


class Learner:
    """An operator together with its data: it fits on any set of groups, which is given as a mask over them.

    A *setting* is a position among the choices, such as penalties, that the inner splits decide between.
    """

    def __init__(self, rows: Rows, penalties: np.ndarray, seed: int) -> None:
        self.rows, self.penalties, self.seed = rows, penalties, seed

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        """[validation sets, settings + 1] squared errors. The last column is the training mean's."""
        raise NotImplementedError

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        """The operator of one of `fold`'s fits."""
        raise NotImplementedError

    def tune(self, plan: FoldPlan, refits: bool) -> Tuning:
        """Try every setting, with one decomposition for each distinct training set.

        `refits` says that the jackknife's refits will be wanted, so they can share the inner splits' work.
        """
        splits = [split for fold in plan.folds for split in fold.inner]
        if refits:
            splits += [split for deletion in plan.deletions for _, split in deletion.refits]
        errors: dict[tuple[bytes, bytes], np.ndarray] = {}

        def score(sharing: list[TrainTest]) -> None:
            table = self.errors(sharing[0].train, [split.scored for split in sharing])
            for split, row in zip(sharing, table, strict=True):
                errors[split.key] = row

        each(score, by_training_set(splits), self.rows.columns)
        settings = []
        for fold in plan.folds:
            totals = sum(errors[split.key][:-1] for split in fold.inner)
            settings.append(int(np.argmin(totals)))
        return Tuning(settings, lambda split, setting: errors[split.key][[setting, -1]])

    def predictor(self, model: Fit, rows: int) -> Predictor:
        """The model's predictions by row number. `rows` says how many will be asked for in all."""
        return lambda index: model.predict(side_by_side(self.rows.parts, index))

    def without(self, part: int) -> "Learner":
        """The learner of the same operator on the other parts."""
        return type(self)(self.rows.without(part), self.penalties, self.seed)

    def row_errors(self, model: Fit, mask: np.ndarray, direction: np.ndarray | None = None) -> np.ndarray:
        """[2, rows in `mask`]: each row's squared error, and its squared distance from the mean.

        With a [d] `direction` there are two more: the row's residual along it, and the squared norm of the
        mean residual of the row's group.
        """
        rows = self.rows.index(mask)
        predict = self.predictor(model, len(rows))
        sums = None if direction is None else _GroupSums(self.rows.group[rows], len(direction))
        errors = np.empty((2 if sums is None else 3, len(rows)))
        for piece in batches(np.arange(len(rows)), self.rows.columns):
            y = self.rows.whole[rows[piece]].astype(np.float64, copy=False)
            residuals = predict(rows[piece])
            residuals -= y
            y -= model.y_mean
            errors[:2, piece] = _squared_norms(residuals), _squared_norms(y)
            if sums is not None:
                errors[2, piece] = residuals @ direction
                sums.add(piece, residuals)
        return errors if sums is None else np.vstack([errors, sums.squared_means(errors[0])])

    def total_error(self, model: Fit, mask: np.ndarray) -> np.ndarray:
        """The two sums of `row_errors`."""
        return self.row_errors(model, mask).sum(axis=1)


class _GroupSums:
    """Sums residuals by group, a batch of rows at a time. A lone row is its own mean, and gets no sum."""

    def __init__(self, groups: np.ndarray, columns: int) -> None:
        _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self.size = sizes[group]  # for each row, as is `slot`
        self.slot = (np.cumsum(sizes > 1) - 1)[group]
        self.sums = np.zeros((np.count_nonzero(sizes > 1), columns))

    def add(self, rows: np.ndarray, residuals: np.ndarray) -> None:
        members = np.flatnonzero(self.size[rows] > 1)
        if members.size:
            slots, place = np.unique(self.slot[rows[members]], return_inverse=True)
            self.sums[slots] += _indicators(place, members, (len(slots), len(rows))) @ residuals

    def squared_means(self, squared_errors: np.ndarray) -> np.ndarray:
        """For each row, the squared norm of its group's mean residual."""
        squared = squared_errors.copy()
        shared = self.size > 1
        squared[shared] = _squared_norms(self.sums)[self.slot[shared]] / self.size[shared] ** 2
        return squared


class CrossValidation:
    """A learner that has been tuned by a plan. `refits` says whether the jackknife will be wanted."""

    def __init__(self, learner: Learner, plan: FoldPlan, *, refits: bool = False) -> None:
        self.learner, self.plan = learner, plan
        self.settings, self._errors = learner.tune(plan, refits)

    def each_fit(self, use: Callable[[Fit, np.ndarray], Output]) -> list[Output]:
        """`use` of each fitted operator and the groups that it is to score. No operator is kept."""

        def fit_fold(number: int) -> list[Output]:
            fold, setting = self.plan.folds[number], self.settings[number]
            return [use(self.learner.fit(fit.train, setting, fold), fit.scored) for fit in fold.fits]

        by_fold = each(fit_fold, range(len(self.plan.folds)), self.learner.rows.columns)
        return [output for outputs in by_fold for output in outputs]

    def by_row(self) -> np.ndarray:
        """[4, rows]: what `row_errors` gives with `noise_direction`, in the rows' order; 0 if not scored."""
        rows = self.learner.rows
        errors = np.zeros((4, len(rows.group)))
        direction = noise_direction(rows.whole, rows.group)

        def score(fit: Fit, scored: np.ndarray) -> None:
            errors[:, rows.index(scored)] = self.learner.row_errors(fit, scored, direction)

        self.each_fit(score)
        return errors

    def value(self) -> float:
        """HE alone, which can need no further pass over the rows."""
        error, spread = np.sum(self.each_fit(self.learner.total_error), axis=0)
        return float(error / spread)

    def refit(self, fold: int, split: TrainTest) -> np.ndarray:
        """The squared error and squared distance from the mean of one of the jackknife's refits."""
        return self._errors(split, self.settings[fold])


def _squared_norms(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", matrix, matrix)


def _indicators(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    """A matrix of zeros with ones at these places: sparse, if that repays the making."""
    if shape[0] >= _FEWEST_FOR_SPARSE:
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)
    matrix = np.zeros(shape)
    matrix[rows, columns] = 1
    return matrix
