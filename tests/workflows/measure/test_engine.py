import itertools
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import repdiag
from repdiag.runs.evaluation import Measure, Plan
from repdiag.workflows.measure.engine import Engine
from repdiag.workflows.measure.summary import summarize
from repdiag.workflows.measure.table import DIAGNOSTICS

pytestmark = [
    pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning"),
    pytest.mark.usefixtures("blank_figures"),
]
IDS = np.array(list(itertools.product(range(6), repeat=2)))


def codes(noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    parts = [rng.normal(size=(6, 2))[slot] for slot in IDS.T]
    whole = np.hstack(parts) @ rng.normal(size=(4, 8)) + noise * rng.normal(size=(36, 8))
    sites = {"relu": whole.clip(0), "out": whole}
    return repdiag.Codes(parts, sites, IDS, labels={"a": IDS[:, 0]}, heldout=IDS[:, 0] == IDS[:, 1])


@pytest.fixture
def register():
    """Adds the diagnostic that docs/internals/architecture.md writes out."""
    page = (Path(__file__).parents[3] / "docs" / "internals" / "architecture.md").read_text()
    file, line = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    namespace = {}
    exec(f"from repdiag.workflows.measure.diagnostic import Diagnostic\n{file}\nnew = {line}", namespace)
    before = list(DIAGNOSTICS)
    yield lambda: DIAGNOSTICS.extend(namespace["new"])
    DIAGNOSTICS[:] = before


def test_a_new_diagnostic_reaches_every_view(register, tmp_path):
    stale = repdiag.diagnose(codes(seed=1)).save(tmp_path / "1", config={"seed": 1}, outcomes={"ood": 0.1})
    assert "sparsity" not in summarize(stale, full=False).diagnostics
    register()
    given = codes()
    share = (given.whole["relu"][~given.heldout] == 0).mean()
    diagnosis = repdiag.diagnose(given)
    assert diagnosis.to_frame()["sparsity"].tolist() == [share, 0]
    run = diagnosis.save(tmp_path / "0", config={"seed": 0}, outcomes={"ood": 0.5}, headline="relu")
    page = repdiag.analyze(run).report.read_text()
    assert json.loads((run.path / "summary.json").read_text())["diagnostics"]["sparsity"] == share
    assert all(text in page for text in (">sparsity<", f">{share:.3g}<", "share of the wholes"))
    report = repdiag.analyze(tmp_path)
    table = pd.read_csv(tmp_path / "runs.csv")
    assert table.loc[0, ["sparsity", "sparsity@relu", "sparsity@out"]].tolist() == pytest.approx(
        [share, share, 0]
    )
    assert table["sparsity@relu"].notna().all()
    assert "sparsity" in report.report.read_text()


def test_runs_share_the_untrained_figures_only_where_they_share_the_codes(tmp_path):
    for number, (trained, untrained) in enumerate([(0, 5), (1, 5), (1, 6)]):
        diagnosis = repdiag.diagnose(codes(seed=trained), untrained=codes(2, untrained), probes=False)
        summary = summarize(diagnosis.save(tmp_path / str(number)), full=False)
        for site, expected in diagnosis.to_frame().set_index("site")["he_untrained"].items():
            assert summary.by_site[f"he_untrained@{site}"] == pytest.approx(expected)
            assert len(summary.all(kind="he", site=site)) == 2


def test_runs_csv_holds_every_figure_of_diagnose_at_every_site(tmp_path):
    diagnosis = repdiag.diagnose(codes(), untrained=codes(2))
    diagnosis.save(tmp_path / "run")
    repdiag.analyze(tmp_path)
    row, frame = pd.read_csv(tmp_path / "runs.csv").iloc[0], diagnosis.to_frame().set_index("site")
    names = ["he", "he_transfer", "he_untrained", "probe_a", "tre", "topographic", "cka", "effective_rank"]
    for name in names:
        found = row[[f"{name}@relu", f"{name}@out", name]].tolist()
        assert found == pytest.approx(frame.loc[["relu", "out", "out"], name].tolist())


@pytest.fixture(scope="module")
def diagnoses():
    return [repdiag.diagnose(codes(0.2 + 0.1 * seed, seed), probes=False) for seed in range(19)]


@pytest.mark.parametrize(
    ("name", "declared", "opposite"),
    [
        ("accuracy", None, False),
        ("accuracy", True, True),
        ("accuracy", False, False),
        ("error_free", True, True),
    ],
)
def test_a_verdict_follows_what_was_declared_and_not_the_name(diagnoses, tmp_path, name, declared, opposite):
    for seed, diagnosis in enumerate(diagnoses):
        outcomes = {"ood_loss": seed % 3, name: 2 + diagnosis.he["out"].value + 0.01 * (seed % 2)}
        diagnosis.save(tmp_path / str(seed), config={"seed": seed}, outcomes=outcomes)
        directions = None if declared is None else {name: declared}
        diagnosis.save(
            tmp_path / str(seed),
            config={"seed": seed},
            outcomes=outcomes,
            primary=name,
            higher_is_better=directions,
        )
    analysis = repdiag.analyze(tmp_path)
    assert f"higher HE goes with higher {name}" in analysis.sentences[0]
    assert ("opposite" in analysis.sentences[0]) == opposite
    first = analysis.to_frame().iloc[0]
    raw = repdiag.regress(tmp_path / "runs.csv", outcome=name, predictors="he", cluster="seed")["he"].p
    assert first.p == pytest.approx(raw, abs=0) != first.p_holm


@pytest.mark.parametrize(
    "declared", [{"primary": "odd"}, {"higher_is_better": {"odd": True}}, {"higher_is_better": {"ood": "no"}}]
)
def test_a_declaration_must_name_an_outcome(tmp_path, declared):
    with pytest.raises(repdiag.InputError, match="'ood'"):
        repdiag.diagnose(codes(), probes=False).save(tmp_path, outcomes={"ood": 1}, **declared)


def test_the_seed_reaches_each_measure_that_takes_one():
    ids = np.array(list(itertools.product(range(8), repeat=2)))
    whole = np.random.default_rng(0).normal(size=(64, 4)) + ids[:, :1]
    parts = [np.eye(8)[slot] for slot in ids.T]
    given = repdiag.Codes(parts, whole, ids, labels={"a": ids[:, 0]})
    headline = Measure(composition="whole", site="codes")
    engine = Engine(lambda *_: given, Plan(he=headline, seed=3))
    he, probe = (record.value for record in engine.take(headline, 0, ["he", "probe"]))
    assert he == repdiag.homomorphism_error(parts, whole, groups=ids, seed=3).value
    assert he != repdiag.homomorphism_error(parts, whole, groups=ids).value
    assert probe == repdiag.probe(whole, ids[:, 0], ids, seed=3).score
