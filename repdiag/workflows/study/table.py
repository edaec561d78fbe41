"""Lay measured runs out as runs.csv."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from repdiag.runs.evaluation import Measure
from repdiag.stats.study.design import Columns
from repdiag.workflows.study.collect import Measured
from repdiag.workflows.study.spec import config_class, settings_of

REPEATS = "same_run_as"  # the column that marks the runs of a training which ignores its seed

Cells = dict[str, Any]  # some of one run's figures or settings, by their own names
Names = dict[str, dict[str, str]]  # for each kind of cell, the column that each of its names got


def tabulate(runs: Sequence[Measured]) -> tuple[pd.DataFrame, Columns, list[str]]:
    """A row for each run; what each column is; and warnings."""
    labels = [{"run": run.name} if run.arm is None else {"run": run.name, "arm": run.arm} for run in runs]
    cells: dict[str, list[Cells]] = {  # where names clash, the earlier kind keeps its own
        "site": [run.summary.by_site for run in runs],
        "diagnostic": [run.summary.diagnostics for run in runs],
        "outcome": [run.summary.outcomes for run in runs],
        "config": [settings_of(run.config) for run in runs],
    }
    warnings = _mark_unlike_headlines(runs, cells["config"])
    names, clashes = _name_columns(cells, taken={REPEATS, *(key for row in labels for key in row)})
    warnings += clashes + _doubts_about_he(runs) + _earlier_estimates(runs)

    columns = {}
    for kind in ("config", "outcome", "diagnostic", "site"):
        for key in sorted(names[kind], key=lambda key: names[kind][key] != "seed"):  # the seed comes first
            values = [row.get(key) for row in cells[kind]]
            columns[names[kind][key]] = pd.Series(values, dtype=object)  # integers stay integers
    if any(run.repeats for run in runs):
        columns[REPEATS] = pd.Series([run.repeats for run in runs], dtype=object)
    frame = pd.concat([pd.DataFrame(labels, dtype=object), pd.DataFrame(columns)], axis=1)
    return frame, _roles(runs, names), warnings


def _mark_unlike_headlines(runs: Sequence[Measured], settings: list[Cells]) -> list[str]:
    """Where the runs' HE was measured in different ways, add that to their `settings`, and warn.

    As a setting it becomes one of the default controls.
    """
    warnings = []
    for key in Measure.model_fields:
        choices = [getattr(run.plan.he, key) for run in runs]
        distinct = sorted(set(choices))
        if len(distinct) > 1:
            for row, choice in zip(settings, choices, strict=True):
                row.setdefault(f"he_{key}", choice)
            warnings.append(
                f"The runs' HE was measured with different choices of {key} ({', '.join(distinct)}), so the "
                f"figures do not compare. The column he_{key} tells them apart: control for it, or filter."
            )
    return warnings


def _name_columns(cells: Mapping[str, list[Cells]], taken: set[str]) -> tuple[Names, list[str]]:
    """A column for each name of each kind, and a warning for each that had to take its kind as a prefix."""
    own_names = {key for rows in cells.values() for row in rows for key in row}
    names: Names = {kind: {} for kind in cells}
    warnings = []
    for kind, rows in cells.items():
        for key in dict.fromkeys(key for row in rows for key in row):
            name = key.strip()  # as the table's reader will see it
            if not name or name in taken:
                while not name or name in taken | own_names:
                    name = f"{kind}_{name}"
                warnings.append(f"The name {key!r} is used twice, so the {kind} column is called {name!r}.")
            taken.add(name)
            names[kind][key] = name
    return names, warnings


def _doubts_about_he(runs: Sequence[Measured]) -> list[str]:
    doubted = [run for run in runs if run.summary.headline_warnings()]
    if not doubted:
        return []
    example = f"In {doubted[0].name}: {doubted[0].summary.headline_warnings()[0]}"
    return [f"HE comes with a warning in {len(doubted)} of the {len(runs)} runs. {example}"]


def _earlier_estimates(runs: Sequence[Measured]) -> list[str]:
    earlier = []
    for run in runs:
        names = [finding["name"] for finding in run.summary.findings]
        if "earlier_estimates" in names and run.config.get("task") != "relational":
            earlier.append(run)
    if not earlier:
        return []
    return [
        f"An earlier version of repdiag wrote {len(earlier)} of the {len(runs)} runs, such as "
        f"{earlier[0].name}. Their adapted_estimate, and their forecast if the parts are labels, are often "
        "far too high."
    ]


def _roles(runs: Sequence[Measured], names: Names) -> Columns:
    """What each column is, with what the runs and their tasks declare of it."""
    outcomes = names["outcome"]
    of_task, of_summary = names["diagnostic"] | outcomes, names["site"] | names["diagnostic"]
    primary = []
    directions = set()
    for run in runs:
        task = config_class(run.config)
        primary += [outcomes[key] for key in run.plan.primary or task.PRIMARY if key in outcomes]
        for column_of, declared in (
            (of_task, task.HIGHER_IS_BETTER | run.plan.higher_is_better),
            (of_summary, run.summary.higher_is_better),
        ):
            directions |= {(column_of[key], higher) for key, higher in declared.items() if key in column_of}
    # Where runs disagree, nothing has been declared.
    agreed = {name: higher for name, higher in sorted(directions) if (name, not higher) not in directions}
    return Columns(
        config=tuple(names["config"].values()),
        outcomes=tuple(outcomes.values()),
        primary=tuple(dict.fromkeys(primary)),
        diagnostics=tuple(names["diagnostic"].values()),
        by_site=tuple(names["site"].values()),
        higher_is_better=agreed,
    )
