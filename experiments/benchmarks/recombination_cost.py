"""The CPU time of a training step in each arm of experiments/recombination.toml, on one thread.

    python experiments/benchmarks/recombination_cost.py

The arms take their steps in turn, so that whatever else the machine does falls on all of them alike.
"""

import statistics
import time
from pathlib import Path

import torch

from repdiag import tasks
from repdiag.runs.training.loop import Context, take_step
from repdiag.workflows.study.spec import read_study

STEPS = 150


def main() -> None:
    torch.set_num_threads(1)
    context, stages = Context(0, torch.device("cpu")), {}
    for run in read_study(Path(__file__).parents[1] / "recombination.toml")[1]:
        if run.arm not in stages:
            stages[run.arm] = tasks.build(run.config, context.device).stage
    seconds = {arm: [] for arm in stages}
    for step in range(STEPS):
        for arm, stage in stages.items():
            start = time.process_time()
            take_step(stage, step, context)
            seconds[arm].append(time.process_time() - start)
    medians = {arm: statistics.median(times) for arm, times in seconds.items()}
    for arm, median in medians.items():
        plain = medians[arm.split(":")[0] + ": none"]
        print(f"{arm:26}{1000 * median:6.1f} ms a step, {median / plain:.2f} times the plain one")


if __name__ == "__main__":
    main()
