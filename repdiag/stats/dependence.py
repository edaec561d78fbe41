"""Signs that the rows of a regression are not independent, such as a row for each step of each run."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from repdiag.stats.ols import MIN_CLUSTERS, Model
from repdiag.stats.table.columns import as_text, find_column, folded

_NAMES_OF_RUNS = ("run", "runid", "runname")
_BEYOND_CHANCE = 1e-3
_HARMFUL_INFLATION = 2.0


def dependence_warnings(
    table: pd.DataFrame, models: Sequence[Model], measures: Sequence[str], controls: Sequence[str]
) -> list[str]:
    """For regressions without clusters: a warning if one of the other columns ties rows together.

    It does if it names seeds or runs and repeats, or if the rows that it joins are so alike that the slope
    is much less certain than it appears.
    """
    for name, column in table.items():
        if str(name).lower() == "seed" and column.dropna().duplicated().any():
            return [
                f"Some runs share a seed, yet all were treated as independent. Set cluster to {name!r}, "
                "or the p-values may be too small."
            ]
    measured = {find_column(table, name, "predictors") for name in measures}
    controlled = {find_column(table, name, "controls") for name in controls}
    inflations = {}  # by a phrase for the rows that belong together

    def inflation(clusters: pd.Series) -> float:
        return max(_variance_inflation(model, clusters[model.rows]) for model in models)

    others = [(name, column) for name, column in table.items() if name not in measured]
    for name, column in others:
        if name not in controlled:
            values = as_text(column)
            repeats_runs = folded(str(name)) in _NAMES_OF_RUNS and values[values != ""].duplicated().any()
            inflations[f"that share a value of {name!r}"] = np.inf if repeats_runs else inflation(values)
    if max(inflations.values(), default=1) < _HARMFUL_INFLATION:
        # No column names the run, but its steps may count up and start again.
        for name, column in others:
            if column.dtype.kind in "iuf" and column.nunique() <= len(column) / MIN_CLUSTERS:
                restarts = (column.astype(float).diff() <= 0).cumsum()
                inflations[f"in which {name!r} counts up"] = inflation(restarts)
    worst = max(inflations, key=inflations.__getitem__, default=None)
    if worst is None or inflations[worst] < _HARMFUL_INFLATION:
        return []
    return [
        f"Rows {worst} belong together, yet all were treated as independent runs, so the p-values may be far "
        "too small. If they are steps of one run, keep one row for each run, or set cluster to a column that "
        "names the run. If they share a setting that was varied on purpose, make it a control."
    ]


def _variance_inflation(model: Model, values: pd.Series) -> float:
    """Moulton's factor: how many times the slope's variance is underestimated if `values` are clusters."""
    cluster = pd.factorize(values)[0]
    sizes = np.bincount(cluster)
    if len(sizes) < MIN_CLUSTERS or len(sizes) > len(cluster) / 1.5:
        return 1.0
    predictor, outcome = model.beyond_controls(model.x), model.beyond_controls(model.y)
    residuals = outcome - predictor * (predictor @ outcome) / (predictor @ predictor)
    typical_size = (sizes**2).sum() / sizes.sum()
    return 1 + (typical_size - 1) * _alikeness(predictor, cluster) * _alikeness(residuals, cluster)


def _alikeness(centred: np.ndarray, cluster: np.ndarray) -> float:
    """The intraclass correlation, or 0 unless an F test shows that it is no accident."""
    sizes = np.bincount(cluster)
    means = np.bincount(cluster, centred) / sizes
    freedoms = len(sizes) - 1, len(cluster) - len(sizes)
    between = sizes @ means**2 / freedoms[0]
    within = np.square(centred - means[cluster]).sum() / freedoms[1]
    if between <= within * stats.f.isf(_BEYOND_CHANCE, *freedoms):
        return 0.0
    return float((between - within) / (between + (sizes.mean() - 1) * within))
