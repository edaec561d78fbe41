import itertools

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression

from repdiag import InputError, RepdiagWarning, tree_reconstruction_error
from repdiag.core.errors import collecting
from repdiag.diagnostics import tree_reconstruction

IDS = np.array(list(itertools.product(range(5), range(6), range(2))) * 2)
ONE_HOTS = np.hstack([np.eye(6)[slot] for slot in IDS.T])


def codes(noise):
    rng = np.random.default_rng(0)
    return ONE_HOTS @ rng.normal(size=(18, 6)) + noise * rng.normal(size=(len(IDS), 6))


@pytest.mark.parametrize("distance", ["cosine", "squared"])
def test_sums_score_zero_and_noise_nearly_the_baseline(distance):
    assert tree_reconstruction_error(codes(0), groups=IDS, distance=distance).value < 1e-9
    result = tree_reconstruction_error(codes(100), groups=IDS, distance=distance)
    assert 0.6 * result.baseline < result.value < result.baseline
    assert result.value == pytest.approx(
        np.average(result.by_group["error"], weights=result.by_group["rows"])
    )
    assert result.warnings == ()
    assert len(result.plot().lines[0].get_ydata()) == 60


def test_the_squared_distance_is_least_squares_on_one_hots():
    whole = codes(1)
    missed = LinearRegression().fit(ONE_HOTS, whole).predict(ONE_HOTS) - whole
    result = tree_reconstruction_error(whole, groups=IDS, distance="squared")
    assert result.value == pytest.approx(np.square(missed).mean(axis=0).sum() / whole.var(axis=0).sum())


@pytest.mark.parametrize("chain", [False, True], ids=["mixed", "chain"])
def test_many_ids_are_factorized_only_where_they_form_a_chain(chain, monkeypatch):
    rng = np.random.default_rng(0)
    ids = rng.integers(300, size=(3000, 2))
    if chain:
        ids[:, 1] = ids[:, 0] + rng.integers(2, size=3000)
        ids[:10] = [(k, k + 2) for k in range(10)]  # or any codes would fit
    whole, design = rng.normal(size=(3000, 20)), np.hstack([np.eye(301)[slot] for slot in ids.T])
    whole += design @ rng.normal(size=(602, 20))
    missed = design @ np.linalg.lstsq(design, whole, rcond=1e-9)[0] - whole
    calls, splu = [], tree_reconstruction.splu
    monkeypatch.setattr(tree_reconstruction, "splu", lambda gram: calls.append(gram) or splu(gram))
    with collecting():
        value = tree_reconstruction_error(whole, groups=ids, distance="squared").value
    assert value == pytest.approx(np.square(missed).mean(axis=0).sum() / whole.var(axis=0).sum(), rel=1e-9)
    assert len(calls) == chain


def test_combinations_that_any_codes_would_fit_get_no_value():
    with pytest.raises(InputError, match="can fit any codes"):
        tree_reconstruction_error(np.eye(3), groups=[(0, 0), (0, 1), (1, 1)])


@pytest.mark.parametrize("few", [400, 0])
def test_the_cosine_distance_reaches_what_gradient_descent_does(few, monkeypatch):
    monkeypatch.setattr(tree_reconstruction, "_FEW_PRIMITIVES", few)
    whole, design = torch.tensor(codes(1)), torch.tensor(ONE_HOTS)
    primitives = (design.T @ whole / 20).requires_grad_()
    for _ in range(400):
        loss = 1 - torch.cosine_similarity(design @ primitives, whole).mean()
        primitives = primitives - 20 * torch.autograd.grad(loss, primitives)[0]
    assert tree_reconstruction_error(whole, groups=IDS).value == pytest.approx(loss.item(), abs=1e-4)


def test_too_few_combinations_for_the_free_vectors():
    with pytest.warns(RepdiagWarning, match="3 free vectors are fitted to 4 combinations"):
        tree_reconstruction_error(codes(1), groups=IDS[:, :2] % 2)


@pytest.mark.parametrize(
    ("whole", "groups", "message"),
    [
        (codes(1), IDS[:, 0], r"groups must have shape \(120, k\)"),
        (codes(1), IDS[:9], "groups has 9"),
        (np.ones((120, 3)), IDS, "is constant"),
        (codes(1) * IDS[:, 2:], IDS, "60 rows of zeros"),
    ],
)
def test_bad_input(whole, groups, message):
    with pytest.raises(InputError, match=message):
        tree_reconstruction_error(whole, groups=groups)
