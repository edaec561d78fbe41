"""The setting in which the docstrings' examples run. The tests' own is in tests/conftest.py."""

import pytest

collect_ignore_glob = ["tests/release/record*.py"]  # scripts, which import only from their own folder


@pytest.fixture(autouse=True)
def example_folder(request):
    """An example writes to a folder of its own, and not to the repository or the user's cache."""
    if isinstance(request.node, pytest.DoctestItem):
        folder = request.getfixturevalue("tmp_path")
        monkeypatch = request.getfixturevalue("monkeypatch")
        monkeypatch.chdir(folder)
        monkeypatch.setenv("REPDIAG_CACHE", str(folder / "cache"))
