"""Time and peak memory at a language model's width, beside scikit-learn and an earlier release.

    python experiments/benchmarks/wide_speed.py [NAME ...] [--release PATH] [--scale 0.2]

Each measurement has a process of its own, so that the peak is its own. Making the data and importing are
not timed, but count in the peak. A line of JSON is printed as each benchmark ends.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
RELEASE_BYTES = 6 << 30  # of address space
SHORT = 3  # seconds: a quicker call is repeated, and its best time counts


@dataclass(frozen=True)
class Benchmark:
    """case, rival: functions in wide_cases.py, which take `options`. release: whether it is worth running."""

    case: str
    options: dict = field(default_factory=dict)
    rival: str | None = None
    release: bool = True


BENCHMARKS = {
    "he": Benchmark("he", rival="ridge_cv"),
    "probe": Benchmark("probe", {"correlated": True}, "logistic_regression"),
    "probe-independent": Benchmark("probe", {"correlated": False}, "logistic_regression", release=False),
    "tre-250": Benchmark("tre", {"ids": 250}),
    "tre-2500": Benchmark("tre", {"ids": 2500}),
    "tre-6000": Benchmark("tre", {"ids": 6000}, release=False),
    "parts": Benchmark("he", {"rows": 6000, "shape": (20, 20, 20), "holdout": "parts"}),
    "mlp": Benchmark("he", {"operator": "mlp"}),
    "tall": Benchmark("he", {"rows": 20_000, "width": 256, "shape": (10, 20)}),
    "gpt2": Benchmark("gpt2", release=False),
    "large": Benchmark("he", {"rows": 20_000, "width": 4096}, release=False),
}


def measure(case, scale, options):
    """What a child process does."""
    import wide_cases

    warnings.simplefilter("ignore")
    call, times = getattr(wide_cases, case)(scale, **options), []
    while not times or (len(times) < 3 and times[0][0] < SHORT):
        began, used = time.perf_counter(), time.process_time()
        values = call()
        times.append((time.perf_counter() - began, time.process_time() - used))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds, cpu = min(times)
    return {
        "seconds": round(seconds, 3),
        "cpu_seconds": round(cpu, 3),
        "peak_mb": peak // 10**6,
        "values": values,
    }


def run(checkout, case, scale, options, limit=None):
    def confine():
        resource.setrlimit(resource.RLIMIT_AS, (RELEASE_BYTES, RELEASE_BYTES))

    command = [sys.executable, __file__, "--child", json.dumps([case, scale, options])]
    try:
        done = subprocess.run(
            command,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            capture_output=True,
            text=True,
            timeout=limit,
            preexec_fn=None if checkout == CHECKOUT else confine,
        )
    except subprocess.TimeoutExpired:
        return {"failed": f"no answer in {limit} s"}
    if done.returncode:
        return {"failed": done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"}
    return json.loads(done.stdout)


def compare(benchmark, arguments):
    job = arguments.scale, benchmark.options
    ours, others = run(CHECKOUT, benchmark.case, *job), {}
    if benchmark.rival:
        others[benchmark.rival] = run(CHECKOUT, benchmark.rival, *job)
    if benchmark.release and arguments.release:
        others["release"] = run(arguments.release.resolve(), benchmark.case, *job, arguments.limit)
    for other in others.values():
        if "seconds" in ours and "seconds" in other:
            other["times_as_long"] = round(other["seconds"] / ours["seconds"], 2)
            shared = [name for name, value in other["values"].items() if value is not None]
            other["largest_difference"] = max(abs(other["values"][n] - ours["values"][n]) for n in shared)
    return {"repdiag": ours, **others}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--release", type=Path, help="a checkout of an earlier release, to run as well")
    parser.add_argument("--limit", type=int, default=120, help="seconds that the release gets for each")
    parser.add_argument("--scale", type=float, default=1, help="shrinks rows and columns, for a quick check")
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return print(json.dumps(measure(*arguments.child)))
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")
    if arguments.release and not (arguments.release / "repdiag").is_dir():
        parser.error(f"{arguments.release} has no folder repdiag")
    for name in arguments.names or BENCHMARKS:
        print(json.dumps({name: compare(BENCHMARKS[name], arguments)}), flush=True)


if __name__ == "__main__":
    main()
