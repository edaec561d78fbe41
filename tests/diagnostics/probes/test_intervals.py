import runpy
from pathlib import Path

import numpy as np
import pytest

from repdiag.diagnostics.probes import intervals

SCRIPT = Path(__file__).parents[3] / "experiments" / "calibration" / "probe_intervals.py"
coverage = runpy.run_path(str(SCRIPT))["coverage"]


@pytest.mark.parametrize("target", ["classes", "numbers"])
def test_intervals_cover_the_true_score(target):
    results = [coverage(count, 1.5, target, trials=30, seed=0) for count in (12, 41, 100)]
    assert np.mean([result["coverage"] for result in results]) >= 0.9
    assert min(result["coverage"] for result in results) >= 0.85  # 30 trials resolve no finer
    assert results[0]["median_width"] > results[1]["median_width"] > results[2]["median_width"]
    assert results[2]["median_width"] < 0.45


def test_the_simulation_catches_intervals_that_are_too_narrow(monkeypatch):
    monkeypatch.setattr(intervals, "_quantile", lambda groups: 0.5)
    assert coverage(41, 1.5, "classes", trials=20, seed=0)["coverage"] < 0.8


def test_copying_rows_within_groups_buys_no_precision():
    rng = np.random.default_rng(0)
    y, groups = rng.normal(size=20), np.arange(20)
    guess = y + rng.normal(size=20)
    copies = np.repeat(groups, 50)
    once = intervals.accuracy_interval(y > 0, groups)
    assert intervals.accuracy_interval(y[copies] > 0, copies) == pytest.approx(once)
    once = intervals.r2_interval(y, guess, groups)
    assert intervals.r2_interval(y[copies], guess[copies], copies) == pytest.approx(once)
