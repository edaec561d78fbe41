from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from repdiag.workflows.pretrained.answers import Answered, AnswerRules, _form_warnings, accuracy_evaluation
from repdiag.workflows.pretrained.failures import failures_evaluation
from repdiag.workflows.pretrained.request import Request
from repdiag.workflows.pretrained.table import read_rows_of

EXAMPLE = Path(__file__).parents[3] / "examples" / "animals.csv"


@pytest.mark.parametrize(
    ("given", "true", "lenient", "strict"),
    [
        (" fox", "fox", True, True),
        ("Red  fox.", "red fox", True, False),
        ("7", "007", False, False),
        ("", ".", False, False),
    ],
)
def test_what_counts_as_right(given, true, lenient, strict):
    for rules, expected in (
        (AnswerRules(None, 1, strict=False), lenient),
        (AnswerRules(None, 1, strict=True), strict),
    ):
        assert (rules.comparable(given) == rules.comparable(true)) == expected


def test_answers_that_are_wrong_in_form_alone_are_pointed_out():
    wordy, empty = _form_warnings([("fox did it", "fox"), ("", "fox"), ("foxes", "fox"), ("fox", "fox")])
    assert wordy.startswith("1 of the 4 answers count as wrong")
    assert empty.startswith("1 of the 4 answers are empty")


def test_three_parts_of_the_example_are_listed_from_the_worst_up():
    parts = ["agent", "patient", "answer"]
    rows = read_rows_of(Request(model="", table=str(EXAMPLE), text="question", parts=parts, answer="answer"))
    correct = (rows.parts != ["Bear", "Crow", "Crow"]).any(axis=1).to_numpy().copy()
    correct[0] = True  # one of that combination's four rows
    (listed,) = accuracy_evaluation(rows, Answered(rows.truth, np.ones(len(rows)), correct, [])).exhibits
    assert listed.rows[0] == {"combination": "Bear, Crow, Crow", "rows": 4, "accuracy": 0.25}
    assert sum(row["rows"] for row in listed.rows) == 224


@pytest.mark.parametrize(
    ("error_shift", "doubt_shift", "conclusion", "alone"),
    [
        (2, 0.3, "adds to", "That is better"),
        (1.2, 1.8, "adds to", "That is worse"),
        (0, 2, "adds nothing to", "That is worse"),
        (0, 0, "is not shown to add anything to", "not clearly better or worse"),
    ],
)
def test_the_verdict_follows_the_figures(error_shift, doubt_shift, conclusion, alone):
    rng = np.random.default_rng(0)
    fails = rng.random(1500) < 0.4
    useless, error, doubt = noise = np.empty((3, 1500))
    for side in (fails, ~fails):  # the same distribution on both, so that only the shifts tell them apart
        quantiles = norm.ppf((np.arange(side.sum()) + 0.5) / side.sum())
        noise[:, side] = rng.permuted(np.tile(quantiles, (3, 1)), axis=1)
    errors = pd.DataFrame({"first": useless, "second": error + error_shift * fails})
    errors.iloc[:7] = np.nan
    probabilities = 1 / (1 + np.exp(doubt + doubt_shift * fails))
    evaluation = failures_evaluation(errors, Answered([], probabilities, ~fails, []), np.arange(1500) // 3)
    assert f"row error {conclusion} the model's" in evaluation.verdict[0]
    recommends_probability = evaluation.next_step.startswith("pick out doubtful")
    assert recommends_probability == (conclusion == "adds nothing to")
    assert alone in evaluation.verdict[2]
    assert evaluation.outcomes["sequence_probability_auc"] == pytest.approx(
        norm.cdf(doubt_shift / 2**0.5), abs=0.05
    )
    assert evaluation.outcomes["row_error_auc"] == pytest.approx(norm.cdf(error_shift / 2**0.5), abs=0.05)
    assert evaluation.exhibits[1].caption.endswith("7 rows.")


def test_without_failures_the_verdict_says_why_there_is_no_comparison():
    answered = Answered([], np.ones(30), np.ones(30, bool), [])
    evaluation = failures_evaluation(pd.DataFrame({"site": np.arange(30.0)}), answered, np.arange(30))
    assert evaluation.verdict[0].endswith("there are 0 and 30.")
    assert not evaluation.outcomes
