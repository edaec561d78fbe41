"""A run's verdict says what its figures say."""

import itertools
import re

import numpy as np
import pytest

from repdiag import Codes
from repdiag.core.errors import collecting
from repdiag.report.document import Picture, Tabular, as_html
from repdiag.report.run.he_sections import failure_auc_words
from repdiag.report.run.layers import Layer, layers_paragraph
from repdiag.report.run.page import run_document
from repdiag.report.run.results import Results
from repdiag.report.run.tiles import tiles
from repdiag.report.run.verdict import Verdict
from repdiag.runs.answers import row_answers
from repdiag.runs.evaluation import Combination, Evaluation, Heatmap, Measure, Plan, finding
from repdiag.runs.forecasts import estimate_evaluation
from repdiag.runs.reader import Run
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


def verdict_on(run, summary, evaluation=None):
    return Verdict(Results(run, summary, evaluation or run.evaluation()), dict)


def words(run, summary, evaluation=None):
    return " ".join(verdict_on(run, summary, evaluation).sentences())


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return measured(tmp_path_factory.mktemp("plain"), code())


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return measured(tmp_path_factory.mktemp("split"), code(), heldout=np.arange(100) < 4)


def test_the_page_opens_with_accuracy_adaptation_and_warnings_and_then_the_contents(awkward_report):
    document = awkward_report[0]
    accuracy, adaptation = document.opening[:2]
    assert "right on 25.0% of inputs from held-out combinations, and on 100.0% from seen ones" in accuracy
    assert "1 of 4 (95% interval 4.6% to 69.9%)" in accuracy
    assert "estimates held-out accuracy at 30.0%" in adaptation
    assert "the actual accuracy rises from 25.0% to 75.0%" in adaptation
    assert "90.0%" not in " ".join(document.opening)  # a baseline
    titles = [section.title for section in document.shown_sections()]
    assert titles.index("Baselines of the estimate") > titles.index("Probes")
    page, worst = as_html(document), "are (a_b, green) at 0.0% (0 of 2) and (50%, red) at 50.0% (1 of 2)."
    order = ["Verdict", "<img", "Only 4 rows are new.", "use the answers of repdiag.adapt", worst, "Contents"]
    assert sorted(order, key=page.index) == order


def test_a_part_that_is_ignored_and_each_control_that_does_as_well_are_named(tmp_path):
    vectors = np.random.default_rng(1).normal(size=(10, 10))
    run, summary = measured(tmp_path, code(parts=PARTS[:1]), untrained=code(noise=2), values=vectors)
    text, without = words(run, summary), summary.first(kind="he").details["without"]
    assert text.startswith("The model ignores shape at codes.")
    assert f"not clearly higher without shape ({without['shape']:.3g})" in text
    assert "not clearly higher with random codes" in text
    assert "without colour" not in text


def test_one_hots_are_not_set_against_random_codes_and_a_run_may_give_its_own_advice(plain):
    text = words(*plain, finding("next_step", text="try another prompt."))
    assert "not clearly higher" not in text
    assert text.endswith("What to try next: try another prompt.")


def test_layers_are_judged_by_the_interaction_and_not_by_the_floor(tmp_path):
    trained = {"a": code(), "b": code(), "noisy": code(noise=0.6), "tangled": code(interaction=2)}
    untrained = {site: code(noise=1) for site in trained}
    plan = Plan(he=Measure(composition="whole", site="b"))
    run = write_codes_run(tmp_path, Codes(PARTS, trained, IDS), plan, untrained=Codes(PARTS, untrained, IDS))
    with collecting():
        summary = summarize(run, full=True)
    verdict, figures = verdict_on(run, summary), summary.by_site
    assert verdict.opening[0].startswith("The model composes at a to noisy; it does not compose at tangled.")
    share = figures["interaction@noisy"] / (1 - figures["floor@noisy"])
    assert verdict.layers[2].trained.value == pytest.approx(share)
    assert figures["he_untrained@b"] > figures["he@b"] + 0.3  # a gap that is nearly all floor
    assert verdict.layers[1].untrained.value < 0.15


@pytest.mark.parametrize(
    ("trained", "untrained", "found", "advice"),
    [
        (code(), code(interaction=2), "so training lowered it", "score each row"),
        (code(interaction=2), code(), "so training raised it", "another pooling"),
        (code(interaction=2), code(interaction=2), "is not shown to have changed it", "another pooling"),
        (code(), None, "composes at codes", "measure the same network untrained"),
        ({"early": code(), "codes": code(interaction=2)}, None, "not compose at codes", "codes from early"),
        (dict.fromkeys(["a", "b", "codes"], code(interaction=2)), None, "at any of its 3 sites", "pooling"),
        (code(noise=2)[::4], None, "is not shown to compose", "give each combination several inputs"),
    ],
)
def test_the_next_step_of_a_diagnosis_follows_from_its_layers(tmp_path, trained, untrained, found, advice):
    ids = IDS[::4] if len(trained) == 25 else IDS
    verdict = verdict_on(*measured(tmp_path, trained, untrained, ids))
    assert found in verdict.opening[0]
    assert advice in verdict.next_step


def test_training_is_credited_only_if_the_two_intervals_are_apart():
    def paragraph(ci, ci_before):
        he, before = Record(value=0.1, ci=ci), Record(value=0.3, ci=ci_before)
        layer = Layer("codes", he, Record(), Record(), before, Record())
        return layers_paragraph([layer], layer)

    assert "training lowered it" in paragraph((0.05, 0.2), (0.25, 0.4))
    assert "not shown to have changed it" in paragraph((0.05, 0.2), (0.15, 0.5))
    assert "not shown to have changed it" in paragraph(None, None)


def test_no_combination_is_called_worst_among_ties_and_each_part_has_its_counts(plain):
    right = np.isin(np.arange(100), [20, 21, 24, 40])
    verdict = verdict_on(*plain, Evaluation(answers=row_answers(100, correct=right)))
    assert (
        verdict.opening[0]
        == "The model is right on 4.0% of the inputs: 4 of 100 (95% interval 1.6% to 9.8%)."
    )
    assert verdict.opening[1].endswith("many of its answers are wrong.")
    assert verdict.details[0] == (
        "By colour, right answers range from 0 of 60 (0, 3 and 4) to 3 of 20 (1). "
        "By shape, right answers range from 0 of 60 (7, 8 and 9) to 3 of 20 (5). "
        "Of 25 combinations, 22 tie for the lowest accuracy, 0.0%."
    )


def test_the_worst_of_combinations_that_have_one_id_are_named(tmp_path):
    codes = Codes(PARTS, code(), np.arange(100) // 4)
    run = write_codes_run(tmp_path, codes, Plan(he=Measure(composition="whole", site="codes")))
    with collecting():
        summary = summarize(run, full=True)
    text = words(run, summary, Evaluation(answers=row_answers(100, correct=np.arange(100) > 4)))
    assert "Of 25 combinations, the worst are (0) at 0.0% (0 of 4) and (1) at 75.0% (3 of 4)." in text


THIN = {"train_pairs": 12, "he_reg": 0.0}


@pytest.mark.parametrize(
    ("config", "heldout", "changes"),
    [
        (THIN, 0.5, {"recombine": 1}),
        (THIN | {"recombine": 1, "recombine_into": "trained"}, 0.5, {"recombine": 1}),
        (THIN | {"recombine": 1}, 0.8, {"he_reg": 0.5}),
        (THIN | {"recombine": 1, "teacher": "adversarial"}, 0.8, {}),
        (THIN | {"relation": "minus"}, 0.1, {}),
        ({"task": "grid", "train_cells": None}, 0.99, {}),
        (THIN, 0.99, {"seed": 1}),
        ({}, 0.99, {"train_pairs": 12}),
        ({}, 0.5, {}),
        (THIN | {"task": "grid", "model": "entangled"}, 0.5, {"recombine": 1}),
        ({"task": "grid", "model": "entangled"}, 0.5, {"model": "factored"}),
        ({"task": "grid", "model": "factored"}, 0.5, {}),
        ({"task": "scan"}, 0.5, {"recombine": 1}),
        ({"task": "scan", "recombine": 1}, 0.5, {}),
    ],
)
def test_a_built_in_run_is_told_only_options_that_help_in_its_situation(
    tiny_run, plain, config, heldout, changes
):
    run = Run(tiny_run.path)
    run.manifest = run.manifest.model_copy(update={"config": run.config | config})
    unused = [Combination(ids=(1, 0), status="unused", exact=0)] if "train_pairs" in config else []
    evaluation = Evaluation({"seen_exact": 1, "heldout_exact": heldout}, combinations=unused)
    asked = dict(verdict_on(run, plain[1], evaluation).command)
    assert {name: value for name, value in asked.items() if value is not None} == changes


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
    document, figures, text = run_document(verdict_on(run, summary)), summary.diagnostics, words(run, summary)
    assert f"It is {figures['binding']:.3g}" in text
    assert f"chance is 0.5 and the untrained network has {figures['binding_untrained']:.3g}." in text
    assert ("bag of parts" in text) == ("no sign of binding" in document.opening[0]) == bag
    (section,) = (section for section in document.shown_sections() if section.title == "Binding")
    assert section.blocks[1].rows[0]["untrained"] == figures["binding_untrained"]


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ({}, "does not say how accurate"),
        ({"adapted_exact": 0.9}, "does not say how accurate"),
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
    text = words(
        *split, accuracy + estimate_evaluation("operator", {"heldout_agreement": 0.5}, 0.4, {}, **doubted)
    )
    assert "It cannot be trusted." in text
    assert "50.0%" not in text
    assert "90.0%" not in text


def test_a_split_that_holds_out_no_combination_is_not_said_to(plain):
    text = words(*plain, Evaluation({"seen_exact": 0.99, "heldout_exact": 0.4}))
    assert "40.0% of held-out inputs" in text
    assert "next: hold out whole combinations" in text


@pytest.mark.parametrize("heldout", [np.arange(100) % 4 == 0, None], ids=["a row of each", "no row"])
def test_seen_combinations_are_never_called_held_out(tmp_path, heldout):
    answers = row_answers(100, correct=np.arange(100) > 4)
    evaluation = Evaluation({"seen_exact": 0.96, "heldout_exact": 0.5}, answers=answers)
    verdict = verdict_on(*measured(tmp_path, code(), heldout=heldout), evaluation)
    assert "50.0% of held-out inputs" in verdict.opening[0]
    assert "Of 25 combinations" in verdict.details[0]
    assert "hold out whole combinations" in verdict.next_step
    assert run_document(verdict).evidence[0].caption == "The model's accuracy."


def test_what_is_true_only_of_one_side_of_the_split_names_that_side(tmp_path):
    heldout = np.arange(100) < 9  # two combinations, and one row of a third
    run, summary = measured(tmp_path, code(), heldout=heldout)

    def said(correct):
        return words(run, summary, Evaluation(answers=row_answers(100, correct=correct)))

    assert "Every combination is at 0.0% on the held-out rows." in said(~heldout)
    assert "the worst on the held-out rows, by colour and shape, is (0, 7)" in said(np.arange(100) != 8)
    assert "100.0% of the inputs that are not held out." in said(np.where(heldout, np.nan, 1))


def test_a_value_without_a_scored_row_is_not_among_the_best(plain):
    correct = np.where(IDS[:, 0] == 0, np.nan, np.arange(100) % 3 > 0)
    (table,) = verdict_on(*plain, Evaluation(answers=row_answers(100, correct=correct))).by_part
    assert len(table.rows) == 9
    assert "left out" not in table.caption


def test_a_heat_map_shows_100_only_where_nothing_failed():
    heatmap = Heatmap("", "", np.array([[0.997, 1, np.nan]]), ["a"], ["x", "y", "z"], "", "", "accuracy")
    assert re.findall(r'"tile">(\d*)<', tiles(heatmap).markup) == ["99", "100", ""]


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
    blocks = [
        block for section in run_document(verdict_on(*plain)).shown_sections() for block in section.blocks
    ]
    captions = [block.caption for block in blocks if isinstance(block, Picture | Tabular)]
    columns = [column for block in blocks if isinstance(block, Tabular) for column in block.rows[0]]
    text = " ".join([*captions, *columns]).lower()
    assert "floor" in text
    assert not [word for word in ("held", "transfer", "untrained") if word in text]
