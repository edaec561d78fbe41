"""The independent unit of a table whose user named none, as where it has a row for each step of each run."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from repdiag.core.errors import InputError
from repdiag.stats.ols import MIN_CLUSTERS, Model
from repdiag.stats.table.columns import as_text, find_column, folded

_NAMES_OF_RUNS = ("run", "runid", "runname")
_BEYOND_CHANCE = 1e-3
_HARMFUL_INFLATION = 1.5


def named_unit(table: pd.DataFrame, measures: Sequence[str], controls: Sequence[str]) -> str | None:
    """A column whose values repeat, and whose name says that it holds seeds or, failing that, runs."""
    seeds, runs = [], []
    for name, column in _without(table, measures).items():
        values = column.dropna()
        if 1 < values.nunique() < len(values):
            if folded(str(name)).endswith("seed"):
                seeds.append(str(name))
            elif folded(str(name)) in _NAMES_OF_RUNS:
                runs.append(str(name))
    free = _without(table, controls).columns
    for name in [*sorted(seeds, key=len), *runs]:
        if name in free:
            return name
    if runs:
        raise InputError(
            f"controls has {runs[0]!r}, but a run's rows are not independent. Make it the cluster."
        )
    return None


def unit_of_alike_rows(
    table: pd.DataFrame, models: Sequence[Model], measures: Sequence[str], controls: Sequence[str]
) -> str | None:
    """A column that joins rows so alike that the models' slopes are much less certain than they appear.

    Raises InputError if there are such rows, but no column names them.
    """

    def inflation(clusters: pd.Series) -> float:
        return max(_variance_inflation(model, clusters[model.rows]) for model in models)

    inflations = {}
    for name, column in _without(table, [*measures, *controls]).items():
        inflations[str(name)] = inflation(as_text(column))
    if max(inflations.values(), default=1) >= _HARMFUL_INFLATION:
        return max(inflations, key=inflations.__getitem__)
    for name, column in _without(table, measures).items():
        if column.dtype.kind in "iuf" and column.nunique() <= len(column) / MIN_CLUSTERS:
            restarts = (column.astype(float).diff() <= 0).cumsum()
            if inflation(restarts) >= _HARMFUL_INFLATION:
                raise InputError(
                    f"Rows in which {name!r} counts up belong together, as the steps of one run do, but no "
                    "column says which they are. Add one that names the run, or keep one row for each run."
                )
    return None


def _without(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    return table.drop(columns=[find_column(table, name, "table") for name in names])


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
