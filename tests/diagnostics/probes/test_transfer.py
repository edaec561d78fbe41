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


def test_rows_that_test_something_else_are_not_scored():
    with pytest.warns(repdiag.RepdiagWarning, match="16 of 30 test rows have a class that no other row has"):
        found = repdiag.probe(CODES, IDS[:, 0], IDS, test=TEST | (IDS[:, 0] == 7))
    assert (found.score, len(found.unscored)) == (1, 8)
    with pytest.raises(repdiag.InputError, match="20 of 20 test rows have a group that other rows have too"):
        repdiag.probe(CODES, IDS[:, 0], IDS, test=np.arange(128) < 20)
    with pytest.raises(repdiag.InputError, match="marks 0 of 128"):
        repdiag.probe(CODES, IDS[:, 0], IDS, test=TEST & False)


def test_copies_of_a_row_are_never_on_both_sides():
    codes = np.repeat(np.random.default_rng(0).normal(size=(40, 60)), 4, axis=0)
    labels = np.arange(160) // 4 % 2
    assert repdiag.probe(codes, labels).score == repdiag.probe(codes, labels, np.arange(160) // 4).score < 0.7
