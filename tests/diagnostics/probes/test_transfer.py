import itertools

import numpy as np
import pytest

import repdiag

IDS = np.array(list(itertools.product(range(8), repeat=2)) * 2)
TEST = IDS[:, 0] == IDS[:, 1]
CODES = np.eye(8)[IDS].reshape(-1, 16) + 0.05 * np.random.default_rng(0).normal(size=(128, 16))


def test_it_scores_the_test_rows_and_never_fits_on_them():
    labels = IDS[:, 0]
    found = repdiag.probe(CODES, labels, IDS, test=TEST)
    assert (found.score, found.baseline, found.unscored, found.warnings) == (1, 1 / 8, (), ())
    assert found.control < 0.5
    assert (
        repdiag.probe(CODES, np.where(TEST & (labels < 2), labels + 1, labels), IDS, test=TEST).score == 0.75
    )
    assert repdiag.probe(CODES, labels + 0.5, IDS, test=TEST).score > 0.98


def test_a_split_that_tests_something_else_is_named():
    for test, message in (
        (IDS[:, 0] == 7, "class that no other row has"),
        (np.arange(128) < 20, "inside and outside"),
    ):
        with pytest.warns(repdiag.RepdiagWarning) as raised:
            repdiag.probe(CODES, IDS[:, 0], IDS, test=test)
        assert any(message in str(warning.message) for warning in raised)
    with pytest.raises(repdiag.InputError, match="marks 0 of 128"):
        repdiag.probe(CODES, IDS[:, 0], IDS, test=TEST & False)
