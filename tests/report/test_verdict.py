"""A run's verdict says what its figures say."""

import itertools

import numpy as np
import pytest

from repdiag import Codes
from repdiag.core.errors import collecting
from repdiag.report.document import Picture, Tabular, write_html
from repdiag.report.run.he_sections import failure_auc_words
from repdiag.report.run.page import run_document
from repdiag.report.run.verdict import run_verdict
from repdiag.runs.evaluation import Evaluation, Measure, Plan, finding
from repdiag.runs.forecasts import estimate_evaluation
from repdiag.runs.summary import Record
from repdiag.runs.writer import write_codes_run
from repdiag.workflows.measure.summary import summarize

IDS = np.repeat(list(itertools.product(range(5), range(5, 10))), 4, axis=0)
ONE_HOTS = np.eye(10)
PARTS = [ONE_HOTS[column] for column in IDS.T]


def measured(folder, whole, untrained=None, ids=IDS, heldout=None, values=ONE_HOTS):
    parts = [values[column] for column in ids.T]
    trained, untrained = (
        None if w is None else Codes(parts, w, ids, heldout=heldout, part_names=["colour", "shape"])
        for w in (whole, untrained)
    )
    run = write_codes_run(
        folder, trained, Plan(he=Measure(composition="whole", site="codes")), untrained=untrained
    )
    with collecting():
        return run, summarize(run, full=True)


def code(noise=0.1, interaction=0.0, parts=PARTS):
    rng = np.random.default_rng(0)
    additive = np.hstack(parts) @ rng.normal(size=(10 * len(parts), 8))
    return additive + rng.normal(0, noise, (100, 8)) + rng.normal(0, interaction, (25, 8)).repeat(4, axis=0)


def words(run, summary, evaluation=None):
    return " ".join(run_verdict(run, evaluation or run.evaluation(), summary))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return measured(tmp_path_factory.mktemp("plain"), code())


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return measured(tmp_path_factory.mktemp("split"), code(), heldout=np.arange(100) < 4)


def test_the_page_opens_with_accuracy_adaptation_and_warnings_and_then_the_contents(awkward_report, tmp_path):
    document = awkward_report[0]
    accuracy, adaptation = document.opening[:2]
    assert "right on 25.0% of inputs from held-out combinations, and on 100.0% from seen ones" in accuracy
    assert "are (a_b, green) at 0.0% and (50%, red) at 50.0%." in accuracy
    assert "estimates held-out accuracy at 30.0%" in adaptation
    assert "it rises from 25.0% to 75.0%" in adaptation
    assert "90.0%" not in " ".join(document.opening)  # a baseline
    titles = [section.title for section in document.shown_sections()]
    assert titles.index("Baselines of the estimate") > titles.index("Probes")
    write_html(document, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    order = ["Verdict", "use the answers of repdiag.adapt", "Only 4 rows are new.", "Contents", "<img"]
    assert sorted(order, key=page.index) == order


def test_each_control_is_named_with_its_result(tmp_path):
    vectors = np.random.default_rng(1).normal(size=(10, 10))
    run, summary = measured(tmp_path, code(parts=PARTS[:1]), untrained=code(noise=2), values=vectors)
    text, he = words(run, summary), summary.first(kind="he")
    untrained, without = summary.diagnostics["he_untrained"], he.details["without"]
    assert (
        f"untrained ({untrained:.3g}) and without colour ({without['colour']:.3g})." in text.split("beats")[1]
    )
    assert f"not clearly better than the control without shape ({without['shape']:.3g})" in text
    assert "not clearly better than the control with random codes" in text


def test_one_hots_are_not_set_against_random_codes_and_a_run_may_give_its_own_advice(plain):
    text = words(*plain, finding("next_step", text="try another prompt."))
    assert "HE beats each of these controls: without colour" in text
    assert "random codes" not in text
    assert text.endswith("What to try next: try another prompt.")


def test_a_high_floor_is_not_taken_for_a_lack_of_composition(tmp_path):
    run, summary = measured(tmp_path / "noisy", code(noise=2), untrained=code(interaction=0.7))
    text = words(run, summary)
    assert f"one combination, is {summary.diagnostics['floor']:.3g}" in text
    assert "Most of HE is floor" in text
    assert "no sign" not in text
    tangled = words(*measured(tmp_path / "tangled", code(interaction=2), untrained=code()))
    assert "worse than the control with the network untrained" in tangled
    assert "no sign that training" in tangled


@pytest.mark.parametrize("bag", [True, False])
def test_binding_is_stated_where_slots_share_their_values(tmp_path, blank_figures, bag):
    ids, embeddings = IDS % 5, np.random.default_rng(0).normal(size=(5, 8))
    left, right = (np.eye(10)[column] for column in ids.T)
    run, summary = measured(
        tmp_path,
        code(parts=[left + right] if bag else [left, right]),
        code(noise=9),
        ids,
        values=embeddings,
    )
    document, figures = run_document(run, summary), summary.diagnostics
    text = " ".join(document.opening)
    assert f"It is {figures['binding']:.3g}" in text
    assert f"chance is 0.5 and the untrained network has {figures['binding_untrained']:.3g}." in text
    assert ("bag of parts" in text) == bag
    (section,) = (section for section in document.shown_sections() if section.title == "Binding")
    assert section.blocks[1].rows[0]["untrained"] == figures["binding_untrained"]


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ({}, "does not say how accurate"),
        ({"adapted_exact": 0.9}, "does not say how accurate that is. Homomorphism"),
        ({"ood": 12.5}, "scores 12.5 on ood"),
        ({"heldout_exact": 41.0}, "scores 41 on heldout_exact"),
        ({"seen_exact": 0.99999, "heldout_exact": 0.98}, "99.9% from seen ones"),
        ({"seen_exact": 0.99, "heldout_exact": 0.98}, "next: a harder split"),
        ({"seen_exact": 0.5, "heldout_exact": 0.1}, "next: make the model more accurate on seen"),
        ({"seen_exact": 0.99, "heldout_exact": 0.4}, "try repdiag.adapt"),
    ],
)
def test_the_accuracy_and_the_advice_follow_the_outcomes(split, outcomes, expected):
    assert expected in words(*split, Evaluation(outcomes))


def test_a_loss_by_mending_is_said_and_an_untrusted_estimate_is_not(split):
    accuracy = Evaluation({"seen_exact": 0.99, "heldout_exact": 0.4})
    text = words(*split, accuracy + estimate_evaluation("adapt", {"forecast": 0.5}, 0.4, {}, mended=0.3))
    assert "falls from 40.0% to 30.0%" in text
    assert "next: train on more" in text
    doubted = {"mended": 0.9, "trusted": False, "warnings": ["It cannot be trusted."]}
    text = words(*split, accuracy + estimate_evaluation("operator", {"forecast": 0.5}, 0.4, {}, **doubted))
    assert "It cannot be trusted." in text
    assert "50.0%" not in text
    assert "90.0%" not in text


def test_a_split_that_holds_out_no_combination_is_not_said_to(plain):
    text = words(*plain, Evaluation({"seen_exact": 0.99, "heldout_exact": 0.4}))
    assert "40.0% of held-out inputs" in text
    assert "next: hold out whole combinations" in text


@pytest.mark.parametrize(
    ("auc", "failures", "said", "unsaid"),
    [
        (0.9, 20, "a higher transfer HE than the rest", "may be chance"),
        (0.1, 20, "does not point to failures", "a higher"),
        (0.9, 1, "may be chance", "lower"),
        (0.55, 20, "hardly tells", "tend to"),
        (None, 0, "fails on none", "AUC"),
    ],
)
def test_the_words_on_an_auc_follow_it(auc, failures, said, unsaid):
    text = failure_auc_words(Record(value=auc, details={"combinations": 40, "failures": failures}))
    assert said in text
    assert unsaid not in text


def test_captions_and_columns_are_only_of_what_the_run_has(plain, blank_figures):
    blocks = [block for section in run_document(*plain).shown_sections() for block in section.blocks]
    captions = [block.caption for block in blocks if isinstance(block, Picture | Tabular)]
    columns = [column for block in blocks if isinstance(block, Tabular) for column in block.rows[0]]
    text = " ".join([*captions, *columns]).lower()
    assert "floor" in text
    assert not [word for word in ("held", "transfer", "untrained") if word in text]
