"""Catch a misspelt name in an `[analysis]` table: before training, or else once one run has finished.

Runs need not all have the same columns, so a name that one run lacks is not always wrong. It counts as
misspelt if it is nearly the name of a column. Any other is warned of, and the report explains its absence.
"""

import difflib
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from repdiag.core.errors import InputError, suggest, warn
from repdiag.core.progress import showing_progress
from repdiag.core.settings import Settings
from repdiag.stats.study.defaults import with_outcome
from repdiag.stats.study.design import Design
from repdiag.stats.table.columns import find_column, folded, label, listing
from repdiag.workflows.measure.table import DIAGNOSTICS
from repdiag.workflows.study.collect import measure_runs, tabulate
from repdiag.workflows.study.plan import SweepPlan
from repdiag.workflows.study.spec import config_class, settings_of

_DIAGNOSTICS = [*(item.name for item in DIAGNOSTICS), "he_untrained", "binding_untrained"]
_NEARLY = 0.8  # difflib's ratio for two letters swapped in a name of five
# The keys that hold columns' names, in the table or in an entry of it, and what those columns are
_ROLES = {
    **dict.fromkeys(("outcome", "outcomes", "columns", "predictor", "higher_is_better"), "outcome"),
    **dict.fromkeys(("diagnostic", "diagnostics"), "diagnostic"),
    **dict.fromkeys(("controls", "cluster", "by", "within", "where"), "setting"),
}
_OF_THE_REGRESSION = ("outcome", "outcomes", "diagnostic", "diagnostics", "controls")


class Mention(NamedTuple):
    """A column's name under some key of the table, with the values that are asked of it."""

    key: str
    role: str
    name: str
    levels: Sequence[object]


def _mentions(part: Settings, prefix: str = "") -> Iterator[Mention]:
    """Every name in the table, or in one of its entries."""
    values = dict(part)
    compared = [values[key] for key in ("level", "reference") if values.get(key) is not None]
    for key, value in values.items():
        if key in ("rankings", "conditions", "comparisons", "claims"):
            for entry in value:
                yield from _mentions(entry, f"{key}.")
        elif key in _ROLES and (values.get("regression", True) or key not in _OF_THE_REGRESSION):
            for name in [value] if isinstance(value, str) else value or ():
                levels = value[name] if key == "where" else compared if key == "by" else ()
                yield Mention(prefix + key, _ROLES[key], name, levels)


def check_before_training(design: Design, plan: SweepPlan) -> None:
    """Refuse what the study's configs show to be misspelt."""
    configs, source = plan.configs, plan.source
    rows = [settings_of(config) for config in configs]
    settings = ["run", "seed", *dict.fromkeys(key for row in rows for key in row)]
    outcomes = {name for config in configs for name in config_class(config).HIGHER_IS_BETTER}
    near = {"setting": settings, "diagnostic": _DIAGNOSTICS, "outcome": outcomes}
    for mention in _absent(design, [*settings, *outcomes, *_DIAGNOSTICS]):
        _refuse_near(mention, near[mention.role], design, source)
    for mention in _mentions(design):
        if any(mention.name in row for row in rows):
            _refuse_near_level(mention, [row.get(mention.name) for row in rows], source)


def check_against_run(design: Design, plan: SweepPlan, name: str) -> bool:
    """Refuse what a finished run's columns show to be misspelt, and warn of other absent names.

    Returns False if the run cannot be read.
    """
    with showing_progress(False):
        measured, _ = measure_runs(plan.folder, {name: plan.runs[name].arm}, {}, plan.all_sites)
    if not measured:
        return False
    table, columns, _ = tabulate(measured)
    design, configs = with_outcome(design, columns), plan.configs
    expected = {key for config in configs for key in settings_of(config)}
    declared = {key for config in configs for key in config_class(config).HIGHER_IS_BETTER}
    absent = _absent(design, [*table.columns, *expected])
    for mention in absent:
        if mention.name not in declared:
            _refuse_near(mention, list(table.columns), design, plan.source)
    if absent:
        names = dict.fromkeys(repr(mention.name) for mention in absent)
        warn([f"The analysis names {listing(names)}, which {name} does not record."])
    return True


def require_columns(design: Design, table: pd.DataFrame, source: str) -> None:
    """Refuse any name that the whole table lacks."""
    for mention in _mentions(design):
        find_column(table, mention.name, f"{source}: {mention.key}")


def _absent(design: Design, known: Sequence[str]) -> list[Mention]:
    """The mentions that name none of the `known` columns, by the rules of the table's reader."""
    names = set(map(folded, known))
    return [mention for mention in _mentions(design) if folded(mention.name) not in names]


def _refuse_near(mention: Mention, names: Collection[str], design: Design, source: str) -> None:
    """Refuse a near miss of one of `names`, unless that stands in the same list, as acc_1 beside acc_2."""
    beside = {other.name for other in _mentions(design) if other.key.rstrip("s") == mention.key.rstrip("s")}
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
