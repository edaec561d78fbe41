"""Which combination each row is an instance of, and what one set of combinations says about another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from repdiag.core.arrays import ArrayLike
from repdiag.core.columns import as_groups, as_ids
from repdiag.core.errors import InputError, some
from repdiag.diagnostics.factors.determined import determined
from repdiag.diagnostics.rows import fingerprints

_CELLS_AT_ONCE = 1 << 20
_MANY_COPIES = 0.1
_FEWEST_JOINED = 4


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

    @property
    def sizes(self) -> list[int]:
        """Each slot's number of ids."""
        return [len(names) for names in self.names]

    def labels(self, mask: np.ndarray | slice = slice(None)) -> list[Any]:
        """The ids, or tuples of part ids, of the groups in `mask`, as plain Python values."""
        columns = [names[ids].tolist() for names, ids in zip(self.names, self.ids[mask].T, strict=True)]
        return list(zip(*columns, strict=True)) if self.has_parts else columns[0]

    def listed(self, mask: np.ndarray) -> str:
        """The first few of `labels`, for a message."""
        return some(list(map(repr, self.labels(mask))), 3)

    def divide(self, rows: np.ndarray) -> tuple["Groups", np.ndarray]:
        """These groups, cut in two where they straddle the row mask, and the mask of those inside it."""
        keys, of_row = np.unique(2 * self.of_row + rows, return_inverse=True)
        return replace(self, of_row=of_row, ids=self.ids[keys // 2]), keys % 2 == 1

    @property
    def members(self) -> sparse.csr_array:
        """[groups, n] ones, whose product with an array sums each group's rows."""
        return sparse.csr_array((np.ones(len(self.of_row)), (self.of_row, np.arange(len(self.of_row)))))

    def means(self, x: np.ndarray) -> np.ndarray:
        """Each group's mean [groups, d], less the first row so that equal rows give exact zeros."""
        return self.members @ (x - x[0].astype(np.float64)) / np.bincount(self.of_row)[:, None]

    def joining_copies(self, arrays: Sequence[np.ndarray]) -> "Groups":
        """These groups, joined where they hold the same row of `arrays`, if many rows are such copies.

        Otherwise a fit would be scored on rows that it has seen. A joined group has its first member's id.
        """
        originals = self.originals(arrays)
        if originals is None:
            return self
        links = sparse.coo_array((np.ones(len(originals)), (self.of_row, originals)), (len(self),) * 2)
        joined = connected_components(links, directed=False)[1]
        first_members = np.unique(joined, return_index=True)[1]
        if len(first_members) < _FEWEST_JOINED <= len(self):
            raise InputError(
                "Many rows are exact copies of a row in another group, and with those joined only "
                f"{len(first_members)} are left. If the inputs differ, give groups a column for each part."
            )
        return replace(self, of_row=joined[self.of_row], ids=self.ids[first_members])

    def originals(self, arrays: Sequence[np.ndarray]) -> np.ndarray | None:
        """[n] the group in which each row of `arrays` first occurs. None unless that is often another group.

        Part ids say which inputs differ, so with them equal codes are the model's own doing.
        """
        if self.has_parts:
            return None
        rows = np.arange(len(self.of_row))
        # A few columns can rule copies out, which spares most codes a whole pass.
        few_columns = [array[:, :: 1 + array.shape[1] // 16] for array in arrays]
        for columns in (few_columns, arrays):
            _, first, key = np.unique(fingerprints(columns, rows), return_index=True, return_inverse=True)
            originals = self.of_row[first][key]
            if np.mean(originals != self.of_row) <= _MANY_COPIES:
                return None
        return originals

    def supported(self, train: np.ndarray) -> np.ndarray:
        """The groups each of whose parts occurs, in its slot, in `train`."""
        supported = np.ones(len(self), bool)
        if self.has_parts:
            for names, ids in zip(self.names, self.ids.T, strict=True):
                supported &= np.bincount(ids[train], minlength=len(names))[ids] > 0
        return supported

    def determined(self, trains: list[np.ndarray]) -> np.ndarray:
        """[training sets, groups] whether a group's code follows from the set's, if codes are additive.

        From a+x and b+y nobody can work out a+y, although both of its parts have been seen.
        """
        if not self.has_parts:
            return np.ones((len(trains), len(self)), bool)
        sizes = np.array(self.sizes)
        # With two slots the test is so quick that the call costs more, so sets go together, each on its
        # own copy of the values.
        step = max(1, _CELLS_AT_ONCE // len(self)) if len(sizes) == 2 else 1
        answers = np.empty((len(trains), len(self)), bool)
        for start in range(0, len(trains), step):
            masks = np.array(trains[start : start + step])
            copies = self.ids + np.arange(len(masks))[:, None, None] * sizes
            flat = determined(copies[masks], np.concatenate(copies), (sizes * len(masks)).tolist())
            answers[start : start + step] = flat.reshape(masks.shape)
        return answers


def read_groups(groups: ArrayLike, rows: int, parts: int | None, codes: str = "whole") -> Groups:
    """Number the `groups` argument, for the rows of `codes`. The arguments are those of `as_groups`."""
    array = as_groups(groups, rows, parts, codes)
    names, positions = [], []  # for each slot, its distinct ids, and each row's position among them
    for column in array.reshape(rows, -1).T:
        slot_names, slot = np.unique(as_ids(column, "groups"), return_inverse=True)
        names.append(slot_names)
        positions.append(slot)

    # The slots join one at a time, and are numbered afresh after each, so that no number overflows.
    of_row = positions[0]
    for slot_names, slot in zip(names[1:], positions[1:], strict=True):
        of_row = np.unique(of_row * len(slot_names) + slot, return_inverse=True)[1]
    ids = np.empty((of_row.max() + 1, len(names)), np.intp)
    ids[of_row] = np.stack(positions, axis=1)
    # A lone part's id is the combination's id, and no combination could ever be supported.
    return Groups(of_row, ids, tuple(names), has_parts=len(names) > 1)
