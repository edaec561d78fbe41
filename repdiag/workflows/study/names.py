"""Catch a misspelt name in an `[analysis]` table: before training, or else once one run has finished.

Runs need not all have the same columns, so a name that one run lacks is not always wrong. It counts as
misspelt if it is nearly the name of a column. Any other is warned of, and the report explains its absence.
"""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import pandas as pd

from repdiag.core.errors import InputError, suggest
from repdiag.stats.study.design import Design, Where
from repdiag.stats.table.columns import find_column, label
from repdiag.workflows.measure.table import DIAGNOSTICS
from repdiag.workflows.study.table import config_class, settings_of

_DIAGNOSTICS = [*(item.name for item in DIAGNOSTICS), "he_untrained", "binding_untrained"]
_NEARLY = 0.8  # difflib's ratio for two letters swapped in a name of five


class Mention(NamedTuple):
    """A column's name under some key of the table, with the values that are asked of it."""

    key: str
    role: Literal["setting", "outcome", "diagnostic"]
    name: str
    levels: Sequence[object] = ()


def _mentions(design: Design) -> Iterator[Mention]:
    """Every name in the table."""

    def each(key: str, role: Any, *names: str | None) -> Iterator[Mention]:
        return (Mention(key, role, name) for name in names if name is not None)

    def filters(key: str, where: Where) -> Iterator[Mention]:
        return (Mention(key, "setting", name, levels) for name, levels in where.items())

    if design.regression:
        yield from each("outcome", "outcome", design.outcome, *design.outcomes)
        yield from each("diagnostic", "diagnostic", design.diagnostic, *design.diagnostics)
        yield from each("controls", "setting", *design.controls)
    yield from each("cluster", "setting", design.cluster)
    yield from each("higher_is_better", "outcome", *design.higher_is_better)
    yield from filters("where", design.where)
    for ranking in design.rankings:
        yield from each("rankings.diagnostics", "diagnostic", *ranking.diagnostics)
        yield from each("rankings.controls", "setting", *ranking.controls)
        yield from filters("rankings.where", ranking.where)
    for means in design.conditions:
        yield from each("conditions.by", "setting", *means.by)
        yield from each("conditions.columns", "outcome", *means.columns)
        yield from filters("conditions.where", means.where)
    for contrast in design.comparisons:
        reference = [] if contrast.reference is None else [contrast.reference]
        yield Mention("comparisons.by", "setting", contrast.by, reference)
        yield from each("comparisons.outcomes", "outcome", *contrast.outcomes)
        yield from each("comparisons.within", "setting", *contrast.within)
        yield from filters("comparisons.where", contrast.where)
    for claim in design.claims:
        if claim.by is not None:
            yield Mention("claims.by", "setting", claim.by, [claim.level, claim.reference])
        yield from each("claims", "outcome", claim.outcome, claim.predictor)
        yield from each("claims.controls", "setting", *claim.controls)
        yield from filters("claims.where", claim.where)


def check_before_training(design: Design, configs: Sequence[Mapping[str, Any]], source: str) -> None:
    """Refuse what the study's configs, each with its arm, show to be misspelt."""
    rows = [settings_of(config) for config in configs]
    settings = ["run", "seed", *dict.fromkeys(key for row in rows for key in row)]
    outcomes = {name for config in configs for name in config_class(config).HIGHER_IS_BETTER}
    near = {"setting": settings, "diagnostic": _DIAGNOSTICS, "outcome": outcomes}
    for mention in _absent(design, [*settings, *outcomes, *_DIAGNOSTICS]):
        _refuse_near(mention, near[mention.role], design, source)
    for mention in _mentions(design):
        if any(mention.name in row for row in rows):
            _refuse_near_level(mention, [row.get(mention.name) for row in rows], source)


def check_columns(
    design: Design, columns: Collection[str], configs: Sequence[Mapping[str, Any]], source: str
) -> list[str]:
    """Refuse what the columns of some finished runs show to be misspelt. Return the other absent names."""
    expected = {key for config in configs for key in settings_of(config)}
    declared = {name for config in configs for name in config_class(config).HIGHER_IS_BETTER}
    absent = _absent(design, [*columns, *expected])
    for mention in absent:
        if mention.name not in declared:
            _refuse_near(mention, columns, design, source)
    return list(dict.fromkeys(mention.name for mention in absent))


def require_columns(design: Design, table: pd.DataFrame, source: str) -> None:
    """Refuse any name that the whole table lacks."""
    for mention in _mentions(design):
        find_column(table, mention.name, f"{source}: {mention.key}")


def _absent(design: Design, known: Sequence[str]) -> list[Mention]:
    """The mentions that name none of the `known` columns, by the rules of the table's reader."""
    header = pd.DataFrame(columns=list(dict.fromkeys(known)))
    absent = []
    for mention in _mentions(design):
        try:
            find_column(header, mention.name, mention.key)
        except InputError:
            absent.append(mention)
    return absent


def _refuse_near(mention: Mention, names: Collection[str], design: Design, source: str) -> None:
    """Refuse a near miss of one of `names`, unless that stands in the same list, as acc_1 beside acc_2."""
    beside = {other.name for other in _mentions(design) if other.key == mention.key}
    meant = _nearest(mention.name, set(names) - beside)
    if meant:
        raise InputError(
            f"{source}: analysis.{mention.key}: there is no column {mention.name!r}. Did you mean {meant!r}? "
            "Correct it, or list both if other runs have it. Finished runs are kept."
        )


def _refuse_near_level(mention: Mention, values: Sequence[object], source: str) -> None:
    """Refuse a word that no run has as its value, if it is nearly one that is not asked for too."""
    levels = dict.fromkeys(label("" if value is None else value) for value in values)
    not_asked_for = set(levels) - set(map(label, mention.levels))
    for level in mention.levels:
        word = label(level)
        if isinstance(level, str) and word not in levels and _nearest(word, not_asked_for):
            problem = f"no run has {mention.name} = {word}. {suggest(word, levels)}"
            raise InputError(f"{source}: analysis.{mention.key}: {problem}")


def _nearest(name: str, names: Collection[str]) -> str | None:
    """The one of `names` that `name` could be a slip for, if any."""
    about_as_long = sorted(other for other in names if abs(len(other) - len(name)) <= 1)
    matches = difflib.get_close_matches(name, about_as_long, 1, _NEARLY)
    return matches[0] if matches else None
