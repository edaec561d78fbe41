"""How a regression's controls enter it: as categories, or as curves."""

import itertools

import numpy as np
import pandas as pd
from scipy import stats

from repdiag.core.errors import InputError
from repdiag.stats.inference import is_constant
from repdiag.stats.table.columns import as_levels, as_numbers

FEW_LEVELS = 10
MAX_LEVELS = 50
MAX_TERMS = 500
_MOST_DEGREES = 6  # of a curve
_ROWS_PER_DEGREE = 6


def is_shared(levels: pd.Series, unit: pd.Series) -> pd.Series:
    """For each row, whether its level occurs in more than one cluster."""
    codes = pd.Series(pd.factorize(unit)[0], index=unit.index)
    return codes.groupby(levels, observed=True).transform("nunique") > 1


def as_control(table: pd.DataFrame, name: str, unit: pd.Series) -> pd.Series:
    """Categories for text, and for numbers that take a few repeated values. Otherwise floats."""
    levels = as_levels(table, name, "controls")
    size = levels.nunique()
    values_repeat = size <= min(MAX_LEVELS, len(levels) / 2)
    if values_repeat and (size <= FEW_LEVELS or is_shared(levels, unit).mean() >= 0.9):
        return levels
    try:
        return as_numbers(table, name, "controls")
    except InputError as error:
        if size <= FEW_LEVELS:
            return levels
        too_many = f"{name!r} has {size} levels in {len(levels)} rows, too many to control for as categories"
        raise InputError(f"{too_many}. Leave it out, or make it numeric. {error}") from None


def control_basis(
    factors: list[pd.Series], continuous: list[pd.Series], n: int, *, crossed: bool
) -> np.ndarray:
    """An orthonormal basis, so that controls which repeat one another do no harm."""
    terms = sum(factor.nunique() for factor in factors)
    if terms > MAX_TERMS:
        raise InputError(f"The controls have {terms} levels, and the limit is {MAX_TERMS}. Use fewer.")
    columns = [np.ones((n, 1)), *(pd.get_dummies(factor).to_numpy(float) for factor in factors)]
    varying = [control.to_numpy() for control in continuous if not is_constant(control.to_numpy())]
    columns += [stats.zscore(values)[:, None] for values in varying]
    if varying:
        ranks = 2 * stats.rankdata(varying, axis=1) / (n + 1) - 1
        columns += _curves(ranks, np.ones(n, bool), crossed=crossed)
        if crossed and factors:  # there is one, whose levels are the combinations
            for rows in pd.get_dummies(factors[0]).to_numpy(bool).T:
                columns += _curves(ranks, rows, crossed=True)
    vectors, sizes, _ = np.linalg.svd(np.hstack(columns), full_matrices=False)
    return vectors[:, sizes > 1e-9 * sizes[0]]


def _curves(ranks: np.ndarray, rows: np.ndarray, *, crossed: bool) -> list[np.ndarray]:
    """Columns that hold polynomials of the controls' [controls, n] ranks in `rows`, and 0 elsewhere.

    Ranks make it the same whether a control, such as a learning rate, acts on a linear or a log scale.
    Low degrees come first, and there are as many columns as the rows can support.
    """
    most = rows.sum() // _ROWS_PER_DEGREE
    columns: list[np.ndarray] = []
    for degree in range(1, _MOST_DEGREES + 1):
        for controls in itertools.combinations_with_replacement(range(len(ranks)), degree):
            if len(columns) == most:
                return columns
            if crossed or len(set(controls)) == 1:
                columns.append((rows * ranks[list(controls)].prod(axis=0))[:, None])
    return columns
