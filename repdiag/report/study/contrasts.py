"""The report's sections on claims, conditions and comparisons."""

from repdiag.report.document import Block, Bullets, Picture, Section, Tabular, show, show_interval
from repdiag.report.study.intervals import MAX_ROWS, Estimate, forest
from repdiag.stats.inference import Interval
from repdiag.stats.study.claims import Verdict
from repdiag.stats.study.contrasts import ConditionTable, ContrastTable, describe_levels
from repdiag.stats.study.design import Claim, Where
from repdiag.stats.study.findings import Findings
from repdiag.stats.table.columns import describe_where, label, listing


def _estimate(value: float | None, ci: Interval | None) -> str:
    return show(value) if ci is None else f"{show(value)} ({show_interval(ci)})"


def _only(where: Where) -> str:
    return f" Only runs with {describe_where(where)}." if where else ""


def claims(findings: Findings) -> Section:
    rows = [
        {
            "claim": item.claim.text,
            "published": item.claim.published or None,
            "ours (95% interval)": _estimate(item.value, item.ci),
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
    return Section("Claims", [Tabular(rows, caption), Bullets(notes, warning=True)] if rows else [])


def _rule(item: Verdict) -> str:
    claim = item.claim
    if claim.statistic is None:
        return claim.not_tested
    bounds = [
        f"{word} {label(x)}" for word, x in (("above", claim.above), ("below", claim.below)) if x is not None
    ]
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
    design = table.design
    blocks: list[Block] = []
    if table.rows:
        caption = f"Means with 95% t intervals, taken within each {cluster} and then across them."
        panels = {
            name: {
                ", ".join(r.levels.values()) or "all runs": (r.means[name].value, r.means[name].ci)
                for r in table.rows
            }
            for name in table.rows[0].means
        }
        if design.by and len(table.rows) <= MAX_ROWS:
            blocks.append(
                Picture(
                    f"conditions-{number}",
                    forest(panels, ylabel=", ".join(design.by)),
                    "Means with 95% intervals.",
                )
            )
        rows = [
            {**row.levels, "runs": row.n, **{n: _estimate(m.value, m.ci) for n, m in row.means.items()}}
            for row in table.rows
        ]
        blocks.append(Tabular(rows, caption + _only(design.where)))
    title = design.title or (f"Means by {listing(design.by)}" if design.by else "Means")
    return Section(title, [*blocks, Bullets(table.warnings, warning=True)])


def comparisons(table: ContrastTable, number: int, cluster: str) -> Section:
    design = table.design
    blocks: list[Block] = []
    notes = list(table.warnings)
    if table.rows:
        against = f"difference from {design.by} = {table.rows[0].result.reference}"
        panels: dict[str, dict[str, Estimate]] = {}
        for test in table.rows:
            name = ", ".join([*test.within.values(), test.result.level])
            panels.setdefault(test.outcome, {})[name] = (test.result.difference, test.result.ci)
            if test.result.reason:
                about = ", ".join(filter(None, [test.outcome, describe_levels(test.within)]))
                notes.append(f"{about}: {test.result.reason}")
        if max(map(len, panels.values())) <= MAX_ROWS:
            png = forest(panels, ylabel=", ".join([*design.within, design.by]), xlabel=against, zero=True)
            caption = f"Differences paired by {cluster}, with 95% intervals that are not corrected."
            blocks.append(Picture(f"comparison-{number}", png, caption))
        rows = [
            {
                "outcome": test.outcome + (" (primary)" if test.primary else ""),
                **test.within,
                design.by: test.result.level,
                f"{cluster} pairs": test.result.n_units,
                "mean": test.result.mean,
                "reference": test.result.reference_mean,
                "difference": test.result.difference,
                "95% interval": show_interval(test.result.ci),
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
        blocks.append(Tabular(rows, caption + _only(design.where)))
    return Section(design.title or f"Comparison by {design.by}", [*blocks, Bullets(notes, warning=True)])
