"""The `groups` argument. A row may lack the value of a factor, such as a nuisance that is costly to label."""

from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike
from repdiag.core.columns import as_column
from repdiag.core.errors import InputError
from repdiag.diagnostics.adaptation.candidates import read_candidates
from repdiag.diagnostics.adaptation.decoder import refit
from repdiag.diagnostics.adaptation.geometry import Labelled
from repdiag.diagnostics.adaptation.inputs import read_columns
from repdiag.diagnostics.adaptation.row_slices import row_slices
from repdiag.diagnostics.factors.values import value_positions


class Labels:
    """The values of n labelled rows. Those that have every factor's say which combinations are trained.

    Attributes:
        of_row: [n] each row's candidate, or -1 for a row with gaps.
        partial: [those others, k] their positions among each factor's values, with -1 for a gap.
    """

    def __init__(self, groups: ArrayLike, rows: int, combinations: Any) -> None:
        columns = read_columns(groups, "groups", rows)
        is_filled = ~np.stack(list(map(pd.isna, columns.values())), axis=1)
        is_complete = is_filled.all(axis=1)
        if (empty := np.flatnonzero(~is_filled.any(axis=1))).size:
            raise InputError(
                f"groups has no value in {len(empty):,} rows, first in row {empty[0]} (counting from 0). "
                "Pass the codes of such rows as new_codes."
            )
        if not is_complete.any():
            raise InputError("No row of groups has a value for every factor. Label all factors in some rows.")
        self.of_row = np.full(rows, -1)
        complete = {name: column[is_complete] for name, column in columns.items()}
        self.candidates, self.of_row[is_complete] = read_candidates(complete, combinations)

        self.partial = np.full(is_filled[~is_complete].shape, -1)
        for factor, (name, column) in enumerate(columns.items()):
            filled = is_filled[~is_complete, factor]
            values = as_column(column[~is_complete][filled], "groups").tolist()
            positions = value_positions(self.candidates.values[factor].tolist(), values)
            if (positions < 0).any():
                raise InputError(
                    f"{name!r} is {values[positions.argmin()]!r} only in rows that lack another "
                    "factor. Label all factors in some of those rows."
                )
            self.partial[filled, factor] = positions

    def completed(self, codes: np.ndarray) -> np.ndarray:
        """`of_row`, filled in as far as the [n, d] codes of unit length allow.

        A row with gaps gets the likeliest candidate that has its other values, unless that one is uncommon:
        a few misread rows would outnumber a rare combination's own.
        """
        candidates, of_row = self.candidates, self.of_row.copy()
        gapped = np.flatnonzero(of_row < 0)
        if not len(gapped):
            return of_row
        decoder = refit(Labelled(codes[of_row >= 0], of_row[of_row >= 0], candidates), codes[gapped])
        for piece in row_slices(len(gapped), len(candidates)):
            logits = decoder.logits(codes[gapped[piece]])
            for values, positions in zip(candidates.cells.T, self.partial[piece].T, strict=True):
                logits[(values[:, None] != positions) & (positions >= 0)] = -np.inf
            likeliest = logits.argmax(axis=0)
            is_usable = candidates.common[likeliest] & np.isfinite(logits.max(axis=0))
            of_row[gapped[piece]] = np.where(is_usable, likeliest, -1)
        return of_row
