import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from repdiag import InputError
from repdiag.runs.executors.slurm import Resources, queue_name, require_slurm, run_on_slurm


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


@pytest.fixture
def folder(tmp_path):
    """A name that a shell would act on, if it were not quoted."""
    path = tmp_path / "l'été $(touch ran) #1" / "slurm"
    yield path
    slurm("scancel", f"--name={queue_name(path)}")


@pytest.fixture
def start(folder):
    """Run jobs in the background."""
    with ThreadPoolExecutor() as pool:
        yield lambda jobs, **resources: pool.submit(
            dict, run_on_slurm(jobs, folder, Resources(**resources), workers=None, threads=1)
        )
        slurm("scancel", f"--name={queue_name(folder)}")


def job_id(folder, name):
    return json.loads((folder / "submitted.json").read_text())[name]


@pytest.mark.parametrize("value", ["main\ntouch ran", "main\n", "a b", "$(touch ran)", "it's", ""])
def test_a_resource_cannot_add_to_the_script(value):
    assert Resources.parse({"constraint": "a100|[h100&nvlink]"}).constraint
    with pytest.raises(InputError, match="partition cannot be"):
        Resources.parse({"partition": value})


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda program: program)
    require_slurm(tmp_path)
    for name in ("50%", "two\nlines"):
        with pytest.raises(InputError, match="Choose another folder"):
            require_slurm(tmp_path / name)
    monkeypatch.setattr("shutil.which", lambda program: None)
    with pytest.raises(InputError, match="no sbatch here"):
        require_slurm(tmp_path)
    monkeypatch.setitem(sys.modules, "submitit", None)
    with pytest.raises(InputError, match="pip install submitit"):
        require_slurm(tmp_path)


@pytest.mark.slurm
def test_an_array_reports_results_failures_and_a_killed_job(chore, folder, start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ended = start([chore(name, name) for name in ("die", "note", "refuse")], minutes=17).result()
    assert ended["note"] is None
    assert ended["refuse"] == "That cannot work."
    assert "ended early (FAILED)" in ended["die"]
    assert (folder.parent / ended["die"].split()[-1].rstrip(".")).exists()
    assert json.loads((tmp_path / "note").read_text())["SLURM_ARRAY_TASK_ID"] == "1"
    limits = slurm("squeue", "--noheader", "--states=all", "--format=%l", f"--name={queue_name(folder)}")
    assert set(limits) == {"17:00"}
    assert not (tmp_path / "ran").exists()


@pytest.mark.slurm
def test_the_time_limit_requeues_a_job_as_often_as_allowed(chore, folder, start, tmp_path, until, starts):
    waiting = start([chore("linger", "a")], requeues=1)
    for count in (1, 2):
        until(lambda count=count: len(starts("a")) == count)
        assert (tmp_path / "a.saved").exists() == (count == 2)
        slurm("scancel", "--signal=USR2", job_id(folder, "a"))  # what Slurm sends ahead of the limit
    assert "reached the time limit" in waiting.result()["a"]


@pytest.mark.slurm
def test_a_job_that_is_preempted_with_a_grace_time_saves_and_comes_back(
    chore, start, tmp_path, until, starts
):
    assert "GraceTime=5" in slurm("scontrol", "show", "partition", "spare")
    waiting = start([chore("linger", "a")], partition="spare", requeues=0)
    until(lambda: starts("a"))
    slurm("sbatch", "--partition=main", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true")
    until(lambda: len(starts("a")) == 2 or waiting.done())
    assert (tmp_path / "a.saved").exists()
    (tmp_path / "a.go").touch()
    assert waiting.result() == {"a": None}


@pytest.mark.slurm
def test_a_job_that_someone_terminates_stays_ended(chore, folder, start, until, starts):
    waiting = start([chore("linger", "a")])
    until(lambda: starts("a"))
    slurm("scancel", "--signal=TERM", job_id(folder, "a"))
    assert "ended early (FAILED)" in waiting.result(timeout=60)["a"]


@pytest.mark.slurm
def test_repeating_waits_for_queued_jobs(chore, folder, start, tmp_path, until, starts, capsys):
    first = run_on_slurm(
        [chore("linger", "a"), chore("note", "b")], folder, Resources(), workers=2, threads=1
    )
    assert next(first) == ("b", None)
    first.close()
    assert f"scancel --name {queue_name(folder)}" in capsys.readouterr().err
    number = job_id(folder, "a")
    waiting = start([chore("linger", "a"), chore("linger", "c")])
    until(lambda: starts("a") and starts("c"))
    assert job_id(folder, "a") == number
    slurm("scancel", job_id(folder, "c"))
    (tmp_path / "a.go").touch()
    assert waiting.result()["a"] is None
    assert "CANCELLED" in waiting.result()["c"]
    assert len(starts("a")) == 1


@pytest.mark.slurm
def test_a_refusal_gives_slurms_reason(chore, start):
    with pytest.raises(InputError, match=r"Slurm refused .*nowhere"):
        start([chore("note", "a")], partition="nowhere").result()
