"""Nested cross-validation. A plan says which groups each fit learns from, is scored on and tuned on.

Groups are split into a few blocks. The penalty for a block's groups is chosen by leaving out each of the
other blocks in turn, so leaving out blocks a and b serves both, and doubles as a jackknife refit.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from repdiag.core.errors import InputError
from repdiag.diagnostics.groups import Groups
from repdiag.diagnostics.rows import Rows, batches, side_by_side
from repdiag.diagnostics.threads import Output, each

LEAVE_ONE_OUT_UP_TO = 50
FOLDS = 5
FEWEST_GROUPS = 4
_MOST_PART_FITS = 125


class TrainTest(NamedTuple):
    """Two masks over the groups."""

    train: np.ndarray
    scored: np.ndarray


@dataclass(frozen=True, eq=False)
class Fold:
    """Fits that share a penalty, and the inner splits that choose it without seeing a group they score."""

    fits: list[TrainTest]
    inner: list[TrainTest]


@dataclass(frozen=True, eq=False)
class Deletion:
    """One jackknife replicate: the groups that stay, and (fold, split) for each refit without the rest."""

    kept: np.ndarray
    refits: list[tuple[int, TrainTest]]


@dataclass(frozen=True, eq=False)
class FoldPlan:
    """block: [groups] labels. Most training sets are unions of blocks, so their sums are worth keeping."""

    block: np.ndarray
    folds: list[Fold]
    deletions: list[Deletion]
    unsupported: np.ndarray

    @property
    def fits(self) -> list[TrainTest]:
        return [fit for fold in self.folds for fit in fold.fits]

    @property
    def scored(self) -> np.ndarray:
        return np.any([fit.scored for fit in self.fits], axis=0)


def plan_combinations(groups: Groups, seed: int) -> FoldPlan:
    """Leave one group out, or with many groups one fold."""
    count = len(groups)
    _require_groups(count, FEWEST_GROUPS, "")
    block = _assign_folds(count, _block_count(count), np.random.default_rng(seed))
    members = [block == b for b in range(block.max() + 1)]
    folds = []
    for member in members:
        singly = count <= LEAVE_ONE_OUT_UP_TO
        held = [np.arange(count) == g for g in np.flatnonzero(member)] if singly else [member]
        fits = [TrainTest(~out, out & groups.supported(~out)) for out in held]
        inner = [TrainTest(~member & ~other, other) for other in members if other is not member]
        folds.append(Fold([fit for fit in fits if fit.scored.any()], _answerable(groups, inner)))
    if not any(fold.fits for fold in folds):
        raise InputError(
            f"None of the {count} combinations in groups can be scored: each has a part that occurs in no "
            'other. Add combinations that share parts, or pass holdout="parts".'
        )
    scored = np.any([fit.scored for fold in folds for fit in fold.fits], axis=0)
    deletions = []
    for member, fold in zip(members, folds, strict=True):
        splits = [TrainTest(split.train, split.scored & scored) for split in fold.inner]
        refits = [(int(block[split.scored][0]), split) for split in splits if split.scored.any()]
        deletions.append(Deletion(~member, refits))
    return FoldPlan(block, folds, deletions, ~scored)


def plan_transfer(groups: Groups, test: np.ndarray, seed: int) -> FoldPlan:
    """One fit on the groups outside `test`, scored on all those inside it."""
    count = int((~test).sum())
    _require_groups(count, FEWEST_GROUPS - 1, " outside test" if test.any() else "")
    blocks = min(count, 2 * FOLDS) if count <= LEAVE_ONE_OUT_UP_TO else FOLDS
    block = np.full(len(groups), blocks)
    block[~test] = _assign_folds(count, blocks, np.random.default_rng(seed))
    inner = [TrainTest(~test & (block != b), block == b) for b in range(blocks)]
    deletions = [Deletion(split.train | test, [(0, TrainTest(split.train, test))]) for split in inner]
    fold = Fold([TrainTest(~test, test)], _answerable(groups, inner))
    return FoldPlan(block, [fold], deletions, test & ~groups.supported(~test))


def plan_parts(groups: Groups, test: np.ndarray | None, seed: int) -> FoldPlan:
    """Split each slot's ids into folds, and score each group by a fit that has seen none of its parts."""
    if not groups.has_parts:
        raise InputError(
            'holdout="parts" needs groups with a column of ids for each part, but groups has shape '
            f"{groups.of_row.shape}."
        )
    sizes = [len(names) for names in groups.names]
    if min(sizes) < 3:
        raise InputError(f'holdout="parts" needs 3 or more ids in each slot, but groups has {sizes}.')
    count = max(2, min(FOLDS, *sizes, int(_MOST_PART_FITS ** (1 / len(sizes)) + 1e-9)))
    rng = np.random.default_rng(seed)
    place = np.stack(
        [_assign_folds(n, count, rng)[ids] for n, ids in zip(sizes, groups.ids.T, strict=True)], axis=1
    )
    cells, block = np.unique(place, axis=0, return_inverse=True)
    block = block.reshape(-1)
    inside = [block == b for b in range(len(cells))]
    apart = [(place != cell).all(axis=1) for cell in cells]
    fitting, wanted = (np.ones(len(groups), bool),) * 2 if test is None else (~test, test)
    folds = []
    for b, cell in enumerate(cells):
        fit = TrainTest(apart[b] & fitting, inside[b] & wanted)
        if fit.scored.any() and fit.train.sum() >= 2:
            candidates = [
                (c, TrainTest(fit.train & apart[c], fit.train & inside[c])) for c in range(len(cells))
            ]
            usable = [(c, split) for c, split in candidates if split.train.any() and split.scored.any()]
            diagonal = [split for c, split in usable if np.ptp((cells[c] - cell) % count) == 0]
            inner = diagonal if len(diagonal) >= 2 else [split for _, split in usable[:FOLDS]]
            folds.append(Fold([fit], inner or _halves(fit.train)))
    if not folds:
        raise InputError(
            f'holdout="parts" leaves nothing to fit on: groups has {len(groups)} combinations of {sizes} '
            "parts, and too few of them share no part with a scored one. Add parts."
        )
    deletions = []
    for kept in ((place != f).all(axis=1) for f in range(count)):
        splits = [TrainTest(fold.fits[0].train & kept, fold.fits[0].scored & kept) for fold in folds]
        deletions.append(Deletion(kept, [(f, s) for f, s in enumerate(splits) if all(map(np.any, s))]))
    scored = np.any([fold.fits[0].scored for fold in folds], axis=0)
    return FoldPlan(np.where(fitting, block, len(cells)), folds, deletions, wanted & ~scored)


def _block_count(groups: int) -> int:
    """Fewer groups get more blocks, so that an inner fit still sees most of a small grid."""
    return min(groups, 8) if groups <= 24 else 6 if groups <= LEAVE_ONE_OUT_UP_TO else FOLDS


def _assign_folds(count: int, folds: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(count) % folds


def _halves(train: np.ndarray) -> list[TrainTest]:
    half = train & (np.cumsum(train) % 2 == 0)
    return [TrainTest(*pair) for pair in itertools.permutations((half, train & ~half))]


def _answerable(groups: Groups, splits: list[TrainTest]) -> list[TrainTest]:
    """The splits, scoring only groups that their training sets determine, if that leaves enough of them.

    Errors that no operator could avoid would push the penalty up, and a perfect model's HE with it.
    """
    if not groups.has_parts:
        return splits
    trains = [split.train for split in splits]
    enough = max(2, sum(int(split.scored.sum()) for split in splits) // 5)
    for rule in (groups.determined, lambda sets: [groups.supported(train) for train in sets]):
        kept = [TrainTest(s.train, s.scored & mask) for s, mask in zip(splits, rule(trains), strict=True)]
        if sum(int(split.scored.sum()) for split in kept) >= enough:
            return [split for split in kept if split.scored.any()]
    return splits


def _require_groups(count: int, fewest: int, where: str) -> None:
    if count < fewest:
        raise InputError(
            f"groups has {count} distinct combinations{where}, but at least {fewest} are needed to fit an "
            "operator and choose its penalty on other combinations than it is scored on."
        )


class Fit(Protocol):
    """A fitted operator. `x` is the parts side by side."""

    @property
    def y_mean(self) -> np.ndarray: ...

    def predict(self, x: np.ndarray) -> np.ndarray: ...

    def arrays(self) -> dict[str, np.ndarray]:
        """Everything that `Operator` needs to predict the same."""


class Tuning(NamedTuple):
    """settings: one for each fold. errors: the sums of `row_errors` for a split, at its fold's setting."""

    settings: list[int]
    errors: Callable[[TrainTest, int], np.ndarray]


class Learner:
    """An operator with its data. `train` and the other masks are sets of groups.

    A setting is a position among the choices, such as penalties, that inner folds decide between.
    """

    def __init__(self, rows: Rows, penalties: np.ndarray, seed: int) -> None:
        self.rows, self.penalties, self.seed = rows, penalties, seed

    def errors(self, train: np.ndarray, validation: list[np.ndarray]) -> np.ndarray:
        """[validation sets, settings + 1] squared errors; the last column is the training mean's."""
        raise NotImplementedError

    def fit(self, train: np.ndarray, setting: int, fold: Fold) -> Fit:
        raise NotImplementedError

    def tune(self, plan: FoldPlan, refits: bool) -> Tuning:
        """Try every setting, with one decomposition for each distinct training set.

        `refits` says that the jackknife's refits will be wanted, so they can share the inner splits' work.
        """
        splits = [split for fold in plan.folds for split in fold.inner]
        if refits:
            splits += [split for deletion in plan.deletions for _, split in deletion.refits]
        errors: dict[tuple[bytes, bytes], np.ndarray] = {}

        def run(shared: list[TrainTest]) -> None:
            table = self.errors(shared[0].train, [split.scored for split in shared])
            errors.update(zip(map(split_key, shared), table, strict=True))

        each(run, by_training_set(splits), self.rows.columns)
        totals = (sum(errors[split_key(split)][:-1] for split in fold.inner) for fold in plan.folds)
        settings = [int(np.argmin(total)) for total in totals]
        return Tuning(settings, lambda split, setting: errors[split_key(split)][[setting, -1]])

    def predictor(self, model: Fit, rows: int) -> Callable[[np.ndarray], np.ndarray]:
        """From row numbers, of which there will be `rows` in all, to the model's predictions."""
        return lambda index: model.predict(side_by_side(self.rows.parts, index))

    def without(self, part: int) -> "Learner":
        return type(self)(self.rows.without(part), self.penalties, self.seed)

    def row_errors(self, model: Fit, mask: np.ndarray, *, noise: bool = False) -> np.ndarray:
        """[2, rows in `mask`]: each row's squared error, and its squared distance from the mean.

        With `noise` there is a third row: the part of the error that is the mean residual of the row's group.
        """
        pieces, rows = [], self.rows.index(mask)
        _, group, sizes = np.unique(self.rows.group[rows], return_inverse=True, return_counts=True)
        shared = (sizes > 1) & noise  # a lone row is its own mean, and needs no sum
        slot, sums = np.cumsum(shared) - 1, np.zeros((shared.sum(), self.rows.whole.shape[1]))
        predict = self.predictor(model, len(rows))
        for piece in batches(np.arange(len(rows)), self.rows.columns):
            missed, y = predict(rows[piece]), self.rows.whole[rows[piece]].astype(np.float64, copy=False)
            missed -= y
            y -= model.y_mean
            pieces.append([np.einsum("ij,ij->i", missed, missed), np.einsum("ij,ij->i", y, y)])
            if (members := np.flatnonzero(shared[group[piece]])).size:
                present, place = np.unique(slot[group[piece][members]], return_inverse=True)
                sums[present] += _indicators(place, members, (len(present), len(piece))) @ missed
        errors = np.concatenate(pieces, axis=1)
        if not noise:
            return errors
        of_mean, several = errors[0].copy(), shared[group]
        of_mean[several] = (
            np.einsum("ij,ij->i", sums, sums)[slot[group[several]]] / sizes[group[several]] ** 2
        )
        return np.vstack([errors, of_mean])

    def total_error(self, model: Fit, mask: np.ndarray) -> np.ndarray:
        """The two sums of `row_errors`."""
        return self.row_errors(model, mask).sum(axis=1)


class CrossValidation:
    """`refits` says whether the jackknife's refits will be wanted."""

    def __init__(self, learner: Learner, plan: FoldPlan, *, refits: bool = False) -> None:
        self.learner, self.plan = learner, plan
        self.settings, self._errors = learner.tune(plan, refits)

    def each_fit(self, use: Callable[[Fit, np.ndarray], Output]) -> list[Output]:
        """`use` of each fitted operator and the groups that it is to score. No operator is kept."""

        def run(number: int) -> list[Output]:
            fold, setting = self.plan.folds[number], self.settings[number]
            return [use(self.learner.fit(fit.train, setting, fold), fit.scored) for fit in fold.fits]

        outputs = each(run, range(len(self.plan.folds)), self.learner.rows.columns)
        return [output for fold in outputs for output in fold]

    def by_row(self) -> np.ndarray:
        """[3, rows]: what `row_errors` gives with `noise`, in the rows' order; 0 for those not scored."""
        rows = self.learner.rows
        errors = np.zeros((3, len(rows.group)))

        def score(fit: Fit, scored: np.ndarray) -> None:
            errors[:, rows.index(scored)] = self.learner.row_errors(fit, scored, noise=True)

        self.each_fit(score)
        return errors

    def value(self) -> float:
        """HE alone, which can need no further pass over the rows."""
        error, spread = np.sum(self.each_fit(self.learner.total_error), axis=0)
        return float(error / spread)

    def refit(self, fold: int, split: TrainTest) -> np.ndarray:
        """The squared error and squared distance from the mean of one of the jackknife's refits."""
        return self._errors(split, self.settings[fold])


def _indicators(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    """A matrix of zeros with ones at these places: sparse, if that repays the making."""
    if shape[0] > 16:
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)
    matrix = np.zeros(shape)
    matrix[rows, columns] = 1
    return matrix


def split_key(split: TrainTest) -> tuple[bytes, bytes]:
    return split.train.tobytes(), split.scored.tobytes()


def by_training_set(splits: Iterable[TrainTest]) -> list[list[TrainTest]]:
    """The distinct splits, with those that share a training set together."""
    shared: dict[bytes, dict[bytes, TrainTest]] = defaultdict(dict)
    for split in splits:
        shared[split.train.tobytes()][split.scored.tobytes()] = split
    return [list(found.values()) for found in shared.values()]
