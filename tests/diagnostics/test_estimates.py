import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from repdiag import Codes
from repdiag.diagnostics.auc import auc
from repdiag.diagnostics.estimates import average_thresholded_confidence
from repdiag.diagnostics.heldout import with_correctness


def test_auc_matches_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    signal, fails = rng.integers(5, size=40), rng.random(40) < 0.3
    assert auc(signal, fails).value == pytest.approx(roc_auc_score(fails, signal))
    assert auc(signal, np.ones(40, bool)) is None
    assert auc(fails, fails).ci[0] < 0.9


@pytest.mark.parametrize("shift", [0, 1, 2.5])
def test_the_interval_of_an_auc_covers(shift):
    rng, fails = np.random.default_rng(0), np.arange(120) < 25
    intervals = np.array([auc(rng.normal(size=120) + shift * fails, fails).ci for _ in range(400)])
    truth = norm.cdf(shift / 2**0.5)
    assert 0.92 < np.mean((intervals[:, 0] < truth) & (truth < intervals[:, 1])) < 0.995


@pytest.mark.parametrize("confidence", [np.linspace(0, 1, 10), np.ones(10), np.repeat([0.5, 1], 5)])
@pytest.mark.parametrize("wrong", [0, 3, 10])
def test_atc_reproduces_accuracy_on_the_trained_rows(confidence, wrong):
    found = average_thresholded_confidence(confidence, np.arange(10) >= wrong, confidence)
    assert found == pytest.approx(1 - wrong / 10)


def test_atc_counts_the_rows_above_its_threshold():
    trained, correct = np.array([0.9, 0.2, 0.6, 0.8]), np.array([False, True, True, True])
    assert average_thresholded_confidence(trained, correct, np.array([0.1, 0.3, 0.7, 1, 0.95])) == 0.6


@pytest.mark.parametrize(("of_groups", "of_answers"), [(int, float), (float, int), (int, int)])
def test_a_whole_number_beside_text_is_right_as_an_integer_or_a_float(of_groups, of_answers):
    rows = pd.DataFrame({"colour": ["red", "red", "blue", "blue"], "size": [1, 10, 1, 10]})
    answers = rows.assign(size=[1, 10, 1, 1]).astype({"size": of_answers})
    codes = Codes([np.eye(4)] * 2, np.eye(4), rows.astype({"size": of_groups}), answers=answers)
    assert with_correctness(codes).correct.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("colours", [["red", "blue"], [0, 1]])
@pytest.mark.parametrize(
    ("sizes", "said"),
    [
        ([1, 2, 1, 2], [1, 2, 1, "unsure"]),
        ([False, True, False, True], [0, 1, 0, 0]),
        ([0.1, 0.2, 0.1, 0.2], np.float32([0.1, 0.2, 0.1, 0.1])),
        (["7", "x", "7", "7"], ["7", "x", "7", "007"]),
    ],
)
def test_an_answer_is_right_if_it_names_the_true_value_in_any_type(colours, sizes, said):
    rows = pd.DataFrame({"colour": np.repeat(colours, 2), "size": sizes})
    codes = Codes([np.eye(4)] * 2, np.eye(4), rows, answers=rows.assign(size=said))
    assert with_correctness(codes).correct.tolist() == [1, 1, 1, 0]


def test_class_numbers_under_the_parts_names_are_not_all_wrong():
    rows = pd.DataFrame({"colour": ["red", "red", "blue", "blue"], "shape": ["car", "hat"] * 2})
    answers = {"colour": [0, 0, 1, 1], "shape": [0, 1, 0, 0]}
    codes = Codes([np.eye(4)] * 2, np.eye(4), rows, heldout=[("blue", "hat")], answers=answers)
    assert with_correctness(codes).correct.tolist() == [1, 1, 1, 0]
