import sys

import pytest

from repdiag.runs.training.cache import cache_folder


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
