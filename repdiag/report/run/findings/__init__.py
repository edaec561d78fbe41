"""The words for each finding that a run may hold. A finding's name is that of its function here.

Each function takes a `Context` and the finding's facts, and returns `Words`. Stored runs hold those names and
facts, so add to them freely, but give a new fact a default.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from repdiag.report.run.findings import estimates, own_models, signals, tasks
from repdiag.report.run.findings.words import Context, Words
from repdiag.runs.evaluation import Evaluation

_WRITERS: dict[str, Callable[..., Words]] = {
    # Finished sentences: a measurement's warnings, and whatever a run of format 3 or older says
    "note": lambda _, text: Words(about=[text]),
    "verdict": lambda _, text: Words(verdict=[text]),
    "warning": lambda _, text: Words(warnings=[text]),
    "next_step": lambda _, text: Words(next_steps=[text]),
}
for _module in (estimates, own_models, signals, tasks):
    for _name, _function in inspect.getmembers(_module, inspect.isfunction):
        if _function.__module__ == _module.__name__ and not _name.startswith("_"):
            _WRITERS[_name] = _function


def words_of(evaluation: Evaluation, config: Mapping[str, Any] | None = None) -> Words:
    """All of a run's findings in words. `config` is the run's, which a built-in task's findings need."""
    context = Context(config or {}, evaluation.outcomes | evaluation.diagnostics, evaluation)
    together = Words()
    for finding in evaluation.findings:
        if finding.name in _WRITERS:  # others are for the report's own sections
            for place, items in vars(_WRITERS[finding.name](context, **finding.facts)).items():
                getattr(together, place).extend(items)
    return together
