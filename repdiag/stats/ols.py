"""What one predictor says about one outcome, alone and beyond the controls; or why it cannot be fitted."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats

from repdiag.core.errors import InputError
from repdiag.core.plots import COLOURS, GREY, bars
from repdiag.core.result import Result
from repdiag.stats.inference import Interval, is_constant, t_interval
from repdiag.stats.table.columns import (
    as_levels,
    as_numbers,
    as_units,
    complete,
    count,
    find_column,
    listing,
    units,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from statsmodels.regression.linear_model import RegressionResults


MIN_RUNS = 8
MIN_CLUSTERS = 3
FEW_LEVELS = 10
MAX_LEVELS = 50
MAX_TERMS = 500
_MOST_DEGREES = 6  # of a curve
_ROWS_PER_DEGREE = 6


class Unanswerable(InputError):
    """The table is sound, but it cannot answer the question. The message explains why."""


@dataclass(frozen=True)
class Model:
    """The rows that enter one regression."""

    rows: pd.Index
    y: np.ndarray
    x: np.ndarray
    basis: np.ndarray  # [n, k], orthonormal: spans the constant and the controls
    clusters: np.ndarray  # [n], 0 to n_clusters - 1
    categorical: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def n_clusters(self) -> int:
        return int(self.clusters.max()) + 1

    def beyond_controls(self, values: np.ndarray) -> np.ndarray:
        """What is left of `values` once the controls have explained all that they can."""
        centred = values - values.mean()
        return centred - self.basis @ (self.basis.T @ centred)


def build_model(
    table: pd.DataFrame,
    outcome: str,
    predictor: str,
    controls: Sequence[str],
    cluster: str | None,
    *,
    crossed: bool = True,
    higher_is_better: bool | None = None,
) -> Model:
    """Raises Unanswerable where a fit would give a number that means nothing."""
    y, x = as_numbers(table, outcome, "outcome"), as_numbers(table, predictor, "predictors")
    unit = table.index.to_series() if cluster is None else as_units(table, cluster, "cluster")
    terms = [_control(table, name, unit) for name in controls]
    keep, notes = complete([y, x, unit, *terms])
    factors = [term for term in terms if isinstance(term.dtype, pd.CategoricalDtype)]
    continuous = [term for term in terms if not isinstance(term.dtype, pd.CategoricalDtype)]
    categorical = tuple(str(term.name) for term in factors)
    _require_size(unit[keep], cluster, notes)
    if crossed and len(factors) > 1:
        cells = pd.concat(factors, axis=1).groupby(list(categorical), observed=True).ngroup()
        factors = [cells.rename(" × ".join(categorical))]
    for factor in factors:
        # Leaving out the one cluster that has a level would leave that level with no estimate
        is_shared = _shared(factor[keep], unit[keep]).reindex(keep.index, fill_value=True)
        lone = keep & ~is_shared
        if lone.any():
            keep = keep & ~lone
            notes.append(
                f"Dropped {count(lone.sum(), 'row')} whose level of {factor.name} occurs with only "
                f"{units(1, cluster)}."
            )
    advice = ["Repeat each combination over seeds, or turn crossed off to assume that the effects add up."]
    _require_size(unit[keep], cluster, notes + advice if len(factors) < len(categorical) else notes)
    basis = _basis(
        [factor[keep] for factor in factors],
        [control[keep] for control in continuous],
        int(keep.sum()),
        crossed=crossed,
    )
    notes += _require_spread(y[keep].to_numpy(), outcome, higher_is_better)
    model = Model(
        rows=keep.index[keep],
        y=y[keep].to_numpy(),
        x=x[keep].to_numpy(),
        basis=basis,
        clusters=pd.factorize(unit[keep], sort=True)[0],
        categorical=categorical,
        warnings=tuple(notes),
    )
    _require_identified(model, outcome, predictor, controls)
    return model


def _shared(levels: pd.Series, unit: pd.Series) -> pd.Series:
    """For each row, whether its level occurs in more than one cluster."""
    codes = pd.Series(pd.factorize(unit)[0], index=unit.index)
    return codes.groupby(levels, observed=True).transform("nunique") > 1


def _control(table: pd.DataFrame, name: str, unit: pd.Series) -> pd.Series:
    """Categories for text, and for numbers that take a few repeated values. Otherwise floats."""
    levels = as_levels(table, name, "controls")
    size = levels.nunique()
    values_repeat = size <= min(MAX_LEVELS, len(levels) / 2)
    if values_repeat and (size <= FEW_LEVELS or _shared(levels, unit).mean() >= 0.9):
        return levels
    try:
        return as_numbers(table, name, "controls")
    except InputError as error:
        if size <= FEW_LEVELS:
            return levels
        raise InputError(
            f"{error} With {size} levels in {len(table)} rows it cannot be categorical."
        ) from None


def _basis(factors: list[pd.Series], continuous: list[pd.Series], n: int, *, crossed: bool) -> np.ndarray:
    """An orthonormal basis, so that controls which repeat one another do no harm."""
    terms = sum(factor.nunique() for factor in factors)
    if terms > MAX_TERMS:
        raise Unanswerable(f"The controls have {terms} levels, and the limit is {MAX_TERMS}. Use fewer.")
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


def _require_size(unit: pd.Series, cluster: str | None, notes: list[str]) -> None:
    if len(unit) < MIN_RUNS:
        problem = f"Too few runs for a regression: it needs {MIN_RUNS} and has {len(unit)}."
    elif unit.nunique() < MIN_CLUSTERS:
        problem = (
            f"The {len(unit)} runs come from {units(unit.nunique(), cluster)}. Runs that share one are not "
            f"independent, so a regression needs at least {MIN_CLUSTERS}, and better 6 or more."
        )
    else:
        return
    raise Unanswerable(" ".join([problem, *notes]))


def _require_spread(y: np.ndarray, outcome: str, higher_is_better: bool | None) -> list[str]:
    """Refuse a constant or saturated outcome, and warn of one that is partly so."""
    advice = "so there is nothing to predict. Vary the task's difficulty, or choose another outcome."
    if is_constant(y):
        raise Unanswerable(f"{outcome} is {y[0]:.4g} in all {len(y)} runs, {advice}")
    ends = {f"at {y.max():.4g}": y == y.max(), f"at {y.min():.4g}": y == y.min()}
    if y.min() >= 0 and y.max() <= 1:
        ends["at 0.99 or more"] = y >= 0.99
        # Small values are a floor for an accuracy, but not for a loss
        if higher_is_better:
            ends["at 0.01 or less"] = y <= 0.01
    runs_at = {end: int(rows.sum()) for end, rows in ends.items()}
    end = max(runs_at, key=runs_at.__getitem__)
    stuck = runs_at[end]
    if len(y) - stuck <= max(2, len(y) // 10):
        raise Unanswerable(f"{outcome} is saturated: {stuck} of {len(y)} runs are {end}, {advice}")
    if stuck > len(y) / 2:
        return [f"{outcome} is {end} in {stuck} of {len(y)} runs, so a straight line describes it poorly."]
    low = int((y <= 0.01).sum())
    if higher_is_better is None and y.min() >= 0 and low > len(y) / 2:
        return [
            f"{outcome} is at 0.01 or less in {low} of {len(y)} runs. If it is an accuracy, it is at its "
            "floor and the fit means little. Declare its direction with higher_is_better."
        ]
    return []


def _require_identified(model: Model, outcome: str, predictor: str, controls: Sequence[str]) -> None:
    n, terms = model.basis.shape
    if is_constant(model.x):
        raise Unanswerable(f"{predictor} is {model.x[0]:.4g} in all {n} runs, so it can predict nothing.")
    if n < terms + 4:
        raise Unanswerable(
            f"Too few runs for these controls: {terms + 1} coefficients need at least {terms + 4} runs, "
            f"and there are {n}. Add seeds, or use fewer controls."
        )
    for name, values, consequence in (
        (predictor, model.x, "its effect cannot be told from theirs"),
        (outcome, model.y, "nothing is left to predict"),
    ):
        if controls and model.beyond_controls(values).std() < 1e-6 * values.std():
            raise Unanswerable(f"The controls ({listing(controls)}) fix {name} exactly, so {consequence}.")


def require_distinct(table: pd.DataFrame, roles: dict[str, Sequence[str]]) -> None:
    """Raise InputError unless every name is a column, and no column is named twice."""
    seen: dict[str, str] = {}
    for argument, names in roles.items():
        for name in names:
            column = find_column(table, name, argument)
            if column in seen:
                raise InputError(
                    f"{column!r} is named in {seen[column]} and again in {argument}. Name it once."
                )
            seen[column] = argument


@dataclass(frozen=True, repr=False, eq=False)
class Effect(Result):
    """One predictor's regression. Where it cannot be fitted, the figures are None and `reason` says why.

    Attributes:
        slope: The change in the outcome for one unit of the predictor, given the controls.
        ci, p: The slope's 95% interval and two-sided p-value.
        p_holm: p, corrected for the other tests in its family.
        r2, spearman: The predictor alone, in sample.
        r2_cv: The predictor alone, leaving out one cluster at a time.
        r2_controls: The controls alone, cross-validated. 0 without controls.
        r2_added: The cross-validated R² of the controls and the predictor, minus `r2_controls`.
        r2_partial: `r2_added` as a share of what the controls leave: r2_added ÷ (1 − r2_controls).
        n, n_clusters: The rows and the clusters that were used.
        warnings: Rows that were left out, and reasons to doubt the fit.

    Example:
        >>> import numpy as np, pandas as pd, repdiag
        >>> he, noise = np.random.default_rng(0).random((2, 20))
        >>> runs = pd.DataFrame({"seed": range(20), "he": he, "accuracy": 0.9 - 0.5 * he + 0.01 * noise})
        >>> effect = repdiag.regress(runs, outcome="accuracy", predictors="he")["he"]
        >>> effect.n, round(effect.r2, 2)
        (20, 1.0)
    """

    outcome: str
    predictor: str
    slope: float | None = None
    ci: Interval | None = None
    p: float | None = None
    p_holm: float | None = None
    r2: float | None = None
    r2_cv: float | None = None
    spearman: float | None = None
    r2_controls: float | None = None
    r2_added: float | None = None
    r2_partial: float | None = None
    n: int | None = None
    n_clusters: int | None = None
    reason: str | None = None
    warnings: tuple[str, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        """One row, with the slope, its interval and p-values, and the shares of variance explained."""
        low, high = self.ci or (None, None)
        row = {"predictor": self.predictor, "slope": self.slope, "ci_low": low, "ci_high": high}
        names = "p p_holm r2 r2_cv spearman r2_controls r2_added r2_partial n n_clusters reason".split()  # noqa: SIM905
        return pd.DataFrame([row | {name: getattr(self, name) for name in names}])

    def _draw(self, ax: "Axes") -> None:
        values = [np.nan if v is None else v for v in (self.r2, self.r2_controls, self.r2_added)]
        labels = [f"{self.predictor} alone", "controls alone", f"added by {self.predictor}"]
        bars(ax, labels, values, xlabel=f"R² for {self.outcome}", colours=[GREY, GREY, COLOURS[0]])


def estimate(model: Model, outcome: str, predictor: str, cluster: str | None) -> Effect:
    """Fit the model. The predictor is standardised for the fit, and the slope is given in its own units."""
    n, scale = len(model.y), model.x.std()
    residual = model.beyond_controls(model.x)
    # Taking the controls out of x changes neither its slope nor its error, and keeps the design orthonormal
    design = np.column_stack([model.basis, residual / np.linalg.norm(residual)])
    fit = robust_fit(model.y, design, model.clusters, cluster)
    slope, low, high = np.array([fit.params[-1], *fit.conf_int()[-1]]) / np.linalg.norm(residual)
    alone = np.column_stack([np.ones(n), (model.x - model.x.mean()) / scale])
    r2_controls = _r2_cv(model.y, model.basis, model.clusters) if model.basis.shape[1] > 1 else 0.0
    r2_added = _r2_cv(model.y, design, model.clusters) - r2_controls
    notes = list(model.warnings)
    if model.n_clusters < 6:
        notes.append(f"With only {units(model.n_clusters, cluster)}, intervals and p-values are rough.")
    return Effect(
        outcome,
        predictor,
        slope=float(slope),
        ci=(float(low), float(high)),
        p=float(fit.pvalues[-1]),
        r2=float(np.corrcoef(model.x, model.y)[0, 1] ** 2),
        r2_cv=_r2_cv(model.y, alone, model.clusters),
        spearman=float(stats.spearmanr(model.x, model.y).statistic),
        r2_controls=r2_controls,
        r2_added=r2_added,
        r2_partial=r2_added / (1 - r2_controls),
        n=n,
        n_clusters=model.n_clusters,
        warnings=tuple(notes),
    )


def robust_fit(
    y: np.ndarray, design: np.ndarray, clusters: np.ndarray, cluster: str | None
) -> "RegressionResults":
    """Least squares with jackknife errors: CRV3 over clusters, or HC3 when each row is its own."""
    from statsmodels.regression.linear_model import OLS

    fragile = Unanswerable(
        f"The fit rests on just {units(1, cluster)}: without it, the predictor or a control does not vary "
        "apart from the others. Add runs, or use fewer controls."
    )
    orthonormal = np.linalg.qr(design)[0]
    if any(np.linalg.norm(orthonormal[rows], 2) > 1 - 1e-9 for rows in _members(clusters)):
        raise fragile
    if cluster is None:
        return OLS(y, design).fit(cov_type="HC3", use_t=True)
    return OLS(y, design).fit(cov_type="cluster-crv3", cov_kwds={"groups": clusters}, use_t=True)


def _members(clusters: np.ndarray) -> list[np.ndarray]:
    """The rows of each cluster."""
    return np.split(np.argsort(clusters, kind="stable"), np.cumsum(np.bincount(clusters))[:-1])


def _r2_cv(y: np.ndarray, design: np.ndarray, clusters: np.ndarray) -> float:
    """1 − squared error ÷ total variation, each cluster being predicted by a fit to the others."""
    y = y - y.mean()
    gram, moment = design.T @ design, design.T @ y
    error = 0.0
    for rows in _members(clusters):
        x = design[rows]
        weights = np.linalg.solve(gram - x.T @ x, moment - x.T @ y[rows])
        error += np.sum((y[rows] - x @ weights) ** 2)
    return float(1 - error / (y @ y))


def r2_interval(model: Model) -> Interval:
    """An interval for the predictor's own R², from a jackknife over clusters on Fisher's z."""

    def fisher_z(rows: np.ndarray) -> float:
        correlation = np.corrcoef(model.x[rows], model.y[rows])[0, 1]
        return float(np.arctanh(np.clip(correlation, -1 + 1e-12, 1 - 1e-12)))

    n_clusters = model.n_clusters
    z = fisher_z(np.ones(len(model.y), bool))
    with np.errstate(invalid="ignore", divide="ignore"):
        z_without = np.array([fisher_z(model.clusters != cluster) for cluster in range(n_clusters)])
    if not np.isfinite(z_without).all():  # one cluster holds all the variation
        return 0.0, 1.0
    standard_error = np.sqrt((n_clusters - 1) * np.mean((z_without - z) ** 2))
    low, high = np.tanh(t_interval(z, standard_error, n_clusters))  # of the correlation
    smaller, larger = sorted([float(low**2), float(high**2)])
    if low < 0 < high:
        return 0.0, larger
    return smaller, larger
