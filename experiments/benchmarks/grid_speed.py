"""Time the grid task's default run, from an empty cache and in a process of its own.

    python experiments/benchmarks/grid_speed.py [further flags of repdiag train, such as --model factored]

The time covers start-up, rendering, training, the leak audit's reader, codes and evaluation.
"""

import json
import os
import subprocess
import sys
import tempfile
import time


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "repdiag", "train", "--task", "grid", "--device", "cpu", "--json"]
        command += ["--out", f"{folder}/run", *sys.argv[1:]]
        environment = os.environ | {"REPDIAG_CACHE": f"{folder}/cache"}
        start = time.perf_counter()
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
        seconds = time.perf_counter() - start
    times, outcomes = os.times(), json.loads(output)["outcomes"]
    figures = {"seconds": seconds, "cpu_seconds": times.children_user + times.children_system}
    figures |= {name: outcomes[name] for name in ("seen_exact", "heldout_exact")}
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
