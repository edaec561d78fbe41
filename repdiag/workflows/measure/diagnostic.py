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
    """How to measure.

    Attributes:
        operator, holdout: As for `homomorphism_error`.
        interval, controls: Whether those are worth their time. Neither changes a value.
        evaluation: What was found out with the live model, such as each combination's accuracy.
        seed: Fixes the folds and the controls.
        take: From a diagnostic's name and a site to its records for the same codes, each measured only once.
    """

    operator: str
    holdout: str
    interval: bool
    controls: bool
    evaluation: Evaluation
    seed: int
    take: Callable[[str, str], list[Record]]


@dataclass(frozen=True)
class Diagnostic:
    """One line of the table of diagnostics.

    Attributes:
        name: The `kind` of its records.
        version: Raise it with any change to what the figure means, so that old summaries are made again.
        measure: From codes, a site and options to records.
        higher_is_better: For generalization, by hypothesis. None where nothing is expected.
        about: A sentence for the report.
        per_site: False if it describes the run, and is taken once.
        on_request: True if it is taken only when it is named, as a run is saved.
    """

    name: str
    version: int
    measure: Callable[[Codes, str, Options], Iterable[Record]]
    higher_is_better: bool | None
    about: str
    per_site: bool = True
    on_request: bool = False


def record(
    column: str | None,
    measurement: Callable[[], Any],
    *,
    value: str = "value",
    details: Sequence[str] = (),
    **fields: Any,
) -> Record:
    """Call a public function, and record its result, or else why it has none.

    Args:
        column: The figure's name in tables.
        measurement: Makes the call.
        value: The result's field that holds the figure.
        details: Its other fields that are worth keeping.
        fields: Further fields of the record.
    """
    result, warnings = attempt(measurement)
    if result is None:
        return Record(column=column, warnings=warnings, **fields)
    figure = getattr(result, value)
    return Record(
        column=column,
        value=None if np.isnan(figure) else figure,
        ci=getattr(result, "ci", None),
        warnings=warnings,
        details={name: getattr(result, name) for name in details},
        result=result,
        **fields,
    )


def kept_rows(codes: Codes) -> np.ndarray | slice:
    """The rows that are not held out: a slice where that is all of them, so that nothing is copied."""
    return ~codes.heldout if codes.heldout.any() else slice(None)
