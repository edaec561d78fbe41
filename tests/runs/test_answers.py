import numpy as np
import pandas as pd
import pytest
import torch

from repdiag import InputError
from repdiag.runs.answers import row_answers
from repdiag.runs.evaluation import Evaluation, finding
from repdiag.runs.serialization import decode_evaluation, pack_evaluation, unpack_arrays


def test_tables_are_matched_by_column_and_a_missing_row_is_neither_right_nor_wrong():
    truth = pd.DataFrame({"size": [1, 2, 3], "shape": ["car", "hat", "hat"], "colour": ["red", "red", "NA"]})
    answers = {"colour": ["red", "blue", "NA"], "shape": ["car", "hat", "hat"]}
    adapted = pd.DataFrame({"shape": ["hat", "hat"], "colour": ["red", "red"]}).reindex(range(3))
    record = row_answers(3, answers=answers, truth=truth, adapted=adapted)
    assert record.true == ["red, car", "red, hat", "NA, hat"]
    assert record.correct == [True, False, True]
    assert record.adapted == ["red, hat", "red, hat", None]
    assert record.adapted_correct == [False, True, None]


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, pd.Series, lambda v: np.array(v, float)])
def test_the_type_of_a_class_does_not_make_it_wrong(form):
    assert row_answers(3, answers=form([7, 1, 2]), truth=[7, 1, 3]).correct == [True, True, False]


def test_a_class_is_the_same_after_a_cast():
    answers = list(zip(torch.tensor([7.0, 8.0]), torch.tensor([0.3, 0.3]), strict=True))
    record = row_answers(2, answers=answers, truth=[("7", 0.3)] * 2)
    assert (record.model, record.correct) == (["7, 0.3", "8, 0.3"], [True, False])


def test_bytes_are_the_text_that_they_spell():
    record = row_answers(2, answers=np.char.encode(["écru", "red"]), truth=["écru", "blue"])
    assert (record.model, record.correct) == (["écru", "red"], [True, False])


def test_stated_flags_win_over_equality():
    record = row_answers(3, answers=["Paris.", "Rome", "?"], truth=["Paris"] * 3, correct=[1, 0, None])
    assert record.correct == [True, False, None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"answers": [1, 2, 3]}, "answers has 3 rows, but the codes have 2"),
        ({"correct": [0.3, 0.9]}, "one true or false"),
        ({"answers": np.ones((2, 5)), "truth": [0, 1]}, "classes, not logits"),
        ({"answers": np.ones((2, 5, 5))}, "flat list"),
        ({"answers": {"a": [0, 1]}, "truth": {"b": [0, 1]}}, "truth has no column 'a'"),
    ],
)
def test_answers_that_do_not_fit_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        row_answers(2, **arguments)


def test_answers_and_findings_are_read_as_they_were_stored():
    answers = row_answers(2, answers=["007", None], truth=["007", "8"])
    full = Evaluation({"a": 1.0}, answers=answers) + finding("missed_steps", steps=[2, 4])
    for evaluation in (full, Evaluation()):
        assert decode_evaluation(*unpack_arrays(pack_evaluation(evaluation), "", "")) == evaluation
