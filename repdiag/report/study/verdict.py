"""A study's findings in plain words: first the answer to its question, and then the rest."""

from collections import Counter

from repdiag.report.cells import r_squared, show, show_interval
from repdiag.report.effects import comparison_answer, deciding_p, regression_answer, settings, spoken
from repdiag.stats.inference import significant
from repdiag.stats.ols import MIN_CLUSTERS
from repdiag.stats.study.contrasts import ContrastTable
from repdiag.stats.study.design import Where
from repdiag.stats.study.findings import Findings
from repdiag.stats.table.columns import count, listing, units

_NEGLIGIBLE = 0.01  # of R²
_LEADING = 3  # comparisons that open a report which has no primary one
_NAMED = 4  # regressions that a paragraph spells out; the tables hold the rest


def is_primary(table: ContrastTable, findings: Findings) -> bool:
    return table.design.primary and not findings.design.exploratory


def leading_comparisons(findings: Findings) -> list[ContrastTable]:
    """The comparisons that answer the study's question: the primary one, or else the first few."""
    primary = [table for table in findings.comparisons if is_primary(table, findings)]
    return primary or list(findings.comparisons[:_LEADING])


def opening(findings: Findings) -> list[str]:
    """The paragraphs that open the report. Primary tests come first, and comparisons before regressions."""
    leading = leading_comparisons(findings)
    comparisons = [comparison(table, findings) for table in leading]
    regression = [_first_regression(findings)] if findings.effects else []
    if findings.design.exploratory or any(table.design.primary for table in leading):
        answers = comparisons + regression
    else:
        answers = regression + comparisons
    ps = [test.result.p for table in leading for test in table.rows]
    ps += [effect.p for effect in findings.effects]
    if findings.problems and set(ps) <= {None}:  # the missing runs are why
        return [_scope(findings), *answers, *_claims(findings)]
    return [*answers, *_claims(findings), _scope(findings)]


def further(findings: Findings) -> list[str]:
    """Every other finding, a paragraph each."""
    paragraphs = [_explained_variance(findings)]
    paragraphs.append(_exploratory_effects(findings, added=False))
    paragraphs.append(_exploratory_effects(findings, added=True))
    for ranking, ranked in zip(findings.design.rankings, findings.rankings, strict=True):
        text = _exploratory_effects(ranked, added=False)
        paragraphs.append(text and f"{ranking.title or 'Another ranking'}. {text}")
    paragraphs += [_exploratory_comparisons(findings), _failure_forecast(findings)]
    return list(filter(None, paragraphs))


def only(where: Where) -> str:
    """A sentence on which runs were used, unless all were."""
    return f" The runs used are those where {settings(where, 'is')}." if where else ""


def comparison(table: ContrastTable, findings: Findings) -> str:
    """The answer for a comparison's first outcome."""
    design = table.design
    outcome = design.outcomes[0]
    tests = [(test.within, test.result) for test in table.rows if test.outcome == outcome]
    if not tests:
        return " ".join([f"The comparison by {design.by} could not be made.", *table.warnings[:1]])
    where = {name: values for name, values in design.where.items() if name not in (design.by, *design.within)}
    brief = table not in leading_comparisons(findings)
    text = comparison_answer(tests, outcome, design.by, findings.design.cluster, brief=brief) + only(where)
    if design.primary or findings.design.exploratory:
        return text
    return f"{text} This is exploratory, so p-values are corrected for the number of tests."


def _scope(findings: Findings) -> str:
    design = findings.design
    text = f"This report covers {count(findings.n_runs, 'run')}"
    text += "." if design.cluster == "run" else f" from {units(findings.n_units, design.cluster)}."
    if findings.problems:
        text += f" It leaves out {count(len(findings.problems), 'run')}, such as {findings.problems[0]}"
    if design.exploratory:
        text += " No test was declared beforehand, so every result is exploratory."
    return text


def _first_regression(findings: Findings) -> str:
    """Whether the primary diagnostic predicts the primary outcome."""
    effect, design = findings.effects[0], findings.design
    text = regression_answer(effect, design.controls, design.cluster) + only(design.where)
    if not significant(deciding_p(effect)):
        return text
    better = design.higher_is_better
    if effect.predictor in better and effect.outcome in better:
        should_rise = better[effect.predictor] == better[effect.outcome]
        if ((effect.slope or 0) > 0) != should_rise:
            meaning = "better" if better[effect.predictor] else "worse"
            text += f" That is the opposite of the hypothesis, by which higher means {meaning}."
    if findings.can_rank(effect) and (effect.r2_added or 0) < _NEGLIGIBLE:
        text += f" For predicting new runs it is of little use: it adds less than {_NEGLIGIBLE} to R²."
    return text


def _explained_variance(findings: Findings) -> str:
    """The first regression's R², alone and beyond the controls."""
    if not findings.effects or findings.effects[0].reason:
        return ""
    effect = findings.effects[0]
    predictor = spoken(effect.predictor)
    alone = f"Alone, {predictor} has R² = {r_squared(effect.r2)} (Spearman's ρ = {show(effect.spearman)})."
    if not findings.can_rank(effect):
        return f"{alone} The runs are too few to say how well it would predict new ones."
    alone += f" Cross-validated, that is {r_squared(effect.r2_cv)}."
    if not findings.design.controls:
        return f"{alone} There are no controls: nothing else that differs between the runs is accounted for."
    return (
        f"{alone} The controls alone have a cross-validated R² of {r_squared(effect.r2_controls)}, and the "
        f"R² that {predictor} adds to them is {r_squared(effect.r2_added)}. As a share of what they leave "
        f"(the partial R²), that is {r_squared(effect.r2_partial)}."
    )


def _tally(tests: int, noun: str, clauses: list[str], passed: int) -> str:
    """How many of a family of tests are significant, and the `clauses` that say what those found."""
    if tests == 1:
        text = f"The one {noun} is {'significant' if passed else 'not significant'}"
    else:
        verb = "are" if passed > 1 else "is"
        text = f"Of {tests} {noun}s, {passed or 'none'} {verb} significant after Holm's correction"
    more = "; and more in the tables" if len(clauses) > _NAMED else ""
    return f"{text}: {'; '.join(clauses[:_NAMED])}{more}." if passed else f"{text}."


def _exploratory_effects(findings: Findings, *, added: bool) -> str:
    """The significant ones among the declared exploratory regressions, or among those `added` later."""
    tests = findings.family(added=added)
    if not tests or tests == [findings.effects[0]]:
        return ""
    related = [effect for effect in tests if significant(effect.p_holm)]
    clauses = []
    for effect in sorted(related, key=lambda effect: -(effect.r2_added or 0)):
        change = "higher" if (effect.slope or 0) > 0 else "lower"
        clauses.append(f"higher {spoken(effect.predictor)} goes with {change} {spoken(effect.outcome)}")
        if findings.can_rank(effect):
            clauses[-1] += f" (R² added {r_squared(effect.r2_added)}, partial {r_squared(effect.r2_partial)})"
    if added:
        counted = _tally(len(tests), "such regression", clauses, len(related))
        return f"Further diagnostics were chosen after the runs. {counted}"
    return _tally(len(tests), "exploratory regression", clauses, len(related))


def _exploratory_comparisons(findings: Findings) -> str:
    made = 0
    passed: Counter[str] = Counter()
    for table in findings.comparisons:
        for test in table.rows:
            if not test.primary and test.result.p is not None:
                made += 1
                passed[f"in {spoken(test.outcome)} by {table.design.by}"] += significant(test.result.p_holm)
    clauses = [f"{number} {kind}" for kind, number in passed.items() if number]
    return _tally(made, "exploratory comparison", clauses, passed.total()) if made else ""


def _failure_forecast(findings: Findings) -> str:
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
    if auc.ci is None or auc.n_units < MIN_CLUSTERS:
        seeds = units(auc.n_units, findings.design.cluster)
        return f"Too few runs can tell {question}: failures and successes both occur in {source} ({seeds})."
    finding = "a combination's transfer HE is not shown to forecast its failure"
    if auc.ci[0] > 0.5:
        finding = "combinations with a higher transfer HE fail more often"
    elif auc.ci[1] < 0.5:
        finding = "combinations with a higher transfer HE fail less often, the opposite of the hypothesis"
    ends = max(auc.ci[0], 0.0), min(auc.ci[1], 1.0)
    figures = f"mean AUC {show(auc.value)}, 95% interval {show_interval(ends)}, chance 0.5, from {source}"
    return f"Within a run, {finding} ({figures})."


def _claims(findings: Findings) -> list[str]:
    parts = []
    for verdict, one, several in (
        ("holds", "holds", "hold"),
        ("does not hold", "does not hold", "do not hold"),
        ("undecided", "is undecided", "are undecided"),
        ("not tested", "was not tested", "were not tested"),
    ):
        number = sum(item.verdict == verdict for item in findings.claims)
        if number:
            parts.append(f"{number} {one if number == 1 else several}")
    return [f"Of {count(len(findings.claims), 'claim')} listed below, {listing(parts)}."] if parts else []
