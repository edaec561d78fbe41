"""The options that every task has. Imports no torch."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from repdiag.core.settings import Settings
from repdiag.runs.evaluation import HIGHER_IS_BETTER


class RunConfig(Settings):
    """Base of each task's `Config`, which adds its own options and may change these defaults."""

    # Options that say where a run happens rather than what it is. A run resumes when only these differ.
    CIRCUMSTANCES: ClassVar[tuple[str, ...]] = ("device", "data_dir", "tensorboard")
    # The outcomes that measure generalization, and the direction of each figure that the task records
    PRIMARY: ClassVar[tuple[str, ...]] = ("heldout_exact",)
    HIGHER_IS_BETTER: ClassVar[dict[str, bool]] = dict.fromkeys(HIGHER_IS_BETTER, True) | {"gap_exact": False}

    task: str
    """The built-in task."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Fixes the split, the initial weights and every batch."""
    he_reg: float = Field(0.0, ge=0)
    """Weight of the HE loss."""
    steps: int = Field(300, ge=1)
    """Training steps."""
    batch_size: int = Field(32, ge=1)
    """Examples in each step."""
    learning_rate: float = Field(3e-3, gt=0)
    """Peak learning rate."""
    snapshots: int = Field(5, ge=2, le=100)
    """How many times codes are recorded, evenly from before training to after it."""
    forecast: bool = True
    """After training, forecast the held-out accuracy without labels."""
    bf16: bool = False
    """Train under bfloat16 autocast."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where to train; auto takes CUDA if it works, or else the CPU."""
    data_dir: Path | None = None
    """A folder that holds the data."""
    tensorboard: bool = False
    """Also log the losses to tensorboard/ in the run folder."""

    def reads_files(self) -> bool:
        return any(isinstance(getattr(self, name), Path) for name in self.CIRCUMSTANCES)

    def identity(self) -> dict[str, Any]:
        """The options that define the run, as JSON values."""
        return self.model_dump(mode="json", exclude=set(self.CIRCUMSTANCES))
