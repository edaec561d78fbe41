"""The methods for large problems, on small ones, against the methods that test_solvers.py checks."""

import numpy as np
import pytest

import repdiag
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.he import ridge, solvers, warnings
from repdiag.diagnostics.he.cross_validation import plan_parts
from repdiag.diagnostics.he.operators import mlp
from repdiag.diagnostics.he.problem import Problem
from repdiag.diagnostics.he.solvers import Dual, Ridge, Streamed, choose_solver, in_memory, search, streamed
from repdiag.diagnostics.rows import Rows


@pytest.fixture
def large(monkeypatch):
    """Once called, makes a few dozen unknowns count as many."""

    def shrink():
        for module in (in_memory, mlp, ridge, solvers, streamed, warnings):
            monkeypatch.setattr(module, "LARGE", 24)

    return shrink


def figures(result):
    return [result.value, *(result.ci or ()), *result.without, result.random_parts, result.floor]


def learner(codes, **options):
    problem = Problem(codes.parts, codes.whole, codes.groups, **options)
    return problem.learner(problem.whole)


CASES = {
    "dual, then primal": (Dual, {"shape": (8, 8), "width": 70}, {}),
    "primal": (Streamed, {"shape": (8, 8), "width": 30}, {}),
    "leave one out": (Dual, {"shape": (4, 4), "rows": 8, "width": 90, "lookup": 1}, {}),
    "no signal": (Dual, {"shape": (8, 8), "width": 70, "noise": 100}, {}),
    "one column": (Dual, {"shape": (8, 8), "width": 70, "out": 1}, {}),
    "parts": (Dual, {"shape": (9, 9), "width": 70}, {"holdout": "parts"}),
    "transfer": (Dual, {"shape": (8, 8), "width": 70}, {"test": np.arange(192) // 3 % 7 == 0}),
    "mlp": (object, {"shape": (8, 8), "width": 70}, {"operator": "mlp"}),
}


@pytest.mark.parametrize(("form", "shape", "options"), CASES.values(), ids=CASES)
def test_the_search_gives_what_trying_everything_does(grid, he, large, form, shape, options, monkeypatch):
    monkeypatch.setattr(warnings, "why_unknown", lambda *_: None)  # some have too few rows for a value
    codes = grid(**{"out": 80, "style": 1, "noise": 0.5} | shape)
    codes.whole *= 1e30 / np.arange(1, codes.whole.shape[1] + 1)  # uneven, and beyond float32 when squared
    codes.parts[0] += 1000
    expected = he(codes, controls=True, interval=True, **options)
    large()
    assert isinstance(learner(codes, **options), form)
    found = he(codes, controls=True, interval=True, **options)
    assert figures(found) == pytest.approx(figures(expected), abs=2e-3)
    assert np.allclose(found.by_row["error"], expected.by_row["error"], rtol=0.02, equal_nan=True)
    assert [w[:24] for w in found.warnings] == [w[:24] for w in expected.warnings]


@pytest.mark.filterwarnings("ignore:The parts. rank")
@pytest.mark.parametrize("width", [20, 200], ids=["primal", "dual"])
def test_a_network_that_learns_something_gives_the_same(large, width):
    rng = np.random.default_rng(0)
    groups = rng.integers(10, size=(500, 2))
    left, right = (rng.normal(size=(10, 2))[ids] + rng.normal(size=(500, 2)) / 3 for ids in groups.T)
    parts = [z @ rng.normal(size=(2, width)) + rng.normal(size=(500, width)) / 10 for z in (left, right)]
    whole = 5 + np.hstack([left * right, left, right]) @ rng.normal(size=(6, 12))
    options = {"groups": groups, "controls": False, "interval": False}

    def outputs():
        operator = repdiag.fit_operator(parts, whole, groups=groups, operator="mlp")
        return repdiag.homomorphism_error(parts, whole, operator="mlp", **options).value, operator(parts)

    expected, predicted = outputs()
    assert expected < repdiag.homomorphism_error(parts, whole, **options).value / 3
    large()
    value, found = outputs()
    assert value == pytest.approx(expected, abs=2e-3)
    assert np.square(found - predicted).mean() < 2e-3 * whole.var(axis=0).mean()


def test_an_exactly_linear_code_is_still_resolved(grid, he, large):
    codes = grid((8, 8), width=20, out=80, style=1)
    expected = he(codes).value
    large()
    assert isinstance(learner(codes), Streamed)
    assert learner(codes).searches()
    assert he(codes).value == pytest.approx(expected, rel=1e-3)
    assert expected < 1e-9


@pytest.mark.parametrize("width", [30, 90])
def test_the_operator_and_the_predictions_are_the_same(grid, large, width):
    codes = grid((8, 8), width=width, out=80, style=1, noise=0.5)

    def outputs():
        operator = repdiag.fit_operator(codes.parts, codes.whole, groups=codes.groups)
        predictions = Problem(codes.parts, codes.whole, codes.groups).predictions()
        return operator([part + 1 for part in codes.parts]), predictions.whole, predictions.mean

    expected = outputs()
    large()
    assert np.allclose(outputs(), expected, atol=1e-3)


def test_a_wild_test_row_and_a_constant_part_change_nothing(grid, he, large):
    large()
    codes = grid((8, 8), width=150, out=80, style=1, noise=0.5)
    test = codes.groups[:, 0] == codes.groups[:, 1]
    codes.parts[1][~test] = 0.1
    assert isinstance(learner(codes, test=test), Dual)
    before = he(codes, test=test).by_group["squared_error"]
    codes.parts[0][0] = codes.whole[0] = 1e9
    codes.parts[1][test] *= 100
    after = he(codes, test=test).by_group["squared_error"]
    assert after[0] > 1e9 * before[0]
    assert np.allclose(after[1:], before[1:], rtol=1e-4)


@pytest.mark.parametrize(("rows", "form"), [(1200, Ridge), (6000, Dual)])
def test_held_out_parts_keep_no_moments_for_each_of_their_cells(rows, form, monkeypatch):
    """Those of three parts of 768 columns would take 7 GB."""
    monkeypatch.setattr(in_memory, "Kernel", lambda *_: None)
    groups = read_groups(np.random.default_rng(0).integers(20, size=(rows, 3)), rows, 3)
    codes = np.broadcast_to(np.float32(0), (rows, 768))
    plan = plan_parts(groups, None, 0)
    assert type(choose_solver(Rows([codes] * 3, codes, groups.of_row), plan, 0)) is form


def test_moments_can_be_read_as_they_are_needed(grid, he, large, monkeypatch):
    codes = grid((8, 8), width=30, out=80, style=1, noise=0.5)
    expected = figures(he(codes, controls=True))
    large()
    monkeypatch.setattr(solvers, "KERNEL_VALUES", 0)
    monkeypatch.setattr(solvers, "_FEW_BLOCKS", 0)
    assert learner(codes).sums == {}
    assert figures(he(codes, controls=True)) == pytest.approx(expected, abs=1e-4)


def test_the_search_looks_beside_whatever_may_be_a_local_minimum():
    errors = np.array([5.0, 4, 6, 7, 3])[:, None].repeat(32, axis=1)
    assert search._refined([1, 3, 5, 7, 9], errors, 12) == [1, 2, 3, 4, 5, 7, 8, 9, 10, 11]
    errors[3] = 3.1 + np.resize([1, -1], 32)
    assert 6 in search._refined([1, 3, 5, 7, 9], errors, 12)
    assert search._refined([1, 3, 5], np.ones((3, 1)), 8) == [0, 1, 2, 3, 5]


def test_only_a_penalty_that_is_clearly_worse_is_dropped():
    noise = np.resize([0.1, -0.1], 32)
    errors = np.array([np.full(32, 0.5), 0.51 + noise, 0.51 + noise / 100, np.ones(32)])
    assert search._contenders([3, 4, 5], errors) == [3, 4]


@pytest.mark.parametrize("shape", [(90, 70), (70, 90)])
def test_the_leading_directions_are_the_singular_vectors(large, shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    large()
    overlap = np.linalg.svd(matrix)[2][:64] @ mlp._leading_directions(matrix)
    assert np.allclose(np.abs(overlap), np.eye(64), atol=1e-3)
