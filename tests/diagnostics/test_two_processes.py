"""A fork is made only in a process without torch, so each of these runs in a new one."""

import os
import subprocess
import sys

import pytest
from joblib import cpu_count

import repdiag

pytestmark = pytest.mark.skipif(sys.platform != "linux" or cpu_count() < 2, reason="no fork would be made")

START = """
import multiprocessing, os, threading
from functools import partial
from repdiag.diagnostics.two_processes import in_two_processes
first, both = os.getpid(), multiprocessing.get_context("fork").Barrier(2)
"""


def python(*arguments, threads=2):
    variables = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    done = subprocess.run([sys.executable, *arguments], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_both_processes_work_and_the_results_are_in_order():
    program = """
def call(number):
    both.wait(60)
    return number, os.getpid()
numbers, processes = zip(*in_two_processes([partial(call, number) for number in range(6)]))
print(numbers, len(set(processes)))
"""
    assert python("-c", START + program) == "(0, 1, 2, 3, 4, 5) 2"


@pytest.mark.parametrize("failure", ["raise MemoryError", "os.kill(os.getpid(), 9)"])
def test_what_the_fork_fails_at_is_done_again(failure):
    program = f"""
has_waited = False
def call(number):
    global has_waited
    if not has_waited:
        has_waited = both.wait(60) >= 0
    if os.getpid() != first:
        {failure}
    return number
print(in_two_processes([partial(call, number) for number in range(4)]))
"""
    assert python("-c", START + program) == "[0, 1, 2, 3]"


@pytest.mark.parametrize("refused", ["os.fork", "multiprocessing.get_context('fork').Value"])
def test_one_process_does_it_all_if_the_system_refuses_a_fork_or_shared_memory(refused):
    program = f"""
def refuse(*arguments):
    raise OSError("Resource temporarily unavailable")
{refused} = refuse
print(in_two_processes([os.getpid] * 4) == [first] * 4)
"""
    assert python("-c", START + program) == "True"


@pytest.mark.parametrize(
    "obstacle",
    [
        "threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    ],
)
def test_there_is_no_fork_beside_another_thread_or_if_it_could_not_be_waited_for(obstacle):
    program = f"""
{obstacle}
del os.fork
print(in_two_processes([os.getpid] * 4) == [first] * 4)
"""
    assert python("-c", START + program) == "True"


def test_a_report_is_the_same_from_one_process_as_from_two(tmp_path):
    tiny = {"task": "scan", "layers": 2, "width": 8, "steps": 4, "commands": 200, "snapshots": 3}
    run = repdiag.train(out=tmp_path / "run", config=tiny, progress=False)
    for threads in (1, 2):
        python("-m", "repdiag", "analyze", run.path, "--out", tmp_path / str(threads), threads=threads)
    for name in ("summary.json", "report.html"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()
