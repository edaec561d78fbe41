"""What the interventions share: the parts' codes, and the operator of the trained combinations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from repdiag.core.arrays import ArrayLike, as_parts, same_rows
from repdiag.core.columns import as_groups, as_mask
from repdiag.core.errors import InputError, collecting
from repdiag.diagnostics.groups import Groups, read_groups
from repdiag.diagnostics.he.cross_validation import FEWEST_GROUPS
from repdiag.diagnostics.he.fit_operator import fit_operator
from repdiag.instrument.compositions import Compositions, encode_compositions
from repdiag.instrument.interventions.patching import Patcher
from repdiag.instrument.runner import RunOptions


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
        site: str,
        parts: Sequence[ArrayLike] | None,
        operator: str,
        seed: int,
    ) -> None:
        self.trained = ~heldout_rows(data, len(patcher))
        whole = patcher.whole[self.trained]
        ids = as_groups(data.groups, len(patcher), None if parts is None else len(parts))[self.trained]
        self.groups = _trained_groups(ids)
        if parts is None:
            slots = zip(self.groups.ids[self.groups.of_row].T, self.groups.names, strict=True)
            self.parts = [slot[:, None] == np.arange(len(names)) for slot, names in slots]
        else:
            matrices = as_parts(parts, "parts")
            same_rows({"parts[0]": matrices[0], "whole": patcher.whole})
            self.parts = [part[self.trained] for part in matrices]
        if not np.ptp(whole, axis=0).any():
            raise InputError(f"The code at {site!r} is the same in every trained row. Choose another site.")
        self.operator = fit_operator(self.parts, whole, groups=ids, operator=operator, seed=seed)


def heldout_rows(data: Compositions, rows: int) -> np.ndarray:
    return np.zeros(rows, bool) if data.heldout is None else as_mask(data.heldout, "heldout", rows)


def part_codes(
    patcher: Patcher,
    model: nn.Module,
    data: Compositions,
    site: str,
    options: RunOptions,
    where: ArrayLike | None,
) -> Sequence[np.ndarray] | None:
    """The mean-pooled codes of each of the data's parts for the whole at `site`. None if they are labels."""
    if data.parts is None and data.spans is None:
        return None
    if data.whole_spans is not None and where is None:
        raise InputError("whole_spans does not say what to patch. Pass the whole's position as where.")
    with collecting() as warnings:
        codes, _ = encode_compositions(model, data, site, options, "mean")
    patcher.warnings += warnings
    (parts,) = codes.parts.values()
    return parts


def require_compositions(data: Any) -> None:
    if not isinstance(data, Compositions):
        raise InputError(f"data must come from combine or Compositions, but is a {type(data).__name__}.")


def _trained_groups(ids: np.ndarray) -> Groups:
    groups = read_groups(ids, len(ids), None) if len(ids) else None
    if groups is None or len(groups) < FEWEST_GROUPS:
        raise InputError(
            f"data has too few rows that are not held out: the operator needs {FEWEST_GROUPS} trained "
            f"combinations or more, and has {0 if groups is None else len(groups)}. Add rows of the "
            "combinations that the model was trained on."
        )
    return groups
