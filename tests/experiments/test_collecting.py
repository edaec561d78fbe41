"""experiments/collecting.py, without training."""

import importlib
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
CELLS = np.array(list(itertools.product(range(6), repeat=2)))


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    return importlib.import_module("collecting")


def test_rarest_adds_the_values_that_training_has_least(script):
    trained = np.array([(0, 0), (0, 1), (1, 0), (1, 1), (2, 2)])
    candidates = np.array([(0, 2), (2, 3), (3, 3), (3, 0)])
    assert script.rarest(trained, candidates, 2, np.random.default_rng(0)).tolist() == [[3, 3], [2, 3]]


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
@pytest.mark.parametrize(("goal", "scored"), [("all", 20), ("named", 4)])
def test_methods_share_a_start_and_a_budget_and_train_on_no_target(script, goal, scored, monkeypatch):
    family = script.families.Family(("a", "b"), None, CELLS, None, "", "", None)
    monkeypatch.setattr(script, "score", lambda _, trained, targets: {"sets": (trained, targets)})
    runs = [
        script.run(family, 10, 6, 0, goal, method)["sets"] for method in ("random", "rarest", "suggested")
    ]
    for trained, targets in runs:
        assert (len(np.unique(trained, axis=0)), len(targets)) == (16, scored)
        assert not script.families.within(targets, trained).any()
        np.testing.assert_array_equal(trained[:10], runs[0][0][:10])
        assert goal == "all" or np.array_equal(targets, runs[0][1])


def test_the_published_report_follows_from_its_table(script, tmp_path, blank_figures):
    published = ROOT / "reports" / "collecting"
    runs = pd.read_csv(published / "runs.csv")
    script.write_report(runs, tmp_path)
    assert (tmp_path / "README.md").read_text() == (published / "README.md").read_text()
    assert runs.groupby("seed").size().to_dict() == dict.fromkeys(script.SEEDS, 24)
