"""A Tracker's state, as a user's checkpoint keeps it, and how it relates to what a run folder holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from repdiag.core.errors import InputError
from repdiag.runs.journal import Contents
from repdiag.runs.manifest import Weights
from repdiag.workflows.tracking.weights import known_to_match


@dataclass(frozen=True)
class Checkpoint:
    """What a training had recorded when a checkpoint was saved.

    Attributes:
        steps: the checksum of each step's codes.
        weights: the model's at that moment, where the state has them.
    """

    steps: Mapping[int, str]
    weights: Weights | None = None

    @classmethod
    def from_state(cls, state: Any) -> Self | None:
        """Read what `to_state` gave. None if the Tracker had recorded nothing."""
        try:
            if state["snapshots"] is None:
                return None
            steps = {int(step): checksum for step, checksum in state["snapshots"].items()}
            weights = state.get("weights")
            return cls(steps, None if weights is None else Weights.parse(weights))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"state must come from a Tracker's state_dict(), but is {state!r:.60}."
            ) from error

    def steps_in(self, contents: Contents) -> set[int]:
        """The steps of a run that are of this checkpoint's training, up to the moment when it was saved."""
        steps = self.steps.keys() - self.lost_from(contents)
        # A loop may save its checkpoint first, and then record the same weights.
        last = max(self.steps, default=-1)
        following = next((step for step in contents.steps if step > last), None)
        if following is not None and known_to_match(weights_at(contents, following), self.weights):
            steps.add(following)
        return steps

    def lost_from(self, contents: Contents) -> list[int]:
        """The checkpoint's steps that a run lacks, or holds with another training's codes."""
        lost = [step for step, checksum in self.steps.items() if not holds_codes(contents, step, checksum)]
        return sorted(lost)

    def weights_in(self, contents: Contents) -> Weights | None:
        """The checkpoint's weights. For a state without them, those of its last step stand in."""
        if self.weights is not None or not self.steps:
            return self.weights
        return weights_at(contents, max(self.steps))


def to_state(steps: Mapping[int, str] | None, weights: Weights | None) -> dict[str, Any]:
    """The state in JSON's types, which any kind of checkpoint can hold."""
    return {
        "snapshots": None if steps is None else {str(step): checksum for step, checksum in steps.items()},
        "weights": None if weights is None else weights.model_dump(mode="json"),
    }


def holds_codes(contents: Contents, step: int, checksum: str) -> bool:
    """Whether a run's training recorded these codes at `step`, even if it then recorded that step again."""
    snapshot = contents.steps.get(step)
    if snapshot is None or snapshot.tracked is None:
        return False
    return checksum == contents.checksum(step) or checksum in snapshot.tracked.replaced


def weights_at(contents: Contents, step: int) -> Weights | None:
    snapshot = contents.steps.get(step)
    if snapshot is None or snapshot.tracked is None:
        return None
    return snapshot.tracked.weights
