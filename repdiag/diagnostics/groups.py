"""Which combination each row is an instance of, and what one set of combinations says about another."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from repdiag.core.arrays import ArrayLike, same_rows, to_numpy
from repdiag.core.columns import as_ids
from repdiag.core.errors import InputError

_EDGES_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class Groups:
    """Groups numbered from 0. Sets of groups are boolean masks over them.

    of_row: [n] each row's group.
    ids: [groups, slots] positions in `names`, which holds each slot's ids as the user wrote them.
    has_parts: whether the slots are the parts. If not, there is one slot, the combination's own id.
    """

    of_row: np.ndarray
    ids: np.ndarray
    names: tuple[np.ndarray, ...]
    has_parts: bool

    def __len__(self) -> int:
        return len(self.ids)

    def labels(self, mask: np.ndarray) -> list[Any]:
        """The ids, or tuples of part ids, of the groups in `mask`, as plain Python values."""
        columns = [names[ids].tolist() for names, ids in zip(self.names, self.ids[mask].T, strict=True)]
        return list(zip(*columns, strict=True)) if self.has_parts else columns[0]

    def divide(self, rows: np.ndarray) -> tuple["Groups", np.ndarray]:
        """These groups, cut in two where they straddle the row mask, and the mask of those inside it."""
        keys, of_row = np.unique(2 * self.of_row + rows, return_inverse=True)
        return replace(self, of_row=of_row, ids=self.ids[keys // 2]), keys % 2 == 1

    def supported(self, train: np.ndarray) -> np.ndarray:
        """The groups each of whose parts occurs, in its slot, in `train`."""
        found = np.ones(len(self), bool)
        if self.has_parts:
            for names, ids in zip(self.names, self.ids.T, strict=True):
                found &= np.bincount(ids[train], minlength=len(names))[ids] > 0
        return found

    def linked(self, trains: list[np.ndarray]) -> np.ndarray:
        """For each training set, the groups whose parts are joined by a chain of its combinations.

        From a+x and b+y nobody can work out a+y, although both of its parts have been seen.
        """
        found = np.ones((len(trains), len(self)), bool)
        step = max(1, _EDGES_AT_ONCE // len(self))
        for i, j in itertools.combinations(range(len(self.names)), 2):
            size = len(self.names[i]) + len(self.names[j])
            for start in range(0, len(trains), step):
                masks = np.array(trains[start : start + step])
                copies = size * np.arange(len(masks))[:, None]  # one graph holds a copy for each set
                left, right = copies + self.ids[:, i], copies + len(self.names[i]) + self.ids[:, j]
                edges = (np.ones(masks.sum()), (left[masks], right[masks]))
                graph = sparse.coo_matrix(edges, shape=(size * len(masks),) * 2)
                component = connected_components(graph, directed=False)[1]
                found[start : start + step] &= component[left] == component[right]
        return found


def read_groups(groups: ArrayLike, rows: int, parts: int | None) -> Groups:
    """Check the `groups` argument: [rows] ids, [rows, parts] part ids, or "rows". None allows any parts."""
    forms = f'({rows},) ids of combinations, ({rows}, {parts or "k"}) ids of parts, or "rows"'
    if isinstance(groups, str) and groups == "rows":
        groups = np.arange(rows)
    if isinstance(groups, list | tuple):
        groups = np.array(groups, dtype=object)  # keeps 3 an integer in ("red", 3), and NaN a NaN
    array = to_numpy(groups, "groups")
    if array.ndim == 0:
        raise InputError(f"groups cannot be {groups!r}. Pass {forms}.")
    if array.ndim == 1 and array.dtype.kind == "O" and all(isinstance(v, tuple | list) for v in array):
        array = np.array(array.tolist(), dtype=object)
        if array.ndim == 1:
            raise InputError(f"groups has {len(array)} tuples of unequal lengths. Pass {forms}.")
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim > 2 or (array.ndim == 2 and parts not in (None, array.shape[1])):
        raise InputError(f"groups has shape {array.shape}. Pass {forms}.")
    same_rows({"whole": range(rows), "groups": array})
    slots = (np.unique(as_ids(column, "groups"), return_inverse=True) for column in array.reshape(rows, -1).T)
    names, positions = zip(*slots, strict=True)
    of_row = positions[0]
    for slot_names, slot in zip(names[1:], positions[1:], strict=True):
        of_row = np.unique(of_row * len(slot_names) + slot, return_inverse=True)[1]
    ids = np.empty((of_row.max() + 1, len(names)), np.intp)
    ids[of_row] = np.stack(positions, axis=1)
    # A lone part's id is the combination's id, and no combination could ever be supported.
    return Groups(of_row, ids, names, has_parts=len(names) > 1)
