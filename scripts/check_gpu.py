"""What `make test-gpu` runs: the CUDA tests, checks that runs repeat and resume, and timings beside the CPU.

    python scripts/check_gpu.py                        # meant to take under eight minutes
    python scripts/check_gpu.py --device cpu --tiny    # tries this script where there is no GPU

A check that fails does not stop the others, and makes the exit status 1. No timing can fail.
"""

import argparse
import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from unittest import mock

import torch

import repdiag
from repdiag.runs.executors.local import workers_for_cores
from repdiag.runs.interrupts import Interrupted
from repdiag.runs.training import loop
from repdiag.runs.training.devices import resolve_device

ROOT = Path(__file__).parents[1]
MAIN_JOB = {"teacher": "pedagogical", "he_reg": 0.1}
SHORT = {  # between them, every kind of layer and stage that the tasks train
    "relational": {"teacher": "two-stage", "judge_steps": 40, "weaver_steps": 40, "samples": 8},
    "scan": {"commands": 400},
    "grid": {"images_per_cell": 8},
}
TINY = {
    "relational": {"judge_steps": 4, "weaver_steps": 4, "samples": 8},
    "scan": {"width": 16, "heads": 2, "batch_size": 8},
    "grid": {"image_size": 16, "width": 4},
}


class Failed(Exception):
    """A check gave the wrong result."""


class Checks:
    """Each public method returns a line of the report, or raises."""

    def __init__(self, device: str, tiny: bool, scratch: Path) -> None:
        self.device, self.tiny, self.scratch = device, tiny, scratch
        self.sides = list(dict.fromkeys((device, "cpu")))
        self.job = MAIN_JOB | self._sizes("relational")

    def cuda_tests(self) -> str:
        if self.device != "cuda":
            return "not run"
        files = [path for path in (ROOT / "tests").rglob("test_*.py") if b"mark.cuda" in path.read_bytes()]
        if subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "cuda", *files], cwd=ROOT).returncode:
            raise Failed("see pytest's output above")
        return "passed"

    def main_job(self) -> str:
        """The README's two commands, from an empty cache."""
        seconds, exact = {}, {}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self.job.items()]
        for side in self.sides:
            folder = self.scratch / f"main-{side}"
            with self._cache(side), _timing(seconds, side):
                exact[side] = _repdiag("train", *flags, "--device", side, "--out", folder)["outcomes"]
                _repdiag("analyze", folder)
        seen = ", ".join(f"{outcomes['seen_exact']:.1%} on {side}" for side, outcomes in exact.items())
        if not self.tiny and exact[self.device]["seen_exact"] < 0.95:
            raise Failed(f"it did not learn: seen pairs are {seen}")
        return f"{_compared(seconds)}; seen pairs {seen}"

    def repeats(self) -> str:
        """The main job again, in another process and from another empty cache."""
        with self._cache("again"):
            again = repdiag.train(out=self.scratch / "again", device=self.device, progress=False, **self.job)
        return f"{require_same_files(self.scratch / f'main-{self.device}', again.path)} files identical"

    def resumes(self, task: str) -> str:
        """A short run against one that gets SIGTERM in the middle of every stage."""
        options = {"task": task, "he_reg": 0.1, "steps": 40, "device": self.device, "progress": False}
        options |= SHORT[task] | self._sizes(task)
        whole, parts = (self.scratch / f"{task}-{name}" for name in ("whole", "parts"))
        stopped: set[str] = set()
        begun: list[str] = []

        def take_step(stage, step, context, real=loop.take_step):
            if step == stage.steps // 2 and stage.name not in stopped:
                stopped.add(stage.name)
                signal.raise_signal(signal.SIGTERM)
            if step == 0:
                begun.append(stage.name)
            return real(stage, step, context)

        with self._cache(whole.name):
            repdiag.train(out=whole, **options)
        with self._cache(parts.name), mock.patch.object(loop, "take_step", take_step):
            while True:
                stops = len(stopped)
                try:
                    repdiag.train(out=parts, **options)
                    break
                except Interrupted:
                    if len(stopped) == stops:  # the user's own Ctrl-C
                        raise
        if not stopped or sorted(begun) != sorted(stopped):
            raise Failed(f"it began {begun} from the first step, and was stopped in {sorted(stopped)}")
        return f"{require_same_files(whole, parts)} files identical; stopped in {', '.join(sorted(stopped))}"

    def sweep(self) -> str:
        """Two runs for each core, with the default number of workers and the main job's warm cache."""
        runs, seconds = 2 if self.tiny else 2 * workers_for_cores(1), {}
        shared = {name: value for name, value in self.job.items() if name != "he_reg"}
        for side in self.sides:
            study = {"seeds": [0], "config": shared | {"device": side}}
            study["grid"] = {"he_reg": [k / 100 for k in range(runs)]}
            with self._cache(side), _timing(seconds, side):
                analysis = repdiag.sweep(study, out=self.scratch / f"sweep-{side}", progress=False)
            if problems := analysis.summary["problems"]:
                raise Failed(f"on {side}: {problems}")
        return f"{runs} runs: {_compared(seconds)}"

    def wide_he(self) -> str:
        """Linear HE with its interval and controls, on two parts that differ in every row."""
        rows, width, levels = (200, 16, 5) if self.tiny else (2000, 768, 20)
        torch.manual_seed(0)
        ids = torch.randint(levels, (rows, 2))
        parts = [torch.randn(levels, width)[slot] + torch.randn(rows, width) for slot in ids.T]
        whole = (torch.cat(parts, dim=1) @ torch.randn(2 * width, width) / (2 * width**0.5)).tanh()
        seconds, values = {}, {}
        for side in self.sides:
            codes = [part.to(side) for part in parts], whole.to(side)
            for _ in range(2):  # the first call loads libraries, and the second is the one reported
                with _timing(seconds, side):
                    values[side] = repdiag.homomorphism_error(*codes, groups=ids).value
        if not abs(values[self.device] - values["cpu"]) <= 0.005:
            raise Failed(f"the values differ: {values}")
        return f"{rows:,} × {width}: {_compared(seconds)}; HE {values[self.device]:.4f}"

    def _sizes(self, task: str) -> dict:
        return TINY[task] | {"steps": 4, "snapshots": 2} if self.tiny else {}

    def _cache(self, name: str) -> contextlib.AbstractContextManager:
        return mock.patch.dict(os.environ, REPDIAG_CACHE=str(self.scratch / "caches" / name))


def require_same_files(one: Path, other: Path) -> int:
    """Compare the checksums of two runs' codes, weights, history and evaluation, and count them."""
    first, second = (repdiag.load(folder).manifest.files for folder in (one, other))
    if different := sorted(name for name in first | second if first.get(name) != second.get(name)):
        raise Failed(f"these differ: {', '.join(different)}")
    return len(first)


def _repdiag(*arguments: object) -> dict:
    command = [sys.executable, "-m", "repdiag", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@contextlib.contextmanager
def _timing(seconds: dict[str, float], side: str):
    began = time.perf_counter()
    yield
    seconds[side] = time.perf_counter() - began


def _compared(seconds: dict[str, float]) -> str:
    times = ", ".join(f"{value:.2f} s on {side}" for side, value in seconds.items())
    return f"{times} ({seconds['cpu'] / seconds['cuda']:.2f} times as fast)" if "cuda" in seconds else times


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="Sizes at which the timings mean nothing.")
    args = parser.parse_args(argv)
    began, lines, failed = time.perf_counter(), [], False
    try:
        device = resolve_device(args.device)
    except repdiag.InputError as error:
        print(f"Nothing was checked: this needs a working CUDA device.\n{error}", file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", repdiag.RepdiagWarning)  # short runs earn many; torch's still show
        checks = Checks(args.device, args.tiny, Path(scratch))
        for name, check in {
            "CUDA tests": checks.cuda_tests,
            "Main job": checks.main_job,
            "It repeats": checks.repeats,
            **{f"Resuming {task}": functools.partial(checks.resumes, task) for task in SHORT},
            "Sweep": checks.sweep,
            "Wide HE": checks.wide_he,
        }.items():
            print(f"{name} ...", file=sys.stderr, flush=True)
            try:
                lines.append(f"{name:<21}{check()}")
            except Exception as error:
                traceback.print_exc()
                lines.append(f"{name:<21}FAILED: {error}")
                failed = True
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "No GPU"
    print(f"{hardware}, {torch.get_num_threads()} CPU threads, torch {torch.__version__}", *lines, sep="\n")
    print(f"{'Total':<21}{time.perf_counter() - began:.0f} s")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
