"""The calls that people wait for, timed in this checkout and in an earlier release, one after the other.

    python experiments/benchmarks/against_release.py CHECKOUT [NAME ...]

CHECKOUT is a folder with the release's files. Each measurement has a process of its own. Its peak memory is
that of the largest process, and includes the data. The workloads are in waited_for.py.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from waited_for import WORKLOADS

HERE = Path(__file__).resolve().parent


def measure(checkout: Path, name: str, seed: int, folder: Path, limit: float) -> dict[str, float] | None:
    """The workload's figures, or None if it runs past the limit."""
    folder.mkdir(exist_ok=True)
    environment = os.environ | {"PYTHONPATH": str(checkout), "REPDIAG_CACHE": str(folder / "cache")}
    command = [sys.executable, HERE / "waited_for.py", name, str(seed)]
    process = subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, start_new_session=True
    )
    try:
        output, _ = process.communicate(timeout=limit)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.poll() is None:  # past the limit, or interrupted
            os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise SystemExit(f"{name} failed in {checkout}.")
    return json.loads(output.splitlines()[-1])


def medians(rounds: list[dict[str, float] | None]) -> dict[str, float] | str:
    finished = [figures for figures in rounds if figures is not None]
    if len(finished) < len(rounds):
        return "past the limit"
    return {key: round(statistics.median(figures[key] for figures in finished), 3) for key in finished[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("release", type=Path, help="A checkout of the earlier release.")
    parser.add_argument("names", nargs="*", help=f"Any of {', '.join(WORKLOADS)}. By default, all.")
    parser.add_argument("--seed", type=int, default=7001)
    parser.add_argument("--rounds", type=int, default=1, help="How often to take turns. The median counts.")
    parser.add_argument("--limit", type=float, default=200, help="Seconds after which a workload is stopped.")
    options = parser.parse_args()
    checkouts = {"release": options.release.resolve(), "now": HERE.parents[1]}

    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names or WORKLOADS:
            found: dict[str, list] = {label: [] for label in checkouts}
            for _ in range(options.rounds):
                for label, checkout in checkouts.items():
                    folder = Path(scratch, label)
                    found[label].append(measure(checkout, name, options.seed, folder, options.limit))
            figures = {label: medians(rounds) for label, rounds in found.items()}
            print(json.dumps({"name": name} | figures), flush=True)


if __name__ == "__main__":
    main()
