"""Plans: which groups each fit learns from, which it is scored on, and which choose its penalty.

Groups are dealt into a few blocks. The penalty for a block's groups is chosen by leaving out each of the
other blocks in turn, so leaving out blocks a and b serves both, and doubles as a jackknife refit.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from repdiag.core.errors import InputError
from repdiag.diagnostics.groups import Groups

LEAVE_ONE_OUT_UP_TO = 50
FOLDS = 5
FEWEST_GROUPS = 4
_MOST_PART_FITS = 125


class Split(NamedTuple):
    """Two masks over the groups."""

    train: np.ndarray
    scored: np.ndarray


@dataclass(frozen=True, eq=False)
class Fold:
    """Fits that share a penalty, and the inner splits that choose it without seeing a group they score."""

    fits: list[Split]
    inner: list[Split]


@dataclass(frozen=True, eq=False)
class Deletion:
    """One jackknife replicate: the groups that stay, and (fold, split) for each refit without the rest."""

    kept: np.ndarray
    refits: list[tuple[int, Split]]


@dataclass(frozen=True, eq=False)
class Plan:
    """block: [groups] labels. Most training sets are unions of blocks, so their sums are worth keeping."""

    block: np.ndarray
    folds: list[Fold]
    deletions: list[Deletion]
    unsupported: np.ndarray

    @property
    def fits(self) -> list[Split]:
        return [fit for fold in self.folds for fit in fold.fits]

    @property
    def scored(self) -> np.ndarray:
        return np.any([fit.scored for fit in self.fits], axis=0)


def plan_combinations(groups: Groups, seed: int) -> Plan:
    """Leave one group out, or with many groups one fold."""
    count = len(groups)
    _require_groups(count, FEWEST_GROUPS, "")
    block = _deal(count, _block_count(count), np.random.default_rng(seed))
    members = [block == b for b in range(block.max() + 1)]
    folds = []
    for member in members:
        singly = count <= LEAVE_ONE_OUT_UP_TO
        held = [np.arange(count) == g for g in np.flatnonzero(member)] if singly else [member]
        fits = [Split(~out, out & groups.supported(~out)) for out in held]
        inner = [Split(~member & ~other, other) for other in members if other is not member]
        folds.append(Fold([fit for fit in fits if fit.scored.any()], _answerable(groups, inner)))
    if not any(fold.fits for fold in folds):
        raise InputError(
            f"None of the {count} combinations in groups can be scored: each has a part that occurs in no "
            'other. Add combinations that share parts, or pass holdout="parts".'
        )
    scored = np.any([fit.scored for fold in folds for fit in fold.fits], axis=0)
    deletions = []
    for member, fold in zip(members, folds, strict=True):
        splits = [Split(split.train, split.scored & scored) for split in fold.inner]
        refits = [(int(block[split.scored][0]), split) for split in splits if split.scored.any()]
        deletions.append(Deletion(~member, refits))
    return Plan(block, folds, deletions, ~scored)


def plan_transfer(groups: Groups, test: np.ndarray, seed: int) -> Plan:
    """One fit on the groups outside `test`, scored on all those inside it."""
    count = int((~test).sum())
    _require_groups(count, FEWEST_GROUPS - 1, " outside test" if test.any() else "")
    blocks = min(count, 2 * FOLDS) if count <= LEAVE_ONE_OUT_UP_TO else FOLDS
    block = np.full(len(groups), blocks)
    block[~test] = _deal(count, blocks, np.random.default_rng(seed))
    inner = [Split(~test & (block != b), block == b) for b in range(blocks)]
    deletions = [Deletion(split.train | test, [(0, Split(split.train, test))]) for split in inner]
    fold = Fold([Split(~test, test)], _answerable(groups, inner))
    return Plan(block, [fold], deletions, test & ~groups.supported(~test))


def plan_parts(groups: Groups, test: np.ndarray | None, seed: int) -> Plan:
    """Deal each slot's ids into folds, and score each group by a fit that has seen none of its parts."""
    sizes = [len(names) for names in groups.names]
    if min(sizes) < 3:
        raise InputError(f'holdout="parts" needs 3 or more ids in each slot, but groups has {sizes}.')
    count = max(2, min(FOLDS, *sizes, int(_MOST_PART_FITS ** (1 / len(sizes)) + 1e-9)))
    rng = np.random.default_rng(seed)
    place = np.stack([_deal(n, count, rng)[ids] for n, ids in zip(sizes, groups.ids.T, strict=True)], axis=1)
    cells, block = np.unique(place, axis=0, return_inverse=True)
    block = block.reshape(-1)
    inside = [block == b for b in range(len(cells))]
    apart = [(place != cell).all(axis=1) for cell in cells]
    fitting, wanted = (np.ones(len(groups), bool),) * 2 if test is None else (~test, test)
    folds = []
    for b, cell in enumerate(cells):
        fit = Split(apart[b] & fitting, inside[b] & wanted)
        if fit.scored.any() and fit.train.sum() >= 2:
            candidates = [(c, Split(fit.train & apart[c], fit.train & inside[c])) for c in range(len(cells))]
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
        splits = [Split(fold.fits[0].train & kept, fold.fits[0].scored & kept) for fold in folds]
        deletions.append(Deletion(kept, [(f, s) for f, s in enumerate(splits) if all(map(np.any, s))]))
    scored = np.any([fold.fits[0].scored for fold in folds], axis=0)
    return Plan(np.where(fitting, block, len(cells)), folds, deletions, wanted & ~scored)


def _block_count(groups: int) -> int:
    """Fewer groups get more blocks, so that an inner fit still sees most of a small grid."""
    return min(groups, 8) if groups <= 24 else 6 if groups <= LEAVE_ONE_OUT_UP_TO else FOLDS


def _deal(count: int, hands: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(count) % hands


def _halves(train: np.ndarray) -> list[Split]:
    half = train & (np.cumsum(train) % 2 == 0)
    return [Split(*pair) for pair in itertools.permutations((half, train & ~half))]


def _answerable(groups: Groups, splits: list[Split]) -> list[Split]:
    """The splits, scoring only groups that their training sets determine, if that leaves enough of them.

    Errors that no operator could avoid would push the penalty up, and a perfect model's HE with it.
    """
    if not groups.has_parts:
        return splits
    trains = [split.train for split in splits]
    enough = max(2, sum(int(split.scored.sum()) for split in splits) // 5)
    for rule in (groups.linked, lambda sets: [groups.supported(train) for train in sets]):
        kept = [Split(s.train, s.scored & mask) for s, mask in zip(splits, rule(trains), strict=True)]
        if sum(int(split.scored.sum()) for split in kept) >= enough:
            return [split for split in kept if split.scored.any()]
    return splits


def _require_groups(count: int, fewest: int, where: str) -> None:
    if count < fewest:
        raise InputError(
            f"groups has {count} distinct combinations{where}, but at least {fewest} are needed to fit an "
            "operator and choose its penalty on other combinations than it is scored on."
        )
