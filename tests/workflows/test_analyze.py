import json
import re
import shlex
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import repdiag
from repdiag import Codes, InputError, RepdiagWarning, tasks
from repdiag.cli.main import main
from repdiag.runs.evaluation import Combination, Evaluation, Measure, Plan
from repdiag.runs.writer import open_run, write_codes_run
from repdiag.workflows.measure.summary import summarize
from repdiag.workflows.run_report import make_report, train_command

IDS = np.repeat([(a, b) for a in range(6) for b in range(6)], 4, axis=0)
HELDOUT = IDS[:, 0] == IDS[:, 1]


def synthetic(broken=HELDOUT):
    """Parts, and wholes that are additive but for a little noise and for the `broken` rows."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 6, 3))
    parts = [a[IDS[:, 0]], b[IDS[:, 1]]]
    whole = np.hstack(parts) + 0.05 * rng.normal(size=(len(IDS), 6))
    return parts, whole + 3 * broken[:, None] * rng.normal(size=whole.shape)


def save(folder, codes, site="codes", evaluation=None, **options):
    plan = Plan(he=Measure(composition="whole", site=site))
    return write_codes_run(folder, codes, plan, derived=lambda: (evaluation or Evaluation(), ()), **options)


@pytest.fixture(scope="module")
def analysis(tiny_run, tmp_path_factory):
    return repdiag.analyze(shutil.copytree(tiny_run.path, tmp_path_factory.mktemp("analyzed") / "run"))


def test_the_summary_holds_what_the_public_functions_give(analysis, tiny_run):
    summary = json.loads((analysis.report.parent / "summary.json").read_text(), parse_constant=pytest.fail)
    assert summary == analysis.summary == repdiag.load(analysis.report.parent).summary

    def he(codes, rows, **options):
        parts = [part[rows] for part in codes.parts["splitter.out"]]
        whole = codes.whole["splitter.out"][rows]
        return repdiag.homomorphism_error(
            parts, whole, groups=codes.groups[rows], interval=False, **options
        ).value

    last, found = tiny_run.codes(), summary["diagnostics"]
    assert found["he"] == pytest.approx(he(last, ~last.heldout))
    assert found["he_untrained"] == pytest.approx(he(tiny_run.codes(0), ~last.heldout))
    assert found["he_transfer"] == pytest.approx(he(last, slice(None), test=last.heldout))
    assert found["he"] != found["he_untrained"]
    assert {"probe_left", "probe_right", "probe_difference", "texture_share"} < found.keys()
    common = {"kind", "composition", "site", "operator", "step", "value", "ci", "warnings"}
    assert all(common <= record.keys() for record in summary["records"])
    measured = {(r["site"], r["step"]) for r in summary["records"] if r["kind"] == "he"}
    assert measured == {(site, step) for site in last.sites for step in tiny_run.steps}


def test_a_sweeps_quick_summary_has_the_same_figures(analysis, tiny_run, tmp_path):
    quick = summarize(tiny_run, full=False, out=tmp_path)
    assert quick.scope == "headline"
    assert quick.diagnostics == pytest.approx(analysis.summary["diagnostics"])
    assert quick.by_site == pytest.approx(analysis.summary["by_site"])
    assert quick.by_site["he@splitter.latent"] == quick.diagnostics["he_latent"] != quick.diagnostics["he"]


def test_the_report_is_self_contained_and_opens_with_the_results(analysis):
    page = analysis.report.read_text()
    assert {target[:5] for target in re.findall(r'(?:src|href)="([^"#][^"]*)"', page)} == {"data:"}
    assert f"right in {analysis.summary['outcomes']['heldout_exact']:.1%} of displays" in page
    assert f"HE is {analysis.summary['diagnostics']['he']:.3g}" in page
    figures = set(re.findall(r'(?:<img alt|aria-label)="([^"]*)"', page))
    assert {"Displays", "Accuracy of each pair", "HE by site", "HE over training"} < figures
    assert {"Probes", "Spectra", "Frequency reliance", "Latents"} < figures
    assert "Causal test of HE" in page
    assert str(analysis.report) in repr(analysis)


def test_held_out_rows_reach_the_transfer_measures_alone(tmp_path):
    found = {}
    for name, broken in (("broken", HELDOUT), ("whole", np.zeros_like(HELDOUT))):
        codes = Codes(*synthetic(broken), IDS, heldout=HELDOUT, labels={"a": IDS[:, 0]})
        found[name] = summarize(save(tmp_path / name, codes), full=False).diagnostics
    assert found["broken"].pop("he_transfer") > 0.5
    assert found["whole"].pop("he_transfer") < 0.01
    assert found["broken"].pop("probe_transfer_a") < 0.5 < found["whole"].pop("probe_transfer_a")
    assert found["broken"] == found["whole"]


@pytest.mark.parametrize(("exact_if_broken", "auc"), [(0.0, 1.0), (1.0, 0.0)])
def test_failure_auc_can_come_out_either_way(tmp_path, exact_if_broken, auc):
    combinations = [
        Combination(
            ids=(a, b),
            status="heldout" if a == b else "seen",
            exact=exact_if_broken if a < 3 else 1 - exact_if_broken,
        )
        for a, b in np.unique(IDS, axis=0).tolist()
    ]
    codes = Codes(*synthetic(HELDOUT & (IDS[:, 0] < 3)), IDS, heldout=HELDOUT)
    run = save(tmp_path, codes, evaluation=Evaluation({}, combinations=combinations))
    assert summarize(run, full=False).diagnostics["failure_auc"] == auc


@pytest.mark.parametrize("scored", [HELDOUT, HELDOUT | (IDS[:, 0] < 3)], ids=["held out", "some others too"])
def test_failure_auc_needs_no_score_for_the_trained_combinations(tmp_path, scored):
    broken = HELDOUT & (IDS[:, 0] < 3)
    diagnosis = repdiag.diagnose(Codes(*synthetic(broken), IDS, heldout=HELDOUT), probes=False)
    run = diagnosis.save(tmp_path, correct=np.where(scored, ~broken, np.nan))
    record = summarize(run, full=False).first(kind="failure_auc")
    assert (record.value, record.details["combinations"]) == (1, 6)


def test_a_constant_site_is_marked_and_users_text_stays_text(tmp_path):
    parts, whole = synthetic()
    dead, odd = "dead $\\frac$", "<script>alert(1)</script>"
    codes = Codes(parts, {odd: whole, dead: np.ones_like(whole)}, IDS, labels={"$\\x$": IDS[:, 0]})
    with pytest.warns(RepdiagWarning, match="Not measured"):
        result = repdiag.analyze(save(tmp_path, codes, site=dead, config={"<b>": "</td>"}))
    values = {r["site"]: r["value"] for r in result.summary["records"] if r["kind"] == "he"}
    assert values[dead] is None
    assert values[odd] > 0
    page = result.report.read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<b>" not in page


def test_a_file_of_codes_becomes_a_run_beside_it(tmp_path):
    parts, whole = synthetic()
    np.savez(tmp_path / "codes.npz", part_0=parts[0], part_1=parts[1], whole=whole, groups=IDS)
    result = repdiag.analyze(tmp_path / "codes.npz")
    assert result.report == tmp_path / "codes-analysis" / "report.html"
    expected = repdiag.homomorphism_error(parts, whole, groups=IDS).value
    assert result.summary["diagnostics"]["he"] == pytest.approx(expected)


def test_out_never_replaces_another_runs_report(analysis, tiny_run):
    with pytest.raises(InputError, match="holds another run"):
        repdiag.analyze(tiny_run, out=analysis.report.parent)


def test_out_never_replaces_a_users_file(tiny_run, tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    with pytest.raises(InputError, match="would be replaced"):
        repdiag.analyze(tiny_run, out=tmp_path)
    assert (tmp_path / "summary.json").read_text() == "mine"


def test_failure_auc_leaves_out_combinations_with_an_untrained_part(tmp_path):
    """They fail, and a perfect code is mispredicted there, so counting them would give an AUC near 1."""
    combinations = [
        Combination(ids=(a, b), status="unused" if a in (b, 5) else "seen", exact=float(a != 5))
        for a, b in np.unique(IDS, axis=0).tolist()
    ]
    codes = Codes(*synthetic(np.zeros_like(HELDOUT)), IDS)
    run = save(tmp_path, codes, evaluation=Evaluation({}, combinations=combinations))
    record = summarize(run, full=False).first(kind="failure_auc")
    assert (record.value, record.details["combinations"], record.details["undetermined"]) == (None, 5, 6)


def test_a_doubt_about_transfer_he_reaches_the_user(tmp_path):
    codes = Codes(*synthetic(), IDS, heldout=np.arange(len(IDS)) % 4 == 0)
    with pytest.warns(RepdiagWarning, match="Transfer HE: Not measured: Every combination in test"):
        assert "Read the warnings" in repdiag.analyze(save(tmp_path, codes)).sentences[-1]


def test_runs_whose_he_was_measured_differently_are_told_apart(tmp_path):
    for seed, holdout in enumerate(["combinations", "parts"]):
        plan = Plan(he=Measure(composition="whole", site="codes", holdout=holdout))
        write_codes_run(
            tmp_path / holdout, Codes(*synthetic(), IDS), plan, config={"seed": seed}, outcomes={"ood": seed}
        )
    with pytest.warns(RepdiagWarning, match=r"different choices of holdout \(combinations, parts\)"):
        repdiag.analyze(tmp_path)
    assert pd.read_csv(tmp_path / "runs.csv")["he_holdout"].tolist() == ["combinations", "parts"]


def test_a_long_run_is_measured_at_a_stated_selection_of_its_steps(
    tmp_path, capsys, monkeypatch, blank_figures
):
    monkeypatch.setattr("repdiag.workflows.measure.summary.MOST_STEPS", 4)
    parts, whole = synthetic()
    noise = np.random.default_rng(1).normal(size=whole.shape)
    with open_run(tmp_path / "run", {}) as writer:
        writer.update(plan=Plan(he=Measure(composition="whole", site="codes")))
        for step in range(0, 100, 10):
            codes = Codes(parts, whole + noise * step / 50, IDS)
            writer.add_codes("whole", step, codes, untrained=step == 0)
        writer.finish(Evaluation({}))

    def curve(summary):
        return {record["step"]: record["value"] for record in summary["records"] if record["kind"] == "he"}

    some = repdiag.analyze(tmp_path / "run")
    assert some.summary["steps"] == sorted(curve(some.summary)) == [0, 30, 60, 90]
    assert "4 of the 10 recorded steps" in some.sentences[-1]
    assert "4 of the 10 recorded steps" in some.report.read_text()
    assert main(["analyze", str(tmp_path / "run"), "--all-steps", "--json"]) == 0
    every = json.loads(capsys.readouterr().out)
    assert len(curve(every)) == 10
    assert curve(some.summary).items() <= curve(every).items()
    assert every["diagnostics"] == some.summary["diagnostics"]


@pytest.fixture
def analyzed(tmp_path, blank_figures):
    return repdiag.analyze(save(tmp_path / "run", Codes(*synthetic(), IDS)))


def test_a_current_report_is_returned_as_it_is_and_without_the_slow_imports(analyzed):
    folder, before = analyzed.report.parent, analyzed.report.stat()
    again = repdiag.analyze(folder)
    assert (again.summary, again.sentences, again.rows) == (
        analyzed.summary,
        analyzed.sentences,
        analyzed.rows,
    )
    script = "import sys; from repdiag.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    said = subprocess.check_output([sys.executable, "-c", script, "analyze", folder], text=True)
    assert said.startswith(repr(analyzed))
    assert not {"matplotlib", "pandas", "scipy", "torch"} & set(said.split())
    assert analyzed.report.stat().st_ino == before.st_ino


def test_a_report_is_made_without_the_slowest_imports(tiny_run, tmp_path):
    script = "import sys, repdiag; repdiag.analyze(sys.argv[1], out=sys.argv[2]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, tiny_run.path, tmp_path], text=True)
    assert not {"torch", "sklearn", "scipy.stats", "matplotlib.pyplot"} & set(modules.split())


@pytest.mark.parametrize("change", ["cut", "edited", "summary", "no summary", "plan", "version", "name"])
def test_a_report_is_made_again_after_any_change(analyzed, change, monkeypatch):
    folder, page = analyzed.report.parent, analyzed.report.read_bytes()
    before = analyzed.report.stat().st_mtime_ns
    match change:
        case "cut" | "edited":
            analyzed.report.write_bytes(page[:-3] if change == "cut" else page.replace(b"HE is", b"HE was"))
        case "summary":
            (folder / "summary.json").write_text("{")
        case "no summary":
            (folder / "summary.json").unlink()
        case "plan":
            (folder / "run.json").write_text(
                (folder / "run.json").read_text().replace('"seed": 0', '"seed": 1')
            )
        case "version":
            monkeypatch.setattr("repdiag.workflows.analyze.__version__", "99")
        case "name":
            folder = folder.rename(folder.with_name("renamed"))
    again = repdiag.analyze(folder)
    assert again.report.stat().st_mtime_ns > before
    assert (again.report.read_bytes() == page) == (change not in ("plan", "version", "name"))
    assert again.summary == repdiag.load(folder).summary


def test_a_run_that_changes_while_its_report_is_made_gets_a_new_one(analyzed):
    folder, manifest = analyzed.report.parent, analyzed.report.with_name("run.json")

    def changing_the_run(*arguments, **options):
        manifest.write_text(manifest.read_text().replace('"seed": 0', '"seed": 1'))
        return make_report(*arguments, **options)

    analyzed.report.unlink()
    with mock.patch("repdiag.workflows.run_report.make_report", changing_the_run):
        page = repdiag.analyze(folder).report.read_bytes()
    assert repdiag.analyze(folder).report.read_bytes() != page


def test_a_current_report_does_not_hide_a_damaged_run(analyzed):
    (codes,) = analyzed.report.parent.glob("codes-*")
    codes.write_bytes(codes.read_bytes()[:-1] + b"!")
    with pytest.raises(InputError, match="was altered"):
        repdiag.analyze(analyzed.report.parent)


@pytest.mark.parametrize(
    "options",
    [
        {"train_pairs": 12, "relation": "<", "heldout_pairs": ["3,8", "2,7"], "forecast": False},
        {"relation": "minus", "steps": 200, "learning_rate": 1e-5},
        {"task": "grid", "train_cells": 24, "heldout": ["square/blue/*"], "flip": False},
        {"task": "scan", "split": "add-jump", "layers": 2, "freeze": ["layer0"]},
    ],
)
def test_the_suggested_command_trains_the_same_run_but_for_the_change(options):
    config = tasks.parse_config(options).model_dump(mode="json")
    program, *arguments = shlex.split(train_command(config, {"recombine": 1.0}))
    with mock.patch("repdiag.workflows.train.train", side_effect=InputError) as train:
        main(arguments)
    asked = {name: value for name, value in train.call_args.kwargs.items() if name not in ("out", "config")}
    assert (program, tasks.parse_config(asked)) == ("repdiag", tasks.parse_config(options | {"recombine": 1}))
    assert train_command(config, {"train_pairs": 1000}) == ""
