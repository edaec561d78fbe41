import functools
import sys

import numpy as np
import pytest
from tqdm import tqdm

import repdiag
from repdiag.core import progress
from repdiag.core.errors import collecting


@pytest.mark.parametrize(
    ("terminal", "shown", "long", "seen"),
    [(True, True, 0, True), (False, True, 0, False), (True, False, 0, False), (True, True, 3600, False)],
    ids=["long", "log file", "worker", "short"],
)
def test_only_long_calls_that_someone_watches_show_progress(capsys, monkeypatch, terminal, shown, long, seen):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress, "_LONG", long)
    monkeypatch.setattr("tqdm.auto.tqdm", functools.partial(tqdm, mininterval=0))
    left, right, whole = np.random.default_rng(0).normal(size=(3, 60, 2))
    with collecting(), progress.showing_progress(shown):
        repdiag.homomorphism_error([left, right], whole, groups="rows")
        repdiag.probe(whole, np.arange(60) % 2)
    text = capsys.readouterr().err
    assert "HE, without parts[1]: " in text and "probe: 10 steps" in text if seen else not text
