"""What `forecast` and `simulate` share: a site's codes, and the operator of the trained combinations."""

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
from repdiag.instrument.interventions.decisions import OWN_POSITION
from repdiag.instrument.interventions.patching import Patcher, count_by_row
from repdiag.instrument.runner import Outputs, RunOptions


class TrainedOperator:
    """The operator from parts to whole at one site, fitted on the rows that are not held out.

    Attributes:
        patcher: runs the model on all the wholes.
        whole: [n, d] codes of every row.
        heldout, trained: [n] booleans, each the other's opposite.
        ids: every row's groups, as given.
        parts: every row's, or None where they are labels, which a held-out row must not give away.
        groups, trained_parts, operator: from the trained rows, and from no others.
    """

    def __init__(
        self,
        model: nn.Module,
        data: Compositions,
        site: str,
        options: RunOptions,
        *,
        parts: Sequence[ArrayLike] | None,
        where: ArrayLike | None,
        operator: str,
        seed: int,
        keep_output: bool,
    ) -> None:
        self.patcher = Patcher(model, data.whole, site, options, keep_output=keep_output)
        self._chosen = self.patcher.chosen(where)
        self.whole = self.patcher.wholes(self._chosen)
        rows = len(self.whole)
        only_padding = np.count_nonzero(count_by_row(self._chosen & self.patcher.real) == 0)
        if only_padding:
            raise InputError(
                f"where chooses only padding in {only_padding} of {rows} rows, which would agree with any "
                f"code. {OWN_POSITION}"
            )
        self.heldout = np.zeros(rows, bool)
        if data.heldout is not None:
            self.heldout = as_mask(data.heldout, "heldout", rows)
        self.trained = ~self.heldout

        if parts is None:
            with collecting() as warnings:
                parts = part_codes(model, data, site, options, where)
            self.patcher.warnings += warnings
        self.parts = None if parts is None else as_parts(parts, "parts")
        self.ids = as_groups(data.groups, rows, None if self.parts is None else len(self.parts))
        self.groups = _trained_groups(self.ids[self.trained])
        if self.parts is None:
            self.trained_parts = self.one_hots(self.groups.ids[self.groups.of_row])
        else:
            same_rows({"parts[0]": self.parts[0], "whole": self.whole})
            self.trained_parts = [part[self.trained] for part in self.parts]

        if not np.ptp(self.whole[self.trained], axis=0).any():
            raise InputError(f"The code at {site!r} is the same in every trained row. Choose another site.")
        self.operator = fit_operator(
            self.trained_parts,
            self.whole[self.trained],
            groups=self.ids[self.trained],
            operator=operator,
            seed=seed,
        )

    def one_hots(self, ids: np.ndarray) -> list[np.ndarray]:
        """The parts for [m, k] positions among each slot's trained values."""
        slots = zip(ids.T, self.groups.names, strict=True)
        return [slot[:, None] == np.arange(len(names)) for slot, names in slots]

    def run_with(self, wholes: np.ndarray, *, keep: bool | np.ndarray) -> Outputs:
        """The outputs with these [n, d] codes in place of `whole`. `keep` is the runner's."""
        return self.patcher.run_with_wholes(wholes, self._chosen, keep=keep)


def part_codes(
    model: nn.Module, data: Compositions, site: str, options: RunOptions, where: ArrayLike | None
) -> Sequence[np.ndarray] | None:
    """The mean-pooled codes of each of the data's parts for the whole at `site`. None if they are labels."""
    if data.parts is None and data.spans is None:
        return None
    if data.whole_spans is not None and where is None:
        raise InputError("whole_spans does not say what to patch. Pass the whole's position as where.")
    (parts,) = encode_compositions(model, data, site, options, "mean").parts.values()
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
