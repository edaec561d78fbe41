import os
import time

import pytest

from repdiag.runs.executors.jobs import Job

CHORES = """
import json, os, signal, time, warnings
from pathlib import Path

from repdiag.core.errors import InputError
from repdiag.runs.interrupts import deferred_signals

def note(path):
    print("noise on standard output")
    warnings.warn("Doubtful.")
    Path(path).write_text(json.dumps({"pid": os.getpid(), **os.environ}))

def use_float64(path):
    import torch

    Path(path).write_text(f"{os.getpid()} {torch.get_default_dtype()}")
    if "changes" in Path(path).name:
        torch.set_default_dtype(torch.float64)

def refuse(path):
    raise InputError("That cannot work.")

def crash(path):
    raise KeyError("surprise")

def die(path):
    os.kill(os.getpid(), signal.SIGKILL)

def overflow_once(path):
    first = not Path(path).exists()
    with open(path, "a") as starts:
        print(os.getpid(), file=starts)
    if first:
        raise InputError("CUDA out of memory.")

def linger(path):
    '''Work until PATH.go appears, and save on a signal, as the training loop does.'''
    with deferred_signals() as signals:
        with open(path, "a") as starts:
            print(os.getpid(), file=starts)
        deadline = time.monotonic() + 120
        while not signals and not Path(path + ".go").exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        if signals:
            time.sleep(0.1)  # a second signal would arrive here
            Path(path + ".saved").touch()
"""


@pytest.fixture
def chore(tmp_path, monkeypatch):
    """Makes quick jobs. Each works on the file tmp_path / its name."""
    (tmp_path / "chores.py").write_text(CHORES)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return lambda function, name: Job(name, f"chores:{function}", {"path": str(tmp_path / name)})


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.05)

    return wait


@pytest.fixture
def starts(tmp_path):
    """The process id of each start of a lingering job."""
    return lambda name: (tmp_path / name).read_text().split() if (tmp_path / name).exists() else []
