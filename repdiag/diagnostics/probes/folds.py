"""Grouped folds that keep every class in training, and the shuffle behind a probe's control."""

import numpy as np

FOLDS = 5
ALWAYS_TRAIN = -1
_ATTEMPTS = 20


def assign_folds(groups: np.ndarray, kept: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold, or ALWAYS_TRAIN where holding its group out would take a class out of training.

    groups: [n], counting from 0 without gaps.
    kept: [n, k] class indices, each column with classes of its own, that must all stay in training.

    Groups are assigned to the folds in order of their rarest class, which spreads each class evenly.
    """
    count = groups.max() + 1
    if kept is None:
        return (rng.permutation(count) % FOLDS)[groups]
    present, y = np.unique(kept * kept.shape[1] + np.arange(kept.shape[1]), return_inverse=True)
    classes = len(present)
    cell_group, cell_class = np.divmod(np.unique(groups[:, None] * classes + y.reshape(kept.shape)), classes)
    homes = np.bincount(cell_class)  # the number of groups that each class occurs in
    rarest = np.full(count, np.iinfo(np.int64).max)
    np.minimum.at(rarest, cell_group, homes[cell_class] * classes + cell_class)
    free = np.setdiff1d(np.arange(count), cell_group[homes[cell_class] == 1])

    fold = np.full(count, ALWAYS_TRAIN)
    for _ in range(_ATTEMPTS):  # only groups that mix classes can need a second try
        order = rng.permutation(free)
        fold[order[np.argsort(rarest[order], kind="stable")]] = np.arange(len(free)) % FOLDS
        occurs = np.zeros((classes, FOLDS + 1), bool)
        occurs[cell_class, fold[cell_group]] = True
        confined = np.flatnonzero((occurs.sum(axis=1) == 1) & ~occurs[:, ALWAYS_TRAIN])
        if not len(confined):
            break
    for label in confined:
        fold[cell_group[cell_class == label][0]] = ALWAYS_TRAIN
    return fold[groups]


def shuffle_by_group(y: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Labels permuted so that rows which shared a group and a label still do.

    Where each group has one label, the groups swap labels.
    """
    values, index = np.unique(y, return_inverse=True)
    cells, cell = np.unique(groups * len(values) + index, return_inverse=True)
    return values[rng.permutation(cells % len(values))[cell]]
