"""The report's sections on claims, conditions and comparisons."""

from repdiag.report.cells import Estimate, Interval
from repdiag.report.document import Block, Bullets, Section, Tabular
from repdiag.report.study.intervals import MAX_ROWS, forest, paired
from repdiag.report.study.words import spoken
from repdiag.stats.study.claims import Verdict
from repdiag.stats.study.contrasts import ConditionTable, ContrastTable, PairedTest, describe_levels
from repdiag.stats.study.design import Claim, Where
from repdiag.stats.study.findings import Findings
from repdiag.stats.table.columns import describe_where, label, listing


def _only(where: Where) -> str:
    return f" Only runs with {describe_where(where)}." if where else ""


def claims(findings: Findings) -> Section:
    rows = [
        {
            "claim": item.claim.text,
            "published": item.claim.published or None,
            "ours (95% interval)": Estimate(item.value, item.ci),
            "verdict": item.verdict,
            "rule": _rule(item),
        }
        for item in findings.claims
    ]
    caption = (
        "A claim holds if our whole interval meets its rule, does not hold if none of it does, and is "
        "otherwise undecided. A verdict is about these runs, not about the source's own experiment."
    )
    notes = [f"{item.claim.text} {note}" for item in findings.claims for note in item.warnings]
    return Section("Claims", [Tabular(rows, caption), Bullets(notes, warning=True)])


def _rule(item: Verdict) -> str:
    claim = item.claim
    if claim.statistic is None:
        return claim.not_tested
    limits = {"above": claim.above, "below": claim.below}
    bounds = [f"{word} {label(limit)}" for word, limit in limits.items() if limit is not None]
    rule = f"Holds if {_statistic(claim)} is {' and '.join(bounds)}.{_only(claim.where)}"
    return f"{rule} {item.reason}" if item.reason else rule


def _statistic(claim: Claim) -> str:
    if claim.statistic == "mean":
        return f"the mean of {claim.outcome}"
    if claim.statistic == "difference":
        levels = f"{label(claim.level)} minus {label(claim.reference)}"
        return f"the difference in {claim.outcome}, {claim.by} = {levels},"
    if claim.statistic == "r2":
        return f"R² of {claim.outcome} on {claim.predictor} alone"
    given = f", given {listing(claim.controls)}," if claim.controls else ""
    return f"the slope of {claim.outcome} on {claim.predictor}{given}"


def conditions(table: ConditionTable, number: int, cluster: str) -> Section:
    """Each condition's means, as a figure and as a table."""
    design = table.design
    blocks: list[Block] = []
    if design.by and 0 < len(table.rows) <= MAX_ROWS:
        panels: dict[str, dict[str, Estimate]] = {}
        for condition in table.rows:
            name = ", ".join(condition.levels.values())
            for column, mean in condition.means.items():
                panels.setdefault(column, {})[name] = Estimate(mean.value, mean.ci)
        figure = forest(panels, ylabel=", ".join(design.by))
        blocks.append(figure.picture(f"conditions-{number}", "Means with 95% intervals."))
    if table.rows:
        blocks.append(_means_table(table, cluster))
    title = design.title or (f"Means by {listing(design.by)}" if design.by else "Means")
    return Section(title, [*blocks, Bullets(table.warnings, warning=True)])


def _means_table(table: ConditionTable, cluster: str) -> Tabular:
    """Counts are of the runs in a mean, so a column that some runs lack gets a count of its own."""
    counts = [max(mean.n for mean in condition.means.values()) for condition in table.rows]
    with_gaps = set()
    for condition, runs in zip(table.rows, counts, strict=True):
        with_gaps |= {name for name, mean in condition.means.items() if 0 < mean.n < runs}

    rows = []
    for condition, runs in zip(table.rows, counts, strict=True):
        row: dict[str, object] = {**condition.levels, "runs": runs}
        for name, mean in condition.means.items():
            row[name] = Estimate(mean.value, mean.ci)
            if name in with_gaps:
                row[f"runs with {name}"] = mean.n
        rows.append(row)
    caption = f"Means with 95% t intervals, taken within each {cluster} and then across them."
    return Tabular(rows, caption + _only(table.design.where))


def primary_figure(table: ContrastTable, cluster: str) -> list[Block]:
    """The figure of a comparison's primary tests, if any could be made."""
    tests = [test for test in table.rows if test.primary and test.result.difference is not None]
    if not 0 < len(tests) <= MAX_ROWS:
        return []
    design, outcome = table.design, tests[0].outcome
    differences = {_row_name(test): test.result for test in tests}
    figure = paired(differences, outcome=outcome, by=design.by, ylabel=", ".join([*design.within, design.by]))
    caption = (
        f"The primary comparison: {spoken(outcome)} against its value with {design.by} = "
        f"{tests[0].result.reference}. Differences are paired by {cluster}, with 95% intervals"
    )
    caption += " that are not corrected." if len(tests) > 1 else "."
    return [figure.picture("primary-comparison", caption)]


def comparisons(table: ContrastTable, number: int, cluster: str) -> Section:
    """Each level's difference from the reference, as a figure and as a table."""
    design = table.design
    blocks: list[Block] = []
    if table.rows:
        against = f"difference from {design.by} = {table.rows[0].result.reference}"
        blocks = [
            *_differences_figure(table, number, cluster, against),
            _differences_table(table, cluster, against),
        ]

    notes = list(table.warnings)
    for test in table.rows:
        if test.result.reason:
            about = ", ".join(filter(None, [test.outcome, describe_levels(test.within)]))
            notes.append(f"{about}: {test.result.reason}")
    title = design.title or f"Comparison by {design.by}"
    if any(test.primary for test in table.rows):
        title += " (primary)"
    return Section(title, [*blocks, Bullets(notes, warning=True)])


def _row_name(test: PairedTest) -> str:
    return ", ".join([*test.within.values(), test.result.level])


def _differences_figure(table: ContrastTable, number: int, cluster: str, against: str) -> list[Block]:
    panels: dict[str, dict[str, Estimate]] = {}
    for test in table.rows:
        panels.setdefault(test.outcome, {})[_row_name(test)] = Estimate(
            test.result.difference, test.result.ci
        )
    shown_above = all(test.primary for test in table.rows)
    if shown_above or max(map(len, panels.values())) > MAX_ROWS:
        return []
    figure = forest(
        panels, ylabel=", ".join([*table.design.within, table.design.by]), xlabel=against, zero=True
    )
    caption = f"Differences paired by {cluster}, with 95% intervals that are not corrected."
    return [figure.picture(f"comparison-{number}", caption)]


def _differences_table(table: ContrastTable, cluster: str, against: str) -> Tabular:
    rows = [
        {
            "outcome": f"{test.outcome} (primary)" if test.primary else test.outcome,
            **test.within,
            table.design.by: test.result.level,
            f"{cluster} pairs": test.result.n_units,
            "mean": test.result.mean,
            "reference": test.result.reference_mean,
            "difference": test.result.difference,
            "95% interval": Interval(test.result.ci),
            "p": test.result.p,
            "p (exact)": test.result.p_exact,
            "p (Holm)": test.result.p_holm,
        }
        for test in table.rows
    ]
    caption = (
        f"Each row is a {against}. p is from a paired t-test, and the exact p from all sign flips. "
        "Holm's correction is over the study's primary comparisons and, apart, over all the others."
    )
    return Tabular(rows, caption + _only(table.design.where))
