"""A sweep's job. Queued Slurm jobs hold the path of `complete_run`, so it cannot move."""

from pathlib import Path
from typing import Any

from repdiag import tasks
from repdiag.runs.progress import showing_progress
from repdiag.workflows.study.table import headline_summary
from repdiag.workflows.train import train_config


def complete_run(config: dict[str, Any], folder: str) -> None:
    """What a worker does for each run."""
    with showing_progress(False):
        headline_summary(train_config(tasks.parse_config(config), Path(folder)))
