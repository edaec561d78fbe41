"""Everything that a study's report states, computed from its table of runs and its design alone."""

import dataclasses
import itertools
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from pydantic import BaseModel

from repdiag.core.errors import InputError
from repdiag.core.files import json_ready
from repdiag.stats.inference import Mean, corrected, seed_mean
from repdiag.stats.ols import Effect, Model, build_model, estimate
from repdiag.stats.study.claims import Verdict, decide
from repdiag.stats.study.contrasts import ConditionTable, ContrastTable, condition_table, contrast_tables
from repdiag.stats.study.design import Columns, Design, Ranking
from repdiag.stats.table.columns import as_numbers, as_units, find_column, select

FAILURE_AUC = "failure_auc"


@dataclass(frozen=True)
class Findings:
    """A study's results. A part that could not be computed carries its reason, and the rest goes on."""

    design: Design
    n_runs: int
    n_units: int
    effects: tuple[Effect, ...]
    """The primary pair first, then every other pair of an outcome and a diagnostic."""
    added: tuple[str, ...]
    """The diagnostics that the design does not name. They are ranked too, as chosen after the runs."""
    unranked: tuple[str, ...]
    """The table's diagnostics that are in no regression."""
    failure_auc: Mean | None
    rankings: tuple["Findings", ...]
    conditions: tuple[ConditionTable, ...]
    comparisons: tuple[ContrastTable, ...]
    claims: tuple[Verdict, ...]
    rows: pd.DataFrame = field(repr=False, compare=False)
    """The runs that pass the design's filter."""
    models: dict[tuple[str, str], Model] = field(repr=False, compare=False)
    """The arrays behind each effect that was fitted, by outcome and diagnostic."""
    problems: tuple[str, ...] = ()
    sentences: tuple[str, ...] = ()
    """The verdict in plain words."""

    def p(self, effect: Effect) -> float | None:
        """The p-value that decides: plain for the primary test, and corrected for an exploratory one."""
        return effect.p if effect.p_holm is None else effect.p_holm

    def family(self, *, added: bool) -> list[Effect]:
        """The exploratory regressions that could be fitted: the declared ones, or those added later."""
        return [
            effect
            for effect in self.effects
            if effect.p_holm is not None and (effect.predictor in self.added) == added
        ]

    def to_json(self) -> dict[str, Any]:
        """The findings in the types of strict JSON."""
        return json_ready(_plain(self))


def _plain(value: Any) -> Any:
    """Nested records as dictionaries and lists, without the fields that a repr leaves out."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value) if f.repr}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def find(table: pd.DataFrame, design: Design, columns: Columns | None = None) -> Findings:
    """Make every test of the design, and rank the table's other diagnostics beside its own."""
    columns = columns or Columns()
    for name in design.higher_is_better:
        find_column(table, name, "higher_is_better")
    design = design.model_copy(
        update={"higher_is_better": columns.higher_is_better | design.higher_is_better}
    )
    unit = as_units(table, design.cluster, "cluster")
    outcomes: list[str] = []
    declared: list[str] = []
    if design.regression:
        outcomes = list(dict.fromkeys([design.outcome, *design.outcomes]))
        declared = list(dict.fromkeys([design.diagnostic, *design.diagnostics]))
    in_design = {*declared, *outcomes, *design.controls}
    others = [name for name in columns.diagnostics if name not in in_design]
    try:
        rows, why_no_rows = select(table, design.where), None
    except InputError as error:
        rows, why_no_rows = table.iloc[:0], str(error)
    added = [name for name in others if outcomes and name != FAILURE_AUC and rows[name].notna().any()]

    effects = []
    models: dict[tuple[str, str], Model] = {}
    for pair in [*itertools.product(outcomes, declared), *itertools.product(outcomes, added)]:
        if why_no_rows:
            effects.append(Effect(*pair, reason=why_no_rows))
            continue
        effect, model = _fit(rows, design, pair)
        effects.append(effect)
        if model is not None:
            models[pair] = model

    rankings = tuple(find(table, _as_design(ranking, design), columns) for ranking in design.rankings)
    ranked = {effect.predictor for effect in effects}
    for findings in rankings:
        ranked.update(effect.predictor for effect in findings.effects)

    auc = None
    if FAILURE_AUC in rows.columns and len(rows):
        auc = seed_mean(as_numbers(rows, FAILURE_AUC, "table"), unit[rows.index])
    return Findings(
        design=design,
        n_runs=len(table),
        n_units=unit.nunique(),
        effects=_corrected_by_family(effects, design, n_declared=len(outcomes) * len(declared)),
        added=tuple(added),
        unranked=tuple(name for name in (*others, *columns.by_site) if name not in ranked),
        failure_auc=auc,
        rankings=rankings,
        conditions=tuple(condition_table(table, item, design.cluster) for item in design.conditions),
        comparisons=contrast_tables(table, design),
        claims=tuple(decide(table, claim, design) for claim in design.claims),
        rows=rows,
        models=models,
    )


def _corrected_by_family(effects: list[Effect], design: Design, n_declared: int) -> tuple[Effect, ...]:
    """The effects with Holm's correction. The first `n_declared` are the design's own.

    The primary test is not corrected. The other declared tests keep their own family, and those added later
    are corrected for them all.
    """
    n_primary = 0 if design.exploratory else 1
    declared = corrected(effects[n_primary:n_declared])
    added = corrected(effects[n_primary:])[n_declared - n_primary :]
    return (*effects[:n_primary], *declared, *added)


def _as_design(ranking: Ranking, design: Design) -> Design:
    """A ranking as an exploratory design of its own, with the study's outcome and clusters."""
    shared = design.model_dump(include={"outcome", "crossed", "cluster", "higher_is_better"})
    first, *others = ranking.diagnostics
    own = {"diagnostic": first, "diagnostics": others, "controls": ranking.controls, "where": ranking.where}
    return Design.parse(shared | own | {"exploratory": True}, "analysis.rankings")


def _fit(rows: pd.DataFrame, design: Design, pair: tuple[str, str]) -> tuple[Effect, Model | None]:
    """The regression of an (outcome, diagnostic) pair. If it fails, the reason and no model."""
    outcome, diagnostic = pair
    better = design.higher_is_better.get(outcome)
    try:
        model = build_model(
            rows,
            outcome,
            diagnostic,
            design.controls,
            design.cluster,
            crossed=design.crossed,
            higher_is_better=better,
        )
        return estimate(model, outcome, diagnostic, design.cluster), model
    except InputError as error:
        return Effect(outcome, diagnostic, reason=str(error)), None
