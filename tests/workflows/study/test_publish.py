import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from repdiag import Codes, InputError, RepdiagWarning, analyze
from repdiag.cli.main import main
from repdiag.runs.evaluation import Measure, Plan
from repdiag.runs.locks import exclusive
from repdiag.runs.summary import Summary
from repdiag.runs.writer import write_codes_run
from repdiag.workflows.study.collect import Measured, find_runs, tabulate
from repdiag.workflows.study.folders import without_paths


def save(path, noise=0.5, **config):
    """A run of additive codes, whose HE rises with `noise` as its accuracy falls."""
    rng = np.random.default_rng(config.get("seed", 0))
    groups = np.array([(a, b) for a in range(6) for b in range(6)] * 2)
    parts = [rng.normal(size=(6, 3))[ids] for ids in groups.T]
    whole = parts[0] + parts[1] + noise * rng.normal(size=(len(groups), 3))
    return write_codes_run(
        path,
        Codes({"layer": parts}, {"layer": whole}, groups),
        Plan(he=Measure(composition="pair", site="layer")),
        config=config,
        outcomes={"val/ood acc": 1 - noise / 2},
    )


def edit_manifest(folder, **changes):
    path = folder / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_users_own_runs_are_regressed_under_their_own_names(tmp_path, blank_figures):
    noises = np.random.default_rng(0).uniform(0.1, 1.5, 12)
    for seed, noise in enumerate(noises):
        save(tmp_path / "mes essais" / str(seed), noise, seed=seed, optim={"lr": 0.1}, device="cuda:3")
    analysis = analyze(tmp_path)
    table = pd.read_csv(tmp_path / "runs.csv")
    assert list(table.columns[:4]) == ["run", "seed", "optim.lr", "val/ood acc"]
    assert list(table["run"]) == [f"mes essais/{seed}" for seed in range(12)]
    assert list(table["val/ood acc"]) == pytest.approx(1 - noises / 2)
    effect = analysis.summary["effects"][0]
    assert effect["slope"] == pytest.approx(np.polyfit(table["he"], table["val/ood acc"], 1)[0])
    assert effect["ci"][1] < 0
    assert analysis.report == tmp_path / "report.html"
    assert "val/ood acc" in analysis.report.read_text()


def test_runs_that_cannot_count_are_named_and_the_rest_reported(tmp_path):
    folder = tmp_path / "runs"
    names = ("good", "unfinished", "failed", "truncated", "garbled", "newer")
    for seed, name in enumerate(names):
        save(folder / name, seed=seed)
    shutil.copytree(folder / "good", folder / "good copy")
    edit_manifest(folder / "unfinished", status="training")
    edit_manifest(folder / "failed", status="failed", error="The loss became NaN.")
    edit_manifest(folder / "newer", format=99)
    (folder / "truncated" / "history.jsonl").write_text("x")
    (folder / "garbled" / "run.json").write_text("{")
    with pytest.warns(RepdiagWarning):
        analysis = analyze(folder, out=tmp_path / "elsewhere")
    problems = analysis.summary["problems"]
    reasons = {"unfinished": "resume", "failed": "NaN", "truncated": "altered", "garbled": "damaged"}
    reasons |= {"newer": "Upgrade", "good copy": "a copy of good"}
    assert problems.keys() == reasons.keys()
    readme = (tmp_path / "elsewhere" / "README.md").read_text()
    for name, word in reasons.items():
        assert word in problems[name]
        assert f"- {name}: " in readme
    assert str(tmp_path) not in readme
    assert list(pd.read_csv(tmp_path / "elsewhere" / "runs.csv")["run"]) == ["good"]
    assert not (folder / "runs.csv").exists()


def test_links_are_not_followed(tmp_path):
    save(tmp_path / "outside" / "run")
    folder = tmp_path / "inside"
    folder.mkdir()
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "loop").symlink_to(folder)
    assert find_runs(tmp_path) == ["outside/run"]
    with pytest.raises(InputError, match="holds no run"):
        analyze(folder)


def test_a_folder_with_no_finished_run(tmp_path):
    save(tmp_path / "a")
    edit_manifest(tmp_path / "a", status="training")
    with pytest.raises(InputError, match=r"No run in .* is finished.*a: It is unfinished"):
        analyze(tmp_path)


@pytest.mark.parametrize("name", ["README.md", "runs.csv", "study.json", "residuals.png"])
def test_a_users_own_file_is_never_replaced(tmp_path, name):
    save(tmp_path / "a")
    (tmp_path / name).write_text("run,mine")
    with pytest.raises(InputError, match=name):
        analyze(tmp_path)
    assert (tmp_path / name).read_text() == "run,mine"


def test_a_saved_study_cannot_name_a_run_outside_its_folder(tmp_path):
    save(tmp_path / "study" / "a")
    record = {"format": 1, "title": "", "question": "", "command": "", "analysis": None, "seeds": [0]}
    record |= {"configs": [], "runs": {"../outside": None}}
    (tmp_path / "study" / "study.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match=r"study\.json is damaged: runs"):
        analyze(tmp_path / "study")


def test_names_that_clash_keep_every_value():
    config = {"run": "x", "he": 1, "config_he": 2, "layers": [1, 2], "seed": 7}
    plan = Plan(he=Measure(composition="pair", site="layer"))

    def measured(name, config, outcomes, diagnostics):
        return Measured(name, None, config, plan, Summary(1, {}, "", "", outcomes, diagnostics, {}, {}, []))

    table, columns, warnings = tabulate(
        [measured("a", config, {"he": 3}, {"he": 4}), measured("b", {"seed": 8}, {}, {"he": 5})]
    )
    assert table.iloc[0].to_dict() == {
        "run": "a",
        "seed": 7,
        "config_run": "x",
        "config_config_he": 1,
        "config_he": 2,
        "layers": "[1, 2]",
        "outcome_he": 3,
        "he": 4,
    }
    assert columns.outcomes == ("outcome_he",)
    assert len(warnings) == 3


def test_published_messages_hold_no_paths():
    folder = Path("/home/zoë b/my runs")
    message = f"{folder}/a/run.json is damaged; no '/data/sets/train.txt' (seen/unseen, 1/2)."
    assert without_paths(message, folder) == "a/run.json is damaged; no 'train.txt' (seen/unseen, 1/2)."


def test_a_warning_on_a_runs_he_is_passed_on(tmp_path):
    save(tmp_path / "sound")
    assert analyze(tmp_path).warnings == ()
    groups = np.array([(a, b) for a in range(6) for b in range(6)] * 2)
    parts = [np.eye(6)[ids] for ids in groups.T]
    constant = Codes({"layer": parts}, {"layer": np.ones((len(groups), 3))}, groups)
    write_codes_run(tmp_path / "flat", constant, Plan(he=Measure(composition="pair", site="layer")))
    with pytest.warns(RepdiagWarning, match="a warning in 1 of the 2 runs. In flat"):
        analyze(tmp_path)


def test_a_report_survives_an_interruption_and_spares_a_users_figure(tmp_path, monkeypatch):
    save(tmp_path / "a")
    with monkeypatch.context() as patch:
        patch.setattr("repdiag.workflows.study.publish.write_study_report", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            analyze(tmp_path)
    analyze(tmp_path)
    (tmp_path / "model.png").write_text("mine")
    with open(tmp_path / "README.md", "a") as readme:
        readme.write("![Our model](model.png)\n")
    analyze(tmp_path)
    assert (tmp_path / "model.png").exists()


def test_another_studys_report_is_never_replaced(tmp_path):
    published = Path(__file__).parents[3] / "reports" / "scan-regularizer"
    copy = shutil.copytree(published, tmp_path / "published")
    save(tmp_path / "other" / "a")
    with pytest.raises(InputError, match="another study"):
        analyze(tmp_path / "other", out=copy)
    assert (copy / "runs.csv").read_bytes() == (published / "runs.csv").read_bytes()


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """Three seeds of two widths, whose noise differs by 0.8, and two rates, whose noise differs by 0.1."""
    folder, rng = tmp_path_factory.mktemp("grid"), np.random.default_rng(0)
    for seed, rate, width in itertools.product(range(3), (1, 2), (8, 16)):
        noise = 0.1 * rate + 0.8 * (width == 8) + rng.uniform(0, 0.02)
        save(folder / f"{seed}-{rate}-{width}", noise, seed=seed, rate=rate, width=width, size=width**2)
    return folder


def test_the_default_report_compares_what_varies_and_leads_with_the_largest(grid, tmp_path, blank_figures):
    analysis = analyze(grid, out=tmp_path)
    tables = analysis.summary["comparisons"]
    assert [table["design"]["by"] for table in tables] == ["width", "rate"]
    means = pd.read_csv(tmp_path / "runs.csv").groupby(["width", "seed"])["val/ood acc"].mean()
    result = tables[0]["rows"][0]["result"]
    assert result["difference"] == pytest.approx(0.4, abs=0.01)
    assert result["p"] == pytest.approx(stats.ttest_rel(means[16], means[8]).pvalue)
    assert analysis.sentences[0].startswith("With width = 16, val/ood acc is higher than with width = 8.")
    assert f"{100 * result['difference']:+.1f} points" in str(analysis)
    assert "size changes only together with width" in analysis.report.read_text()


def test_a_plan_can_be_given_to_analyze(grid, tmp_path, capsys, blank_figures):
    plan = tmp_path / "plan.toml"
    plan.write_text(
        "[analysis]\nregression = false\n"
        "comparisons = { outcomes = 'he', by = 'rate', reference = 2, primary = true }\n"
    )
    assert main(["analyze", str(grid), "--out", str(tmp_path / "a"), "--analysis", str(plan)]) == 0
    assert capsys.readouterr().out.startswith("With rate = 1, HE is lower than with rate = 2.")
    for path, given, message in [
        (grid, {"controls": "widht"}, "controls: the table has no column 'widht'. Did you mean 'width'"),
        (grid, {"outcome": "perplexity"}, "no column 'perplexity'"),
        (grid, {"control": "width"}, "Did you mean 'controls'"),
        (grid, {"analysis": {}, "controls": "width"}, "outside the"),
        (grid, {"seeds": [0]}, "without an"),
        (grid / "0-1-8", plan, "is for a folder of runs"),
    ]:
        with pytest.raises(InputError, match=message):
            analyze(path, out=tmp_path / "b", analysis=given)
    assert not (tmp_path / "b").exists()


def test_another_plan_for_a_published_study_says_so_and_keeps_the_declared_one(tmp_path):
    copy = shutil.copytree(Path(__file__).parents[3] / "reports" / "scan-regularizer", tmp_path / "copy")
    declared = (copy / "study.json").read_bytes()
    analysis = analyze(copy, analysis={"regression": False, "conditions": {"columns": "he"}})
    mean = analysis.summary["conditions"][0]["rows"][0]["means"]["he"]["value"]
    assert mean == pytest.approx(pd.read_csv(copy / "runs.csv")["he"].mean())
    assert "in place of the one that the study declared" in analysis.report.read_text()
    assert (copy / "study.json").read_bytes() == declared


def test_two_runs_are_set_side_by_side(tmp_path):
    runs = [save(tmp_path / name, noise, width=width) for name, noise, width in [("a", 1, 8), ("b", 0.2, 16)]]
    analysis = analyze(tmp_path)
    a, b = (f"{run.summary['diagnostics']['he']:.3g}" for run in runs)
    readme = (tmp_path / "README.md").read_text()
    assert "too few" not in readme.lower()
    assert "val/ood acc: 0.5 (width = 8) and 0.9 (width = 16)." in analysis.sentences
    assert f"| he | layer | {a} | {b} |" in readme
    assert f"| layer | 1 | {a} | {b} |" in readme
    assert (tmp_path / "by-step.png").exists()


def test_two_commands_do_not_write_one_report(grid, tmp_path):
    for out in (None, tmp_path):
        with exclusive(out or grid), pytest.raises(InputError, match="Another repdiag command"):
            analyze(grid, out=out)
    assert not (tmp_path / "runs.csv").exists()


def test_a_sweeps_table_and_study_file_give_the_published_tests(tmp_path, blank_figures):
    published = Path(__file__).parents[3] / "reports" / "relations"
    record = json.loads((published / "study.json").read_text())
    (tmp_path / "study.json").write_text(json.dumps(record | {"columns": None}))  # as a sweep leaves it
    (tmp_path / "runs.csv").write_bytes((published / "runs.csv").read_bytes())
    found = analyze(tmp_path, out=tmp_path / "copied").rows
    expected = analyze(published, out=tmp_path / "published").rows
    assert [row["p"] for row in found] == [row["p"] for row in expected]
    assert len(expected) > 20
