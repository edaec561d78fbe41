"""What one predictor says about one outcome: alone, and beyond the controls."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats

from repdiag.core.plots import COLOURS, GREY, bars
from repdiag.core.result import Result
from repdiag.stats.columns import units
from repdiag.stats.inference import Interval, t_interval
from repdiag.stats.model import Model, Unanswerable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from statsmodels.regression.linear_model import RegressionResults


@dataclass(frozen=True, repr=False, eq=False)
class Effect(Result):
    """One predictor's regression. Where it cannot be fitted, the figures are None and `reason` says why."""

    outcome: str
    predictor: str
    slope: float | None = None
    """Change in the outcome for one unit of the predictor, given the controls."""
    ci: Interval | None = None
    p: float | None = None
    p_holm: float | None = None
    """p, corrected for the other tests in its family."""
    r2: float | None = None
    """The predictor alone, in sample."""
    r2_cv: float | None = None
    """The predictor alone, leaving out one cluster at a time."""
    spearman: float | None = None
    r2_controls: float | None = None
    """The controls alone, cross-validated; 0 without controls."""
    r2_added: float | None = None
    """Cross-validated R² of the controls and the predictor, minus `r2_controls`."""
    n: int | None = None
    n_clusters: int | None = None
    reason: str | None = None
    warnings: tuple[str, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        low, high = self.ci or (None, None)
        row = {"predictor": self.predictor, "slope": self.slope, "ci_low": low, "ci_high": high}
        names = (
            "p",
            "p_holm",
            "r2",
            "r2_cv",
            "spearman",
            "r2_controls",
            "r2_added",
            "n",
            "n_clusters",
            "reason",
        )
        return pd.DataFrame([row | {name: getattr(self, name) for name in names}])

    def _draw(self, ax: "Axes") -> None:
        values = [np.nan if v is None else v for v in (self.r2, self.r2_controls, self.r2_added)]
        labels = [f"{self.predictor} alone", "controls alone", f"added by {self.predictor}"]
        bars(ax, labels, values, xlabel=f"R² for {self.outcome}", colours=[GREY, GREY, COLOURS[0]])


def estimate(model: Model, outcome: str, predictor: str, cluster: str | None) -> Effect:
    """Fit the model. The predictor is standardised for the fit, and the slope is given in its own units."""
    n, scale = len(model.y), model.x.std()
    left = model.beyond_controls(model.x)
    # Taking the controls out of x changes neither its slope nor its error, and keeps the design orthonormal
    design = np.column_stack([model.basis, left / np.linalg.norm(left)])
    fit = robust_fit(model.y, design, model.clusters, cluster)
    slope, low, high = np.array([fit.params[-1], *fit.conf_int()[-1]]) / np.linalg.norm(left)
    alone = np.column_stack([np.ones(n), (model.x - model.x.mean()) / scale])
    r2_controls = _r2_cv(model.y, model.basis, model.clusters) if model.basis.shape[1] > 1 else 0.0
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
        r2_added=_r2_cv(model.y, design, model.clusters) - r2_controls,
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

    def z(rows: np.ndarray) -> float:
        return float(
            np.arctanh(np.clip(np.corrcoef(model.x[rows], model.y[rows])[0, 1], -1 + 1e-12, 1 - 1e-12))
        )

    groups, whole = model.n_clusters, z(model.clusters >= 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        without = np.array([z(model.clusters != group) for group in range(groups)])
    if not np.isfinite(without).all():  # one cluster holds all the variation
        return 0.0, 1.0
    low, high = np.tanh(t_interval(whole, np.sqrt((groups - 1) * np.mean((without - whole) ** 2)), groups))
    return 0.0 if low < 0 < high else float(min(low**2, high**2)), float(max(low**2, high**2))
