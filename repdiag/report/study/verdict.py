"""A study's findings in plain words."""

from collections import Counter, defaultdict

from repdiag.report.document import show, show_interval
from repdiag.stats.inference import ALPHA
from repdiag.stats.ols import Effect
from repdiag.stats.study.contrasts import PairedTest, describe_levels
from repdiag.stats.study.design import Contrast
from repdiag.stats.study.findings import Findings
from repdiag.stats.table.columns import count, describe_where, listing, units

_NAMED = 4  # findings that the opening spells out; the tables hold the rest
_SPELLED_OUT = 2  # more comparisons of one kind than this are summed up
_NEGLIGIBLE = 0.01  # of R²


def verdict(findings: Findings) -> tuple[str, ...]:
    """The paragraphs that open the report."""
    paragraphs = [
        _scope(findings),
        *_regression(findings),
        _exploratory_effects(findings, added=False),
        _exploratory_effects(findings, added=True),
        *(
            f"{ranking.title or 'Another ranking'}. {text}"
            for ranking, found in zip(findings.design.rankings, findings.rankings, strict=True)
            if (text := _exploratory_effects(found, added=False))
        ),
        failure_forecast(findings) if findings.design.regression else "",
        *_comparisons(findings),
        _claims(findings),
    ]
    return tuple(filter(None, paragraphs))


def significant(p: float | None) -> bool:
    return p is not None and p < ALPHA


def spoken(column: str) -> str:
    """A column's name in a sentence, where "he" would read as the pronoun."""
    return "HE" if column == "he" else column


def show_r2(value: float | None) -> str:
    """Three decimals, so that a negligible R² looks negligible."""
    return show(None) if value is None else f"{round(value, 3) + 0.0:.3f}"


def _scope(findings: Findings) -> str:
    design = findings.design
    text = f"This report covers {count(findings.n_runs, 'run')}"
    text += "." if design.cluster == "run" else f" from {units(findings.n_units, design.cluster)}."
    if findings.problems:
        text += " Some runs failed or did not finish: they are named below, and no figure includes them."
    if design.exploratory:
        text += " No test was declared beforehand, so every result is exploratory."
    return text


def _regression(findings: Findings) -> list[str]:
    if not findings.effects:
        return []
    effect, design = findings.effects[0], findings.design
    x, y, p = spoken(effect.predictor), effect.outcome, findings.p(effect)
    if effect.slope is None:
        return [f"These runs cannot tell whether {x} predicts {y}. {effect.reason}"]
    beyond = f" beyond the controls ({listing(design.controls)})" if design.controls else ""
    figures = (
        f"slope {show(effect.slope)}, 95% interval {show_interval(effect.ci)}, "
        f"{'Holm-corrected ' if effect.p_holm is not None else ''}p = {show(p)}, "
        f"{count(effect.n or 0, 'run')}"
    )
    if design.where:
        figures += f" with {describe_where(design.where)}"
    if significant(p):
        direction = "higher" if effect.slope > 0 else "lower"
        text = (
            f"In these runs {x} is related to {y}{beyond}: higher {x} goes with {direction} {y} ({figures})."
        )
        better = design.higher_is_better
        if {effect.predictor, y} <= better.keys() and (effect.slope > 0) != (
            better[effect.predictor] == better[y]
        ):
            means = "better" if better[effect.predictor] else "worse"
            text += " That is the opposite of the hypothesis, "
            text += f"by which a higher {x} means {means} generalization."
        if (effect.r2_added or 0) < _NEGLIGIBLE:
            text += f" For predicting new runs it is of little use: it adds less than {_NEGLIGIBLE} to R²."
    else:
        text = (
            f"These runs do not show that {x} predicts {y}{beyond} ({figures}). "
            "Any slope within that interval remains possible."
        )
    sizes = (
        f"Alone, {x} has R² = {show_r2(effect.r2)} ({show_r2(effect.r2_cv)} cross-validated; "
        f"Spearman's ρ = {show(effect.spearman)}). "
    )
    if design.controls:
        sizes += (
            f"The controls alone have a cross-validated R² of {show_r2(effect.r2_controls)}, and the R² that "
            f"{x} adds to them is {show_r2(effect.r2_added)}. As a share of what they leave (the partial "
            f"R²), that is {show_r2(effect.r2_partial)}."
        )
    else:
        sizes += "There are no controls: nothing else that differs between the runs is accounted for."
    return [text + _crossed(findings), sizes]


def _fragile(findings: Findings, effect: Effect) -> bool:
    """Whether the relation is lost once each combination of the controls has its own level."""
    check = findings.check(effect)
    if check is None or check.slope is None or effect.slope is None:
        return False
    return not (significant(check.p) and check.slope * effect.slope > 0)


def _crossed(findings: Findings) -> str:
    """A caveat, where the conclusion changes once the controls may interact."""
    effect = findings.effects[0]
    check = findings.check(effect)
    if check is None or check.slope is None or effect.slope is None:
        return ""
    found = significant(findings.p(effect))
    figures = f"slope {show(check.slope)}, p = {show(check.p)}, R² added {show_r2(check.r2_added)}"
    if found and _fragile(findings, effect):
        return (
            f" However, it does not hold up among runs with the same combination of controls ({figures}), "
            "so it may only reflect how the controls interact."
        )
    if not found and significant(check.p) and not significant(effect.p):
        return f" A check among runs with the same combination of controls does find a relation ({figures})."
    return ""


def _exploratory_effects(findings: Findings, *, added: bool) -> str:
    tests = findings.family(added=added)
    if tests in ([], [*findings.effects[:1]]):
        return ""
    found = sorted((e for e in tests if significant(e.p_holm)), key=lambda e: -(e.r2_added or 0))
    named = [
        f"higher {spoken(e.predictor)} goes with {'higher' if (e.slope or 0) > 0 else 'lower'} {e.outcome} "
        f"(R² alone {show_r2(e.r2)}, added {show_r2(e.r2_added)}, partial {show_r2(e.r2_partial)}"
        f"{', but not among runs with the same combination of controls' if _fragile(findings, e) else ''})"
        for e in found
    ]
    start = "Further diagnostics were chosen after the runs. " if added else ""
    return start + _tally(
        len(tests), "such regression" if added else "exploratory regression", len(named), named
    )


def _tally(total: int, noun: str, found: int, clauses: list[str]) -> str:
    if total == 1:
        text = f"The one {noun} is {'' if found else 'not '}significant"
    else:
        text = f"Of {total} {noun}s, {found or 'none'} {'are' if found > 1 else 'is'} significant"
        text += " after Holm's correction"
    more = "; and more in the tables" if len(clauses) > _NAMED else ""
    return f"{text}: {'; '.join(clauses[:_NAMED])}{more}." if found else f"{text}."


def failure_forecast(findings: Findings) -> str:
    """Whether a combination's transfer error forecasts its failure within a run."""
    auc = findings.failure_auc
    if auc is None:
        return ""
    question = "whether a combination's transfer error forecasts its failure"
    if auc.value is None:
        return (
            f"No run can tell {question}. That takes untrained combinations whose parts are joined by a "
            "chain of trained ones, of which some fail and some do not."
        )
    source = f"{auc.n} of {count(len(findings.rows), 'run')}"
    if auc.ci is None or auc.n_units < 3:
        seeds = units(auc.n_units, findings.design.cluster)
        return f"Too few runs can tell {question}: failures and successes both occur in {source} ({seeds})."
    figures = f"mean AUC {show(auc.value)}, 95% interval {show_interval(auc.ci)}, chance 0.5, from {source}"
    if auc.ci[0] > 0.5:
        return f"Within a run, combinations with a higher transfer error fail more often ({figures})."
    if auc.ci[1] < 0.5:
        return (
            "Within a run, combinations with a higher transfer error fail less often, "
            f"the opposite of the hypothesis ({figures})."
        )
    return f"Within a run, a combination's transfer error is not shown to forecast its failure ({figures})."


def _comparisons(findings: Findings) -> list[str]:
    paragraphs, others = [], []
    for table in findings.comparisons:
        tests = [test for test in table.rows if test.primary]
        made = [(table.design, test) for test in tests if test.result.p is not None]
        others += [
            (table.design, test) for test in table.rows if not test.primary and test.result.p is not None
        ]
        if len(made) > _SPELLED_OUT:
            sizes = [test.result.difference or 0 for _, test in made]
            scope = f", for {describe_where(table.design.where)}" if table.design.where else ""
            paragraphs.append(
                f"The primary comparisons set {spoken(tests[0].outcome)} against its value with "
                f"{table.design.by} = {tests[0].result.reference}{scope}. The differences run from "
                f"{show(min(sizes))} to {show(max(sizes))}. {_tally_differences(made, 'test')}"
            )
        elif tests:
            primary = [_difference(table.design, test, alone=len(tests) == 1) for test in tests]
            paragraphs.append(f"Primary comparison: {'; '.join(primary)}.")
        elif table.design.primary and not findings.design.exploratory:
            paragraphs.append(" ".join(["The primary comparison could not be made.", *table.warnings[:1]]))
    if others:
        paragraphs.append(_tally_differences(others, "exploratory comparison"))
    return paragraphs


def _tally_differences(tests: list[tuple[Contrast, PairedTest]], noun: str) -> str:
    """The significant ones. Many that move one outcome one way from one reference share a clause."""
    found = [(design, test) for design, test in tests if significant(test.result.p_holm)]
    alike = defaultdict(list)
    for design, test in found:
        direction = "higher" if (test.result.difference or 0) > 0 else "lower"
        alike[test.outcome, direction, design.by, test.result.reference].append((design, test))
    clauses = []
    for (outcome, direction, by, reference), group in alike.items():
        sizes = [abs(test.result.difference or 0) for _, test in group]
        if len(group) > _SPELLED_OUT:
            share = "each" if len(group) == len(found) else len(group)
            clauses.append(
                f"in {share}, {spoken(outcome)} is {direction} than with {by} = {reference}, "
                f"by {show(min(sizes))} to {show(max(sizes))}"
            )
        else:
            clauses += [_difference(design, test) for design, test in group]
    return _tally(len(tests), noun, len(found), clauses)


def _difference(design: Contrast, test: PairedTest, *, alone: bool = False) -> str:
    result = test.result
    where = {name: values for name, values in design.where.items() if name not in (design.by, *test.within)}
    scope = ", ".join(filter(None, [describe_levels(test.within), describe_where(where)]))
    start = f"for {scope}, " if scope else ""
    level = f"{design.by} = {result.level}"
    if result.difference is None:
        return f"{start}{level} has too few pairs to be compared with {result.reference}"
    if result.p is None:
        return (
            f"{start}{spoken(test.outcome)} with {level} differs from {result.reference} by "
            f"{show(result.difference)} in all {result.n_units} pairs"
        )
    direction = "higher" if result.difference > 0 else "lower"
    finding = f"is not shown to differ between {level} and"
    if significant(result.p_holm):
        finding = f"is {direction} with {level} than with"
    return (
        f"{start}{spoken(test.outcome)} {finding} {result.reference} "
        f"({show(result.mean)} against {show(result.reference_mean)}: difference {show(result.difference)}, "
        f"95% interval {show_interval(result.ci)}, {'' if alone else 'Holm-corrected '}"
        f"p = {show(result.p_holm)})"
    )


def _claims(findings: Findings) -> str:
    if not findings.claims:
        return ""
    tally = Counter(item.verdict for item in findings.claims)
    words = {
        "holds": ("holds", "hold"),
        "does not hold": ("does not hold", "do not hold"),
        "undecided": ("is undecided", "are undecided"),
        "not tested": ("was not tested", "were not tested"),
    }
    parts = [f"{n} {forms[n > 1]}" for key, forms in words.items() if (n := tally[key])]  # type: ignore[index]
    return f"Of {count(len(findings.claims), 'claim')} listed below, {listing(parts)}."
