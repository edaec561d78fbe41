import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from repdiag.runs.executors import local
from repdiag.runs.executors.local import run_locally


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_workers_are_reused_and_share_out_threads_and_gpus(chore, tmp_path):
    jobs = [chore("note", f"job{k}") for k in range(6)]
    ended = dict(run_locally(jobs, workers=None, threads=3, gpus=["4", "7"]))
    assert ended == {job.name: None for job in jobs}
    seen = [json.loads((tmp_path / job.name).read_text()) for job in jobs]
    workers = {(entry["pid"], entry["CUDA_VISIBLE_DEVICES"]) for entry in seen}
    assert sorted(gpu for _, gpu in workers) == ["4", "7"]
    assert {entry["OMP_NUM_THREADS"] for entry in seen} == {"3"}
    assert not any(alive(pid) for pid, _ in workers)


def test_a_failure_or_a_death_does_not_stop_the_rest(chore, tmp_path, capfd):
    jobs = [chore(function, function) for function in ("refuse", "die", "crash", "note")]
    ended = dict(run_locally(jobs, workers=1, threads=1))
    assert ended["refuse"] == "That cannot work."
    assert "killed by signal 9" in ended["die"]
    assert ended["crash"] == "KeyError: 'surprise'"
    assert ended["note"] is None
    assert (tmp_path / "note").exists()
    printed = capfd.readouterr()
    assert "warning: note: Doubtful." in printed.err
    assert printed.out == ""


def test_a_worker_is_replaced_once_a_job_changes_a_setting_of_torch(chore, tmp_path):
    jobs = [chore("use_float64", name) for name in ("first", "changes", "next")]
    assert not any(dict(run_locally(jobs, workers=1, threads=1)).values())
    pids, types = zip(*((tmp_path / job.name).read_text().split() for job in jobs), strict=True)
    assert set(types) == {"torch.float32"}
    assert pids[0] == pids[1] != pids[2]


def test_no_jobs():
    assert list(run_locally([], workers=None, threads=1)) == []


@pytest.mark.parametrize(("number", "saves"), [(signal.SIGINT, True), (signal.SIGKILL, False)])
def test_workers_end_with_a_script_that_has_no_main_guard(chore, tmp_path, until, starts, number, saves):
    script = tmp_path / "script.py"
    script.write_text(
        "import signal\n"
        "from repdiag.runs.executors.jobs import Job\n"
        "from repdiag.runs.executors.local import run_locally\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"list(run_locally({[chore('linger', name) for name in 'abc']!r}, workers=2, threads=1))\n"
    )
    with subprocess.Popen([sys.executable, script], process_group=0, stderr=subprocess.DEVNULL) as parent:
        until(lambda: starts("a") and starts("b"))
        assert alive(starts("a")[0])
        os.killpg(parent.pid, number)  # as a terminal does
    until(lambda: not any(alive(pid) for pid in starts("a") + starts("b")))
    assert sorted(path.name for path in Path(tmp_path).glob("*.saved")) == ["a.saved", "b.saved"] * saves
    assert not starts("c")


def test_workers_save_where_no_signal_can_be_sent_to_them(chore, tmp_path, until, starts, monkeypatch):
    monkeypatch.setattr(local, "_CAN_SEND_SIGTERM", False)
    monkeypatch.setattr(subprocess.Popen, "terminate", subprocess.Popen.kill)  # as on Windows
    ended = run_locally([chore("linger", "a"), chore("note", "b")], workers=2, threads=1)
    next(ended)
    until(lambda: starts("a"))
    ended.close()
    assert (tmp_path / "a.saved").exists()


def test_a_gpu_that_runs_out_of_memory_goes_on_with_fewer_workers(chore, tmp_path, starts):
    jobs = [chore("overflow_once", name) for name in "abc"]
    assert dict(run_locally(jobs, workers=None, threads=1, gpus=["0"] * 3)) == dict.fromkeys("abc")
    first, again = zip(*map(starts, "abc"), strict=True)
    assert (len(set(first)), len(set(again))) == (3, 1)  # three processes, and then one


@pytest.mark.parametrize(("workers", "gpus"), [(None, ["0", "1"]), (2, ["0", "0"])])
def test_running_out_of_memory_alone_or_among_the_workers_asked_for_is_a_failure(chore, workers, gpus):
    jobs = [chore("overflow_once", name) for name in "ab"]
    ended = dict(run_locally(jobs, workers=workers, threads=1, gpus=gpus))
    assert ended == dict.fromkeys("ab", "CUDA out of memory.")
