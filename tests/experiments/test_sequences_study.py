"""experiments/sequences: that the published report follows from its table."""

import importlib
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[2]


def test_the_published_report_follows_from_its_table(monkeypatch, tmp_path, blank_figures):
    monkeypatch.syspath_prepend(ROOT / "experiments" / "sequences")
    published = ROOT / "reports" / "sequences"
    importlib.import_module("sequences_report").write_report(pd.read_csv(published / "runs.csv"), tmp_path)
    assert (tmp_path / "README.md").read_text() == (published / "README.md").read_text()
