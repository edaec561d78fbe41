"""The report's sections that rank the diagnostics by what they add to the controls."""

import dataclasses

from repdiag.core.errors import places_of
from repdiag.report.document import Block, Bullets, Paragraph, Section, Tabular
from repdiag.report.study import scatter
from repdiag.report.study.regression import effect_columns
from repdiag.stats.ols import Effect
from repdiag.stats.study.findings import Findings
from repdiag.stats.table.columns import count, describe_where, listing

_PLOTTED_DIAGNOSTICS = 12
_PLOTTED_OUTCOMES = 4
_OUTCOMES_WITH_BARS = 2
_NAMED_REGRESSIONS = 3


def sections(findings: Findings) -> list[Section]:
    """The study's own ranking, and each further one that it declared on other runs."""
    own = Section("All diagnostics, ranked", _own_ranking(findings) if len(findings.effects) > 1 else [])
    declared = zip(findings.design.rankings, findings.rankings, strict=True)
    return [
        own,
        *(Section(item.title or "Another ranking", _other_ranking(ranked)) for item, ranked in declared),
    ]


def unranked(findings: Findings) -> Section:
    names = dict.fromkeys("the <name>@<site> columns" if "@" in name else name for name in findings.unranked)
    if not names:
        return Section("Diagnostics left out", [])
    advice = (
        "Name one under [analysis] diagnostics to rank it." if findings.effects else "There is no regression."
    )
    return Section(
        "Diagnostics left out", [Paragraph(f"In runs.csv, but not ranked: {listing(names)}. {advice}")]
    )


def _own_ranking(findings: Findings) -> list[Block]:
    by_outcome = _ranked_by_outcome(findings)
    blocks: list[Block] = []
    if by_outcome:
        leaders = [
            [_marked(findings, effect) for effect in effects[:_PLOTTED_DIAGNOSTICS]]
            for effects in by_outcome[:_OUTCOMES_WITH_BARS]
        ]
        caption = "Each diagnostic's R², alone and as added in cross-validation."
        if findings.design.controls:
            caption += (
                " A long grey bar beside a short blue one is a diagnostic that mostly follows the controls."
            )
        blocks += [Paragraph(_method(findings)), scatter.ranking(leaders).picture("ranking", caption)]
    for number, effects in enumerate(by_outcome, 1):
        blocks.append(_table(findings, effects))
        if number <= _PLOTTED_OUTCOMES:
            blocks += _scatter_plots(findings, effects, number)
    return [*blocks, Bullets(_remarks(findings), warning=True)]


def _other_ranking(findings: Findings) -> list[Block]:
    """It stands alone, so it says which runs and controls it has, and gives its first regression's notes."""
    design, by_outcome = findings.design, _ranked_by_outcome(findings)
    blocks: list[Block] = []
    if by_outcome:
        text = _method(findings)
        text += (
            f" The controls are {listing(design.controls)}." if design.controls else " There are no controls."
        )
        if design.where:
            text += f" Only runs with {describe_where(design.where)} enter."
        blocks += [Paragraph(text), *(_table(findings, effects) for effects in by_outcome)]
    return [*blocks, Bullets([*_notes(findings.effects[0]), *_remarks(findings)], warning=True)]


def _ranked_by_outcome(findings: Findings) -> list[list[Effect]]:
    """For each outcome that has any, the regressions that could be fitted, best first."""
    by_outcome: dict[str, list[Effect]] = {effect.outcome: [] for effect in findings.effects}
    for effect in sorted(findings.effects, key=lambda effect: -(effect.r2_added or 0)):
        if effect.reason is None:
            by_outcome[effect.outcome].append(effect)
    return [effects for effects in by_outcome.values() if effects]


def _method(findings: Findings) -> str:
    declared, added = len(findings.family(added=False)), len(findings.family(added=True))
    text = (
        "Each diagnostic is fitted on its own and ranked by R² added. "
        f"p is raw; p (Holm) is corrected over {count(declared, 'exploratory test')}."
    )
    if added:
        text += (
            " A diagnostic marked † was chosen after the runs, and its p (Holm) covers those and "
            f"the {added} so marked."
        )
    return text


def _table(findings: Findings, effects: list[Effect]) -> Tabular:
    rows = []
    for effect in effects:
        row = {"diagnostic": _marked(findings, effect).predictor, **effect_columns(effect)}
        row["p (Holm)"] = "primary" if effect.p_holm is None else effect.p_holm
        rows.append(row)
    return Tabular(rows, f"Outcome: {effects[0].outcome}.")


def _marked(findings: Findings, effect: Effect) -> Effect:
    """The effect, with a dagger after a diagnostic that was chosen after the runs."""
    if effect.predictor not in findings.added:
        return effect
    return dataclasses.replace(effect, predictor=f"{effect.predictor} †")


def _scatter_plots(findings: Findings, effects: list[Effect], number: int) -> list[Block]:
    shown = effects[:_PLOTTED_DIAGNOSTICS]
    which = "each diagnostic" if len(shown) == len(effects) else f"the first {len(shown)} diagnostics"
    caption = f"{effects[0].outcome} against {which}, with 95% bands."
    blocks: list[Block] = [
        scatter.panels(findings, shown, partial=False).picture(f"scatter-{number}", caption)
    ]
    if findings.design.controls:
        caption = "The same, after taking out of both axes what the controls explain."
        blocks.append(scatter.panels(findings, shown, partial=True).picture(f"partial-{number}", caption))
    return blocks


def _notes(effect: Effect) -> list[str]:
    """Why a regression could not be fitted, or else its warnings."""
    return [effect.reason] if effect.reason else list(effect.warnings)


def _remarks(findings: Findings) -> list[str]:
    """Each note of the regressions after the first, once, with the regressions that it concerns."""
    first, *others = findings.effects
    noted = []
    for effect in others:
        name = f"{effect.outcome} on {effect.predictor}"
        noted += [(name, note) for note in _notes(effect) if note not in first.warnings]
    remarks = []
    for note, names in places_of(noted).items():
        concerned = listing(names) if len(names) <= _NAMED_REGRESSIONS else count(len(names), "regression")
        remarks.append(f"{note} ({concerned})")
    return remarks
