"""Which slots share their values, and which combinations are orders of the same set of values."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from repdiag.core.columns import id_as_number
from repdiag.core.errors import InputError, suggest
from repdiag.diagnostics.groups import Groups


class Orders:
    """The groups, as orders of sets of values. Arrays are over the groups.

    shared: the slots that share their values with another. The rest are context, such as a verb.
    values: [groups, shared slots] the values, in one numbering for all those slots.
    value_set: the same number for groups with the same values, in any order and any context.
    rivals: the same number for groups that differ only in the order of their values.
    """

    def __init__(self, groups: Groups, names: Sequence[str], slots: Sequence[str | int] | None) -> None:
        """Find the sets of values in `groups`, whose slots are called `names`. `slots` is `binding`'s."""
        if not groups.has_parts:
            raise InputError(
                "binding needs groups with a column of ids for each slot, two or more, but groups has one. "
                'Pass a row such as ("dog", "cat") for "the dog chased the cat".'
            )
        ids = [_comparable(values) for values in groups.names]
        family = _families(ids) if slots is None else _named_family(slots, names)
        self.shared: list[int] = np.flatnonzero(np.bincount(family)[family] > 1).tolist()

        numbering: dict[tuple[int, object], int] = {}
        columns = []
        for slot in self.shared:
            numbers = [numbering.setdefault((family[slot], value), len(numbering)) for value in ids[slot]]
            columns.append(np.array(numbers)[groups.ids[:, slot]])
        if len(numbering) == sum(len(ids[slot]) for slot in self.shared):
            raise InputError(
                f"The slots {', '.join(names)} share no values, so no combination has another order. binding "
                'needs data such as both "dog chases cat" and "cat chases dog", with the same id for a value '
                "in every slot. If whole numbers mean the same in two slots that have unequal ranges, pass "
                "slots."
            )

        self.values = np.stack(columns, axis=1)
        self.value_set = _numbered(np.sort(self.values, axis=1))
        context = np.delete(groups.ids, self.shared, axis=1)
        self.rivals = _numbered(np.column_stack([self.value_set, context]))

    def counts(self, mask: np.ndarray) -> np.ndarray:
        """For each group, how many of its rivals are in `mask`. A group is one of its own rivals."""
        return np.bincount(self.rivals[mask], minlength=len(self.rivals))[self.rivals]


def shared_slots(groups: Groups, parts: Sequence[np.ndarray]) -> list[int]:
    """The slots that are known to share their values, where nobody has said so.

    A name in common shows it. A number does not, as digit 3 is not colour 3, unless `parts` give it the same
    code in both slots.
    """
    if not groups.has_parts:
        return []
    codes = []  # for each slot, each id's code
    for names, ids, part in zip(groups.names, groups.ids.T, parts, strict=True):
        first_rows = np.unique(ids[groups.of_row], return_index=True)[1]
        codes.append(dict(zip(_comparable(names), part[first_rows], strict=True)))

    shared = set()
    for first, second in itertools.combinations(range(len(codes)), 2):
        common = codes[first].keys() & codes[second].keys()
        tables = (np.array([codes[slot][value] for value in common]) for slot in (first, second))
        if any(isinstance(value, str) for value in common) or (common and _same_codes(*tables)):
            shared |= {first, second}
    return sorted(shared)


def _same_codes(table: np.ndarray, other: np.ndarray) -> bool:
    """Whether two tables [values, d] agree in columns that hold more than a number or a one-hot."""
    if table.shape != other.shape:
        return False
    agreed = table[:, np.isclose(table, other, atol=1e-4).all(axis=0) & (table != table[0]).any(axis=0)]
    return agreed.shape[1] > 1 and len(np.unique(agreed)) > 2


def _comparable(values: np.ndarray) -> list[object]:
    """A slot's ids as plain values. A table of ids that has text in one column has its numbers as text."""
    plain = []
    for value in values.tolist():
        number = id_as_number(value)
        plain.append(value if pd.isna(number) else number)
    return plain


def _families(ids: list[list[object]]) -> np.ndarray:
    """A label for each slot: the same for those that draw on the same values."""
    shares = np.zeros((len(ids), len(ids)), bool)
    for first, second in itertools.combinations(range(len(ids)), 2):
        one, other = set(ids[first]), set(ids[second])
        # Shapes 0 to 4 beside colours 0 to 2 have numbers in common, but no values.
        numbered_apart = one != other and _is_numbering(one) and _is_numbering(other)
        shares[first, second] = bool(one & other) and not numbered_apart
    return connected_components(shares, directed=False)[1]


def _is_numbering(values: set[object]) -> bool:
    return any(values == set(range(start, start + len(values))) for start in (0, 1))


def _named_family(slots: Sequence[str | int], names: Sequence[str]) -> np.ndarray:
    """Labels that put the user's `slots` together, and leave each other slot alone."""
    if isinstance(slots, str) or not isinstance(slots, Sequence | np.ndarray):
        raise InputError(f"slots must list two or more columns of groups, but is {slots!r:.60}.")
    position: dict[object, int] = {k: k for k in range(len(names))}
    position |= {name: k for k, name in enumerate(names)}
    for slot in slots:
        if slot not in position:
            raise InputError(f"slots has {slot!r}, which is no column of groups. {suggest(str(slot), names)}")
    chosen = sorted({position[slot] for slot in slots})
    if len(chosen) < 2:
        raise InputError(f"slots must list two or more columns of groups, but is {slots!r:.60}.")
    family = np.arange(len(names))
    family[chosen] = chosen[0]
    return family


def _numbered(rows: np.ndarray) -> np.ndarray:
    return np.unique(rows, axis=0, return_inverse=True)[1].reshape(-1)
