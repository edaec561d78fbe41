import runpy
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from repdiag.workflows.sweeping import complete_run

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def program():
    return SimpleNamespace(**runpy.run_path(str(HERE / "program.py")))


@pytest.fixture(scope="session")
def program_2():
    return SimpleNamespace(**runpy.run_path(str(HERE / "program_2.py")))


@pytest.fixture(scope="session")
def program_3():
    return SimpleNamespace(**runpy.run_path(str(HERE / "program_3.py")))


@pytest.fixture
def no_workers(monkeypatch):
    """Do a sweep's jobs in this process, which saves starting one that imports torch."""

    def run(jobs, **_):
        for job in jobs:
            complete_run(**job.arguments)
            yield job.name, None

    monkeypatch.setattr("repdiag.workflows.study.sweep.run_locally", run)


@pytest.fixture(params=["format-1", "format-2", "format-3"])
def stored(request, tmp_path, blank_figures):
    """The folders that a release wrote, without their HTML and PNG files."""
    with tarfile.open(HERE / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    return tmp_path / "stored"
