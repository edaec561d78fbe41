import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import repdiag


def batch(rows=40):
    generator = torch.Generator().manual_seed(0)
    a, b, new_a, new_b, noise = torch.randn(5, rows, 3, dtype=torch.float64, generator=generator)
    return [a, 50 * b], a - b + 0.3 * noise, [new_a, 50 * new_b]


def test_it_moves_each_code_by_scikit_learns_ridge():
    parts, whole, new_parts = batch()
    x, new_x = (
        np.hstack(
            [p / old.var(dim=0, correction=0).mean().sqrt() for p, old in zip(given, parts, strict=True)]
        )
        for given in (parts, new_parts)
    )
    f = Ridge(alpha=1e-3 * len(x)).fit(x, whole)
    expected = whole.numpy() + f.predict(new_x) - f.predict(x)
    assert repdiag.recombine_codes(parts, whole, new_parts).numpy() == pytest.approx(expected)
    assert torch.equal(repdiag.recombine_codes(parts, whole, parts), whole)


def test_gradients_pass_through_the_fit():
    parts, whole, new_parts = batch(30)
    inputs = [tensor.requires_grad_() for tensor in (parts[0], whole, new_parts[0])]

    def moved(part, whole, new_part):
        return repdiag.recombine_codes([part, parts[1]], whole, [new_part, new_parts[1]])

    assert torch.autograd.gradcheck(moved, inputs, fast_mode=True)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_it_keeps_the_wholes_shape_type_and_device(device):
    parts, whole, new_parts = batch()
    whole = whole[:, None].to(device, torch.bfloat16)
    moved = repdiag.recombine_codes([p.to(device) for p in parts], whole, [p.to(device) for p in new_parts])
    assert (moved.shape, moved.dtype, moved.device) == (whole.shape, whole.dtype, whole.device)


def test_few_rows_warn_and_other_shapes_are_refused():
    parts, whole, new_parts = batch(12)
    with pytest.warns(repdiag.RepdiagWarning, match="12 rows, so few"):
        repdiag.recombine_codes(parts, whole, new_parts)
    with pytest.raises(repdiag.InputError, match="shaped like parts"):
        repdiag.recombine_codes(parts, whole, new_parts[:1])


@pytest.mark.parametrize("rows", [0, 1])
def test_a_batch_too_short_to_fit_says_that_nothing_moved(rows):
    parts, whole, new_parts = batch(rows)
    with pytest.warns(repdiag.RepdiagWarning, match="No code was moved"):
        assert torch.equal(repdiag.recombine_codes(parts, whole, new_parts), whole)
