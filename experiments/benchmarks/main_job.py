"""Time and peak memory of the two commands in the README, each in a process of its own.

    python experiments/benchmarks/main_job.py [--device cuda]

Each seed starts from an empty cache, with its own judge and auditor, so this also shows how well they read.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time


def measure(arguments: list[str], cache: str) -> tuple[dict[str, float], dict]:
    command = [sys.executable, "-m", "repdiag", *arguments, "--json"]
    start = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | {"REPDIAG_CACHE": cache}, stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {"seconds": round(time.perf_counter() - start, 1), "peak_mb": round(megabytes)}, json.loads(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", nargs="+", default=["100", "101", "102"])
    parser.add_argument("--teacher", default="pedagogical")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as folder:
            cache = f"{folder}/cache"
            train = ["train", "--teacher", args.teacher, "--he-reg", "0.1", "--device", args.device]
            train += ["--seed", seed, "--judge-seed", seed]
            first, result = measure([*train, "--out", f"{folder}/first"], cache)
            warm, _ = measure([*train, "--out", f"{folder}/warm"], cache)
            analyze, _ = measure(["analyze", f"{folder}/first"], cache)
            again, _ = measure(["analyze", f"{folder}/first"], cache)
        outcomes = {name: round(value, 3) for name, value in result["outcomes"].items()}
        times = {"first": first, "warm": warm, "analyze": analyze, "analyze_again": again}
        print(json.dumps({"seed": seed} | times | outcomes), flush=True)


if __name__ == "__main__":
    main()
