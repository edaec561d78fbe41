"""A study that asks for the headline site alone, or for no forecast."""

import json

import pandas as pd
import pytest

import repdiag
from repdiag.workflows.sweeping import complete_run

pytestmark = [
    pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning"),
    pytest.mark.usefixtures("blank_figures"),
]
GRID = {"task": "grid", "device": "cpu", "steps": 3, "snapshots": 2, "width": 4}
GRID |= {"image_size": 16, "images_per_cell": 8}
SCAN = {"task": "scan", "device": "cpu", "steps": 3, "snapshots": 2, "verbs": 4, "max_repeat": 4}
SCAN |= {"commands": 200, "train_pairs": 8, "layers": 1, "width": 8, "heads": 2}
STUDY = {"seeds": [0], "config": GRID}


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    def run(jobs, **_):
        for job in jobs:
            complete_run(**json.loads(json.dumps(job.arguments)))
            yield job.name, None

    monkeypatch.setattr("repdiag.workflows.study.sweep.run_locally", run)


def table_of(folder, **switches):
    repdiag.sweep(STUDY | switches, out=folder, progress=False)
    return pd.read_csv(folder / "runs.csv")


def test_the_headline_site_alone_gives_the_same_figures_from_the_same_runs(tmp_path):
    headline = table_of(tmp_path, sites="headline")
    run = repdiag.load(tmp_path / headline.run[0])
    trained = (run.path / "history.jsonl").stat().st_mtime_ns
    assert not any("@" in name for name in headline)
    assert {r["site"] for r in run.summary["records"] if r["kind"] == "probe"} == {"code"}

    every = table_of(tmp_path)
    assert "he@features" in every
    pd.testing.assert_frame_equal(every[headline.columns], headline)
    pd.testing.assert_frame_equal(table_of(tmp_path, sites="headline"), headline)
    repdiag.analyze(tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "runs.csv"), headline)
    assert (run.path / "history.jsonl").stat().st_mtime_ns == trained


@pytest.mark.parametrize(("config", "skipped"), [(SCAN, "atc"), (GRID, "confidence")], ids=["scan", "grid"])
def test_no_forecast_leaves_the_other_figures_as_they_are(tmp_path, config, skipped):
    default = table_of(tmp_path / "default", config=config, sites="headline")
    without = table_of(tmp_path / "without", config=config, sites="headline", forecast=False)
    assert skipped in set(default) - set(without)
    assert "config_forecast" not in default
    pd.testing.assert_frame_equal(default[without.columns].drop(columns="run"), without.drop(columns="run"))


@pytest.mark.parametrize(
    ("switches", "message"),
    [
        ({"sites": "first"}, "'all' or 'headline'"),
        ({"forecast": "no"}, "forecast cannot be"),
        ({"forecast": False, "config": GRID | {"forecast": True}}, "forecast is set twice"),
    ],
)
def test_a_wrong_switch_is_named(tmp_path, switches, message):
    with pytest.raises(repdiag.InputError, match=message):
        table_of(tmp_path, **switches)
