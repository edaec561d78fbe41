"""A study's paired comparisons in plain words."""

from collections import defaultdict

from repdiag.report.cells import show, show_interval
from repdiag.report.study.words import significant, spoken, tally
from repdiag.stats.study.contrasts import ContrastTable, PairedTest, describe_levels
from repdiag.stats.study.design import Contrast
from repdiag.stats.study.findings import Findings
from repdiag.stats.table.columns import describe_where

_SPELLED_OUT = 2  # more comparisons of one kind than this are summed up


def primary_comparisons(findings: Findings) -> list[str]:
    """A paragraph on the comparison that the study declared primary, if it has one."""
    if findings.design.exploratory:
        return []
    return [_primary(table) for table in findings.comparisons if table.design.primary]


def _primary(table: ContrastTable) -> str:
    design = table.design
    tests = [test for test in table.rows if test.primary]
    if not tests:
        return " ".join(["The primary comparison could not be made.", *table.warnings[:1]])
    made = [(design, test) for test in tests if test.result.p is not None]
    if len(made) <= _SPELLED_OUT:
        clauses = [_difference(design, test, corrected=len(tests) > 1) for test in tests]
        return f"Primary comparison: {'; '.join(clauses)}."

    differences = [test.result.difference or 0 for _, test in made]
    scope = f", for {describe_where(design.where)}" if design.where else ""
    return (
        f"The primary comparisons set {spoken(tests[0].outcome)} against its value with "
        f"{design.by} = {tests[0].result.reference}{scope}. The differences run from "
        f"{show(min(differences))} to {show(max(differences))}. {_tally_differences(made, 'test')}"
    )


def exploratory_comparisons(findings: Findings) -> str:
    made = []
    for table in findings.comparisons:
        made += [
            (table.design, test) for test in table.rows if not test.primary and test.result.p is not None
        ]
    return _tally_differences(made, "exploratory comparison") if made else ""


def _tally_differences(tests: list[tuple[Contrast, PairedTest]], noun: str) -> str:
    """The significant ones. Many that move one outcome one way from one reference share a clause."""
    passed = [(design, test) for design, test in tests if significant(test.result.p_holm)]
    alike = defaultdict(list)
    for design, test in passed:
        alike[test.outcome, _direction(test), design.by, test.result.reference].append((design, test))

    clauses = []
    for (outcome, direction, by, reference), group in alike.items():
        if len(group) <= _SPELLED_OUT:
            clauses += [_difference(design, test, corrected=True) for design, test in group]
            continue
        sizes = [abs(test.result.difference or 0) for _, test in group]
        how_many = "each" if len(group) == len(passed) else len(group)
        clauses.append(
            f"in {how_many}, {spoken(outcome)} is {direction} than with {by} = {reference}, "
            f"by {show(min(sizes))} to {show(max(sizes))}"
        )
    return tally(len(tests), noun, len(passed), clauses)


def _direction(test: PairedTest) -> str:
    return "higher" if (test.result.difference or 0) > 0 else "lower"


def _difference(design: Contrast, test: PairedTest, *, corrected: bool) -> str:
    """One comparison as a clause. `corrected` says that its p was corrected for other tests."""
    result, outcome = test.result, spoken(test.outcome)
    where = {name: values for name, values in design.where.items() if name not in (design.by, *test.within)}
    scope = ", ".join(filter(None, [describe_levels(test.within), describe_where(where)]))
    start = f"for {scope}, " if scope else ""
    level = f"{design.by} = {result.level}"
    if result.difference is None:
        return f"{start}{level} has too few pairs to be compared with {result.reference}"
    if result.p is None:
        return (
            f"{start}{outcome} with {level} differs from {result.reference} by "
            f"{show(result.difference)} in all {result.n_units} pairs"
        )

    if significant(result.p_holm):
        finding = f"is {_direction(test)} with {level} than with {result.reference}"
    else:
        finding = f"is not shown to differ between {level} and {result.reference}"
    p_name = "Holm-corrected p" if corrected else "p"
    figures = (
        f"{show(result.mean)} against {show(result.reference_mean)}: difference {show(result.difference)}, "
        f"95% interval {show_interval(result.ci)}, {p_name} = {show(result.p_holm)}"
    )
    return f"{start}{outcome} {finding} ({figures})"
