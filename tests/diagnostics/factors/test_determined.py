import itertools

import numpy as np
import pytest

from repdiag.diagnostics.factors import determined as module
from repdiag.diagnostics.factors.design import Covariance
from repdiag.diagnostics.factors.determined import determined, one_hots
from repdiag.diagnostics.groups import read_groups


def rows(cells, sizes):
    return np.hstack([np.eye(size)[column] for size, column in zip(sizes, cells.T, strict=True)])


def random_grids(factors, count):
    """Grids with gaps, trained on about as many cells as they have values: there both answers occur."""
    rng = np.random.default_rng(factors)
    for _ in range(count):
        sizes = rng.integers(1, 6, factors).tolist()
        cells = rng.permutation(list(itertools.product(*map(range, sizes))))[:40]
        yield cells[: rng.integers(1, sum(sizes) + 1)], cells, sizes


@pytest.mark.parametrize(("factors", "dense"), [(1, 500), (2, 500), (3, 500), (4, 500), (3, 0), (4, 0)])
def test_determined_agrees_with_a_rank_test(factors, dense, monkeypatch):
    monkeypatch.setattr(module, "_DENSE_UP_TO", dense)
    answers = set()
    for trained, cells, sizes in random_grids(factors, 40):
        design = rows(trained, sizes)
        rank = np.linalg.matrix_rank(design)
        expected = [np.linalg.matrix_rank(np.vstack([design, row])) == rank for row in rows(cells, sizes)]
        assert determined(trained, cells, sizes).tolist() == expected
        answers.update(expected[len(trained) :] if factors > 1 else expected)
    assert answers == {True, False}


def test_with_three_factors_a_chain_is_not_enough():
    trained = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1]])
    cell = np.array([[1, 1, 0]])
    for pair in itertools.combinations(range(3), 2):
        assert determined(trained[:, pair], cell[:, pair], [2, 2])[0]
    assert not determined(trained, cell, [2, 2, 2])[0]


def leverage(trained, cells, sizes):
    return Covariance(one_hots(trained, sizes)).leverages(one_hots(cells, sizes))


@pytest.mark.parametrize("factors", [1, 2, 3, 4])
def test_leverage_follows_its_formula(factors):
    for trained, cells, sizes in random_grids(factors, 10):
        design, x = rows(trained, sizes), rows(cells, sizes)
        expected = np.diag(x @ np.linalg.inv(design.T @ design + 0.1 * np.eye(sum(sizes))) @ x.T)
        np.testing.assert_allclose(leverage(trained, cells, sizes), expected)


@pytest.mark.parametrize("factors", [1, 2, 3])
def test_nothing_trained_and_nothing_asked(factors):
    none, one, sizes = np.zeros((0, factors), int), np.zeros((1, factors), int), [2] * factors
    assert determined(none, one, sizes).tolist() == [False]
    assert leverage(none, one, sizes) == pytest.approx([10 * factors])
    assert determined(one, none, sizes).shape == leverage(one, none, sizes).shape == (0,)


@pytest.mark.parametrize("factors", [2, 3])
def test_groups_apply_the_same_test_to_each_training_set(factors):
    cells = np.array(list(itertools.product(range(3), repeat=factors)))
    trains = list(np.random.default_rng(0).random((20, len(cells))) < 2.5 * factors / len(cells))
    expected = [determined(cells[train], cells, [3] * factors) for train in trains]
    np.testing.assert_array_equal(read_groups(cells, len(cells), None).determined(trains), expected)
