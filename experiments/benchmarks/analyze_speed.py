"""The time of `analyze` on a tracked run with many recorded steps.

    python experiments/benchmarks/analyze_speed.py

The run has two sites of 64 columns and 360 rows. Making it takes longer than analyzing it, and is not timed.
"""

import argparse
import json
import tempfile
import time
import warnings

import torch
from torch import nn

import repdiag


def track(folder, steps):
    torch.manual_seed(0)
    ids = torch.cartesian_prod(torch.arange(6), torch.arange(6)).repeat(10, 1)
    inputs = nn.functional.one_hot(ids).flatten(1) + 0.1 * torch.randn(len(ids), 12)
    model = nn.Sequential(nn.Linear(12, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 6))
    optimizer = torch.optim.Adam(model.parameters())
    tracker = repdiag.Tracker(
        model, repdiag.Compositions(None, inputs, ids), ["1", "3"], out=folder, probes=False
    )
    for step in range(steps):
        if step:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), ids.max(dim=1).values).backward()
            optimizer.step()
        tracker.record(step)
    return tracker.finish()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--all-steps", action="store_true", help="Also time the analysis of every step.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", repdiag.RepdiagWarning)
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        run = track(folder, arguments.steps)
        for all_steps in (False, True) if arguments.all_steps else (False,):
            start, cpu_start = time.perf_counter(), time.process_time()
            measured = repdiag.analyze(run, all_steps=all_steps).summary["steps"]
            times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
            figures.append({"recorded": len(run.steps), "measured": len(measured)} | times)
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
