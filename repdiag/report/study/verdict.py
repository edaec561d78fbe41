"""A study's findings in plain words."""

from collections import Counter

from repdiag.report.cells import RSquared, show, show_interval
from repdiag.report.study.comparison_words import exploratory_comparisons, primary_comparisons
from repdiag.report.study.words import significant, spoken, tally
from repdiag.stats.ols import Effect
from repdiag.stats.study.findings import Findings
from repdiag.stats.table.columns import count, describe_where, listing, units

_NEGLIGIBLE = 0.01  # of R²
_FEWEST_UNITS = 3  # for an interval of the mean AUC that is worth reading
_CLAIM_WORDS = {  # for one claim, and for several
    "holds": ("holds", "hold"),
    "does not hold": ("does not hold", "do not hold"),
    "undecided": ("is undecided", "are undecided"),
    "not tested": ("was not tested", "were not tested"),
}


def verdict(findings: Findings) -> tuple[str, ...]:
    """Every finding, a paragraph each."""
    paragraphs = [
        _scope(findings),
        _first_regression(findings),
        _explained_variance(findings),
        _exploratory_effects(findings, added=False),
        _exploratory_effects(findings, added=True),
    ]
    for ranking, ranked in zip(findings.design.rankings, findings.rankings, strict=True):
        text = _exploratory_effects(ranked, added=False)
        if text:
            paragraphs.append(f"{ranking.title or 'Another ranking'}. {text}")
    if findings.design.regression:
        paragraphs.append(failure_forecast(findings))
    paragraphs += [*primary_comparisons(findings), exploratory_comparisons(findings), _claims(findings)]
    return tuple(filter(None, paragraphs))


def short_verdict(findings: Findings) -> tuple[str, ...]:
    """The paragraphs of `verdict` that open the report: the primary tests first."""
    tests = [_first_regression(findings), _explained_variance(findings), *primary_comparisons(findings)]
    if findings.design.exploratory or not any(tests):
        paragraphs = [_scope(findings), *tests, exploratory_comparisons(findings), _claims(findings)]
    else:
        paragraphs = [*tests, _claims(findings), _scope(findings)]
    return tuple(filter(None, paragraphs))


def _scope(findings: Findings) -> str:
    design = findings.design
    text = f"This report covers {count(findings.n_runs, 'run')}"
    text += "." if design.cluster == "run" else f" from {units(findings.n_units, design.cluster)}."
    if findings.problems:
        text += " Some runs failed or did not finish: they are named below, and no figure includes them."
    if design.exploratory:
        text += " No test was declared beforehand, so every result is exploratory."
    return text


def _first_regression(findings: Findings) -> str:
    """Whether the primary diagnostic predicts the primary outcome."""
    if not findings.effects:
        return ""
    effect, design = findings.effects[0], findings.design
    label = "" if design.exploratory else "Primary test. "
    predictor, outcome, p = spoken(effect.predictor), effect.outcome, findings.p(effect)
    if effect.slope is None:
        return f"{label}These runs cannot tell whether {predictor} predicts {outcome}. {effect.reason}"

    beyond = f" beyond the controls ({listing(design.controls)})" if design.controls else ""
    p_name = "p" if effect.p_holm is None else "Holm-corrected p"
    figures = (
        f"slope {show(effect.slope)}, 95% interval {show_interval(effect.ci)}, "
        f"{p_name} = {show(p)}, {count(effect.n or 0, 'run')}"
    )
    if design.where:
        figures += f" with {describe_where(design.where)}"

    if significant(p):
        text = f"In these runs {predictor} is related to {outcome}{beyond}: {_direction(effect)} ({figures})."
        text += _against_hypothesis(findings, effect)
        if (effect.r2_added or 0) < _NEGLIGIBLE:
            text += f" For predicting new runs it is of little use: it adds less than {_NEGLIGIBLE} to R²."
    else:
        text = (
            f"These runs do not show that {predictor} predicts {outcome}{beyond} ({figures}). "
            "Any slope within that interval remains possible."
        )
    return label + text


def _direction(effect: Effect) -> str:
    change = "higher" if (effect.slope or 0) > 0 else "lower"
    return f"higher {spoken(effect.predictor)} goes with {change} {effect.outcome}"


def _against_hypothesis(findings: Findings, effect: Effect) -> str:
    """A sentence, if both columns declare which way is better and the slope goes the other way."""
    better = findings.design.higher_is_better
    if effect.predictor not in better or effect.outcome not in better:
        return ""
    should_rise = better[effect.predictor] == better[effect.outcome]
    if ((effect.slope or 0) > 0) == should_rise:
        return ""
    meaning = "better" if better[effect.predictor] else "worse"
    return (
        " That is the opposite of the hypothesis, "
        f"by which a higher {spoken(effect.predictor)} means {meaning} generalization."
    )


def _explained_variance(findings: Findings) -> str:
    """The first regression's R², alone and beyond the controls."""
    if not findings.effects or findings.effects[0].slope is None:
        return ""
    effect = findings.effects[0]
    predictor = spoken(effect.predictor)
    alone = (
        f"Alone, {predictor} has R² = {RSquared(effect.r2)} ({RSquared(effect.r2_cv)} cross-validated; "
        f"Spearman's ρ = {show(effect.spearman)})."
    )
    if not findings.design.controls:
        return f"{alone} There are no controls: nothing else that differs between the runs is accounted for."
    return (
        f"{alone} The controls alone have a cross-validated R² of {RSquared(effect.r2_controls)}, and the R² "
        f"that {predictor} adds to them is {RSquared(effect.r2_added)}. As a share of what they leave (the "
        f"partial R²), that is {RSquared(effect.r2_partial)}."
    )


def _exploratory_effects(findings: Findings, *, added: bool) -> str:
    """The significant ones among the declared exploratory regressions, or among those `added` later."""
    tests = findings.family(added=added)
    if not tests or tests == [findings.effects[0]]:
        return ""
    related = [effect for effect in tests if significant(effect.p_holm)]
    clauses = []
    for effect in sorted(related, key=lambda effect: -(effect.r2_added or 0)):
        figures = (
            f"R² alone {RSquared(effect.r2)}, added {RSquared(effect.r2_added)}, "
            f"partial {RSquared(effect.r2_partial)}"
        )
        clauses.append(f"{_direction(effect)} ({figures})")
    if added:
        counted = tally(len(tests), "such regression", len(related), clauses)
        return f"Further diagnostics were chosen after the runs. {counted}"
    return tally(len(tests), "exploratory regression", len(related), clauses)


def failure_forecast(findings: Findings) -> str:
    """Whether a combination's transfer HE forecasts its failure within a run."""
    auc = findings.failure_auc
    if auc is None:
        return ""
    question = "whether a combination's transfer HE forecasts its failure"
    if auc.value is None:
        return (
            f"No run can tell {question}. That takes untrained combinations that the trained ones determine, "
            "of which some fail and some do not."
        )
    source = f"{auc.n} of {count(len(findings.rows), 'run')}"
    if auc.ci is None or auc.n_units < _FEWEST_UNITS:
        seeds = units(auc.n_units, findings.design.cluster)
        return f"Too few runs can tell {question}: failures and successes both occur in {source} ({seeds})."
    figures = f"mean AUC {show(auc.value)}, 95% interval {show_interval(auc.ci)}, chance 0.5, from {source}"
    if auc.ci[0] > 0.5:
        return f"Within a run, combinations with a higher transfer HE fail more often ({figures})."
    if auc.ci[1] < 0.5:
        return (
            "Within a run, combinations with a higher transfer HE fail less often, "
            f"the opposite of the hypothesis ({figures})."
        )
    return f"Within a run, a combination's transfer HE is not shown to forecast its failure ({figures})."


def _claims(findings: Findings) -> str:
    if not findings.claims:
        return ""
    counts: Counter[str] = Counter(item.verdict for item in findings.claims)
    parts = []
    for outcome, (one, several) in _CLAIM_WORDS.items():
        if counts[outcome]:
            parts.append(f"{counts[outcome]} {one if counts[outcome] == 1 else several}")
    return f"Of {count(len(findings.claims), 'claim')} listed below, {listing(parts)}."
