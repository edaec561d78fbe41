"""What `Tracker.record` costs early and late in a long run.

    python experiments/benchmarks/record_speed.py

The model and the data are tiny, so that any cost which grows with the run stands out. One Tracker is taken
to step 1,000 and another to step 10. They then take turns, so that both meet the same machine.
"""

import argparse
import json
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import torch
from torch import nn

import repdiag

IDS = torch.cartesian_prod(torch.arange(6), torch.arange(6))
INPUTS = nn.functional.one_hot(IDS).flatten(1).float()


class Training:
    """A small training that records every step."""

    def __init__(self, folder: Path) -> None:
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 6))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)
        data = repdiag.Compositions(None, INPUTS, groups=IDS)
        self.tracker = repdiag.Tracker(self.model, data, ["1"], out=folder)
        self.step = 0
        self.tracker.record(0)

    def advance(self) -> tuple[float, float]:
        """Train and record one step. Returns the record's milliseconds: on the clock, and of CPU time."""
        self.optimizer.zero_grad()
        nn.functional.cross_entropy(self.model(INPUTS), IDS.max(1).values).backward()
        self.optimizer.step()
        self.step += 1
        clock, cpu = time.perf_counter(), time.process_time()
        self.tracker.record(self.step)
        return 1000 * (time.perf_counter() - clock), 1000 * (time.process_time() - cpu)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, nargs="+", default=[10, 1000])
    parser.add_argument("--repeats", type=int, default=21, help="records from each of those steps on")
    args = parser.parse_args()
    warnings.simplefilter("ignore", repdiag.RepdiagWarning)
    with tempfile.TemporaryDirectory() as folder:
        trainings = {step: Training(Path(folder, str(step))) for step in args.steps}
        for step, training in trainings.items():
            while training.step < step - 1:
                training.advance()
        times = {step: [] for step in trainings}
        for _ in range(args.repeats):
            for step, training in trainings.items():
                times[step].append(training.advance())
    for step, pairs in times.items():
        clock, cpu = (round(statistics.median(column), 2) for column in zip(*pairs, strict=True))
        print(json.dumps({"step": step, "median_ms": clock, "median_cpu_ms": cpu}))


if __name__ == "__main__":
    main()
