import runpy
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[3] / "experiments/calibration/he_intervals.py"))


@pytest.mark.parametrize(("size", "widest"), [(12, 5), (41, 2), (100, 1.5)])
@pytest.mark.parametrize("name", ["independent, 5 rows", "grid, 5 rows"])
def test_the_interval_covers_without_being_useless(name, size, widest):
    figures = SCRIPT["coverage"](SCRIPT["SCENARIOS"][name], size, repeats=50)
    assert figures["coverage"] >= 0.9
    assert figures["median_high_over_low"] < widest


def test_the_interval_covers_when_there_is_nothing_to_find():
    assert SCRIPT["coverage"](SCRIPT["SCENARIOS"]["grid, no signal"], 12, repeats=30)["coverage"] >= 0.9
