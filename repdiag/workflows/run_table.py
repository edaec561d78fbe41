"""The columns of runs.csv."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from repdiag import tasks
from repdiag.runs.config import RunConfig
from repdiag.runs.results import Measure

TABLE = "runs.csv"


@dataclass(frozen=True)
class Measured:
    """One finished run."""

    name: str
    arm: str | None
    config: Mapping[str, Any]
    outcomes: Mapping[str, Any]
    diagnostics: Mapping[str, Any]
    doubts: Sequence[str] = ()  # the warnings on its headline HE
    measure: Measure | None = None  # how that was measured


@dataclass(frozen=True)
class RunTable:
    """The table, and which of its columns came from where."""

    frame: pd.DataFrame
    config: tuple[str, ...]
    outcomes: tuple[str, ...]
    diagnostics: tuple[str, ...]
    warnings: tuple[str, ...]


def portable_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """`config` without the device and the paths, which describe a machine and not a run."""
    kind = tasks.config_class(config["task"]) if config.get("task") in tasks.TASKS else RunConfig
    return {key: value for key, value in config.items() if key not in kind.CIRCUMSTANCES}


def tabulate(runs: Sequence[Measured]) -> RunTable:
    """One row for each run. Where names clash, a diagnostic keeps its own, and next an outcome."""
    labels = [{"run": run.name} | ({} if run.arm is None else {"arm": run.arm}) for run in runs]
    groups = {
        "diagnostic": [_flatten(run.diagnostics) for run in runs],
        "outcome": [_flatten(run.outcomes) for run in runs],
        "config": [_flatten(portable_config(run.config)) for run in runs],
    }
    warnings = []
    ways = [run.measure.model_dump() if run.measure else {} for run in runs]
    for key in Measure.model_fields:
        if len(values := sorted({way[key] for way in ways if way})) > 1:
            # As a column of the config it becomes one of the default controls.
            for row, way in zip(groups["config"], ways, strict=True):
                row.setdefault(f"he_{key}", way.get(key))
            warnings.append(
                f"The runs' HE was measured with different choices of {key} ({', '.join(values)}), so the "
                f"figures do not compare. The column he_{key} tells them apart: control for it, or filter."
            )
    taken = {key for row in labels for key in row}
    own_names = {key for rows in groups.values() for row in rows for key in row}
    names: dict[str, dict[str, str]] = {kind: {} for kind in groups}
    for kind, rows in groups.items():
        for key in dict.fromkeys(key for row in rows for key in row):
            name = " ".join(key.split())  # as the table's reader will see it
            if not name or name in taken:
                while not name or name in taken | own_names:
                    name = f"{kind}_{name}"
                warnings.append(f"The name {key!r} is used twice, so the {kind} column is called {name!r}.")
            taken.add(name)
            names[kind][key] = name
    if doubtful := [run for run in runs if run.doubts]:
        warnings.append(
            f"HE comes with a warning in {len(doubtful)} of the {len(runs)} runs. "
            f"In {doubtful[0].name}: {doubtful[0].doubts[0]}"
        )
    frame = pd.DataFrame(labels, dtype=object)
    columns = {
        name: pd.Series([row.get(key) for row in groups[kind]], dtype=object)  # integers stay integers
        for kind in reversed(groups)
        for key, name in sorted(names[kind].items(), key=lambda item: item[1] != "seed")
    }
    config, outcomes, diagnostics = (tuple(names[kind].values()) for kind in reversed(groups))
    frame = pd.concat([frame, pd.DataFrame(columns)], axis=1)
    return RunTable(frame, config, outcomes, diagnostics, tuple(warnings))


def _flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested options get dotted names. Lists become JSON text, which no reader takes for a number."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = (
                json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
            )
    return flat
