"""The manual's complete example, from a Lightning model to a report."""

import json
import multiprocessing
import os
import re
import shutil
import sys
import time
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import torch

import repdiag
from repdiag.workflows.sweeping import complete_run

pytestmark = pytest.mark.filterwarnings("ignore")  # Lightning has much advice for so small a model
PAGE = (Path(__file__).parents[1] / "docs" / "guides" / "your-own-experiment.md").read_text()
CODE, STUDY = (re.search(rf"^```{kind}\n(.*?)^```", PAGE, re.S | re.M)[1] for kind in ("py", "toml"))


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The study file, the folder of its undisturbed sweep, and what that returned."""
    home = tmp_path_factory.mktemp("example")
    (home / "digits.py").write_text(CODE)
    (home / "digits.toml").write_text(STUDY)

    def here(jobs, **_):
        """Without workers, so that the sweeps below have something independent to equal."""
        for job in jobs:
            yield job.name, complete_run(**job.arguments)

    with pytest.MonkeyPatch.context() as patch, mock.patch.dict(os.environ), torch.random.fork_rng([]):
        patch.setattr("repdiag.workflows.study.sweep.run_locally", here)
        patch.setattr(sys, "path", list(sys.path))
        return home / "digits.toml", home / "out", repdiag.sweep(home / "digits.toml", out=home / "out")


@pytest.fixture
def no_figures(monkeypatch):
    """Stop at the table, since drawing its report again would take longer than the runs."""
    monkeypatch.setattr("repdiag.workflows.study.publish.write_report", lambda *_: None)


def nearly_done(example, out):
    """A copy of the example's runs, but for two that are still to be trained."""
    runs = sorted(example[1].glob("train-*"))
    for run in runs[2:]:
        shutil.copytree(run, out / run.name)
    return [out / run.name for run in runs[:2]]


def test_the_example_reports_on_he_against_ood_accuracy(example):
    _, out, analysis = example
    ours = [line for line in CODE.splitlines() if re.search("repdiag|[Tt]racker|callback|correct", line)]
    assert len(ours) + len(STUDY.splitlines()) <= 15
    table = pd.read_csv(out / "runs.csv")
    assert table[["width", "seed"]].values.tolist() == [[w, seed] for w in (16, 64) for seed in range(4)]
    assert table["adapted_estimate"].between(0, 1).all()
    assert (table["he"] != table["he_untrained"]).all()
    effect = analysis.summary["effects"][0]
    assert (effect["outcome"], effect["predictor"], effect["n"]) == ("ood_accuracy", "he", 8)
    assert effect["r2"] == pytest.approx(table["he"].corr(table["ood_accuracy"]) ** 2)
    assert analysis.summary["comparisons"][0]["design"]["by"] == "width"
    assert repdiag.load(out / table["run"][0]).steps == (0, 25, 50, 75)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_killed_and_repeated_it_gives_the_same_table(example, tmp_path, no_figures):
    _, second = nearly_done(example, tmp_path)
    options = {"out": tmp_path, "workers": 1}
    process = multiprocessing.get_context("fork").Process(
        None, repdiag.sweep, args=example[:1], kwargs=options
    )
    process.start()
    while process.is_alive() and not (second / "codes-whole-000025.safetensors").exists():
        time.sleep(0.01)
    process.kill()
    process.join()
    assert json.loads((second / "run.json").read_text())["status"] == "training"
    repdiag.sweep(example[0], **options)
    assert (tmp_path / "runs.csv").read_bytes() == (example[1] / "runs.csv").read_bytes()


@pytest.mark.slurm
def test_slurm_gives_the_same_table(example, tmp_path, no_figures):
    nearly_done(example, tmp_path)
    repdiag.sweep(example[0], out=tmp_path, executor="slurm")
    assert len(json.loads((tmp_path / "slurm" / "submitted.json").read_text())) == 2
    assert (tmp_path / "runs.csv").read_bytes() == (example[1] / "runs.csv").read_bytes()
