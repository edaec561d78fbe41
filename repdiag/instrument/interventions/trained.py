"""What `forecast` and `simulate` share: a site's codes, and the operator of the trained combinations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from repdiag.core.arrays import ArrayLike, as_parts, same_rows
from repdiag.core.columns import as_groups, as_mask
from repdiag.core.errors import InputError, collecting
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.he.cross_validation import FEWEST_GROUPS
from repdiag.diagnostics.he.fit_operator import fit_operator
from repdiag.instrument.compositions import Compositions, encode_compositions
from repdiag.instrument.interventions.patching import OWN_POSITION, Patcher


class TrainedOperator:
    """whole: [n, d] codes of every row. heldout: [n] booleans. ids: every row's, as given.

    groups, trained_parts, operator: from the rows that are not held out, and from no others.
    parts: every row's, or None where they are labels, which a held-out row must not give away.
    """

    def __init__(
        self,
        model: nn.Module,
        data: Compositions,
        site: str,
        parts: Sequence[ArrayLike] | None,
        where: ArrayLike | None,
        operator: str,
        seed: int,
        options: dict[str, Any],
    ) -> None:
        self.patcher = Patcher(model, data.whole, site, **options)
        self.where = self.patcher.chosen(where)
        self.whole = self.patcher.wholes(self.where)
        rows = len(self.whole)
        if empty := int((self.patcher.real_counts(self.where) == 0).sum()):
            raise InputError(
                f"where chooses only padding in {empty} of {rows} rows, which would agree with any code. "
                f"{OWN_POSITION}"
            )
        self.heldout = (
            np.zeros(rows, bool) if data.heldout is None else as_mask(data.heldout, "heldout", rows)
        )
        self.trained = ~self.heldout
        if parts is None and (data.parts is not None or data.spans is not None):
            if data.whole_spans is not None and where is None:
                raise InputError(
                    "whole_spans does not say what to patch. Pass the whole's position as where."
                )
            with collecting() as notes:
                (parts,) = encode_compositions(model, data, site, pool="mean", **options).parts.values()
            self.patcher.warnings += notes
        self.parts = None if parts is None else as_parts(parts, "parts")
        self.ids = as_groups(data.groups, rows, self.parts and len(self.parts))  # type: ignore[arg-type]
        count = int(self.trained.sum())
        if not count or len(groups := read_groups(self.ids[self.trained], count, None)) < FEWEST_GROUPS:
            raise InputError(
                f"data has too few rows that are not held out: the operator needs {FEWEST_GROUPS} trained "
                f"combinations or more, and has {len(groups) if count else 0}. Add rows of the combinations "
                "that the model was trained on."
            )
        self.groups = groups
        if self.parts is None:
            self.trained_parts = self.one_hots(groups.ids[groups.of_row])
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
        return [
            slot[:, None] == np.arange(len(names))
            for slot, names in zip(ids.T, self.groups.names, strict=True)
        ]

    def output_with(self, wholes: np.ndarray) -> Any:
        return self.patcher.output_with_wholes(wholes, self.where)


def require_compositions(data: Any) -> None:
    if not isinstance(data, Compositions):
        raise InputError(f"data must come from combine or Compositions, but is a {type(data).__name__}.")
