"""The operator of the trained combinations, which `forecast` and `simulate` share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from repdiag.core.arrays import ArrayLike, as_parts, same_rows
from repdiag.core.columns import as_groups, as_mask
from repdiag.core.errors import InputError
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.he.cross_validation import FEWEST_GROUPS
from repdiag.diagnostics.he.fit_operator import fit_operator
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.interventions.patching import Patcher


class TrainedOperator:
    """The operator from parts to whole at a patcher's site, fitted on the rows that are not held out.

    Args:
        parts: every row's, or None for one-hots of the trained rows' ids.

    Attributes:
        trained: [n] booleans, true for those rows.
        groups, parts, operator: from those rows, and from no others.
    """

    def __init__(
        self,
        patcher: Patcher,
        data: Compositions,
        parts: Sequence[ArrayLike] | None,
        operator: str,
        seed: int,
    ) -> None:
        self.trained = ~heldout_rows(data, len(patcher))
        whole = patcher.whole[self.trained]
        ids = as_groups(data.groups, len(patcher), None if parts is None else len(parts))[self.trained]
        if not len(ids) or len(groups := read_groups(ids, len(ids), None)) < FEWEST_GROUPS:
            raise InputError(
                f"data has too few rows that are not held out: the operator needs {FEWEST_GROUPS} trained "
                "combinations or more. Add rows of the combinations that the model was trained on."
            )
        self.groups = groups
        if parts is None:
            slots = zip(groups.ids[groups.of_row].T, groups.names, strict=True)
            self.parts = [slot[:, None] == np.arange(len(names)) for slot, names in slots]
        else:
            matrices = as_parts(parts, "parts")
            same_rows({"parts[0]": matrices[0], "whole": patcher.whole})
            self.parts = [part[self.trained] for part in matrices]
        if not np.ptp(whole, axis=0).any():
            raise InputError(
                f"The code at {patcher.site!r} is the same in every trained row. Try another site."
            )
        self.operator = fit_operator(self.parts, whole, groups=ids, operator=operator, seed=seed)


def heldout_rows(data: Compositions, rows: int) -> np.ndarray:
    return np.zeros(rows, bool) if data.heldout is None else as_mask(data.heldout, "heldout", rows)


def require_compositions(data: Any) -> None:
    if not isinstance(data, Compositions):
        raise InputError(f"data must come from combine or Compositions, but is a {type(data).__name__}.")
