import numpy as np
import pytest
import torch

from repdiag import InputError, effective_rank


@pytest.mark.parametrize("shape", [(200, 12), (12, 200)])
def test_it_is_the_entropy_of_the_singular_values(shape):
    codes = np.random.default_rng(0).normal(size=shape) * np.linspace(1, 9, shape[1])
    values = np.linalg.svd(codes - codes.mean(axis=0), compute_uv=False)
    share = values / values.sum()
    assert effective_rank(1e-3 * codes + 1e3).value == pytest.approx(np.exp(-share @ np.log(share)))


@pytest.mark.parametrize("rank", [1, 5])
def test_equal_directions_give_their_number(rank):
    result = effective_rank(torch.cat([torch.eye(rank, 16), -torch.eye(rank, 16)]).bfloat16())
    assert float(result) == pytest.approx(rank)
    assert result.to_frame()["columns"].item() == 16
    assert np.allclose(result.plot().lines[0].get_ydata(), [1 / rank] * rank)


@pytest.mark.parametrize(("value", "message"), [(0.3, "is constant"), (np.nan, "NaN")])
def test_bad_codes(value, message):
    with pytest.raises(InputError, match=f"codes.*{message}"):
        effective_rank(np.full((9, 4), value))
