"""The report's sections on the primary regression, and on whether transfer HE forecasts failure."""

import numpy as np
from scipy import stats

from repdiag.report.cells import Interval, RSquared, show, show_interval
from repdiag.report.document import Block, Bullets, Paragraph, Section, Tabular
from repdiag.report.study import intervals, scatter
from repdiag.report.study.verdict import failure_forecast
from repdiag.report.study.words import spoken
from repdiag.stats.ols import Effect, Model
from repdiag.stats.study.findings import FAILURE_AUC, Findings
from repdiag.stats.table.columns import as_numbers, count, describe_where, listing

_MOST_REFITS = 200


def primary_figure(findings: Findings) -> list[Block]:
    """The figure of the first regression, if it could be fitted."""
    if _first_model(findings) is None:
        return []
    effect = findings.effects[0]
    caption = "" if findings.design.exploratory else "The primary test: "
    caption += f"{spoken(effect.outcome)} against {spoken(effect.predictor)}. "
    caption += "Each dot is a run, and the band is the line's 95% interval."
    if findings.design.controls:
        caption += " On the right, what the controls explain has been taken out of both axes."
    return [scatter.primary(findings).picture("primary", caption)]


def sections(findings: Findings) -> list[Section]:
    if not findings.effects:
        return []
    effect, model = findings.effects[0], _first_model(findings)
    title = f"Does {spoken(effect.predictor)} predict {effect.outcome}?"
    if not findings.design.exploratory:
        title = f"Primary test: d{title[1:]}"
    if model is None:
        return [Section(title, [Paragraph(f"There is no regression to report. {effect.reason}")])]
    return [
        Section(title, [Paragraph(_method(findings, model)), *_results(findings)]),
        Section("Residual checks", _residuals(effect, model, findings.design.cluster)),
    ]


def effect_columns(effect: Effect) -> dict[str, object]:
    """A regression's figures, as the cells of a row."""
    return {
        "runs": effect.n,
        "R² alone": RSquared(effect.r2),
        "R² added": RSquared(effect.r2_added),
        "partial R²": RSquared(effect.r2_partial),
        "R² alone (CV)": RSquared(effect.r2_cv),
        "R² of controls (CV)": RSquared(effect.r2_controls),
        "ρ": effect.spearman,
        "slope": effect.slope,
        "95% interval": Interval(effect.ci),
        "p": effect.p,
    }


def _first_model(findings: Findings) -> Model | None:
    if not findings.effects:
        return None
    return findings.models.get((findings.effects[0].outcome, findings.effects[0].predictor))


def _method(findings: Findings, model: Model) -> str:
    design = findings.design
    kinds = [
        f"{name} ({'categorical' if name in model.categorical else 'a curve'})" for name in design.controls
    ]
    text = f"The controls are {listing(kinds)}." if kinds else "There are no controls."
    if design.where:
        text += f" Only runs with {describe_where(design.where)} enter the regression."
    return text + (
        f" Standard errors are clustered by {design.cluster}, and cross-validation (CV) leaves out one "
        f"{design.cluster} at a time. R² added is the cross-validated R² of the controls and the diagnostic "
        "together, minus that of the controls; below zero, the diagnostic made predictions worse. "
        "Partial R² is R² added as a share of what the controls leave. "
        "A regression shows association, not cause."
    )


def _results(findings: Findings) -> list[Block]:
    """The regression's table, and its warnings."""
    effect, design = findings.effects[0], findings.design
    controls = "additive" if design.controls else "none"
    row = {
        "controls": "crossed" if design.crossed and design.controls else controls,
        **effect_columns(effect),
    }
    caption = "ρ is Spearman's, for the diagnostic alone."
    if design.controls:
        caption += " The slope and raw p are given the controls."
    return [Tabular([row], caption), Bullets(list(dict.fromkeys(effect.warnings)), warning=True)]


def _residuals(effect: Effect, model: Model, cluster: str) -> list[Block]:
    residuals = model.beyond_controls(model.y) - (effect.slope or 0) * model.beyond_controls(model.x)
    spread, fitted = residuals.std(), model.y - residuals
    if spread < 1e-9 * model.y.std():
        return [Paragraph("The fit is exact. Check that the diagnostic was not computed from the outcome.")]

    largest = np.abs(residuals).max() / spread
    growth = stats.spearmanr(fitted, np.abs(residuals)).statistic
    notes = [
        f"The residuals have a standard deviation of {show(spread)} and a skewness of "
        f"{show(stats.skew(residuals))}. The largest is {show(largest)} standard deviations.",
        f"Their size has a rank correlation of {show(growth)} with the fitted value. "
        "The intervals allow for unequal spread.",
    ]
    if model.n_clusters <= _MOST_REFITS:
        slopes = [_slope_without(model, group) for group in range(model.n_clusters)]
        notes.append(
            f"With one {cluster} left out, the slope is {show_interval((min(slopes), max(slopes)))}."
        )
    outcomes_are_shares = model.y.min() >= 0 and model.y.max() <= 1
    outside = int(((fitted < 0) | (fitted > 1)).sum())
    if outcomes_are_shares and outside:
        notes.append(
            f"For {count(outside, 'run')} the fitted value is outside 0 to 1, where all the outcomes lie: "
            "a straight line is only an approximation there."
        )
    caption = "A curve on the left would mean that a straight line is the wrong shape."
    return [scatter.residuals(residuals, model, cluster).picture("residuals", caption), Bullets(notes)]


def _slope_without(model: Model, group: int) -> float:
    rows = model.clusters != group
    standardized = (model.x - model.x.mean()) / model.x.std()
    design = np.column_stack([model.basis, standardized])
    coefficients = np.linalg.lstsq(design[rows], model.y[rows], rcond=None)[0]
    return float(coefficients[-1] / model.x.std())


def failure_section(findings: Findings) -> Section:
    title, auc = "Does a combination's transfer HE forecast its failure?", findings.failure_auc
    if auc is None or auc.value is None:
        return Section(title, [])
    values = as_numbers(findings.rows, FAILURE_AUC, "table").dropna().tolist()
    caption = (
        "A combination's transfer HE is how badly the operator predicts its codes. The AUC is the chance "
        "that this is higher for a combination that the model fails on than for one that it does not. "
        "A run in which none or all fail has no AUC. "
        f"The mean is taken within each {findings.design.cluster}, then across them."
    )
    figure = intervals.failure_auc(values, auc).picture("failure-auc", caption)
    return Section(title, [Paragraph(failure_forecast(findings)), figure])
