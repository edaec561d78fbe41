import random

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

import repdiag
from repdiag import RepdiagWarning, encode

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")


class Does(nn.Module):
    """A linear layer, and then a function of the whole batch."""

    def __init__(self, function):
        super().__init__()
        self.before, self.after, self.function = nn.Linear(4, 4), nn.Identity(), function

    def forward(self, x):
        return self.after(self.function(self.before(x)))


def batch_sizes(model):
    sizes = []
    model.register_forward_pre_hook(lambda _, a, k: sizes.append(len([*a, *k.values()][0])), with_kwargs=True)
    return sizes


@pytest.mark.parametrize("pool", [None, "mean", "last", lambda codes, _: codes[:, 0]])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.functional.dropout(x, training=True),
        lambda x: x + np.random.normal(),
        lambda x: x - x.mean(0),
        lambda x: x[x[:, 0, 0].argsort()],
        lambda x: x + 0.001 * x.roll(1, 0),
    ],
)
def test_a_code_that_depends_on_its_batch_is_named(function, pool):
    model, x = Does(function), torch.randn(9, 3, 4)
    with pytest.warns(RepdiagWarning, match="^At 'after', a row's code .* random .* sorts its rows"):
        encode(model, x, ["before", "after"], pool=pool)
    encode(model, x, ["before", "after"], pool=pool, check=False)


def test_padding_that_first_appears_in_a_late_batch_is_checked():
    model, x, mask = Does(lambda x: x.flip(1).cumsum(1)), torch.randn(9, 3, 4), torch.ones(9, 3)
    mask[7, 2] = 0
    with pytest.warns(RepdiagWarning, match="'after'.*padding reaches"):
        encode(model, iter(x.split(2)), "after", pool="mean", mask=mask)


def test_a_pool_of_the_users_is_checked_for_reading_padding(padded):
    def masked(codes, mask):
        return (codes * mask[..., None]).sum(1)

    model = nn.Embedding(30, 3)
    for right in (masked, lambda codes, _: codes[:, 0], lambda codes, _: codes[range(4), [2, 3, 0, 1]]):
        encode(model, padded, ".", pool=right)
    with pytest.warns(RepdiagWarning, match="pool that ignores the mask"):
        encode(model, padded, ".", pool=lambda codes, _: codes.mean(1))


def test_a_sort_that_leaves_the_shortest_row_in_place_is_caught():
    class Sorts(nn.Embedding):
        def forward(self, input_ids, attention_mask):
            return super().forward(input_ids[attention_mask.sum(1).argsort(descending=True, stable=True)])

    real = torch.arange(6) < torch.tensor([6, 4, 5, 3, 2])[:, None]
    with pytest.warns(RepdiagWarning, match="sorts its rows"):
        encode(
            Sorts(99, 3), {"input_ids": torch.randint(99, (5, 6)), "attention_mask": real}, ".", pool="first"
        )


def test_a_shared_table_with_as_many_entries_as_rows_is_caught():
    model = Does(lambda x: torch.arange(24.0).reshape(6, 4))
    with pytest.warns(RepdiagWarning, match="'after'"):
        encode(model, torch.randn(6, 4), "after")


@pytest.mark.parametrize("width", [1, 2, 5])
@pytest.mark.parametrize(("kind", "passes"), [("gpt2", 2), ("bert", 3)])
def test_the_row_that_shows_a_causal_models_axes_checks_it_too(tiny, kind, passes, width):
    model = tiny(kind)
    sizes = batch_sizes(model)
    encode(model, torch.randint(3, 30, (6, width)), ".", pool="mean")
    assert sizes.count(1) == passes


@pytest.mark.parametrize("fault", [lambda x: x - x.mean(0), lambda x: x.flip(0), lambda x: x + torch.rand(1)])
@pytest.mark.parametrize("is_padded", [False, True])
def test_a_fault_in_a_librarys_model_is_caught(tiny, ids, padded, fault, is_padded):
    model = tiny("gpt2")
    model.ln_f.register_forward_hook(lambda *call: fault(call[2]))
    with pytest.warns(RepdiagWarning, match="^At 'ln_f', a row's code"):
        encode(model, padded if is_padded else ids + 3, ["h.0", "ln_f"], pool="mean")


def test_a_hook_that_leaves_one_row_in_place_is_caught(tiny, ids):
    model = tiny("bert")
    model.embeddings.register_forward_hook(lambda *call: call[2][[3, 1, 2, 0]] if len(call[2]) > 1 else None)
    with pytest.warns(RepdiagWarning, match="sorts its rows"):
        encode(model, ids + 3, ".", pool="mean")


@pytest.mark.parametrize("lengths", [[7, 6, 3, 5, 4], [5, 6, 7, 5, 7]])
def test_a_librarys_model_that_reads_padding_after_some_lengths_is_caught(lengths):
    sizes = {"block_sizes": [1, 1], "d_model": 16, "n_head": 2, "d_head": 8, "d_inner": 16, "vocab_size": 30}
    model = transformers.FunnelModel(transformers.FunnelConfig(**sizes, truncate_seq=False))
    real = torch.arange(7) < torch.tensor(lengths)[:, None]
    inputs = {"input_ids": torch.randint(3, 30, (5, 7)) * real, "attention_mask": real.long()}
    with pytest.warns(RepdiagWarning, match="padding reaches"):
        encode(model, inputs, ".", pool="mean")


@pytest.mark.parametrize("lengths", [[8, 4, 5], [8, 5, 6]])
def test_a_stride_that_reads_padding_after_odd_lengths_is_caught(lengths):
    model, mask = nn.AvgPool1d(2, ceil_mode=True), torch.arange(8) < torch.tensor(lengths)[:, None]
    with pytest.warns(RepdiagWarning, match="padding reaches"):
        encode(model, torch.randn(3, 2, 8), ".", pool="last", mask=mask)


@pytest.mark.parametrize("pool", [None, "mean"])
def test_it_costs_three_single_rows_at_most(tiny, pool):
    model, ids = tiny("bert"), torch.randint(3, 30, (40, 9))
    inputs = {"input_ids": ids, "attention_mask": (torch.arange(9) < torch.randint(1, 10, (40, 1))).long()}
    sizes = batch_sizes(model)
    checked = encode(model, inputs, "encoder.layer.0.*", pool=pool, batch_size=4)
    assert sizes.count(4) == 10
    assert 2 <= sizes.count(1) <= 3
    assert_close(
        encode(model, inputs, "encoder.layer.0.*", pool=pool, batch_size=4, check=False),
        checked,
        rtol=0,
        atol=0,
    )


def test_without_the_check_plain_inputs_get_no_extra_pass():
    model = nn.Linear(4, 4)
    sizes = batch_sizes(model)
    encode(model, torch.randn(6, 3, 4), ".", pool="mean", check=False)
    assert sizes == [6]


def test_it_leaves_random_state_and_a_surrounding_capture_alone():
    def draws(check):
        torch.manual_seed(1), np.random.seed(1), random.seed(1)
        with repdiag.capture(model, "before") as outer:
            codes = encode(model, x, "after", pool="mean", mask=mask, check=check)["after"]
        return codes.tolist(), len(outer["before"]), torch.rand(1), np.random.rand(), random.random()

    model = Does(lambda x: x + torch.rand(1) + np.random.rand() + random.random())
    x, mask = torch.randn(2, 3, 4), torch.tensor([[1, 1, 0], [1, 1, 1]])
    with pytest.warns(RepdiagWarning, match="random"):
        checked = draws(True)
    assert checked == draws(False)
    assert checked[1] == 2


def test_rounding_and_codes_near_zero_are_no_alarm():
    x = torch.randn(30, 4, 50)
    encode(nn.Sequential(nn.Conv1d(4, 8, 3), nn.InstanceNorm1d(8)), x, "1", pool="mean")
    deep = nn.Sequential(*[layer for _ in range(20) for layer in (nn.Linear(50, 50), nn.LayerNorm(50))])
    with torch.autocast("cpu", torch.bfloat16):
        encode(deep, x, "*", pool="max")


def test_a_model_that_squeezes_a_single_row_is_no_alarm():
    encode(Does(lambda x: x.mean(1, keepdim=True).squeeze()), torch.randn(5, 3, 4), "after")


def test_a_model_that_refuses_a_single_row_is_reported_as_unchecked():
    model = nn.BatchNorm1d(4, track_running_stats=False)
    with pytest.warns(RepdiagWarning, match="unchecked.*more than 1 value"):
        encode(model, torch.randn(6, 4), ".")
