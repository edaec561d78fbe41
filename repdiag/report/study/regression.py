"""The report's sections on the regression."""

import dataclasses

import numpy as np
from scipy import stats

from repdiag.core.errors import places_of
from repdiag.report.document import Block, Bullets, Paragraph, Picture, Section, Tabular, show, show_interval
from repdiag.report.study import intervals, scatter
from repdiag.report.study.verdict import failure_forecast, show_r2, spoken
from repdiag.stats.ols import Effect, Model
from repdiag.stats.study.findings import FAILURE_AUC, Findings
from repdiag.stats.table.columns import as_numbers, count, describe_where, listing

_PLOTTED_DIAGNOSTICS = 12
_PLOTTED_OUTCOMES = 4


def sections(findings: Findings) -> list[Section]:
    forecast = Section("Does a combination's error forecast its failure?", _forecast(findings))
    rankings = [
        Section(ranking.title or "Another ranking", _ranking(found, figures=False))
        for ranking, found in zip(findings.design.rankings, findings.rankings, strict=True)
    ]
    if not findings.effects:
        return [*rankings, Section("Diagnostics", _unranked(findings)), forecast]
    first = findings.effects[0]
    return [
        Section(f"Does {spoken(first.predictor)} predict {first.outcome}?", _primary(findings)),
        Section("Residual checks", _residuals(findings)),
        Section(
            "All diagnostics, ranked",
            (_ranking(findings) if len(findings.effects) > 1 else []) + _unranked(findings),
        ),
        *rankings,
        forecast,
    ]


def _figures(effect: Effect) -> dict[str, object]:
    return {
        "runs": effect.n,
        "R² alone": show_r2(effect.r2),
        "R² added": show_r2(effect.r2_added),
        "partial R²": show_r2(effect.r2_partial),
        "R² alone (CV)": show_r2(effect.r2_cv),
        "R² of controls (CV)": show_r2(effect.r2_controls),
        "ρ": effect.spearman,
        "slope": effect.slope,
        "95% interval": show_interval(effect.ci),
        "p": effect.p,
    }


def _primary(findings: Findings) -> list[Block]:
    effect, design = findings.effects[0], findings.design
    check = findings.check(effect)
    if (model := findings.models.get((effect.outcome, effect.predictor))) is None:
        return [Paragraph(f"There is no regression to report. {effect.reason}")]
    kinds = [
        f"{name} ({'categorical' if name in model.categorical else 'linear'})" for name in design.controls
    ]
    text = f"The controls are {listing(kinds)}." if kinds else "There are no controls."
    if design.where:
        text += f" Only runs with {describe_where(design.where)} enter the regression."
    text += (
        f" Errors are clustered by {design.cluster}, and cross-validation (CV) leaves out one "
        f"{design.cluster} at a time. R² added is the cross-validated R² of the controls and the diagnostic "
        "together, minus that of the controls; below zero, the diagnostic made predictions worse. "
        "Partial R² is R² added as a share of what the controls leave. "
        "A regression shows association, not cause."
    )
    rows = [
        {"controls": "crossed" if design.crossed else "additive" if kinds else "none", **_figures(effect)}
    ]
    notes = list(effect.warnings)
    caption = "ρ is Spearman's, for the diagnostic alone. The slope and raw p are given the controls."
    if check is not None and check.reason is None:
        rows.append({"controls": "crossed", **_figures(check)})
        notes += check.warnings
        caption += " The crossed row is a check: each combination of the controls has its own level."
    elif check is not None:
        notes.append(f"The check with crossed controls could not be made. {check.reason}")
    picture = "Each dot is a run, and the band is the line's 95% interval."
    if kinds:
        picture += " On the right, what the controls explain has been taken out of both axes."
    return [
        Picture("primary", scatter.primary(findings), picture),
        Paragraph(text),
        Tabular(rows, caption),
        Bullets(list(dict.fromkeys(notes)), warning=True),
    ]


def _residuals(findings: Findings) -> list[Block]:
    effect, cluster = findings.effects[0], findings.design.cluster
    if (model := findings.models.get((effect.outcome, effect.predictor))) is None:
        return []
    left = model.beyond_controls(model.y) - (effect.slope or 0) * model.beyond_controls(model.x)
    if left.std() < 1e-9 * model.y.std():
        return [Paragraph("The fit is exact. Check that the diagnostic was not computed from the outcome.")]
    fitted = model.y - left
    notes = [
        f"The residuals have a standard deviation of {show(left.std())} and a skewness of "
        f"{show(stats.skew(left))}. The largest is {show(np.abs(left).max() / left.std())} "
        "standard deviations.",
        f"Their size has a rank correlation of {show(stats.spearmanr(fitted, np.abs(left)).statistic)} with "
        "the fitted value. The intervals allow for unequal spread.",
    ]
    if model.n_clusters <= 200:
        slopes = [_slope_without(model, group) for group in range(model.n_clusters)]
        notes.append(
            f"With one {cluster} left out, the slope is {show_interval((min(slopes), max(slopes)))}."
        )
    if model.y.min() >= 0 and model.y.max() <= 1 and (outside := int(((fitted < 0) | (fitted > 1)).sum())):
        notes.append(
            f"For {count(outside, 'run')} the fitted value is outside 0 to 1, where all the outcomes lie: "
            "a straight line is only an approximation there."
        )
    caption = "A curve on the left would mean that a straight line is the wrong shape."
    return [Picture("residuals", scatter.residuals(left, model, cluster), caption), Bullets(notes)]


def _slope_without(model: Model, group: int) -> float:
    rows = model.clusters != group
    design = np.column_stack([model.basis, (model.x - model.x.mean()) / model.x.std()])
    return float(np.linalg.lstsq(design[rows], model.y[rows], rcond=None)[0][-1] / model.x.std())


def _ranking(findings: Findings, *, figures: bool = True) -> list[Block]:
    """Without `figures` it stands alone, so it says which runs and controls it has."""
    fitted = sorted((e for e in findings.effects if e.reason is None), key=lambda e: -(e.r2_added or 0))
    outcomes = dict.fromkeys(effect.outcome for effect in findings.effects)
    groups = [group for name in outcomes if (group := [e for e in fitted if e.outcome == name])]
    blocks: list[Block] = []
    if groups:
        declared, added = (len(findings.family(added=late)) for late in (False, True))
        text = "Each diagnostic is fitted on its own and ranked by R² added. "
        text += f"p is raw; p (Holm) is corrected over {count(declared, 'exploratory test')}."
        if added:
            text += " A diagnostic marked † was chosen after the runs, and its p (Holm) covers those and "
            text += f"the {added} so marked."
        if findings.crossed_checks:
            text += (
                " The crossed p gives each combination of the controls its own level, and is not corrected."
            )
        top = [group[:_PLOTTED_DIAGNOSTICS] for group in groups[:2]]
        top = [[_marked(findings, effect) for effect in group] for group in top]
        caption = "A long grey bar beside a short blue one is a diagnostic that mostly follows the controls."
        if not figures:
            design = findings.design
            text += (
                f" The controls are {listing(design.controls)}."
                if design.controls
                else " There are no controls."
            )
            text += f" Only runs with {describe_where(design.where)} enter." if design.where else ""
        blocks += [Paragraph(text), *([Picture("ranking", scatter.ranking(top), caption)] if figures else [])]
    for number, group in enumerate(groups, 1):
        rows = [
            {
                "diagnostic": _marked(findings, e).predictor,
                **_figures(e),
                "p (Holm)": "primary" if e.p_holm is None else e.p_holm,
            }
            | ({"p (crossed)": getattr(findings.check(e), "p", None)} if findings.crossed_checks else {})
            for e in group
        ]
        blocks.append(Tabular(rows, f"Outcome: {group[0].outcome}."))
        if figures and number <= _PLOTTED_OUTCOMES:
            blocks += _panels(findings, group, number)
    first = findings.effects[0]
    unsaid = [] if figures else [first.reason] if first.reason else first.warnings
    return [*blocks, Bullets([*unsaid, *_remarks(findings)], warning=True)]


def _marked(findings: Findings, effect: Effect) -> Effect:
    return dataclasses.replace(
        effect, predictor=effect.predictor + " †" * (effect.predictor in findings.added)
    )


def _unranked(findings: Findings) -> list[Block]:
    shown = list(
        dict.fromkeys("the <name>@<site> columns" if "@" in name else name for name in findings.unranked)
    )
    advice = (
        "Name one under [analysis] diagnostics to rank it." if findings.effects else "There is no regression."
    )
    return [Paragraph(f"In runs.csv, but not ranked: {listing(shown)}. {advice}")] if shown else []


def _panels(findings: Findings, group: list[Effect], number: int) -> list[Block]:
    shown, outcome = group[:_PLOTTED_DIAGNOSTICS], group[0].outcome
    which = "each diagnostic" if len(shown) == len(group) else f"the first {len(shown)} diagnostics"
    png = scatter.panels(findings, shown, partial=False)
    blocks: list[Block] = [Picture(f"scatter-{number}", png, f"{outcome} against {which}, with 95% bands.")]
    if findings.design.controls:
        caption = "The same, after taking out of both axes what the controls explain."
        blocks.append(Picture(f"partial-{number}", scatter.panels(findings, shown, partial=True), caption))
    return blocks


def _remarks(findings: Findings) -> list[str]:
    """Each reason and warning once, with the regressions that it concerns."""
    concerns = places_of(
        (f"{effect.outcome} on {effect.predictor}", note)
        for effect in findings.effects[1:]
        for note in ([effect.reason] if effect.reason else effect.warnings)
        if note not in findings.effects[0].warnings
    )
    return [
        f"{note} ({listing(pairs) if len(pairs) <= 3 else count(len(pairs), 'regression')})"
        for note, pairs in concerns.items()
    ]


def _forecast(findings: Findings) -> list[Block]:
    auc = findings.failure_auc
    if auc is None or auc.value is None:
        return []
    values = as_numbers(findings.rows, FAILURE_AUC, "table").dropna().tolist()
    caption = (
        "The AUC is the chance that a combination which fails has a higher transfer error than one which "
        "does not. A run in which none or all fail has no AUC. "
        f"The mean is taken within each {findings.design.cluster}, then across them."
    )
    return [
        Paragraph(failure_forecast(findings)),
        Picture("failure-auc", intervals.failure_auc(values, auc), caption),
    ]
