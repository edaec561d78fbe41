import pytest

from repdiag.workflows.pretrained.answers import AnswerRules, _form_warnings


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
