"""Everything that a study's report states, computed from its table of runs and its design alone."""

import itertools
from dataclasses import dataclass, field, fields
from typing import Any

import pandas as pd
from pydantic_core import to_jsonable_python

from repdiag.core.errors import InputError
from repdiag.core.files import json_ready
from repdiag.core.progress import counted
from repdiag.stats.inference import Mean, corrected, seed_mean
from repdiag.stats.ols import Effect, Model, Regressor
from repdiag.stats.study.claims import Verdict, decide
from repdiag.stats.study.contrasts import ConditionTable, ContrastTable, condition_table, contrast_tables
from repdiag.stats.study.design import Columns, Design, Ranking
from repdiag.stats.table.columns import as_numbers, as_seeds, find_column, repeated_columns, select

FAILURE_AUC = "failure_auc"
SPARE_RUNS = 15  # beyond a regression's coefficients. With fewer, a cross-validated R² is mostly noise.
LEAST_SHARE = 0.9  # of the fullest regression's runs. An R² on fewer answers another question.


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
    regressor: Regressor | None = field(repr=False, compare=False)
    problems: tuple[str, ...] = ()
    sentences: tuple[str, ...] = ()
    """The verdict in plain words."""

    def model(self, effect: Effect) -> Model:
        """The arrays behind an effect that was fitted."""
        assert self.regressor is not None
        return self.regressor.models[effect.outcome, effect.predictor]

    def can_rank(self, effect: Effect) -> bool:
        """Whether the effect was fitted, and on enough runs for its R² added to mean something."""
        return effect.reason is None and _has_spare_runs(self.model(effect))

    def lacks_runs(self, effect: Effect) -> bool:
        """Whether the effect was fitted on too few of its outcome's runs to be set against the others."""
        fullest = max(other.n or 0 for other in self.effects if other.outcome == effect.outcome)
        return effect.reason is None and (effect.n or 0) < LEAST_SHARE * fullest

    def family(self, *, added: bool) -> list[Effect]:
        """The exploratory regressions that could be fitted: the declared ones, or those added later."""
        tested = [effect for effect in self.effects if effect.p_holm is not None]
        return [effect for effect in tested if (effect.predictor in self.added) == added]

    def to_json(self) -> dict[str, Any]:
        """The findings in the types of strict JSON."""
        shown = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        shown["rankings"] = [ranking.to_json() for ranking in self.rankings]
        return json_ready(to_jsonable_python(shown))


def find(table: pd.DataFrame, design: Design, columns: Columns | None = None) -> Findings:
    """Make every test of the design, and rank the table's other diagnostics beside its own."""
    columns = columns or Columns()
    for name in design.higher_is_better:
        find_column(table, name, "higher_is_better")
    directions = columns.higher_is_better | design.higher_is_better
    design = design.model_copy(update={"higher_is_better": directions})
    unit = as_seeds(table, design.cluster, "cluster")

    named = {*design.controls}
    if design.regression:
        named |= {design.outcome, *design.outcomes, design.diagnostic, *design.diagnostics}
    others = [name for name in columns.diagnostics if name in table and name not in named]
    rows, regressor = table.iloc[:0], None
    added: list[str] = []
    effects: tuple[Effect, ...] = ()
    try:
        rows = select(table, design.where)
        if design.regression:
            regressor = Regressor(rows, design.controls, design.cluster, crossed=design.crossed)
            added = [name for name in others if name != FAILURE_AUC and rows[name].notna().any()]
            effects = _regressions(regressor, design, added)
    except InputError as error:
        if design.regression:
            effects = (Effect(design.outcome, design.diagnostic, reason=str(error)),)

    directed = columns.model_copy(update={"higher_is_better": directions})
    rankings = tuple(find(table, _as_design(ranking, design), directed) for ranking in design.rankings)
    ranked = {effect.predictor for effect in itertools.chain(effects, *(item.effects for item in rankings))}

    auc = None
    if FAILURE_AUC in rows.columns and len(rows):
        auc = seed_mean(as_numbers(rows, FAILURE_AUC, "table"), unit[rows.index])
    return Findings(
        design=design,
        n_runs=len(table),
        n_units=unit.nunique(),
        effects=effects,
        added=tuple(added),
        unranked=tuple(name for name in (*others, *columns.by_site) if name not in ranked),
        failure_auc=auc,
        rankings=rankings,
        conditions=tuple(condition_table(table, item, design.cluster) for item in design.conditions),
        comparisons=contrast_tables(table, design),
        claims=tuple(decide(table, claim, design) for claim in design.claims),
        rows=rows,
        regressor=regressor,
    )


def _regressions(regressor: Regressor, design: Design, added: list[str]) -> tuple[Effect, ...]:
    """Each outcome's regression on each of the design's diagnostics, and then on the `added` ones.

    The primary test is not corrected. The other declared tests are one family, and those added later are
    corrected for them all. A test that only serves the ranking is left out if the runs are too few for one.
    """
    outcomes = list(dict.fromkeys([design.outcome, *design.outcomes]))
    declared = list(dict.fromkeys([design.diagnostic, *design.diagnostics]))
    repeats = repeated_columns(regressor.table, outcomes)
    repeats |= repeated_columns(regressor.table, declared + added)
    effects: list[Effect] = []
    for pair in counted([*itertools.product(outcomes, declared), *itertools.product(outcomes, added)]):
        outcome, diagnostic = pair
        try:
            for name in pair:
                if name in repeats:
                    raise InputError(f"{name} is the same column as {repeats[name]}, and is tested once.")
            effect = regressor.fit(outcome, diagnostic, design.higher_is_better.get(outcome))
            only_for_ranking = effects and (design.exploratory or diagnostic in added)
            if only_for_ranking and not effect.reason and not _has_spare_runs(regressor.models[pair]):
                raise InputError(f"Too few runs to be ranked: it takes {SPARE_RUNS} more than coefficients.")
        except InputError as error:
            effect = Effect(outcome, diagnostic, reason=str(error))
        effects.append(effect)

    n_primary, n_declared = 0 if design.exploratory else 1, len(outcomes) * len(declared)
    later = corrected(effects[n_primary:])[n_declared - n_primary :]
    return (*effects[:n_primary], *corrected(effects[n_primary:n_declared]), *later)


def _has_spare_runs(model: Model) -> bool:
    runs, terms = model.basis.shape
    return runs >= terms + 1 + SPARE_RUNS


def _as_design(ranking: Ranking, design: Design) -> Design:
    """A ranking as an exploratory design of its own, with the study's outcome and clusters."""
    shared = design.model_dump(include={"outcome", "crossed", "cluster"})
    first, *others = ranking.diagnostics
    own = {"diagnostic": first, "diagnostics": others, "controls": ranking.controls, "where": ranking.where}
    return Design.parse(shared | own | {"exploratory": True}, "analysis.rankings")
