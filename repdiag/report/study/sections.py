"""The sections of a study's report: its regressions, comparisons, conditions and claims."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from repdiag.core.errors import places_of
from repdiag.core.progress import counted
from repdiag.report.cells import Estimate, r_squared, show, show_interval, without_empty_columns
from repdiag.report.document import Block, Bullets, Section, Tabular
from repdiag.report.effects import spoken
from repdiag.report.study import figures, verdict
from repdiag.stats.inference import is_share
from repdiag.stats.ols import Effect, Model
from repdiag.stats.study.claims import Verdict
from repdiag.stats.study.contrasts import ConditionTable, ContrastTable, describe_levels
from repdiag.stats.study.findings import LEAST_SHARE, Findings
from repdiag.stats.table.columns import count, label, listing

_MOST_FIGURES = 4  # in a table's row, beside its name: more do not fit across a page of the manual
_PLOTTED_OUTCOMES = 4


def of_tests(findings: Findings) -> list[Section]:
    """The primary tests and the claims, and then all that is exploratory."""
    primary: list[Section] = []
    exploratory: list[Section] = []
    for number, table in enumerate(counted(findings.comparisons), 1):
        family = primary if verdict.is_primary(table, findings) else exploratory
        family.append(_comparison(table, number, findings))
    rankings = [_own_ranking(findings)] if len(findings.effects) > 1 else []
    for design, ranked in zip(findings.design.rankings, findings.rankings, strict=True):
        rankings.append(Section(design.title or "Another ranking", _ranking(ranked)))
    conditions = []
    for number, means in enumerate(counted(findings.conditions), 1):
        conditions.append(_conditions(means, number, findings.design.cluster))
    first = _first_regression(findings)
    return [*primary, *first, _claims(findings), *rankings, *conditions, *exploratory, _unranked(findings)]


def _narrow_tables(heading: str, rows: Sequence[tuple[str, dict[str, Any]]], caption: str) -> list[Block]:
    """Named rows, cut into narrow tables that each start with the names. The last has the caption."""
    tables: list[Block] = []
    columns = list(rows[0][1])
    if heading in columns:  # a user's setting may be called p
        heading = f"level of {heading}"
    width = math.ceil(len(columns) / math.ceil(len(columns) / _MOST_FIGURES))
    for start in range(0, len(columns), width):
        shown = columns[start : start + width]
        part = [{heading: name} | {column: cells[column] for column in shown} for name, cells in rows]
        tables.append(Tabular(without_empty_columns(part), caption if shown[-1] == columns[-1] else ""))
    return tables


def _comparison(table: ContrastTable, number: int, findings: Findings) -> Section:
    """Each level's difference from the reference: in words, as a figure and as a table."""
    design, cluster = table.design, findings.design.cluster
    title = design.title or f"Comparison by {design.by}"
    if verdict.is_primary(table, findings):
        title += " (primary)"
    leading = verdict.leading_comparisons(findings)
    blocks: list[Block] = [] if table in leading else [verdict.comparison(table, findings)]
    if table not in leading[:1]:  # or else the report opens with a figure for it
        blocks += figures.differences(table, f"comparison-{number}", cluster)

    rows, notes = [], list(table.warnings)
    for test in table.rows:
        result = test.result
        name = {"outcome": test.outcome} if len(design.outcomes) > 1 else {}
        name |= test.within | {design.by: result.level}
        cells = {
            "difference": Estimate(result.difference, result.ci),
            "p": result.p,
            "p (Holm)": result.p_holm,
            "p (exact)": result.p_exact,
            f"{cluster} pairs": result.n_units,
            "mean": result.mean,
            "reference mean": result.reference_mean,
        }
        rows.append((", ".join(name.values()), cells))
        if result.reason:
            about = ", ".join(filter(None, [test.outcome, describe_levels(test.within)]))
            notes.append(f"{about}: {result.reason}")
    if rows:
        caption = (
            f"Differences in {listing(design.outcomes)} from {design.by} = {result.reference}, with 95% "
            "intervals. p is from a paired t-test, and the exact p from all sign flips. Holm's correction is "
            "over the study's primary comparisons (its first outcome) and, apart, over all the others."
        )
        blocks += _narrow_tables(", ".join(name), rows, caption + verdict.only(design.where))
    return Section(title, [*blocks, Bullets(notes, warning=True)])


def _conditions(table: ConditionTable, number: int, cluster: str) -> Section:
    """Each condition's means, as a figure and as a table. A column that some runs lack gets its own count."""
    design = table.design
    counts = [max(mean.n for mean in condition.means.values()) for condition in table.rows]
    with_gaps = set()
    for condition, runs in zip(table.rows, counts, strict=True):
        with_gaps |= {name for name, mean in condition.means.items() if 0 < mean.n < runs}

    rows = []
    for condition, runs in zip(table.rows, counts, strict=True):
        levels = condition.levels or {"condition": "all"}
        cells: dict[str, Any] = {"runs": runs}
        for name, mean in condition.means.items():
            cells[name] = Estimate(mean.value, mean.ci)
            if name in with_gaps:
                cells[f"runs with {name}"] = mean.n
        rows.append((", ".join(levels.values()), cells))
    blocks = figures.conditions(table, f"conditions-{number}")
    if rows:
        caption = f"Means with 95% t intervals, taken within each {cluster} and then across them."
        caption += " A share's interval is cut off at 0 and 1."
        blocks += _narrow_tables(", ".join(levels), rows, caption + verdict.only(design.where))
    title = design.title or (f"Means by {listing(design.by)}" if design.by else "Means")
    return Section(title, [*blocks, Bullets(table.warnings, warning=True)])


def _claims(findings: Findings) -> Section:
    rows = [
        {
            "claim": item.claim.text,
            "verdict": item.verdict,
            "ours (95% interval)": Estimate(item.value, item.ci),
            "published": item.claim.published or None,
            "rule": _rule(item),
        }
        for item in findings.claims
    ]
    caption = (
        "A claim holds if our whole interval meets its rule, does not hold if none of it does, and is "
        "otherwise undecided. A verdict is about these runs, not about the source's own experiment."
    )
    notes = [f"{item.claim.text} {note}" for item in findings.claims for note in item.warnings]
    return Section("Claims", [Tabular(without_empty_columns(rows), caption), Bullets(notes, warning=True)])


def _rule(item: Verdict) -> str:
    claim = item.claim
    if claim.statistic is None:
        return claim.not_tested
    levels = f"{label(claim.level)} minus {label(claim.reference)}"
    given = f", given {listing(claim.controls)}," if claim.controls else ""
    statistic = {
        "mean": f"the mean of {claim.outcome}",
        "difference": f"the difference in {claim.outcome}, {claim.by} = {levels},",
        "r2": f"R² of {claim.outcome} on {claim.predictor} alone",
        "slope": f"the slope of {claim.outcome} on {claim.predictor}{given}",
    }[claim.statistic]
    limits = {"above": claim.above, "below": claim.below}
    bounds = [f"{word} {label(limit)}" for word, limit in limits.items() if limit is not None]
    rule = f"Holds if {statistic} is {' and '.join(bounds)}.{verdict.only(claim.where)}"
    return f"{rule} {item.reason}" if item.reason else rule


def _first_regression(findings: Findings) -> list[Section]:
    if not findings.effects or findings.effects[0].reason:
        return []  # the verdict gives the reason
    effect, cluster = findings.effects[0], findings.design.cluster
    title = f"Does {spoken(effect.predictor)} predict {spoken(effect.outcome)}?"
    if not findings.design.exploratory:
        title += " (primary)"
    method = (
        f"{_controls(findings)} Standard errors are clustered by {cluster}, and cross-validation leaves out "
        f"one {cluster} at a time. A regression shows association, not cause."
    )
    blocks = [method, *_effects_tables(findings, [effect]), Bullets(effect.warnings, warning=True)]
    return [Section(title, blocks), Section("Residual checks", _residuals(effect, findings.model(effect)))]


def _controls(findings: Findings) -> str:
    design = findings.design
    categorical = findings.regressor.categorical if findings.regressor else ()
    kinds = [f"{name} ({'categorical' if name in categorical else 'a curve'})" for name in design.controls]
    text = f"The controls are {listing(kinds)}." if kinds else "There are no controls."
    if len(kinds) > 1:
        text += " They are crossed." if design.crossed else " Their effects are assumed to add up."
    return text + verdict.only(design.where)


def _effects_tables(findings: Findings, effects: list[Effect]) -> list[Block]:
    """The tests of one outcome, and the R² of those that have enough runs for it."""
    rows = []
    for effect in effects:
        cells = {
            "slope": Estimate(effect.slope, effect.ci),
            "p": effect.p,
            "p (Holm)": effect.p_holm,
            "R² added": r_squared(effect.r2_added if findings.can_rank(effect) else None),
            "partial R²": r_squared(effect.r2_partial if findings.can_rank(effect) else None),
            "R² alone": r_squared(effect.r2),
            "ρ": effect.spearman,
            "runs": effect.n,
        }
        rows.append((figures.marked(findings, effect), cells))
    caption = (
        f"Outcome: {effects[0].outcome}. The slope, with its 95% interval, and p are given the controls. "
        "R² added is the cross-validated R² of the controls and the diagnostic together, minus that of the "
        "controls; below zero, the diagnostic made predictions worse. Partial R² is that as a share of what "
        "the controls leave. ρ is Spearman's, for the diagnostic alone."
    )
    return _narrow_tables("diagnostic", rows, caption)


def _residuals(effect: Effect, model: Model) -> list[Block]:
    residuals = model.full.residuals
    spread, fitted = residuals.std(), model.y - residuals
    if spread < 1e-9 * model.y.std():
        return ["The fit is exact. Check that the diagnostic was not computed from the outcome."]
    largest = np.abs(residuals).max() / spread
    growth = stats.spearmanr(fitted, np.abs(residuals)).statistic
    slopes = effect.slope + model.full.shifts[:, -1] / np.linalg.norm(model.beyond_controls(model.x))
    notes = [
        f"The residuals have a standard deviation of {show(spread)} and a skewness of "
        f"{show(stats.skew(residuals))}. The largest is {show(largest)} standard deviations.",
        f"Their size has a rank correlation of {show(growth)} with the fitted value. "
        "The intervals allow for unequal spread.",
        f"With one {model.cluster} left out, the slope is {show_interval((slopes.min(), slopes.max()))}.",
    ]
    if effect.is_share and not is_share(fitted):
        notes.append("Some fitted values are outside 0 to 1: a straight line is only an approximation there.")
    return [figures.residuals(model), Bullets(notes)]


def _own_ranking(findings: Findings) -> Section:
    """The study's regressions after the first, with the figures of those that are ranked."""
    blocks = _ranking(findings, said=findings.effects[0].warnings)
    for number, effects in enumerate(_by_outcome(findings)[:_PLOTTED_OUTCOMES], 1):
        ranked = [effect for effect in effects if _has_place(findings, effect)]
        if len(ranked) > 1:
            blocks += figures.ranking(findings, ranked, number)
    is_ranked = sum(_has_place(findings, effect) for effect in findings.effects) > 1
    return Section("All diagnostics, ranked" if is_ranked else "Other diagnostics, not ranked", blocks)


def _has_place(findings: Findings, effect: Effect) -> bool:
    return findings.can_rank(effect) and not findings.lacks_runs(effect)


def _by_outcome(findings: Findings) -> list[list[Effect]]:
    """For each outcome, the regressions that were fitted: best first, where the runs are enough to tell."""

    def place(effect: Effect) -> float:
        return -(effect.r2_added or 0) if _has_place(findings, effect) else math.inf

    by_outcome: dict[str, list[Effect]] = {}
    for effect in findings.effects:
        if effect.reason is None:
            by_outcome.setdefault(effect.outcome, []).append(effect)
    return [sorted(effects, key=place) for effects in by_outcome.values()]


def _ranking(findings: Findings, said: Sequence[str] = ()) -> list[Block]:
    """The tables of a family of regressions, and each of their reasons and warnings but those `said`."""
    blocks: list[Block] = []
    if any(effect.p_holm is not None for effect in findings.effects):
        blocks.append(_ranking_method(findings))
        for effects in _by_outcome(findings):
            blocks += _effects_tables(findings, effects)
    noted = []
    for effect in findings.effects:
        notes = [effect.reason] if effect.reason else list(effect.warnings)
        if findings.lacks_runs(effect):
            notes.append(f"Listed last and not ranked, as it has under {LEAST_SHARE:.0%} of the runs.")
        noted += [(effect.predictor, note) for note in notes if note not in said]
    remarks = [f"{note} ({listing(names)})" for note, names in places_of(noted).items()]
    return [*blocks, Bullets(remarks, warning=True)]


def _ranking_method(findings: Findings) -> str:
    declared, added = len(findings.family(added=False)), len(findings.family(added=True))
    text = (
        "Each diagnostic is fitted on its own. Those with enough runs for an R² added are ranked by it. "
        f"{_controls(findings)} p is raw; p (Holm) is corrected over {count(declared, 'exploratory test')}."
    )
    if added:
        text += (
            " A diagnostic marked † was chosen after the runs, and its p (Holm) covers those and "
            f"the {added} so marked."
        )
    return text


def _unranked(findings: Findings) -> Section:
    names = dict.fromkeys("the <name>@<site> columns" if "@" in name else name for name in findings.unranked)
    advice = "To rank one, name it under [analysis]." if findings.effects else "There is no regression."
    text = f"In runs.csv, but not ranked: {listing(names)}. {advice}" if names else ""
    return Section("Diagnostics left out", [text])
