"""A sweep's job. Queued Slurm jobs hold the path of `complete_run`, so it cannot move."""

from pathlib import Path
from typing import Any

from repdiag import tasks
from repdiag.core.progress import showing_progress
from repdiag.runs.reader import Run
from repdiag.workflows.study.function import call_function


def complete_run(
    config: dict[str, Any], folder: str, function: dict[str, Any] | None = None, all_sites: bool = True
) -> None:
    """What a worker does for each run: train it, and measure it for runs.csv.

    A worker is replaced after each failure, so what is slow to import waits until it is needed.

    Args:
        function: Where to find a task that is a user's own.
        all_sites: Whether to measure every site, or the headline alone.
    """
    run: Run
    with showing_progress(False):
        if function is None:
            from repdiag.workflows.train import train_config

            run = train_config(tasks.parse_config(config), Path(folder))
        else:
            run = call_function(config, Path(folder), **function)
        from repdiag.workflows.study.collect import headline_summary

        headline_summary(run, all_sites)
