import numpy as np
import pytest
import torch
from scipy.stats import ortho_group

OPERATORS = ["linear", "bilinear", "mlp", "additive"]


@pytest.mark.parametrize("shape", [(3, 3), (3, 4), (6, 6), (9, 9), (3, 3, 3), (2, 3, 2, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_an_additive_code_scores_zero_whatever_the_folds(grid, he, shape, seed):
    assert he(grid(shape, seed=seed), seed=seed).value < 1e-9


@pytest.mark.parametrize("operator", OPERATORS)
def test_every_operator_fits_a_weighted_sum_and_none_a_lookup_table(grid, he, operator):
    codes = grid((5, 5))
    assert he(codes, whole=2 * codes.parts[0] - codes.parts[1] + 3, operator=operator).value < 1e-6
    assert he(grid((5, 5), lookup=100), operator=operator).value > 0.95


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_noise_gives_its_share(grid, he, share):
    codes = grid((10, 10), rows=30, style=1, noise=np.sqrt(share / (1 - share)))
    assert he(codes).value == pytest.approx(share, rel=0.04)


def test_a_lookup_table_is_seen_through_even_without_groups(grid, he):
    codes = grid((4, 4), rows=10, lookup=100)
    assert he(codes, operator="bilinear", groups="rows").value > 0.95
    assert he(codes, operator="bilinear").value > 0.95


@pytest.mark.parametrize("width", [8, 80])
def test_shifts_rotations_and_scales_change_nothing(grid, he, width):
    codes = grid(style=0.3, noise=0.5, width=width)

    def moved(array, scale):
        return scale * (array @ ortho_group.rvs(array.shape[1], random_state=1) + 1e4)

    parts = [moved(codes.parts[0], 1e-6), moved(codes.parts[1], 1e5)]
    before, after = (
        he(codes, interval=True),
        he(codes, parts=parts, whole=moved(codes.whole, 30), interval=True),
    )
    assert (after.value, *after.ci) == pytest.approx((before.value, *before.ci), rel=1e-6)


def test_the_triangular_grids_corners_help_to_fit_but_are_not_scored(grid, he, triangle):
    codes = grid(ids=triangle, width=12)
    result = he(codes)
    assert result.value < 1e-9
    assert result.unsupported == ((1, 0), (9, 8))
    assert len(result.by_group) == 43
    assert he(codes, groups=codes.groups @ [10, 1]).value > 0.005


def test_by_group_finds_the_idiom(grid, he):
    codes = grid(noise=0.05)
    codes.whole[(codes.groups == (2, 4)).all(axis=1)] += 2
    result = he(codes)
    table = result.by_group
    assert table.loc[table["squared_error"].idxmax(), "group"] == (2, 4)
    assert (table["rows"] == 3).all()
    assert table["squared_error"].sum() / table["squared_spread"].sum() == pytest.approx(result.value)
    assert np.allclose(table["error"], table["squared_error"] / table["squared_spread"])


@pytest.mark.parametrize("shape", [(6, 6), (8, 8), (3, 3, 3)])
def test_without_is_the_he_of_the_other_parts(grid, he, shape):
    codes = grid(shape, style=0.5, noise=0.3)
    result = he(codes, controls=True)
    assert len(result.without) == len(shape)
    constant = [np.ones((len(codes.whole), 1)), *codes.parts[1:]]
    assert result.without[0] == pytest.approx(he(codes, parts=constant).value)
    assert min(result.without) > result.value + 0.1


def test_one_part(grid, he):
    result = he(grid((30,), width=3), controls=True)
    assert result.value < 1e-9
    assert (result.without, result.random_parts, result.unsupported) == ((), None, ())


def test_random_parts_match_few_wide_parts_until_parts_are_held_out(grid, he):
    codes = grid((12, 12), rows=1, width=3, noise=0.2)
    wide = [part @ codes.rng.normal(size=(3, 16)) for part in codes.parts]
    combinations = he(codes, parts=wide, controls=True)
    assert combinations.random_parts == pytest.approx(combinations.value, abs=0.02)
    parts = he(codes, parts=wide, controls=True, holdout="parts")
    assert parts.value < 0.1 < 0.9 < parts.random_parts
    assert len(parts.by_group) == 144


def test_one_hots_say_nothing_of_unseen_parts(grid, he):
    codes = grid((4, 4, 4), rows=1)
    one_hots = [np.eye(4, dtype=bool)[slot] for slot in codes.groups.T]
    assert he(codes, parts=one_hots).value < 1e-9
    assert np.isnan(he(codes, parts=one_hots, holdout="parts").value)


def test_products_need_the_bilinear_or_mlp_operator(grid, he):
    codes = grid((8, 8), rows=6, width=3, style=1)
    whole = codes.parts[0] * codes.parts[1]
    assert he(codes, whole=whole).value > 0.6
    assert he(codes, whole=whole, operator="bilinear").value < 1e-9
    assert he(codes, whole=whole, operator="mlp").value < 0.1


def test_the_additive_operator_cannot_rotate(grid, he):
    assert he(grid(), operator="additive").value > 0.7


def test_whitening_undoes_one_huge_linear_direction(grid, he):
    codes = grid((8, 8), lookup=100, out=4)
    whole = np.hstack([codes.whole, 1e4 * codes.parts[0][:, :1]])
    assert he(codes, whole=whole).value < 0.01
    assert he(codes, whole=whole, whiten=1).value < 0.01
    assert 0.75 < he(codes, whole=whole, whiten=5).value < 1.1


def test_whitening_a_whole_with_more_columns_than_rows(grid, he):
    codes = grid((4, 4), rows=1, noise=0.3)
    padded = np.hstack([codes.whole, np.zeros((16, 30))])
    assert he(codes, whole=padded, whiten=3).value == pytest.approx(he(codes, whiten=3).value)


def test_transfer_scores_only_the_test_rows(grid, he):
    codes = grid()
    test = codes.groups[:, 0] == codes.groups[:, 1]
    assert he(codes, test=test).value < 1e-9
    codes.whole[test] = codes.rng.normal(size=(test.sum(), 8))
    result = he(codes, test=test)
    assert result.value > 1
    assert list(result.by_group["group"]) == [(k, k) for k in range(6)]


def test_transfer_to_unseen_parts(grid, he):
    codes = grid((10, 10), width=2, rows=1)
    result = he(codes, test=codes.groups[:, 0] == codes.groups[:, 1], holdout="parts")
    assert result.value < 1e-6
    assert len(result.by_group) == 10


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_torch_inputs_in_any_precision(grid, he, dtype):
    codes = grid(noise=0.5)
    parts = [torch.tensor(part, dtype=dtype, requires_grad=True) for part in codes.parts]
    result = he(
        codes, parts=parts, whole=torch.tensor(codes.whole, dtype=dtype), groups=torch.tensor(codes.groups)
    )
    assert result.value == pytest.approx(he(codes).value, abs=2e-3)
    assert result.warnings == ()


@pytest.mark.cuda
def test_cuda_inputs(grid, he):
    codes = grid(noise=0.5)
    parts = [torch.tensor(part).cuda() for part in codes.parts]
    assert he(codes, parts=parts, whole=torch.tensor(codes.whole).cuda()).value == he(codes).value
