import pytest

from repdiag.workflows.pretrained.answers import comparable


@pytest.mark.parametrize(
    ("given", "true", "lenient", "strict"),
    [
        (" fox", "fox", True, True),
        ("Red  fox.", "red fox", True, False),
        ("7", "007", False, False),
        ("7", "7.0", True, False),
        ("1.1", "1.10", False, False),
        ("", ".", False, False),
    ],
)
def test_what_counts_as_right(given, true, lenient, strict):
    for is_strict, expected in ((False, lenient), (True, strict)):
        assert (comparable(given, strict=is_strict) == comparable(true, strict=is_strict)) == expected
