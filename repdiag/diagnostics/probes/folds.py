"""Grouped folds that keep every class in training, and the shuffle behind a probe's control."""

import numpy as np

FOLDS = 5
ALWAYS_TRAIN = -1
_ATTEMPTS = 20


def assign_folds(groups: np.ndarray, kept: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold, or ALWAYS_TRAIN where holding its group out would take a class out of training.

    Groups are dealt to the folds in order of their rarest class, which spreads each class evenly.

    Args:
        groups: [n], counting from 0 without gaps.
        kept: [n, k] class indices, each column with classes of its own, that must all stay in training.
    """
    count = groups.max() + 1
    if kept is None:
        return (rng.permutation(count) % FOLDS)[groups]
    columns = kept.shape[1]
    present, classes_of_row = np.unique(kept * columns + np.arange(columns), return_inverse=True)
    classes = len(present)
    # Each pair of a group and a class that occurs in it, once
    pairs = np.unique(groups[:, None] * classes + classes_of_row.reshape(kept.shape))
    pair_group, pair_class = np.divmod(pairs, classes)
    groups_with_class = np.bincount(pair_class)[pair_class]
    rarest = np.full(count, np.iinfo(np.int64).max)  # a sort key for each group; ties go by class
    np.minimum.at(rarest, pair_group, groups_with_class * classes + pair_class)
    free = np.setdiff1d(np.arange(count), pair_group[groups_with_class == 1])

    fold = np.full(count, ALWAYS_TRAIN)
    for _ in range(_ATTEMPTS):  # only groups that mix classes can need a second try
        order = rng.permutation(free)
        order = order[np.argsort(rarest[order], kind="stable")]
        fold[order] = np.arange(len(free)) % FOLDS
        occurs = np.zeros((classes, FOLDS + 1), bool)  # the last column is ALWAYS_TRAIN's
        occurs[pair_class, fold[pair_group]] = True
        in_one_fold = np.flatnonzero((occurs.sum(axis=1) == 1) & ~occurs[:, ALWAYS_TRAIN])
        if not len(in_one_fold):
            break
    for label in in_one_fold:
        fold[pair_group[pair_class == label][0]] = ALWAYS_TRAIN
    return fold[groups]


def shuffle_by_group(y: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Labels permuted so that rows which shared a group and a label still do.

    Where each group has one label, the groups swap labels.
    """
    values, index = np.unique(y, return_inverse=True)
    pairs, pair_of_row = np.unique(groups * len(values) + index, return_inverse=True)
    label_of_pair = rng.permutation(pairs % len(values))
    return values[label_of_pair[pair_of_row]]
