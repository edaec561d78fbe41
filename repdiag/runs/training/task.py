"""What a task hands to the shared loop."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor, nn

from repdiag.core.codes import Codes
from repdiag.runs.evaluation import Evaluation, Plan
from repdiag.runs.training.optimizer import AdamW


def cosine(progress: float) -> float:
    """The share of the peak learning rate at `progress` in [0, 1): half a cosine."""
    return 0.5 * (1 + math.cos(math.pi * progress))


@dataclass(frozen=True)
class Objective:
    """One optimizer and what it minimizes.

    `loss` takes the step number and returns named scalar tensors. The one named "loss" is minimized
    and all are logged. It draws its own batch with torch's ordinary random functions, on the device:
    the loop seeds them from the seed and the step, and restores the caller's state afterwards.
    It must keep no state outside the stage's modules and must not synchronize with the host.
    """

    optimizer: AdamW
    loss: Callable[[int], dict[str, Tensor]]
    schedule: Callable[[float], float] = cosine
    clip_norm: float | None = None


@dataclass(frozen=True)
class Stage:
    """A stretch of training. Each step takes every objective in turn."""

    name: str
    steps: int
    modules: nn.Module  # all that changes during the stage; it is saved for resuming
    objectives: Sequence[Objective]
    after_step: Callable[[int], None] | None = None


class Task(Protocol):
    """A task's `task.py` has `build(config, device) -> Task`.

    `build`, `codes` and `evaluate` run with torch's random state seeded from the config's seed, and the
    last two in eval mode without gradients. `codes` gets the same random state at every snapshot.
    """

    stage: Stage
    networks: Mapping[str, nn.Module]  # every network whose weights belong in the run folder
    fingerprint: str  # of the data
    plan: Plan  # what `analyze` is to measure, and what the outcomes mean

    def codes(self) -> Mapping[str, Codes]:
        """The current codes for each composition, on one set of combinations whatever the coverage."""

    def evaluate(self) -> Evaluation:
        """Outcomes and exhibits of the trained model."""
