"""experiments/adapt: its scoring, and that the published report follows from its table."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments" / "adapt")
    return importlib.import_module


def test_a_method_is_scored_on_each_kind_of_row(module):
    methods = module("methods")
    truth, model = np.zeros((4, 2), int), np.array([[0, 0], [0, 0], [0, 1], [1, 1]])
    output = methods.Output(np.array([[0, 0], [0, 0], [0, 0], [1, 0]]), np.array([1, 0.8, 0.9, 0.1]))
    figures = methods.score(output, model, truth, trained=np.array([True, True, False, False]))
    assert figures == pytest.approx(
        {"new": 0.5, "trained": 1, "gain": 0.25, "worst": 0.75, "error": 0.2, "auc": 0.75}
    )


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_the_published_report_follows_from_its_table(module, tmp_path, blank_figures):
    published = ROOT / "reports" / "adapt"
    module("study_report").write_report(pd.read_csv(published / "runs.csv"), tmp_path)
    assert (tmp_path / "README.md").read_text() == (published / "README.md").read_text()
