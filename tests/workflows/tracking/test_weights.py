import copy

import pytest
import torch
from torch import nn

from repdiag.workflows.tracking import weights
from repdiag.workflows.tracking.weights import hash_exactly, hash_weights, other_weights


def has_changed(model, before):
    return other_weights(hash_weights(model), before)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(5000, 16), nn.BatchNorm1d(16), nn.Linear(16, 4))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_the_least_change_to_any_one_value_shows(model, dtype):
    bits, before = hash_exactly(model.to(dtype)), hash_weights(model)
    assert hash_exactly(copy.deepcopy(model)) == bits
    values = model[0].weight.data.view(-1)
    for position in (0, 1, 2**16 - 1, 2**16, len(values) - 1):
        old = values[position].clone()
        values[position] = torch.nextafter(old, old + 1)
        assert hash_exactly(model) != bits
        values[position] = 1.01 * old
        assert has_changed(model, before)
        values[position] = old


def test_a_subclass_of_parameter_counts(model):
    class Constrained(nn.Parameter):
        pass

    model[2].bias = Constrained(torch.zeros(4))
    before = hash_weights(model)
    model[2].bias.data[1] = 1
    assert has_changed(model, before)


def test_swapped_rows_and_flipped_signs_show(model):
    before, table = hash_weights(model), model[0].weight.data
    table[[3, 4]] = table[[4, 3]]
    assert has_changed(model, before)
    before = hash_weights(model)
    table.neg_()
    assert has_changed(model, before)


@pytest.mark.parametrize(
    "cast", [nn.Module.half, nn.Module.bfloat16, nn.Module.double, lambda model: model[0].bfloat16()]
)
def test_a_cast_is_no_change_but_training_after_it_is(model, cast):
    before = hash_weights(model)
    cast(model)
    assert not has_changed(model, before)
    model[0].weight.data[7, 7] += 0.5
    assert has_changed(model, before)


def test_the_hash_does_not_depend_on_how_a_device_cuts_the_sum(model, monkeypatch):
    before = hash_weights(model)
    monkeypatch.setattr(weights, "_CPU_CHUNK", weights._GPU_CHUNK)
    assert hash_weights(model) == before


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
def test_a_gpu_gives_the_hash_that_the_cpu_does(model, dtype):
    table = model[0].weight.detach()
    assert weights._hash([table.cuda()], dtype) == weights._hash([table], dtype)


def test_two_changes_of_sign_in_float64_do_not_cancel():
    model = torch.nn.Linear(2, 1, bias=False).double().requires_grad_(False)
    before = hash_exactly(model)
    model.weight.neg_()
    assert hash_exactly(model) != before


def test_the_hash_is_the_one_that_stored_runs_and_checkpoints_hold():
    model = nn.Sequential(nn.Linear(11, 60), nn.ReLU(), nn.Linear(60, 3))
    for parameter in model.parameters():
        parameter.data = (torch.arange(parameter.numel()) ** 2 % 7 - 2.0).reshape(parameter.shape)
    assert hash_weights(model) == ("abfbc09abba524e7", "f4ad84b7e1e679dc", "75c5848db4cdedef")
