"""Kill `train` and `sweep` at random moments, repeat the command, and compare with an undisturbed run.

    python experiments/faults/kill_and_resume.py

A round starts from an empty cache and output folder. The command is killed (SIGKILL) once in each phase, a
random time after that phase has begun, and is then left to finish. Every file that it wrote must equal the
undisturbed one byte for byte. The runs are tiny, and are saved after every step here, so that many kills
land inside a write. Needs a system with fork.
"""

import argparse
import collections
import fcntl
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

# Imported before forking, so that each command starts at once
import torch._dynamo

import repdiag.tasks.relational.task
import repdiag.workflows.study.publish
import repdiag.workflows.study.sweep
from repdiag.cli.main import main
from repdiag.runs.executors import local, worker
from repdiag.runs.training import loop

OPTIONS = {"teacher": "two-stage", "he_reg": 0.1, "judge_steps": 10, "weaver_steps": 8, "steps": 8}
OPTIONS |= {"snapshots": 3, "samples": 8, "device": "cpu"}
TRAIN_PAIRS = [22, 41]  # a sweep has a run for each
# Each phase, the file or folder whose existence shows that it has begun, and the longest wait after that
SHARED = [
    ("judge", "cache/judge-*", 0.15),
    ("auditor", "cache/auditor-*", 0.15),
    ("pedagogical weaver", "cache/weaver-pedagogical-*", 0.15),
    ("adversarial weaver", "cache/weaver-adversarial-*", 0.25),
]
PHASES = {
    "train": [
        *SHARED,
        ("first codes", "out/run.json", 0.1),
        ("splitter", "out/resume.safetensors", 0.3),
        ("evaluation", "out/codes-*-000008.safetensors", 0.3),
        ("last files", "out/weights-*", 0.004),
    ],
    "sweep": [
        ("start", "out/study.json", 0.5),
        ("shared networks", "cache/judge-*", 0.6),
        ("splitter", "out/*/codes-*-000000.safetensors", 0.3),
        ("summary", "out/*/evaluation.safetensors", 0.3),
        ("report", "out/runs.csv", 0.1),
    ],
}


def fork_worker(module: str, variables: dict[str, str]) -> subprocess.Popen:
    """A sweep's worker with its usual pipes, but forked: importing torch would take longer than its runs."""

    def work() -> None:
        os.closerange(3, 1024)  # the sweep's lock, and the pipe on which Popen waits for a program to start
        try:
            worker.main()
        finally:
            os._exit(70)

    pipe = subprocess.PIPE
    return subprocess.Popen(["false"], stdin=pipe, stdout=pipe, text=True, process_group=0, preexec_fn=work)


def start(command: str, home: Path) -> int:
    if pid := os.fork():
        return pid
    status = 70
    try:
        os.chdir(home)
        os.environ["REPDIAG_CACHE"] = str(home / "cache")
        log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        fcntl.flock(log, fcntl.LOCK_EX)  # waits for the last command's worker, which has the log open, to end
        os.dup2(log, 1)
        os.dup2(log, 2)
        loop.CHECKPOINT_SECONDS, local.start_module = 0, fork_worker
        config = "".join(f"{key} = {json.dumps(value)}\n" for key, value in OPTIONS.items())
        if command == "train":
            Path("options.toml").write_text(config)
            status = main(["train", "--config", "options.toml", "--out", "out"])
        else:
            Path("study.toml").write_text(
                f"seeds = [0]\n[config]\n{config}[grid]\ntrain_pairs = {TRAIN_PAIRS}\n"
            )
            status = main(["sweep", "study.toml", "--out", "out", "--workers", "1"])
    finally:
        sys.stderr.flush()
        os._exit(status)


def play(command: str, phases: list[tuple[str, str, float]], rng: random.Random) -> tuple[list[str], dict]:
    """The phases in which the command was killed, and every file that it left in the end."""
    killed = []
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        for phase in [*phases, None]:
            pid = start(command, home)
            if phase is not None:
                name, pattern, longest = phase
                ended = os.WEXITED | os.WNOHANG | os.WNOWAIT
                while not any(home.glob(pattern)) and not os.waitid(os.P_PID, pid, ended):
                    time.sleep(0.002)
                time.sleep(rng.uniform(0, longest))
                os.kill(pid, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            if status == -signal.SIGKILL:
                killed.append(name)
            elif status != 0:
                raise SystemExit(f"{command} failed after kills in {killed}:\n{(home / 'log').read_text()}")
        paths = [*home.glob("out/**/*"), *home.glob("cache/*/weights.safetensors")]
        files = [path for path in paths if path.is_file() and path.name != ".lock"]
        return killed, {str(path.relative_to(home)): path.read_bytes() for path in files}


def check(command: str, rounds: int, rng: random.Random) -> dict[str, object]:
    _, expected = play(command, [], rng)
    kills, differing = collections.Counter(), []
    for _ in range(rounds):
        killed, found = play(command, PHASES[command], rng)
        kills.update(killed)
        differing += [
            name for name in expected.keys() | found.keys() if expected.get(name) != found.get(name)
        ]
    counts = {"kills": kills.total(), "by_phase": kills, "files_compared": rounds * len(expected)}
    return {"command": command, **counts, "differing": differing}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--train-rounds", type=int, default=8)
    parser.add_argument("--sweep-rounds", type=int, default=11)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--sweep-runs", type=int, choices=(1, 2), default=2)
    args = parser.parse_args()
    del TRAIN_PAIRS[args.sweep_runs :]
    repdiag.tasks.relational.data.Digits("mnist-5k", None, torch.device("cpu"))  # read once, for all
    failed = False
    for command, rounds in (("train", args.train_rounds), ("sweep", args.sweep_rounds)):
        if rounds:
            result = check(command, rounds, random.Random(args.seed))
            print(json.dumps(result), flush=True)
            failed |= bool(result["differing"])
    sys.exit(failed)
