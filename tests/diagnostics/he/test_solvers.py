import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

from repdiag.diagnostics import rows, threads
from repdiag.diagnostics.groups import read_groups
from repdiag.diagnostics.he import solvers
from repdiag.diagnostics.he.cross_validation import plan_combinations, plan_parts, plan_transfer
from repdiag.diagnostics.he.learner import PENALTIES
from repdiag.diagnostics.he.operators import OPERATORS
from repdiag.diagnostics.he.operators.network import Network


def scikit_learn_he(codes, groups, plan, count):
    def errors(split, alphas):
        train, scored = split.train[groups.of_row], split.scored[groups.of_row]
        x = np.hstack([part / np.sqrt(part[train].var(axis=0).sum()) for part in codes.parts])
        y, width = np.tile(codes.whole, len(alphas)), codes.whole.shape[1]
        model = Ridge(np.repeat(alphas, width), solver="svd").fit(x[train], y[train])
        missed = np.square(model.predict(x[scored]) - y[scored]).reshape(-1, len(alphas), width)
        return missed.sum(axis=(0, 2)), np.square(codes.whole[scored] - codes.whole[train].mean(axis=0)).sum()

    error = spread = 0
    for fold in plan.folds:
        alphas = PENALTIES * count
        best = alphas[np.argmin(sum(errors(split, alphas)[0] for split in fold.inner))]
        for fit in fold.fits:
            missed, distance = errors(fit, [best])
            error, spread = error + missed[0], spread + distance
    return error / spread


@pytest.mark.parametrize(
    "options",
    [
        {"shape": (5, 5), "style": 0.5},
        {"shape": (8, 8), "style": 0.5},
        {"shape": (3, 3, 3), "style": 0.5},
        {"shape": (5, 5), "width": 40, "out": 90},
        {"shape": (5, 5), "width": 60, "style": 0.5},
    ],
    ids=["leave one out", "five folds", "three parts", "repeated codes", "dual"],
)
def test_linear_he_is_scikit_learns_ridge_on_the_same_folds(grid, he, options):
    codes = grid(noise=0.5, lookup=0.3, **options)
    groups = read_groups(codes.groups, len(codes.whole), len(codes.parts))
    expected = scikit_learn_he(codes, groups, plan_combinations(groups, 0), len(codes.whole))
    assert he(codes).value == pytest.approx(expected, rel=1e-7)


def test_transfer_and_held_out_parts_are_scikit_learns_too(grid, he):
    codes = grid(style=0.5, noise=0.5)
    groups = read_groups(codes.groups, len(codes.whole), 2)
    expected = scikit_learn_he(codes, groups, plan_parts(groups, None, 0), len(codes.whole))
    assert he(codes, holdout="parts").value == pytest.approx(expected, rel=1e-7)
    test = codes.groups[:, 0] == codes.groups[:, 1]
    groups, held = groups.divide(test)
    expected = scikit_learn_he(codes, groups, plan_transfer(groups, held, 0), (~test).sum())
    assert he(codes, test=test).value == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(("shape", "fits"), [((5, 10), 50), ((3, 17), 5)])
def test_each_group_is_scored_once_by_a_fit_and_a_penalty_that_never_saw_it(grid, shape, fits):
    codes = grid(shape, rows=1)
    groups = read_groups(codes.groups, len(codes.whole), 2)
    plan = plan_combinations(groups, 0)
    assert len(plan.fits) == fits
    assert (sum(fit.scored for fit in plan.fits) == 1).all()
    for fold in plan.folds:
        tuned_on = np.any([split.train | split.scored for split in fold.inner], axis=0)
        assert not any((fit.scored & (fit.train | tuned_on)).any() for fit in fold.fits)
        assert not any((split.train & split.scored).any() for split in fold.inner)


def test_held_out_parts_occur_in_no_fitting_or_tuning_row(grid):
    codes = grid((7, 9), rows=1)
    groups = read_groups(codes.groups, 63, 2)
    for fold in plan_parts(groups, None, 0).folds:
        [fit] = fold.fits
        seen = np.any([fit.train, *(split.train | split.scored for split in fold.inner)], axis=0)
        assert not any(set(slot[seen]) & set(slot[fit.scored]) for slot in groups.ids.T)


@pytest.mark.parametrize("width", [4, 40], ids=["more rows", "more columns"])
def test_the_three_solvers_agree(grid, width):
    codes = grid((4, 4), width=width, style=1, noise=0.5)
    groups = read_groups(codes.groups, 48, 2)
    given = rows.Rows([part + 5 for part in codes.parts], codes.whole, groups.of_row)
    plan = plan_combinations(groups, 0)
    fold = plan.folds[0]

    def figures(solver):
        errors = solver.errors(fold.inner[0].train, [fold.inner[0].scored])
        weights = solver.fit(fold.fits[0], 6, fold).arrays()["weights"]
        return np.concatenate([errors[0], weights.ravel(), solver.totals(fold, 6)])

    expected = figures(solvers.Ridge(given, plan, 0))
    assert np.allclose(figures(solvers.Streamed(given, plan, 0)), expected)
    assert np.allclose(figures(solvers.Dual(given, plan, 0)), expected)


@pytest.mark.parametrize("operator", OPERATORS)
def test_an_outlier_in_the_test_rows_leaves_the_operator_unchanged(grid, he, operator):
    codes = grid(style=0.3, noise=0.3)
    test = codes.groups[:, 0] == codes.groups[:, 1]
    before = he(codes, test=test, operator=operator).by_group["squared_error"]
    codes.parts[0][0] = codes.whole[0] = 1e9
    after = he(codes, test=test, operator=operator).by_group["squared_error"]
    assert after[0] > 1e9 * before[0]
    assert np.allclose(after[1:], before[1:], rtol=1e-9)


def test_memory_maps_are_read_in_pieces_and_give_the_same_result(grid, he, tmp_path, monkeypatch):
    codes = grid((8, 8), rows=400, width=32, out=32, style=1, noise=0.5)
    expected = he(codes, controls=True, interval=True)
    for k, array in enumerate([*codes.parts, codes.whole]):
        np.save(tmp_path / f"{k}.npy", array)
    *parts, whole = (np.load(tmp_path / f"{k}.npy", mmap_mode="r") for k in range(3))
    monkeypatch.setattr(rows, "VALUES_AT_ONCE", 1 << 15)
    tracemalloc.start()
    result = he(codes, parts=parts, whole=whole, controls=True, interval=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < whole.nbytes
    assert np.allclose(result.to_frame()["value"], expected.to_frame()["value"], rtol=1e-9)
    assert (*result.ci, result.effective_rank) == pytest.approx((*expected.ci, expected.effective_rank))


def test_threads_do_not_change_the_result(grid, he, monkeypatch):
    codes = grid((8, 8), style=0.5, noise=0.5)
    expected = he(codes, controls=True, interval=True)
    monkeypatch.setattr(threads, "SMALL", 0)
    with threadpool_limits(2):
        assert repr(he(codes, controls=True, interval=True)) == repr(expected)


def test_the_networks_gradient_is_torchs():
    import torch

    rng = np.random.default_rng(0)
    network = Network(5, 3, rng, gain=1)
    network.flat[:] = 0.3 * rng.normal(size=len(network.flat))
    x, y = rng.normal(size=(2, 7, 5)).astype(np.float32)
    gradient = network.views(np.zeros_like(network.flat))
    network.gradient(x, y[:, :3], gradient)
    a, b, c, d = layers = [torch.tensor(layer, requires_grad=True) for layer in network.layers]
    output = torch.nn.functional.silu(torch.tensor(x) @ a + b) @ c + d
    ((output - torch.tensor(y[:, :3])).square().sum() / 2).backward()
    assert all(np.allclose(g, layer.grad, atol=1e-4) for g, layer in zip(gradient, layers, strict=True))
