"""Locks on a file system without flock, which is mocked. Other nodes are processes with another host name."""

import errno
import os
import signal
import subprocess
import sys

import pytest

from repdiag import InputError
from repdiag.runs import locks
from repdiag.runs.locks import exclusive
from repdiag.runs.writer import open_run

TERM = 1.0
HOLDER = f"""
import errno, fcntl, socket, sys, time
from pathlib import Path

def flock(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock, socket.gethostname = flock, lambda: "another-node"
from repdiag.runs import locks
locks.LEASE_SECONDS, folder = {TERM}, Path(sys.argv[1])
with locks.exclusive(folder):
    print("held", flush=True)
    if sys.stdin.readline():
        for _ in range(600):  # as training does
            locks.require_held(folder)
            time.sleep(0.05)
"""


@pytest.fixture(autouse=True)
def failure(monkeypatch):
    """Holds the error number that flock gives."""
    number = [errno.ENOSYS]

    def flock(*arguments):
        raise OSError(number[0], os.strerror(number[0]))

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", TERM)
    return number


@pytest.fixture
def holder(tmp_path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], text=True, **pipes) as process:
        assert process.stdout.readline() == "held\n"
        yield process
        process.kill()


def test_a_live_holder_keeps_the_folder_past_its_term(holder, tmp_path):
    with pytest.raises(InputError, match="Another repdiag command"), exclusive(tmp_path):
        pass
    holder.communicate("")
    assert holder.returncode == 0
    with exclusive(tmp_path):
        pass
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}


@pytest.mark.parametrize("wait", [False, True])
def test_a_holder_killed_on_another_node_does_not(holder, tmp_path, wait):
    holder.kill()
    holder.wait()
    assert "another-node" in (tmp_path / ".lock-lease").read_text()
    with exclusive(tmp_path, wait=True) if wait else open_run(tmp_path, {}):
        assert "another-node" not in (tmp_path / ".lock-lease").read_text()


def test_a_holder_that_was_suspended_stops_when_it_wakes(holder, tmp_path):
    holder.send_signal(signal.SIGSTOP)
    with exclusive(tmp_path):
        ours = (tmp_path / ".lock-lease").read_text()
        holder.send_signal(signal.SIGCONT)
        assert "lost its lock" in holder.communicate("go on\n")[1]
        assert (tmp_path / ".lock-lease").read_text() == ours


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_each_way_of_lacking_flock_gives_a_lease_whatever_marker_is_left(failure, tmp_path, number):
    failure[0] = number
    (tmp_path / ".lock").write_text("123\nanother-node\n")
    with exclusive(tmp_path):
        assert (tmp_path / ".lock-lease").exists()


def test_another_failure_is_reported(failure, tmp_path):
    failure[0] = errno.EIO
    with pytest.raises(InputError, match="Cannot write to"), exclusive(tmp_path):
        pass


def test_a_run_that_never_began_leaves_no_folder(tmp_path):
    with pytest.raises(KeyError), open_run(tmp_path / "run", {}):
        raise KeyError
    assert not (tmp_path / "run").exists()


def test_only_our_own_temporary_files_are_tidied_away(tmp_path):
    theirs = {".thesis.partial", ".DS_Store", "Thumbs.db"}
    for name in (*theirs, ".run.json.0123abcd.partial"):
        (tmp_path / name).touch()
    with open_run(tmp_path, {}):
        assert {path.name for path in tmp_path.iterdir() if not path.name.startswith(".lock")} == theirs
