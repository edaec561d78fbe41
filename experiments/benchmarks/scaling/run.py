"""How the time and memory of each public call grow with ten times the rows, the width or the values.

    python experiments/benchmarks/scaling/run.py [NAME ...]

Each other file in this folder has CASES, which maps a call's name to a function of `rows`, `width` and
`values`, or of those that apply, whose defaults are the usual size. It makes the inputs and returns the call.
"""

import argparse
import inspect
import multiprocessing
import os
import resource
import runpy
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
GROWTH = 10
Case = Callable[..., Callable[[], object]]


def all_cases() -> dict[str, Case]:
    cases: dict[str, Case] = {}
    for path in sorted(HERE.glob("*.py")):
        if path.name != "run.py":
            cases |= runpy.run_path(str(path))["CASES"]
    return cases


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(case: Case, size: dict[str, int], results: multiprocessing.SimpleQueue) -> None:
    """Report the call's CPU seconds, and how far it raised the peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        call = case(**size)
        memory, began = peak_megabytes(), time.process_time()
        call()
        results.put(f"{time.process_time() - began:.2f} s, {peak_megabytes() - memory:.0f} MB")


def in_own_process(case: Case, size: dict[str, int], limit: float) -> str:
    forking = multiprocessing.get_context("fork")  # so that the imports are made once
    results = forking.SimpleQueue()
    process = forking.Process(target=measure, args=(case, size, results))
    process.start()
    process.join(limit)
    if process.is_alive():
        process.kill()
        return f"over {limit:.0f} s"
    return "failed" if results.empty() else results.get()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="The calls to time. By default, all.")
    parser.add_argument("--limit", type=float, default=120, help="Seconds after which a call is stopped.")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    warnings.simplefilter("ignore")
    cases = all_cases()

    print("| Call | Usual size | Then | 10 × rows | 10 × width | 10 × values |\n|---|---|---|---|---|---|")
    for name in options.names or cases:
        case = cases[name]
        usual = {key: argument.default for key, argument in inspect.signature(case).parameters.items()}
        cells = [name, ", ".join(f"{size:,} {key}" for key, size in usual.items())]
        cells.append(in_own_process(case, usual, options.limit))
        for key in ("rows", "width", "values"):
            larger = usual | {key: usual.get(key, 0) * GROWTH}
            cells.append(in_own_process(case, larger, options.limit) if key in usual else "")
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
