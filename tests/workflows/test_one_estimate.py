"""The one estimate of `forecast`, `diagnose` and `Tracker`, for models whose right answers are known."""

import collections
import importlib

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from sklearn.metrics import roc_auc_score
from torch import nn

import repdiag
from repdiag.diagnostics.estimates import named_answers, part_values
from repdiag.report.run.findings import words_of
from repdiag.report.terminal import Brief
from repdiag.runs.evaluation import Measure, Plan
from repdiag.runs.summary import Record
from repdiag.workflows.measure.engine import Engine
from repdiag.workflows.measure.evaluation import evaluate_answers

pytestmark = [
    pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning"),
    pytest.mark.usefixtures("blank_figures"),
]
COLOURS = np.array(["red", "yellow", "green", "cyan", "blue", "pink"])
IDS = np.indices((6, 6)).reshape(2, -1).T.repeat(12, axis=0)
TRUTH = pd.DataFrame({"digit": IDS[:, 0], "colour": COLOURS[IDS[:, 1]]})
HELDOUT = (IDS[:, 1] - IDS[:, 0]) % 6 > 2
INPUTS = torch.tensor(np.eye(6)[IDS].reshape(-1, 12) + np.random.default_rng(0).normal(0, 0.1, (432, 12)))
DATA = repdiag.Compositions(None, INPUTS, TRUTH, heldout=HELDOUT)
FAILS = HELDOUT & (IDS[:, 0] < 4)  # so a third of the held-out rows are right


class Stubborn(nn.Module):
    """Names both parts, but gives the digits 0 to 3 only the colours that they were trained in."""

    def __init__(self, heads=(0, 1)):
        super().__init__()
        self.code, self.digit_only, self.heads = nn.Identity(), nn.Identity(), list(heads)
        self.bans = nn.Parameter(torch.tensor(FAILS[::12].reshape(6, 6)).double())

    def forward(self, inputs):
        digit, colour = self.code(inputs).chunk(2, dim=1)
        colour = colour - 3 * self.bans[self.digit_only(digit).argmax(dim=1)]
        return 4 * torch.stack([digit, colour], dim=1)[:, self.heads]


class Sum(nn.Module):
    """Its task is the sum of the two ids, which it gets wrong where `Stubborn` does."""

    def __init__(self):
        super().__init__()
        self.parts = Stubborn()

    def forward(self, inputs):
        return nn.functional.one_hot(self.parts(inputs).argmax(dim=-1).sum(dim=1), 11).float()


@pytest.fixture
def fits(monkeypatch):
    """Counts each fit of HE and of adapt."""
    counts = collections.Counter()
    for module, name in (("workflows.measure.he", "homomorphism_error"), ("diagnostics.heldout", "adapt")):
        function = getattr(importlib.import_module(f"repdiag.{module}"), name)

        def counted(*arguments, function=function, name=name, **options):
            counts[name] += 1
            return function(*arguments, **options)

        monkeypatch.setattr(f"repdiag.{module}.{name}", counted)
    return counts


def test_the_model_runs_once_and_nothing_is_fitted_twice(tmp_path, fits):
    model, rows = Stubborn(), []
    model.register_forward_pre_hook(lambda _, given: rows.append(len(given[0])))
    diagnosis = repdiag.diagnose(model, DATA, "code", untrained=Stubborn(), seed=7)
    assert len(IDS) <= sum(rows) < len(IDS) + 10  # the self-check repeats a few
    assert fits == {"homomorphism_error": 3, "adapt": 1}  # HE, transfer HE and the untrained network's

    rows.clear()
    assert "Forecast(method='adapt', accuracy=0.333" in repr(diagnosis)
    diagnosis._repr_html_(), repr(diagnosis.forecast), diagnosis.adaptation, repdiag.explore(diagnosis)
    fits["homomorphism_error"] -= 1  # the explorer also shows the untrained network's held-out rows
    analysis = repdiag.analyze(diagnosis.save(tmp_path))
    assert (fits, rows) == ({"homomorphism_error": 3, "adapt": 1}, [])
    he = next(record for record in analysis.summary["records"] if record["kind"] == "he")
    assert (he["value"], *he["ci"]) == (diagnosis.he["code"].value, *diagnosis.he["code"].ci)


def test_a_repr_fits_nothing_where_there_is_no_estimate_to_show(fits):
    diagnosis = repdiag.diagnose(Sum(), DATA, "parts.code", probes=False)
    repr(diagnosis), diagnosis._repr_html_()
    assert not fits["adapt"]
    assert diagnosis.adaptation.accuracy is None
    assert diagnosis.adaptation.answers["colour"].tolist() == TRUTH["colour"][HELDOUT].tolist()
    assert fits["adapt"] == 1


@pytest.mark.parametrize("heads", [(0, 1), (1, 0), (1,)])
def test_a_forecast_for_labels_is_by_adapt_and_reads_no_held_out_value(heads):
    def correct(logits):
        return (logits.argmax(dim=-1).numpy() == IDS[:, heads]).all(axis=1)

    found = repdiag.forecast(Stubborn(heads), DATA, "code", correct=correct)
    assert (found.method, found.repaired_accuracy) == ("adapt", 1)
    assert (found.accuracy, found.actual) == pytest.approx((1 / 3, 1 / 3), abs=1e-3)
    assert found.adaptation.answers.equals(TRUTH[HELDOUT])
    assert np.array_equal(found.repaired.argmax(dim=-1), IDS[HELDOUT][:, heads])
    assert found.by_row["agrees"].tolist() == (~FAILS[HELDOUT]).tolist()

    hidden = TRUTH.copy()
    hidden.loc[HELDOUT] = [9, "unknown"]
    blind = repdiag.forecast(
        Stubborn(heads), repdiag.Compositions(None, INPUTS, hidden, heldout=HELDOUT), "code"
    )
    assert blind.by_row["p_right"].equals(found.by_row["p_right"])


def test_held_out_rows_of_trained_combinations_are_not_taken_for_new():
    trained = ~HELDOUT
    data = repdiag.Compositions(None, INPUTS[trained], TRUTH[trained], heldout=np.arange(216) % 3 == 0)
    assert repdiag.forecast(Stubborn(), data, "code").accuracy > 0.99


def saved(way, model, folder, site, correct=None, **outcomes):
    if way == "diagnose":
        run = repdiag.diagnose(model, DATA, site, probes=False).save(
            folder, outcomes=outcomes, correct=correct
        )
    else:
        tracker = repdiag.Tracker(model, DATA, site, out=folder, probes=False, correct=correct)
        tracker.record(0)
        run = tracker.finish(outcomes)
    return repdiag.analyze(run)


both_ways = pytest.mark.parametrize("way", ["diagnose", "Tracker"])


@both_ways
def test_a_run_has_one_estimate_and_keeps_the_user_s_outcome_primary(way, tmp_path):
    analysis = saved(way, Stubborn(), tmp_path, "code", f1=0.3)
    outcomes, diagnostics = analysis.summary["outcomes"], analysis.summary["diagnostics"]
    assert (outcomes["adapted_exact"], outcomes["seen_exact"], outcomes["f1"]) == (1, 1, 0.3)
    assert diagnostics["adapted_estimate"] == pytest.approx(outcomes["heldout_exact"], abs=1e-3)
    assert diagnostics["untrained_answers"] == pytest.approx(1 / 3)
    assert "forecast" not in diagnostics
    assert "rises from 33.3% to 100.0%" in analysis.sentences[1]
    run = repdiag.load(tmp_path)
    assert run.plan.primary == ("f1",)
    assert run.evaluation().answers.correct == (~FAILS).tolist()
    assert all(run.evaluation().answers.adapted_correct)


@both_ways
@pytest.mark.parametrize(
    ("model", "site", "correct", "reason"),
    [
        (Sum(), "parts.code", None, "no answers that name the parts"),
        (Stubborn(), "digit_only", None, "the codes at digit_only lack what the model reads"),
        (Stubborn(), "code", IDS.sum(axis=1) % 2 == 0, "task is not to name the parts"),
    ],
    ids=["another task", "a poor site", "another task by correct"],
)
def test_there_is_no_estimate_and_no_gain_where_they_would_be_wrong(
    way, tmp_path, model, site, correct, reason
):
    analysis = saved(way, model, tmp_path, site, correct, heldout_exact=0.4)
    assert not {"adapted_estimate", "adapted_exact"} & {row["measure"] for row in analysis.rows}
    assert reason in analysis.sentences[1]
    assert "rises" not in " ".join(analysis.sentences)


@both_ways
def test_correctness_gives_any_task_its_accuracy_by_combination_and_failure_aucs(way, tmp_path):
    analysis = saved(way, Sum(), tmp_path, "parts.code", ~FAILS)
    figures = {row["measure"]: row["value"] for row in analysis.rows}
    assert (figures["seen_exact"], figures["heldout_exact"]) == pytest.approx((1, 1 / 3))
    by_combination = {item.ids: item.exact for item in repdiag.load(tmp_path).evaluation().combinations}
    assert (len(by_combination), by_combination["0", "cyan"], by_combination["4", "yellow"]) == (36, 0, 1)
    assert "Accuracy by combination" in analysis.report.read_text()

    parts = [np.eye(6)[column] for column in IDS.T]
    transfer = repdiag.homomorphism_error(parts, INPUTS, groups=IDS, test=HELDOUT).by_group
    expected = roc_auc_score([digit < 4 for digit, _ in transfer["group"]], transfer["error"])
    assert figures["failure_auc"] == pytest.approx(expected)
    assert {"row_error_auc", "confidence_auc"} <= figures.keys()


def test_a_folder_with_other_answers_or_another_seed_is_not_taken_for_this_run(tmp_path):
    diagnosis = repdiag.diagnose(Stubborn(), DATA, "code", probes=False)
    for _ in range(2):
        run = diagnosis.save(tmp_path)
    assert repdiag.diagnose(run.codes(), probes=False).forecast.accuracy == diagnosis.forecast.accuracy
    others = [(Stubborn([1]), 0), (Stubborn(), 1)]
    for model, seed in others:
        with pytest.raises(repdiag.InputError, match="other codes or outcomes"):
            repdiag.diagnose(model, DATA, "code", probes=False, seed=seed).save(tmp_path)
    with pytest.raises(repdiag.InputError, match="one true or false"):
        diagnosis.save(tmp_path / "other", correct=[True] * 5)


def test_a_file_of_codes_with_answers_gets_the_estimate(tmp_path):
    answers = Stubborn()(INPUTS).argmax(dim=-1)
    parts = np.eye(6)[IDS.T]
    np.savez(tmp_path / "codes.npz", parts=parts, whole=INPUTS, groups=IDS, heldout=HELDOUT, answers=answers)
    summary = repdiag.analyze(tmp_path / "codes.npz").summary
    assert summary["diagnostics"]["adapted_estimate"] == pytest.approx(1 / 3, abs=1e-3)


def named(decisions, ids=IDS, heldout=HELDOUT):
    codes = repdiag.Codes([ids[:, :1]] * 2, ids, ids, heldout=heldout, answers=decisions)
    return named_answers(codes, part_values(codes))


def test_heads_are_matched_to_parts_only_where_they_name_them():
    digits = IDS[:, 0]
    assert named(digits % 2) is None
    assert named(np.c_[digits, digits]) is None
    assert named(np.where((digits < 2) & (IDS[:, 1] == 1), 5 - digits, digits)) is None  # as "not" would
    assert named(np.where(HELDOUT, 7, 5 - digits))["part 0"].tolist() == np.where(HELDOUT, 6, digits).tolist()


def test_chance_errors_among_many_combinations_do_not_hide_a_head_but_a_negation_does():
    ids = np.indices((60, 60)).reshape(2, -1).T.repeat(2, axis=0)
    rng, none = np.random.default_rng(0), np.zeros(len(ids), bool)
    assert named(np.where(rng.random(len(ids)) < 0.05, 0, ids[:, 1]), ids, none) is not None
    ids = np.indices((60, 4)).reshape(2, -1).T.repeat(6, axis=0)
    assert named(np.where(ids[:, 0] == 0, 3 - ids[:, 1], ids[:, 1]), ids, none[: len(ids)]) is None


@pytest.mark.parametrize(
    ("error_shift", "doubt_shift", "conclusion", "alone"),
    [
        (2, 0.3, "adds to", "That is better"),
        (1.2, 1.8, "adds to", "That is worse"),
        (0, 2, "adds nothing to", "That is worse"),
        (0, 0, "is not shown to add anything to", "not clearly better or worse"),
    ],
)
def test_the_words_on_failure_signals_follow_the_figures(error_shift, doubt_shift, conclusion, alone):
    rng = np.random.default_rng(0)
    fails = rng.random(1500) < 0.4
    useless, error, doubt = noise = np.empty((3, 1500))
    for side in (fails, ~fails):  # the same distribution on both, so that only the shifts tell them apart
        quantiles = norm.ppf((np.arange(side.sum()) + 0.5) / side.sum())
        noise[:, side] = rng.permuted(np.tile(quantiles, (3, 1)), axis=1)
    errors = {"first": useless, "second": error + error_shift * fails}
    errors["first"][:7] = np.nan
    evaluation = signals_of(errors, 1 / (1 + np.exp(doubt + doubt_shift * fails)), ~fails)
    words = words_of(evaluation)
    assert f"row error {conclusion} the model's" in words.verdict[0]
    assert words.next_steps[0].startswith("pick out doubtful") == (conclusion == "adds nothing to")
    assert alone in words.verdict[2]
    for name, shift in (("sequence_probability", doubt_shift), ("row_error", error_shift)):
        assert evaluation.outcomes[f"{name}_auc"] == pytest.approx(norm.cdf(shift / 2**0.5), abs=0.05)
    assert words.exhibits[1].caption.endswith("7 rows.")


def signals_of(errors, confidence, correct):
    blank = np.zeros(len(correct))
    codes = repdiag.Codes([blank], dict.fromkeys(errors, blank), np.arange(len(blank)) // 3)
    plan = Plan(he=Measure(composition="whole", site=codes.sites[-1]))
    taken = {
        ("row_error", plan.at("whole", site), 1): [Record(result=error)] for site, error in errors.items()
    }
    engine = Engine(lambda *_: codes.with_answers(None, confidence, correct), plan, taken=taken)
    return evaluate_answers(engine, 1, None, "sequence_probability")


def test_without_failures_the_verdict_says_why_signals_are_not_compared():
    evaluation = signals_of({"site": np.arange(90.0)}, np.ones(90), np.ones(90, bool))
    assert words_of(evaluation).verdict[0].endswith("there are 0 and 30.")
    assert evaluation.outcomes == {"exact": 1}


def test_however_much_there_is_to_say_the_terminal_gets_one_screen():
    text = Brief(["word " * 500, *["Warning: and more."] * 30], ["figure"] * 7, "step " * 200).text("Report")
    assert len(text.splitlines()) <= 23
    assert "30 more findings or warnings" in text
    assert text.endswith("Report")


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_where_adapt_gives_no_estimate_a_run_has_no_figure_and_one_sentence_why(tmp_path, blank_figures):
    """Each combination has a code of its own, unrelated to the others, and the model is always right."""
    ids = torch.cartesian_prod(torch.arange(4), torch.arange(4)).repeat(30, 1)
    noise = torch.randn(len(ids), 16, generator=torch.Generator().manual_seed(0))
    inputs = torch.eye(16)[4 * ids[:, 0] + ids[:, 1]] + 0.05 * noise
    heads = nn.Linear(16, 8, bias=False)
    heads.weight.data = 10 * nn.functional.one_hot(ids[:16]).flatten(1).T.float()
    model = nn.Sequential(nn.Identity(), heads, nn.Unflatten(1, (2, 4)))
    data = repdiag.Compositions(None, inputs, ids, heldout=ids[:, 0] == ids[:, 1])

    forecast = repdiag.forecast(model, data, "0")
    assert (forecast.accuracy, forecast.repaired_accuracy, forecast.trusted) == (None, None, False)
    assert "either may be right" in forecast.warnings[0]
    analysis = repdiag.analyze(repdiag.diagnose(model, data, "0", probes=False).save(tmp_path))
    figures = analysis.summary["diagnostics"] | analysis.summary["outcomes"]
    assert [figures.get(name) for name in ("adapted_estimate", "adapted_exact", "adapted_parts_exact")] == [
        None
    ] * 3
    assert " ".join(analysis.sentences).count("either may be right") == 1
