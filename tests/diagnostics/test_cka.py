import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from repdiag import InputError, RepdiagWarning, cka

pytestmark = pytest.mark.filterwarnings("error::repdiag.core.errors.RepdiagWarning")
X, Y = np.random.default_rng(0).normal(size=(2, 40, 6))


def hsic(x, y):
    """The U-statistic, from whole kernel matrices with their diagonals removed."""
    n = len(x)
    a, b = (z @ z.T * (1 - np.eye(n)) for z in (x, y))
    return np.trace(a @ b) + a.sum() * b.sum() / (n - 1) / (n - 2) - 2 * (a @ b).sum() / (n - 2)


@pytest.mark.parametrize("columns", [3, 100])
def test_matches_the_kernel_formula(columns):
    x, noise = np.random.default_rng(0).normal(size=(2, 30, columns)) + 1
    y = x + noise
    assert cka(x, y).value == pytest.approx(hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y)))


def test_independent_gaussians_with_32_rows_average_zero():
    pairs = np.random.default_rng(0).normal(size=(100, 2, 32, 256))
    assert abs(np.mean([cka(x, y).value for x, y in pairs])) < 0.02
    assert cka(pairs[0, 0], pairs[0, 0] + 0.3 * pairs[0, 1]).value > 0.85


def test_rotation_shift_and_scale_do_not_matter():
    rotation = np.linalg.qr(Y[:6])[0]
    assert cka(X, torch.tensor(1e-6 * (X @ rotation + 1e5))).value == pytest.approx(1)


def test_repeated_rows_count_once():
    x, y = np.random.default_rng(0).normal(size=(2, 25, 200))
    groups = np.repeat(np.arange(25), np.arange(25) + 1)
    assert cka(x[groups], y[groups]).value == pytest.approx(cka(x, y).value)
    with pytest.raises(InputError, match="Many rows of x are exact copies"):
        cka(x[groups], y[groups] + np.arange(len(groups))[:, None] / 1000)
    result = cka(x[groups], y[groups], np.c_[groups // 5, groups % 5].astype(str))
    assert (result.value, result.items) == (pytest.approx(cka(x, y).value), 25)


def test_warns_of_few_rows():
    with pytest.warns(RepdiagWarning, match="only 19 distinct rows"):
        cka(X[:19], Y[:19])
    assert cka(X[:20], Y[:20]).warnings == ()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y[1:]), "x has 40, y has 39"),
        ((X, Y * np.nan), "y .*NaN"),
        ((X, Y, np.arange(40) % 3), "3 groups"),
        ((X, Y, np.arange(39)), "groups has 39"),
        ((X, np.full((40, 2), 0.1), np.arange(40) % 7), "y is the same in all 7 groups"),
        ((np.eye(40), Y), "x has no pattern"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        cka(*arguments)


def test_views():
    result = cka(X, X + Y)
    assert result.to_frame()["value"].item() == result.plot(Figure().subplots()).patches[0].get_width()
