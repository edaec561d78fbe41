"""A pass leaves the model, the user's tensors and the random streams as they were."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader

import repdiag
from repdiag import InputError, encode

pytestmark = pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")


class Remembers(nn.Module):
    """Writes into a buffer, and replaces a cache that another attribute gives the length of."""

    def __init__(self):
        super().__init__()
        self.layer, self.length, self.last = nn.Linear(3, 3), 1, None
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("table", torch.ones(1, 1))

    def forward(self, x):
        if x.shape[1] > self.length:
            self.length, self.table = x.shape[1], torch.ones(x.shape[1], 1)
        self.total += x.sum(dim=(0, 1))
        self.last = x
        return self.layer(x) * self.table[: x.shape[1]] + self.total


@pytest.mark.parametrize(
    "run",
    [
        lambda model, x: encode(model, x, "layer")["layer"],
        lambda model, x: encode(model, x, ".")["."],
        lambda model, x: repdiag.interchange(model, x, "layer", x.flip(0)).output,
        lambda model, x: len(repdiag.list_sites(model, x)),
    ],
)
def test_buffers_and_caches_are_put_back_so_a_repeated_call_repeats(run):
    model, x = Remembers(), torch.randn(5, 4, 3)
    before = copy.deepcopy(model.state_dict())
    assert_close(run(model, x), run(model, x), rtol=0, atol=0)
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (model.length, model.last) == (1, None)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_observers_and_renormalized_embeddings_are_put_back():
    from torch.ao.quantization import default_per_channel_weight_fake_quant

    model = nn.Sequential(nn.Embedding(6, 4, max_norm=0.5), default_per_channel_weight_fake_quant())
    before = copy.deepcopy(model.state_dict())
    encode(model, torch.arange(6), "1", check=False)
    assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_backward_pass_that_is_still_to_come_works():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)).eval(), torch.randn(4, 3)
    with torch.autocast("cpu", torch.bfloat16):
        encode(model, x, "1")
        loss = model(x).sum()
        encode(model, x, "1")
    loss.backward()
    assert model[0].weight.grad.any()


def test_no_random_stream_moves():
    class Draws(nn.Linear):
        def forward(self, x):
            return x + torch.rand(1, generator=self.own) + torch.rand(1) + np.random.rand() + random.random()

    def next_draws(run):
        torch.manual_seed(1), np.random.seed(1), random.seed(1)
        model.own, loader.generator = torch.Generator().manual_seed(2), torch.Generator().manual_seed(3)
        run()
        streams = (None, model.own, loader.generator)
        return [torch.rand(1, generator=one) for one in streams], np.random.rand(), random.random()

    model, loader = Draws(3, 3), DataLoader(torch.randn(6, 3), batch_size=2)
    assert next_draws(lambda: encode(model, loader, ".")) == next_draws(lambda: None)


def test_nested_inputs_and_objects_are_copied_for_each_pass():
    class Log:
        def __init__(self):
            self.entries = []

    class Writes(nn.Module):
        def forward(self, x, extra, log):
            log.entries.append(x)
            return x * extra["scale"][0].mul_(2) * len(log.entries)

    inputs = {"x": torch.ones(4, 2), "extra": {"scale": (torch.ones(2),)}, "log": Log()}
    assert_close(encode(Writes(), inputs, ".", batch_size=3)["."], torch.full((4, 2), 2.0))
    assert inputs["extra"]["scale"][0].tolist() == [1, 1]
    assert not inputs["log"].entries


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_prompts_cache_is_used_and_does_not_grow(tiny):
    model, ids = tiny("llama"), torch.randint(3, 30, (4, 5))
    with torch.no_grad():
        cache = model(ids[:, :2], use_cache=True).past_key_values
    inputs = {"input_ids": ids[:, 2:], "past_key_values": cache}
    assert_close(encode(model, inputs, "norm", pool="last")["norm"], model(ids)[0][:, -1])
    with pytest.raises(InputError, match=r"past_key_values goes whole.*prefix"):
        encode(model, inputs, "norm", batch_size=3)
    assert cache.get_seq_length() == 2


def test_a_pool_that_works_in_place_does_not_reach_later_sites():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), torch.randn(4, 2, 3)
    codes = encode(model, x, ["0", "1"], pool=lambda codes, _: codes.mul_(2).sum(dim=1))
    assert_close(codes["1"], 2 * model(x).sum(dim=1))
