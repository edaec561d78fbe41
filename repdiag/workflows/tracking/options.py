"""The options of `diagnose`, as a Tracker takes them. They are checked before any training."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from repdiag.core.codes import Codes
from repdiag.core.errors import require_choice, require_seed
from repdiag.diagnostics.he.operators import OPERATORS
from repdiag.diagnostics.he.problem import HOLDOUTS
from repdiag.diagnostics.linalg import choose_device
from repdiag.instrument.observe import check_untrained
from repdiag.instrument.runner import Pool, RunOptions

_NAMED_BY_TRACKER = ("out", "config", "read", "correct", "forecast")  # to suggest after a typing mistake


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasureOptions:
    """What to measure. With `RunOptions`, which say how to run the model, these are all of `diagnose`'s."""

    untrained: nn.Module | Codes | str | None = None
    operator: str = "linear"
    holdout: str = "combinations"
    probes: bool = True
    pool: Pool = "mean"
    device: Any = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_untrained(self.untrained)
        require_choice("operator", self.operator, OPERATORS)
        require_choice("holdout", self.holdout, HOLDOUTS)
        choose_device(self.device, [])
        require_seed(self.seed)


def read_options(keywords: Mapping[str, Any]) -> tuple[MeasureOptions, RunOptions]:
    """A Tracker's `**options`, sorted into the two kinds. An unknown one is an InputError."""
    measure_names = [field.name for field in dataclasses.fields(MeasureOptions)]
    for name in keywords:
        require_choice("An option", name, [*measure_names, *RunOptions.names(), *_NAMED_BY_TRACKER])
    for_measures = {name: value for name, value in keywords.items() if name in measure_names}
    for_running = {name: value for name, value in keywords.items() if name not in measure_names}
    return MeasureOptions(**for_measures), RunOptions(**for_running)
