"""What one predictor says about one outcome, alone and beyond the controls; or why it cannot be fitted."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from repdiag.core.errors import InputError
from repdiag.core.plots import COLOURS, GREY, Axes, bars
from repdiag.core.result import Result
from repdiag.stats.controls import as_control, control_basis, is_shared
from repdiag.stats.inference import Interval, as_row, is_constant, is_share, t_interval
from repdiag.stats.table.columns import as_numbers, as_seeds, complete, count, listing, units

MIN_RUNS = 8
MIN_CLUSTERS = 3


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
        predictor_sd: The predictor's standard deviation, given the controls.
        outcome_mean, is_share: The outcome's mean, and whether it always lies between 0 and 1.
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
    predictor_sd: float | None = None
    outcome_mean: float | None = None
    is_share: bool = False
    reason: str | None = None
    warnings: tuple[str, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        """One row, with the slope, its interval and p-values, and the shares of variance explained."""
        test = ("predictor", "slope", "ci", "p", "p_holm")
        explained = ("r2", "r2_cv", "spearman", "r2_controls", "r2_added", "r2_partial")
        return pd.DataFrame([as_row(self, [*test, *explained, "n", "n_clusters", "reason"])])

    def _draw(self, ax: Axes) -> None:
        values = [np.nan if v is None else v for v in (self.r2, self.r2_controls, self.r2_added)]
        labels = [f"{self.predictor} alone", "controls alone", f"added by {self.predictor}"]
        bars(ax, labels, values, xlabel=f"R² for {self.outcome}", colours=[GREY, GREY, COLOURS[0]])


@dataclass(frozen=True)
class Model:
    """The rows that enter one regression."""

    rows: pd.Index
    y: np.ndarray
    x: np.ndarray
    basis: np.ndarray  # [n, k], orthonormal: spans the constant and the controls
    clusters: np.ndarray  # [n], 0 to n_clusters - 1
    cluster: str | None  # their column, or None if each row is its own

    @property
    def n_clusters(self) -> int:
        return int(self.clusters.max()) + 1

    def beyond_controls(self, values: np.ndarray) -> np.ndarray:
        """What is left of `values` once the controls have explained all that they can."""
        centred = values - values.mean()
        return centred - self.basis @ (self.basis.T @ centred)

    @functools.cached_property
    def alone(self) -> "Jackknife":
        """The fit to the predictor alone. Its coefficients go with a constant and the standardized x."""
        design = np.column_stack([np.ones(len(self.x)), stats.zscore(self.x)])
        return Jackknife(self, design / np.sqrt(len(self.x)))

    @functools.cached_property
    def full(self) -> "Jackknife":
        """The fit to the controls and, last, to what they leave of the predictor, which keeps its slope."""
        own = self.beyond_controls(self.x)
        return Jackknife(self, np.column_stack([self.basis, own / np.linalg.norm(own)]))


class Jackknife:
    """Least squares on an orthonormal design, with each cluster left out in turn.

    No fit is repeated: a cluster's errors when it is left out follow from its residuals and its leverage.

    Attributes:
        coefficients, residuals: Of the fit to all rows.
        shifts: [clusters, k], how the coefficients move when each cluster is left out.
        covariance, freedom: The coefficients' CRV3 covariance (HC3 without clusters), and the t-test's.
        r2_cv: The R² of predicting each cluster from the others.
    """

    def __init__(self, model: Model, design: np.ndarray) -> None:
        y, n_clusters = model.y - model.y.mean(), model.n_clusters
        self.coefficients = design.T @ y
        self.residuals = y - design @ self.coefficients
        self.shifts = np.empty((n_clusters, design.shape[1]))
        squared_error = 0.0

        order = np.argsort(model.clusters, kind="stable")
        sizes = np.bincount(model.clusters)[model.clusters[order]]
        for size in np.unique(sizes):
            rows = order[sizes == size].reshape(-1, size)  # all clusters of this size at once
            x, residuals = design[rows], self.residuals[rows][..., None]
            axes, lengths, _ = np.linalg.svd(x, full_matrices=False)
            if lengths.max() > 1 - 1e-9:
                raise InputError(
                    f"The fit rests on just {units(1, model.cluster)}: without it, the predictor or a "
                    "control does not vary apart from the others. Add runs, or use fewer controls."
                )
            leverage = lengths[..., None] ** 2
            errors = residuals + axes @ (leverage / (1 - leverage) * (axes.swapaxes(1, 2) @ residuals))
            self.shifts[model.clusters[rows[:, 0]]] = -(x.swapaxes(1, 2) @ errors)[..., 0]
            squared_error += np.square(errors).sum()

        self.r2_cv = float(1 - squared_error / (y @ y))
        self.covariance = self.shifts.T @ self.shifts
        self.freedom = len(y) - design.shape[1]
        if model.cluster is not None:
            self.covariance *= (n_clusters - 1) / n_clusters
            self.freedom = n_clusters - 1


class Regressor:
    """Fits regressions that share a table, its controls and its clusters. `models` keeps those it made."""

    def __init__(
        self, table: pd.DataFrame, controls: Sequence[str], cluster: str | None, *, crossed: bool
    ) -> None:
        self.table, self.controls, self.cluster, self.crossed = table, controls, cluster, crossed
        self.unit = table.index.to_series() if cluster is None else as_seeds(table, cluster, "cluster")
        self.terms = [as_control(table, name, self.unit) for name in controls]
        self.factors = [term for term in self.terms if term.dtype == "category"]
        self.categorical = tuple(str(factor.name) for factor in self.factors)
        if crossed and len(self.factors) > 1:
            cells = pd.concat(self.factors, axis=1).groupby(list(self.categorical), observed=True).ngroup()
            self.factors = [cells.rename(" × ".join(self.categorical))]
        self.models: dict[tuple[str, str], Model] = {}

    def fit(self, outcome: str, predictor: str, higher_is_better: bool | None = None) -> Effect:
        """The regression, or the reason where its figures would mean nothing."""
        y, x = as_numbers(self.table, outcome, "outcome"), as_numbers(self.table, predictor, "predictors")
        try:  # the columns are sound, but they may not answer the question
            model, notes = self._model(y, x)
            notes += _require_spread(model.y, outcome, higher_is_better)
            _require_identified(model, outcome, predictor, self.controls)
            effect = _estimate(model, outcome, predictor, notes)
        except InputError as error:
            return Effect(outcome, predictor, reason=str(error), warnings=(str(error),))
        self.models[outcome, predictor] = model
        return effect

    def _model(self, y: pd.Series, x: pd.Series) -> tuple[Model, list[str]]:
        """The rows that can be used, and sentences on the others."""
        unit = self.unit
        keep, notes = complete([y, x, unit, *self.terms])
        _require_size(unit[keep], self.cluster, notes)
        for factor in self.factors:
            # Leaving out the one cluster that has a level would leave that level with no estimate
            lone = ~is_shared(factor[keep], unit[keep]).reindex(keep.index, fill_value=True)
            if lone.any():
                keep = keep & ~lone
                notes.append(
                    f"Dropped {count(lone.sum(), 'row')} whose level of {factor.name} occurs with only "
                    f"{units(1, self.cluster)}."
                )
        advice = ["Repeat each combination over seeds, or turn crossed off to assume that effects add up."]
        are_cells = len(self.factors) < len(self.categorical)
        _require_size(unit[keep], self.cluster, notes + advice if are_cells else notes)

        factors = [factor[keep] for factor in self.factors]
        curves = [term[keep] for term in self.terms if term.dtype != "category"]
        basis = control_basis(factors, curves, int(keep.sum()), crossed=self.crossed)
        clusters = pd.factorize(unit[keep], sort=True)[0]
        model = Model(keep.index[keep], y[keep].to_numpy(), x[keep].to_numpy(), basis, clusters, self.cluster)
        return model, notes


def _estimate(model: Model, outcome: str, predictor: str, notes: list[str]) -> Effect:
    fit, own = model.full, model.beyond_controls(model.x)
    length = float(np.linalg.norm(own))
    slope, error = float(fit.coefficients[-1]) / length, np.sqrt(fit.covariance[-1, -1]) / length
    if error * length < 1e-9 * fit.residuals.std():
        raise InputError(
            f"The slope is the very same without any {model.cluster or 'run'}, so its error is unknown. "
            "Check that the runs are not copies, as they are if the training ignores its seed."
        )
    r2_controls = Jackknife(model, model.basis).r2_cv if model.basis.shape[1] > 1 else 0.0
    if model.n_clusters < 6:
        notes.append(f"With only {units(model.n_clusters, model.cluster)}, intervals and p-values are rough.")
    return Effect(
        outcome,
        predictor,
        slope=slope,
        ci=t_interval(slope, error, fit.freedom + 1),
        p=float(2 * stats.t.sf(abs(slope) / error, fit.freedom)) if error else 0.0,
        r2=float(np.corrcoef(model.x, model.y)[0, 1] ** 2),
        r2_cv=model.alone.r2_cv,
        spearman=float(stats.spearmanr(model.x, model.y).statistic),
        r2_controls=r2_controls,
        r2_added=fit.r2_cv - r2_controls,
        r2_partial=(fit.r2_cv - r2_controls) / (1 - r2_controls),
        n=len(model.y),
        n_clusters=model.n_clusters,
        predictor_sd=float(own.std()),
        outcome_mean=float(model.y.mean()),
        is_share=is_share(model.y),
        warnings=tuple(notes),
    )


def _require_size(unit: pd.Series, cluster: str | None, notes: list[str]) -> None:
    if len(unit) < MIN_RUNS or unit.nunique() < MIN_CLUSTERS:
        need, have = f"Too few runs for a regression: it needs {MIN_RUNS}", f"and has {len(unit)}."
        if cluster is not None:
            need += f" from at least {units(MIN_CLUSTERS, cluster)}"
            have += f" They come from {units(unit.nunique(), cluster)}."
        raise InputError(" ".join([f"{need}, {have}", *notes]))


def _require_spread(y: np.ndarray, outcome: str, higher_is_better: bool | None) -> list[str]:
    """Refuse a constant or saturated outcome, and warn of one that is partly so."""
    advice = "so there is nothing to predict. Vary the task's difficulty, or choose another outcome."
    if is_constant(y):
        raise InputError(f"{outcome} is {y[0]:.4g} in all {len(y)} runs, {advice}")
    ends = {f"at {y.max():.4g}": y == y.max(), f"at {y.min():.4g}": y == y.min()}
    if is_share(y):
        ends["at 0.99 or more"] = y >= 0.99
        # Small values are a floor for an accuracy, but not for a loss
        if higher_is_better:
            ends["at 0.01 or less"] = y <= 0.01
    end = max(ends, key=lambda end: ends[end].sum())
    stuck = ends[end].sum()
    if len(y) - stuck <= max(2, len(y) // 10):
        raise InputError(f"{outcome} is saturated: {stuck} of {len(y)} runs are {end}, {advice}")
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
        raise InputError(f"{predictor} is {model.x[0]:.4g} in all {n} runs, so it can predict nothing.")
    if n < terms + 4:
        raise InputError(
            f"Too few runs for these controls: {terms + 1} coefficients need at least {terms + 4} runs, "
            f"and there are {n}. Add seeds, or use fewer controls."
        )
    for name, values in ((predictor, model.x), (outcome, model.y)):
        if controls and model.beyond_controls(values).std() < 1e-6 * values.std():
            raise InputError(
                f"The controls ({listing(controls)}) fix {name} exactly, which leaves nothing to test."
            )
