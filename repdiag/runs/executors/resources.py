"""The `[slurm]` table of a study file."""

from typing import Annotated

from pydantic import Field

from repdiag.core.settings import Settings

# These values go into a batch script, where a line break would start a command.
Word = Annotated[str, Field(pattern=r"^[-A-Za-z0-9_.,:=+*&|()\[\]@/]+$")]


class Resources(Settings):
    """What each run asks of Slurm. It also gets one CPU for each of its threads."""

    minutes: int = Field(60, ge=3)
    """The time limit. Shortly before it, a run saves and goes back into the queue."""
    requeues: int = Field(5, ge=0)
    """A run that has been restarted this often fails when it next reaches the time limit."""
    memory_gb: float | None = Field(None, ge=0.01)
    gpus: int = Field(0, ge=0)
    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None
    gres: Word | None = None
    exclude: Word | None = None
    reservation: Word | None = None
