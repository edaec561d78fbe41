"""What a finding adds to a report, and what it can draw on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from repdiag.runs.evaluation import Exhibit


@dataclass(frozen=True)
class Context:
    """The run's options, and its outcomes and diagnostics."""

    config: Mapping[str, Any]
    figures: Mapping[str, float]


@dataclass
class Words:
    """Sentences, by where they go."""

    estimate: list[str] = field(default_factory=list)  # in the verdict, right after the accuracy
    verdict: list[str] = field(default_factory=list)  # after those
    warnings: list[str] = field(default_factory=list)  # right under the verdict
    next_steps: list[str] = field(default_factory=list)  # the first replaces the report's own advice
    about: list[str] = field(default_factory=list)  # in the first section
    exhibits: list[Exhibit] = field(default_factory=list)
