"""Runs a minute of a warm relational sweep at the default settings, on two cores, analysis included.

A first sweep of two short runs fills the cache with the judge and the weavers, and is not timed. The timed
one is the whole command, from starting Python to the finished report. With a release, the two take
turns, since a shared machine's speed drifts. Each figure is the median over the rounds.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GRID = "train_pairs = [16, 22, 30, 41]\nhe_reg = [0, 0.1]"
SMOKE = "steps = 2\nweaver_steps = 2\njudge_steps = 2\nsamples = 8"


def sweep(checkout: Path, folder: Path, name: str, config: str, grid: str = "") -> dict:
    study = folder / f"{name}.toml"
    study.write_text(f"seeds = [0, 1]\nworkers = 2\n[config]\ndevice = 'cpu'\n{config}\n[grid]\n{grid}\n")
    command = [sys.executable, "-m", "repdiag", "sweep", study, "--out", folder / name, "--json"]
    env = os.environ | {"PYTHONPATH": str(checkout)}
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=folder, env=env).stdout)


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def rate(checkout: Path, smoke: bool) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        began, used = time.perf_counter(), cpu_seconds()
        runs = sweep(checkout, Path(scratch), "timed", SMOKE if smoke else "", GRID)["n_runs"]
        seconds, used = time.perf_counter() - began, cpu_seconds() - used
    return {"runs": runs, "seconds": seconds, "cpu_seconds": used, "runs_per_minute": 60 * runs / seconds}


def medians(rounds: list[dict]) -> dict:
    figures = {name: round(statistics.median(found[name] for found in rounds), 1) for name in rounds[0]}
    return figures | {"runs_per_minute_by_round": [round(found["runs_per_minute"], 1) for found in rounds]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="Tiny runs, to check that the script works.")
    parser.add_argument("--release", type=Path, help="A checkout of an earlier release, to run as well.")
    parser.add_argument("--rounds", type=int, default=1, help="How many times to time each.")
    options = parser.parse_args()
    if options.release and not (options.release / "repdiag").is_dir():
        parser.error(f"{options.release} has no folder repdiag")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    checkouts = [Path(__file__).resolve().parents[2]]
    checkouts += [options.release.resolve()] if options.release else []
    for checkout in checkouts:
        with tempfile.TemporaryDirectory() as scratch:
            sweep(checkout, Path(scratch), "warm-up", SMOKE if options.smoke else "steps = 2")
    rounds = [[rate(checkout, options.smoke) for checkout in checkouts] for _ in range(options.rounds)]
    figures, *release = (medians(list(found)) for found in zip(*rounds, strict=True))
    print(json.dumps(figures | ({"release": release[0]} if release else {}), indent=2))


if __name__ == "__main__":
    main()
