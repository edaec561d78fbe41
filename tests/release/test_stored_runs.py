"""A folder that a release wrote opens whole, and repeating its command recognises it."""

import json

import numpy as np
import pandas as pd
import pytest

import repdiag

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
NETWORKS = {
    "scan": {"transformer"},
    "grid": {"model", "reader"},
    "relational": {"splitter", "weaver", "judge", "auditor"},
    "diagnosis": set(),
}
since_format_2 = pytest.mark.parametrize("stored", ["format-2", "format-3"], indirect=True)
since_format_3 = pytest.mark.parametrize("stored", ["format-3"], indirect=True)


def contents(folder):
    """The files that only training writes."""
    paths = [path for path in folder.rglob("*") if path.suffix in (".safetensors", ".jsonl")]
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in [*paths, *folder.rglob("run.json")]
    }


def assert_kept(before, after, path="", margin=1e-6):
    """Everything in `before` is in `after`, which may hold more."""
    if isinstance(before, dict):
        for key in before:
            assert_kept(before[key], after[key], f"{path}/{key}", margin)
    elif isinstance(before, list):
        assert len(before) == len(after), path
        for pair in zip(before, after, strict=True):
            assert_kept(*pair, path, margin)
    else:
        assert after == (pytest.approx(before, 1e-3, margin) if isinstance(before, float) else before), path


@pytest.mark.parametrize("kind", NETWORKS)
def test_a_run_opens_whole_and_measures_the_same(stored, kind):
    run = repdiag.load(stored / kind)
    assert set(run.networks) == NETWORKS[kind]
    assert all(run.state_dict(name) for name in run.networks)
    assert len(run.history) == run.config.get("steps", 0)
    assert_measures_the_same(run)


@since_format_2
@pytest.mark.parametrize(("kind", "steps"), [("tracked", (0, 2, 4)), ("trees", (1,))])
def test_a_users_run_opens_whole_and_measures_the_same(stored, kind, steps):
    run = repdiag.load(stored / kind)
    assert run.steps == steps
    assert_measures_the_same(run)


def corrected_columns(saved):
    """What the releases got wrong: a floor above HE, and transfer to nodes that no fit could determine."""
    interactions = [record["value"] for record in saved["records"] if record["kind"] == "interaction"]
    return {"he_transfer_depth_2", *(["floor", "interaction"] if min(interactions, default=0) < 0 else [])}


def margin_for(run, record):
    """The releases stopped a classifier short of its optimum, so a few rows that tie can fall otherwise."""
    if not record["kind"].startswith("probe") or record.get("metric") == "r2":
        return 1e-6
    return max(0.005, 3 / len(run.codes(record["step"], composition=record["composition"])))


def assert_measures_the_same(run):
    saved, files = run.summary, contents(run.path)
    assert all(len(run.codes(step, composition=name)) for step in run.steps for name in run.compositions)
    analysis = repdiag.analyze(run)
    assert analysis.report.stat().st_size > 10_000
    assert analysis.summary["outcomes"] == saved["outcomes"]
    corrected = corrected_columns(saved)
    margins = {record.get("column"): margin_for(run, record) for record in analysis.summary["records"]}
    for name in saved["diagnostics"].keys() - corrected:
        found = analysis.summary["diagnostics"][name]
        assert_kept(saved["diagnostics"][name], found, name, margins.get(name, 1e-6))
    identity = {"kind", "composition", "site", "operator", "holdout", "step", "label", "images"}
    for record in saved["records"]:
        if record.get("column") in corrected:
            continue
        same = {key: record[key] for key in identity & record.keys()}
        again = next(other for other in analysis.summary["records"] if same.items() <= other.items())
        margin = margin_for(run, again)
        assert_kept({key: value for key, value in record.items() if key != "warnings"}, again, margin=margin)
    assert contents(run.path) == files


@pytest.mark.parametrize("kind", ["scan", "grid", "relational"])
def test_repeating_train_recognises_the_run(stored, kind):
    files, config = contents(stored / kind), repdiag.load(stored / kind).config
    repdiag.train(out=stored / kind, config=config)
    assert contents(stored / kind) == files
    with pytest.raises(repdiag.InputError, match="another config"):
        repdiag.train(out=stored / kind, config=config, seed=1)


def test_repeating_save_recognises_the_run(stored, program):
    files = contents(stored / "diagnosis")
    program.save_diagnosis(stored / "diagnosis")
    assert contents(stored / "diagnosis") == files


def test_an_unfinished_run_goes_on_from_its_checkpoint(stored, program):
    with pytest.raises(repdiag.InputError, match="unfinished"):
        repdiag.load(stored / "unfinished")
    first = next((stored / "unfinished").glob("codes-*-000000.safetensors"))
    written = first.stat().st_mtime_ns
    run = repdiag.train(out=stored / "unfinished", progress=False, **program.SCAN)
    assert first.stat().st_mtime_ns == written
    pd.testing.assert_frame_equal(run.history, repdiag.load(stored / "scan").history, rtol=1e-3)
    assert repdiag.analyze(run).summary["diagnostics"]["he"] > 0


def test_repeating_a_sweep_trains_nothing_and_keeps_its_table(stored, no_workers):
    assert_sweep_is_recognised(stored / "study.toml", stored / "sweep")


@since_format_2
def test_repeating_a_functions_sweep_calls_nothing_and_keeps_its_table(stored, no_workers):
    assert_sweep_is_recognised(stored / "function.toml", stored / "function")


def assert_sweep_is_recognised(study, folder):
    files, table = contents(folder), pd.read_csv(folder / "runs.csv")
    names = json.loads((folder / "study.json").read_text())["runs"]
    analysis = repdiag.sweep(study, out=folder, progress=False)
    assert not analysis.summary["problems"]
    assert contents(folder) == files
    assert json.loads((folder / "study.json").read_text())["runs"] == names
    pd.testing.assert_frame_equal(pd.read_csv(folder / "runs.csv")[table.columns], table, rtol=1e-3)


@since_format_2
def test_repeating_a_tracked_training_recognises_the_run(stored, program_2):
    files = contents(stored / "tracked")
    tracker = program_2.track(stored / "tracked", [0, 2, 4])
    assert tracker.finished
    assert program_2.finish(tracker).steps == (0, 2, 4)
    assert contents(stored / "tracked") == files


@since_format_2
def test_a_tracker_goes_on_from_a_checkpoint_of_the_release(stored, program_2):
    state = json.loads((stored / "tracker-state.json").read_text())
    run = program_2.finish(program_2.track(stored / "tracking", [4], state))
    assert run.steps == (0, 2, 4)  # without step 3, which came after the checkpoint
    assert run.untrained_step == 0
    whole = repdiag.load(stored / "tracked").history
    pd.testing.assert_frame_equal(run.history[whole.columns], whole, rtol=1e-3)


@since_format_2
def test_a_saved_operator_predicts_as_it_did(stored, program_2):
    for kind in program_2.OPERATORS:
        operator = repdiag.load_operator(stored / f"{kind}.npz")
        expected = json.loads((stored / f"{kind}.json").read_text())
        assert operator.operator == kind
        np.testing.assert_allclose(operator(program_2.new_parts()), expected, rtol=1e-9, atol=1e-12)


@since_format_3
def test_a_diagnosis_with_answers_opens_whole_and_is_recognised(stored, program_3):
    run = repdiag.load(stored / "answers")
    assert run.evaluation().answers.true[:2] == ["red, 0", "red, 1"]
    assert_measures_the_same(run)
    analysis = repdiag.analyze(run)
    assert "adapted_estimate" in analysis.summary["diagnostics"]
    assert "estimates" not in " ".join(analysis.sentences)
    page = analysis.report.read_text()
    assert page.index("Do not quote adapted_estimate") < page.index("It was not told that those are all new")
    files = contents(run.path)
    program_3.save_answers(run.path)
    assert contents(run.path) == files


@since_format_3
def test_a_saved_adaptation_holds_and_predicts_what_it_did(stored, program_3):
    expected = json.loads((stored / "adaptation.json").read_text())
    assert_kept(expected, program_3.contents_of(repdiag.load_adaptation(stored / "adaptation.npz")))


def test_declaring_an_old_runs_outcomes_keeps_it_whole(stored, program):
    before = repdiag.load(stored / "diagnosis").evaluation()
    diagnosis = repdiag.diagnose(program.exact_codes(0), untrained=program.exact_codes(8))
    given = {"config": {"seed": 3}, "outcomes": {"ood_accuracy": 0.75}, "headline": "early"}
    run = diagnosis.save(stored / "diagnosis", **given, higher_is_better={"ood_accuracy": True})
    assert run.plan.higher_is_better == {"ood_accuracy": True}
    assert (run.evaluation().outcomes, run.evaluation().findings) == (before.outcomes, before.findings)
