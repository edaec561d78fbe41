"""What a finding adds to a report, and what it can draw on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from repdiag.core.estimate import wilson
from repdiag.report.cells import show_share
from repdiag.runs.evaluation import Evaluation, Exhibit

LEARNED = 0.85  # below this accuracy on seen combinations, failures need not be about composition
NOTABLE = 0.05  # a difference in accuracy that is worth acting on


@dataclass(frozen=True)
class Context:
    """The run's options, its outcomes and diagnostics, and its evaluation for the other findings."""

    config: Mapping[str, Any]
    figures: Mapping[str, float]
    evaluation: Evaluation


@dataclass
class Words:
    """Sentences, by where they go."""

    certainty: list[str] = field(default_factory=list)  # in the verdict, right after the accuracy
    estimate: list[str] = field(default_factory=list)  # after that
    verdict: list[str] = field(default_factory=list)  # after those
    warnings: list[str] = field(default_factory=list)  # right under the verdict
    next_steps: list[str] = field(default_factory=list)  # the first replaces the report's own advice
    about: list[str] = field(default_factory=list)  # in the first section
    exhibits: list[Exhibit] = field(default_factory=list)


def counted(share: float, total: int) -> str:
    """A share as "10 of 200 (95% interval 2.7% to 9.0%)"."""
    right = round(share * total)
    low, high = map(show_share, wilson(right, total))
    return f"{right:,} of {total:,} (95% interval {low} to {high})"
