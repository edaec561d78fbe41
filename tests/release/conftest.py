import runpy
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def program():
    return SimpleNamespace(**runpy.run_path(str(HERE / "program.py")))


@pytest.fixture
def stored(tmp_path):
    """The folders that the release wrote, without their HTML and PNG files."""
    with tarfile.open(HERE / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    return tmp_path / "stored"
