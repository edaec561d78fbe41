import sys

import pytest

from repdiag.runs.training.cache import entry_folder
from repdiag.runs.training.cache_folder import cache_folder


@pytest.mark.skipif(sys.platform != "linux", reason="follows Linux's conventions")
def test_the_cache_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("REPDIAG_CACHE", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert cache_folder() == tmp_path / ".cache/repdiag"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "scratch"))
    assert cache_folder() == tmp_path / "scratch/repdiag"
    monkeypatch.setattr(sys, "platform", "darwin")
    assert cache_folder() == tmp_path / "Library/Caches/repdiag"
    monkeypatch.setenv("REPDIAG_CACHE", "~/mine")
    assert cache_folder() == tmp_path / "mine"


def test_the_cpu_finds_the_first_releases_entries_and_other_devices_have_their_own():
    key = {"seed": 0, "bf16": False, "recipe": 1, "data": "1c0c8350e53bec67", "steps": 1000}
    names = [entry_folder("judge", key, kind).name for kind in ("cpu", "cuda", "mps")]
    assert names[0] == "judge-2fc6f2660792e33e"
    assert len(set(names)) == 3
