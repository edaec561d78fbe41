"""The labelled rows. Some may lack the value of a factor, such as a nuisance that is costly to label."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike
from repdiag.core.columns import as_column
from repdiag.core.errors import InputError
from repdiag.diagnostics.adaptation.candidates import Candidates, read_candidates, read_factors
from repdiag.diagnostics.adaptation.decoder import refit
from repdiag.diagnostics.adaptation.geometry import Labelled
from repdiag.diagnostics.adaptation.row_slices import row_slices
from repdiag.diagnostics.factors.values import value_positions


@dataclass(frozen=True, eq=False)
class Labels:
    """The `groups` argument, for n rows.

    is_complete: [n] the rows that have every factor's value. of_row: their candidates.
    partial: [others, k] the other rows' positions among each factor's values, with -1 for a gap.
    """

    candidates: Candidates
    is_complete: np.ndarray
    of_row: np.ndarray
    partial: np.ndarray


def read_labels(groups: ArrayLike, rows: int, combinations: Any) -> Labels:
    """Read the arguments of `adapt`. The complete rows say which combinations are trained."""
    table, factors = read_factors(groups, rows)
    is_filled = ~pd.isna(table)
    is_complete = is_filled.all(axis=1)
    if (empty := np.flatnonzero(~is_filled.any(axis=1))).size:
        raise InputError(
            f"groups has no value in {len(empty):,} rows, first in row {empty[0]} (counting from 0). "
            "Pass the codes of such rows as new_codes."
        )
    if not is_complete.any():
        raise InputError("No row of groups has a value for every factor. Label all factors in some rows.")
    candidates, of_row = read_candidates(table[is_complete], factors, combinations)

    partial = np.full(table[~is_complete].shape, -1)
    for factor, filled in enumerate(is_filled[~is_complete].T):
        if filled.any():
            values = as_column(table[~is_complete, factor][filled], "groups").tolist()
            positions = value_positions(candidates.values[factor].tolist(), values)
            if (positions < 0).any():
                raise InputError(
                    f"{factors[factor]!r} is {values[positions.argmin()]!r} only in rows that lack another "
                    "factor. Label all factors in some of those rows."
                )
            partial[filled, factor] = positions
    return Labels(candidates, is_complete, of_row, partial)


def completed(labels: Labels, codes: np.ndarray) -> np.ndarray:
    """[n] each labelled row's trained candidate, or -1, given [n, d] codes of unit length.

    A row with gaps gets the likeliest candidate that has its other values, unless that one is uncommon:
    a few misread rows would outnumber a rare combination's own.
    """
    candidates = labels.candidates
    of_row = np.full(len(codes), -1)
    of_row[labels.is_complete] = labels.of_row
    gapped = np.flatnonzero(~labels.is_complete)
    if not len(gapped):
        return of_row

    decoder = refit(Labelled(codes[labels.is_complete], labels.of_row, candidates), codes[gapped])
    for piece in row_slices(len(gapped), len(candidates)):
        logits = decoder.logits(codes[gapped[piece]])
        for values, positions in zip(candidates.cells.T, labels.partial[piece].T, strict=True):
            logits[(values[:, None] != positions) & (positions >= 0)] = -np.inf
        likeliest = logits.argmax(axis=0)
        is_usable = candidates.common[likeliest] & np.isfinite(logits.max(axis=0))
        of_row[gapped[piece]] = np.where(is_usable, likeliest, -1)
    return of_row
