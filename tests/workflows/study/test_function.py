"""Sweeps over a user's function."""

import json
import math
import re
import sys
import threading

import numpy as np
import pandas as pd
import pytest

import repdiag
from repdiag import InputError, RepdiagWarning
from repdiag.cli.main import main
from repdiag.runs.interrupts import Interrupted
from repdiag.workflows.study.sweep import plan_sweep
from repdiag.workflows.sweeping import complete_run

pytestmark = pytest.mark.filterwarnings("ignore:.*HE comes with:repdiag.RepdiagWarning")
LAB = """
import sys
from pathlib import Path

import numpy as np

import repdiag

Path(__file__).with_name("imported").touch()

def train(config, out):
    (out / "checkpoint.txt").write_text(repr(config))
    groups = np.array([(a, b) for a in range(5) for b in range(5)])
    parts = [np.eye(5)[ids] for ids in groups.T]
    whole = np.hstack(parts) + config.get("noise", 0.1) * np.random.normal(size=(25, 10))
    codes = repdiag.Codes(parts, whole, groups)
    repdiag.diagnose(codes).save(out, outcomes={"accuracy": np.random.random()})

def train_without_extras(config, out):
    assert repdiag.Tracker and not {"lightning", "transformers"} & sys.modules.keys()
    train(config, out)

def ignores_seed(config, out):
    np.random.seed(0)
    train(config, out)

def raises(config, out):
    raise KeyError("lr")

def exits(config, out):
    sys.exit(3)

def idles(config, out):
    pass
"""
STUDY = """
task = "lab:train_without_extras"
seeds = [0, 1]
config = { optim = { lr = 0.5, clip = inf }, data_dir = "here" }
arms = [
    { name = "main", grid = { noise = [0.1, 0.5] } },
    { name = "missing", config = { task = "nowhere:train" } },
]
"""


@pytest.fixture
def lab(tmp_path, monkeypatch, blank_figures):
    """A folder with a user's module, which is on no path."""
    (tmp_path / "lab.py").write_text(LAB)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("lab", None)


@pytest.fixture
def inline(lab, monkeypatch):
    """Do the jobs in this process, which saves starting workers. The list gets each job's name."""
    started = []

    def run(jobs, **_):
        for job in jobs:
            started.append(job.name)
            try:
                complete_run(**json.loads(json.dumps(job.arguments)))
                yield job.name, None
            except repdiag.TrainingError as error:
                yield job.name, str(error)

    monkeypatch.setattr("repdiag.workflows.study.sweep.run_locally", run)
    monkeypatch.chdir(lab)
    return started


def test_a_named_function_runs_in_workers_and_nothing_else_imports_it(lab, capsys, monkeypatch):
    (lab / "study.toml").write_text(STUDY)
    command = ["sweep", str(lab / "study.toml"), "--out", str(lab / "out"), "--workers", "1", "--json"]
    assert main(command) == 1
    problems = json.loads(capsys.readouterr().out)["problems"]
    cause = "nowhere:train cannot be imported: ModuleNotFoundError: No module named 'nowhere'"
    assert list(problems.values()) == [cause] * 2
    table = pd.read_csv(lab / "out" / "runs.csv")
    assert table[["noise", "seed"]].values.tolist() == [[0.1, 0], [0.1, 1], [0.5, 0], [0.5, 1]]
    assert set(table["optim.lr"]) == {0.5}
    assert set(table["data_dir"]) == {"here"}
    assert table["he"][:2].max() < table["he"][2:].min()
    given = {"seed": 1, "optim": {"lr": 0.5, "clip": math.inf}, "data_dir": "here", "noise": 0.5}
    assert eval((lab / "out" / table["run"][3] / "checkpoint.txt").read_text(), {"inf": math.inf}) == given
    # Each run draws from its own seed, whatever its worker did before.
    expected = np.random.RandomState(1)
    expected.normal(size=(25, 10))
    assert table["accuracy"][3] == pytest.approx(expected.random())
    assert main([*command, "--dry-run"]) == 0
    assert [run["status"] for run in json.loads(capsys.readouterr().out)["runs"]] == [
        *["done"] * 4,
        *["failed"] * 2,
    ]

    (lab / "imported").unlink()
    monkeypatch.syspath_prepend(lab)
    monkeypatch.chdir(lab)
    repdiag.analyze(repdiag.load(lab / "out" / table["run"][0]))
    with pytest.warns(RepdiagWarning, match="cannot be imported"):
        repdiag.analyze(lab / "out")
    assert not (lab / "imported").exists()
    assert not {"lab", "nowhere"} & sys.modules.keys()


def test_a_function_from_a_notebook_runs_with_what_it_refers_to(lab):
    cell = {"__name__": "__main__", "__file__": str(lab / "cell")}
    exec(LAB + "\nSCALE = 0.25\ndef scaled(config, out): train({'noise': SCALE * config['k']}, out)", cell)
    study = {"task": cell["scaled"], "seeds": range(1), "grid": {"k": np.array([1, 2])}}
    analysis = repdiag.sweep(study, out=lab / "out", report=lab / "published", workers=1, progress=False)
    table = pd.read_csv(lab / "out" / "runs.csv")
    assert list(table["task"]) == ["__main__:scaled"] * 2
    assert (lab / "out" / table["run"][1] / "checkpoint.txt").read_text() == "{'noise': 0.5}"
    assert not (lab / "out" / ".functions").exists()
    assert list(analysis.to_frame().columns) == ["measure", "k = 1", "k = 2"]
    repdiag.analyze(lab / "published", out=lab / "again")
    assert (lab / "again" / "README.md").read_text() == (lab / "out" / "README.md").read_text()


def test_each_way_to_fail_is_named_and_only_those_runs_are_tried_again(inline):
    names = ["raises", "exits", "idles", "absent", "train"]
    study = {"seeds": [0], "grid": {"task": [f"lab:{name}" for name in names]}}
    for _ in range(2):
        with pytest.warns(RepdiagWarning, match="Left out"):
            problems = repdiag.sweep(study, progress=False).summary["problems"]
    raised, exited, idled, absent = problems.values()
    assert raised == "lab:raises raised KeyError: 'lr'"
    assert exited == "lab:exits raised SystemExit: 3"
    assert idled.startswith("lab:idles saved no run")
    assert absent.startswith("lab:absent cannot be imported: AttributeError")
    assert [name.partition("-")[0] for name in inline] == names + names[:4]


def test_a_signal_that_a_trainer_turns_into_an_exit_is_no_failure(inline, lab):
    def train(config, out):
        try:
            raise Interrupted(15)
        except KeyboardInterrupt:
            sys.exit(1)

    study = {"task": train, "seeds": [0]}
    with pytest.raises(Interrupted):
        repdiag.sweep(study, progress=False)
    assert plan_sweep(study, None).status(inline[0]) == "unfinished"


def test_runs_that_ignore_their_seed_count_once_and_get_no_p_value(inline):
    study = {"task": "lab:ignores_seed", "seeds": range(3), "grid": {"noise": [0.1, 0.2, 0.3, 0.4]}}
    with pytest.warns(RepdiagWarning, match="Every seed gave the very same codes"):
        analysis = repdiag.sweep(study, progress=False)
    assert analysis.summary["n_runs"] == 4
    assert pd.read_csv(analysis.summary["table"])["same_run_as"].count() == 8
    assert "use its config's seed" in analysis.sentences[0]
    assert not re.search(r'"p(_holm|_exact)?": \d', json.dumps(analysis.summary))


def test_a_running_sweep_admits_analyze_but_no_second_sweep(inline):
    seen = []

    def train(config, out):
        if config["seed"] == 1:
            with pytest.warns(RepdiagWarning, match="unfinished"):
                seen.append(repdiag.analyze(out.parent).summary["n_runs"])
            with pytest.raises(InputError, match="Another repdiag command"):
                repdiag.sweep({"task": "lab:train", "seeds": [0]}, out=out.parent)
        __import__("lab").train(config, out)
        (out.parent / "seen").write_text(repr(seen))

    analysis = repdiag.sweep({"task": train, "seeds": [0, 1]}, progress=False)
    assert analysis.summary["n_runs"] == 2
    assert analysis.report.with_name("seen").read_text() == "[1]"


def test_the_runs_of_an_edited_function_are_kept_only_on_request(inline):
    def train(config, out):
        __import__("lab").train(config, out)

    repdiag.sweep({"task": train, "seeds": [0]}, progress=False)

    def train(config, out):
        __import__("lab").train({"noise": 1}, out)

    with pytest.raises(InputError, match="edited since it made 1 run"):
        repdiag.sweep({"task": train, "seeds": [0]}, progress=False)
    repdiag.sweep({"task": train, "seeds": [0]}, progress=False, keep_runs=True)
    assert len(inline) == 1


def test_a_misspelt_outcome_stops_the_sweep_after_one_run(inline):
    study = {"task": "lab:train", "seeds": [0, 1, 2], "analysis": {"outcome": "acuracy"}}
    for _ in range(2):
        with pytest.raises(InputError, match="Did you mean 'accuracy'"):
            repdiag.sweep(study, progress=False)
    assert len(inline) == 1
    with pytest.warns(RepdiagWarning, match="names 'perplexity', which .* does not record"):
        analysis = repdiag.sweep(study | {"analysis": {"outcomes": "perplexity"}}, progress=False)
    assert analysis.summary["design"]["outcome"] == "accuracy"
    assert len(inline) == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "lab.py:train"}, "as it is imported"),
        ({"task": "code/lab:train"}, "as it is imported"),
        ({"task": lambda config, out, lock=threading.Lock(): None}, "cannot be sent to a worker"),  # noqa: B008
        ({"config": {"task": "lab:idles"}}, "task is set twice"),
        ({"config": {"layer": int}}, "layer cannot be <class 'int'>"),
        ({"config": {"weights": {1: 2}}}, "weights cannot be"),
        ({"seeds": [-1]}, "seed cannot be -1"),
        ({"analysis": {"controls": "widht"}}, "controls: there is no column 'widht'. Did you mean 'width'"),
        ({"analysis": {"diagnostics": "he_transfr"}}, "Did you mean 'he_transfer'"),
        ({"analysis": {"where": {"act": "rellu"}}}, "no run has act = rellu. Did you mean 'relu'"),
        ({"task": "scan", "grid": {}, "analysis": {"outcome": "heldout_exat"}}, "mean 'heldout_exact'"),
    ],
)
def test_mistakes_are_refused_before_any_run(inline, changes, message):
    study = {"task": "lab:train", "seeds": [0], "grid": {"width": [8, 16], "act": ["relu", "tanh"]}}
    with pytest.raises(InputError, match=message):
        repdiag.sweep(study | changes)
    assert not inline


def test_runs_are_named_by_their_options_in_any_order():
    def names(**config):
        return set(plan_sweep({"task": "lab:train", "seeds": [0], "config": config}, None).runs)

    assert names(a=1, b=2) == names(b=2, a=1)
    assert len(names(a=1) | names(a="1") | names(a="x/y") | names(a="x y") | names(a=1, device="cpu")) == 5
