"""Nested cross-validation. A plan says which groups each fit learns from, is scored on and is tuned on.

Groups are split into a few blocks. The penalty for a block's groups is chosen by leaving out each of the
other blocks in turn, so leaving out blocks a and b serves both, and doubles as a jackknife refit.
Every set of groups is a boolean mask over them.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from repdiag.core.errors import InputError
from repdiag.diagnostics.groups import Groups

LEAVE_ONE_OUT_UP_TO = 50
FOLDS = 5
FEWEST_GROUPS = 4
_MOST_PART_FITS = 125


class TrainTest(NamedTuple):
    """A split: the groups to fit on, and those to score."""

    train: np.ndarray
    scored: np.ndarray

    @property
    def key(self) -> tuple[bytes, bytes]:
        """The same for equal splits."""
        return self.train.tobytes(), self.scored.tobytes()

    @property
    def is_usable(self) -> bool:
        return bool(self.train.any() and self.scored.any())

    def without(self, groups: np.ndarray) -> "TrainTest":
        """The same fit, which does not score these groups."""
        return TrainTest(self.train, self.scored & ~groups)

    def within(self, groups: np.ndarray) -> "TrainTest":
        """The same split of only these groups."""
        return TrainTest(self.train & groups, self.scored & groups)


@dataclass(frozen=True, eq=False)
class Fold:
    """Fits that share a penalty, and the inner splits that choose it without seeing a group they score."""

    fits: list[TrainTest]
    inner: list[TrainTest]

    @property
    def scored(self) -> np.ndarray:
        return sum((fit.scored for fit in self.fits), np.zeros_like(self.inner[0].scored))


class Deletion(NamedTuple):
    """One replicate of the jackknife.

    Attributes:
        kept: The groups that stay.
        refits: For each fit without the others, the number of the fold whose penalty it takes, and its split.
    """

    kept: np.ndarray
    refits: list[tuple[int, TrainTest]]


@dataclass(frozen=True, eq=False)
class FoldPlan:
    """All the fits behind one HE.

    Attributes:
        block: [groups] labels. Most training sets are unions of blocks, so their sums are worth keeping.
        folds: The fits that give the value.
        deletions: Those that give the interval.
    """

    block: np.ndarray
    folds: list[Fold]
    deletions: list[Deletion]

    @property
    def fits(self) -> list[TrainTest]:
        return [fit for fold in self.folds for fit in fold.fits]

    @property
    def inner(self) -> list[TrainTest]:
        return [split for fold in self.folds for split in fold.inner]

    @property
    def refits(self) -> list[tuple[int, TrainTest]]:
        return [refit for deletion in self.deletions for refit in deletion.refits]

    @functools.cached_property
    def scored(self) -> np.ndarray:
        return np.any([fold.scored for fold in self.folds], axis=0)

    @functools.cached_property
    def fitting(self) -> np.ndarray:
        """The groups that any fit learns from."""
        return np.any([fit.train for fit in self.fits], axis=0)

    def without(self, groups: np.ndarray) -> "FoldPlan":
        """The same fits, none of which scores these groups."""
        folds, deletions = [], []
        for fold in self.folds:
            fits = [fit.without(groups) for fit in fold.fits]
            folds.append(Fold([fit for fit in fits if fit.is_usable], fold.inner))
        for deletion in self.deletions:
            refits = [(number, split.without(groups)) for number, split in deletion.refits]
            deletions.append(Deletion(deletion.kept, [pair for pair in refits if pair[1].is_usable]))
        return FoldPlan(self.block, folds, deletions)


def plan_combinations(groups: Groups, seed: int) -> FoldPlan:
    """Leave one group out, or with many groups one block."""
    return _plan_combinations(groups.ids.astype(np.intp).tobytes(), tuple(groups.sizes), seed)


@functools.lru_cache(maxsize=1)
def _plan_combinations(ids: bytes, sizes: tuple[int, ...], seed: int) -> FoldPlan:
    """The last plan is remembered, because all the sites and steps of a run have the same groups."""
    table = np.frombuffer(ids, np.intp).reshape(-1, len(sizes))
    count = len(table)
    groups = Groups(np.arange(count), table, tuple(map(np.arange, sizes)), has_parts=len(sizes) > 1)
    _require_groups(count, FEWEST_GROUPS, "")
    block_count = 6 if count <= LEAVE_ONE_OUT_UP_TO else FOLDS
    if count <= 24:  # more blocks, so that an inner fit still sees most of a small grid
        block_count = min(count, 8)
    block = _assign_folds(count, block_count, np.random.default_rng(seed))
    blocks = [block == number for number in range(block.max() + 1)]
    pairs = itertools.permutations(blocks, 2)
    determined = iter(groups.determined([~own & ~other for own, other in pairs]))  # at once, which is quicker
    folds, deletions = [], []
    for own in blocks:
        left_out = [own]
        if count <= LEAVE_ONE_OUT_UP_TO:
            left_out = [np.arange(count) == group for group in np.flatnonzero(own)]
        fits = [TrainTest(~out, out & groups.supported(~out)) for out in left_out]
        inner = [TrainTest(~own & ~other, other) for other in blocks if other is not own]
        inner = _answerable(groups, inner, [next(determined) for _ in inner])
        folds.append(Fold(fits, inner))
        # A block's inner splits are just the other blocks' fits without it.
        deletions.append(Deletion(~own, [(int(block[split.scored][0]), split) for split in inner]))
    plan = FoldPlan(block, folds, deletions)
    if not plan.scored.any():
        raise InputError(
            f"None of the {count} combinations in groups can be scored: each has a part that occurs in no "
            'other. Add combinations that share parts, or pass holdout="parts".'
        )
    return plan.without(~plan.scored)


def plan_transfer(groups: Groups, test: np.ndarray, seed: int) -> FoldPlan:
    """One fit on the groups outside `test`, scored on all those inside it."""
    count = int((~test).sum())
    _require_groups(count, FEWEST_GROUPS - 1, " outside test" if test.any() else "")
    blocks = min(count, 2 * FOLDS) if count <= LEAVE_ONE_OUT_UP_TO else FOLDS
    block = np.full(len(groups), blocks)  # the test groups are one more block
    block[~test] = _assign_folds(count, blocks, np.random.default_rng(seed))
    inner = [TrainTest(~test & (block != number), block == number) for number in range(blocks)]
    deletions = [Deletion(split.train | test, [(0, TrainTest(split.train, test))]) for split in inner]
    determined = groups.determined([split.train for split in inner])
    fold = Fold([TrainTest(~test, test)], _answerable(groups, inner, determined))
    return FoldPlan(block, [fold], deletions)


def plan_parts(groups: Groups, test: np.ndarray | None, seed: int) -> FoldPlan:
    """Score each group by a fit that has seen none of its parts.

    Each slot's ids are split into a few shares. A block holds the groups with the same share in every slot.
    """
    sizes = groups.sizes
    if not groups.has_parts:
        raise InputError(
            'holdout="parts" needs groups with a column of ids for each part, but groups has shape '
            f"{groups.of_row.shape}."
        )
    if min(sizes) < 3:
        raise InputError(f'holdout="parts" needs 3 or more ids in each slot, but groups has {sizes}.')
    affordable = int(_MOST_PART_FITS ** (1 / len(sizes)) + 1e-9)
    share_count = max(2, min(FOLDS, *sizes, affordable))
    rng = np.random.default_rng(seed)
    shares = np.empty_like(groups.ids)  # each group's share in each slot
    for slot, size in enumerate(sizes):
        shares[:, slot] = _assign_folds(size, share_count, rng)[groups.ids[:, slot]]
    blocks, block = np.unique(shares, axis=0, return_inverse=True)
    # Each block is scored by a fit to the groups that are in another share in every slot.
    splits = [TrainTest((shares != own).all(axis=1), (shares == own).all(axis=1)) for own in blocks]
    everything = np.ones(len(groups), bool)
    fitting, wanted = (everything, everything) if test is None else (~test, test)

    folds = []
    for own, split in zip(blocks, splits, strict=True):
        fit = TrainTest(split.train & fitting, split.scored & wanted)
        if fit.scored.any() and fit.train.sum() >= 2:
            on_diagonal = np.ptp((blocks - own) % share_count, axis=1) == 0
            folds.append(Fold([fit], _inner_part_splits(splits, on_diagonal, fit.train)))
    if not folds:
        raise InputError(
            f'holdout="parts" leaves nothing to fit on: groups has {len(groups)} combinations of {sizes} '
            "parts, and too few of them share no part with a scored one. Add parts."
        )
    deletions = []
    for share in range(share_count):
        kept = (shares != share).all(axis=1)
        refits = enumerate(fold.fits[0].within(kept) for fold in folds)
        deletions.append(Deletion(kept, [pair for pair in refits if pair[1].is_usable]))
    block = np.where(fitting, block.reshape(-1), len(blocks))
    return FoldPlan(block, folds, deletions)


def _inner_part_splits(
    splits: list[TrainTest], on_diagonal: np.ndarray, train: np.ndarray
) -> list[TrainTest]:
    """A few splits of `train` that hold out parts too: best, those on a diagonal, which share no part."""
    within = [split.within(train) for split in splits]
    diagonal = [split for split in itertools.compress(within, on_diagonal) if split.is_usable]
    if len(diagonal) >= 2:
        return diagonal
    half = train & (np.cumsum(train) % 2 == 0)
    halves = [TrainTest(half, train & ~half), TrainTest(train & ~half, half)]
    return [split for split in within if split.is_usable][:FOLDS] or halves


def by_training_set(splits: Iterable[TrainTest]) -> list[list[TrainTest]]:
    """The distinct splits, with those that share a training set together."""
    sharing: dict[bytes, dict[bytes, TrainTest]] = defaultdict(dict)
    for split in splits:
        train, scored = split.key
        sharing[train][scored] = split
    return [list(distinct.values()) for distinct in sharing.values()]


def _assign_folds(count: int, folds: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(count) % folds


def _answerable(groups: Groups, splits: list[TrainTest], determined: Iterable[np.ndarray]) -> list[TrainTest]:
    """The splits, scoring only groups that their training sets determine, or else at least support.

    Errors that no operator could avoid would push the penalty up, and a perfect model's HE with it. But a
    rule is used only if it leaves a fifth of the groups.
    """
    enough = max(2, sum(np.count_nonzero(split.scored) for split in splits) // 5)
    for masks in (determined, (groups.supported(split.train) for split in splits)):
        narrowed = [split.without(~mask) for split, mask in zip(splits, masks, strict=True)]
        if sum(np.count_nonzero(split.scored) for split in narrowed) >= enough:
            return [split for split in narrowed if split.scored.any()]
    return splits


def _require_groups(count: int, fewest: int, where: str) -> None:
    if count < fewest:
        raise InputError(
            f"groups has {count} distinct combinations{where}, but at least {fewest} are needed to fit an "
            "operator and choose its penalty on other combinations than it is scored on."
        )
