"""What a diagnostic is to the engine. Held-out rows enter only those that are about transfer."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repdiag.core.codes import Codes
from repdiag.core.errors import attempt
from repdiag.runs.evaluation import Evaluation
from repdiag.runs.summary import Record


@dataclass(frozen=True)
class Options:
    """How to measure. `interval` and `controls` say what is worth its time, and never change a value."""

    operator: str
    holdout: str
    interval: bool
    controls: bool
    evaluation: Evaluation


@dataclass(frozen=True)
class Diagnostic:
    name: str
    version: int  # raise it with any change to what the figure means, so that old summaries are made again
    measure: Callable[[Codes, str, Options], Iterable[Record]]
    higher_is_better: bool | None  # for generalization, by hypothesis; None where nothing is expected
    about: str  # a sentence for the report
    per_site: bool = True  # False if it describes the run, and is taken once


def record(
    column: str | None,
    measurement: Callable[[], Any],
    *,
    value: str = "value",
    details: Sequence[str] = (),
    **fields: Any,
) -> Record:
    """The record of a public function's result, with the fields of it that `value` and `details` name."""
    result, warnings = attempt(measurement)
    if result is not None:
        fields |= {"value": getattr(result, value), "ci": getattr(result, "ci", None), "result": result}
        fields["details"] = {name: getattr(result, name) for name in details}
    return Record(column=column, warnings=warnings, **fields)


def kept_rows(codes: Codes) -> np.ndarray | slice:
    """The rows that are not held out: a slice where that is all of them, so that nothing is copied."""
    return ~codes.heldout if codes.heldout.any() else slice(None)
