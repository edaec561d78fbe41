"""A Tracker leaves the training as it would have been, or says that it cannot."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import repdiag
from repdiag import InputError, RepdiagWarning, Tracker
from repdiag.report.run.findings import words_of

pytestmark = pytest.mark.filterwarnings("ignore", "error:.*(changed|control):repdiag.RepdiagWarning")
IDS = torch.cartesian_prod(torch.arange(4), torch.arange(4))
INPUTS = nn.functional.one_hot(IDS).flatten(1).float()
HELDOUT = IDS[:, 0] == IDS[:, 1]
DATA = repdiag.Compositions(None, INPUTS, IDS, heldout=HELDOUT)


class Noise(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator().manual_seed(1)

    def forward(self, x):
        return x + 0.01 * torch.randn(x.shape[1:], generator=self.generator)


class GrowingTable(nn.Module):
    """As rotary embeddings do, it keeps a buffer for the largest input so far, and that input's size."""

    def __init__(self):
        super().__init__()
        self.length = 0
        self.register_buffer("scale", torch.ones(0), persistent=False)

    def forward(self, x):
        if len(x) > self.length:
            self.length, self.scale = len(x), torch.full((len(x), 1), 1 + len(x) / 100)
        return x * self.scale[: len(x)]


class ClippedEmbedding(nn.Embedding):
    def __init__(self):
        super().__init__(8, 8, max_norm=1.0)

    def forward(self, x):
        return super().forward(x.topk(2).indices).sum(1)


def per_channel_observer():
    quantization = torch.ao.quantization
    return quantization.FakeQuantize(
        quantization.MovingAveragePerChannelMinMaxObserver, ch_axis=1, qscheme=torch.per_channel_affine
    )


def trained(first_layer, out, *, shares_generator=False):
    """The state after a few steps on the trained rows, with a Tracker if there is a folder."""
    torch.manual_seed(0)
    model = nn.Sequential(first_layer(), nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 4))
    generator = torch.Generator().manual_seed(2)
    rows = list(zip(INPUTS[~HELDOUT], IDS[~HELDOUT, 0], strict=True))
    loader = DataLoader(rows, 6, shuffle=True, generator=generator)
    inputs = DataLoader(INPUTS, 16, generator=generator) if shares_generator else INPUTS
    data = repdiag.Compositions(None, inputs, IDS, heldout=HELDOUT)
    tracker = out and Tracker(model, data, "3", out=out)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    if tracker:
        tracker.record(0)
    for step, (x, y) in enumerate(loader, start=1):
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        if tracker:
            tracker.record(step)
    if tracker:
        assert tracker.finish().evaluation().facts("estimate")
    return model.state_dict()


@pytest.mark.parametrize(
    "layer", [torch.ao.quantization.FakeQuantize, per_channel_observer, Noise, GrowingTable, ClippedEmbedding]
)
def test_a_layer_that_changes_in_eval_mode_trains_to_the_same_bits(tmp_path, layer):
    torch.testing.assert_close(trained(layer, tmp_path), trained(layer, None), rtol=0, atol=0)


def test_a_generator_that_the_training_loader_shares_is_left_alone(tmp_path):
    tracked, untracked = (trained(nn.Identity, out, shares_generator=True) for out in (tmp_path, None))
    torch.testing.assert_close(tracked, untracked, rtol=0, atol=0)


def test_a_record_may_come_between_the_forward_and_the_backward_pass(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh())
    loss = model(INPUTS).square().sum()
    (expected,) = torch.autograd.grad(loss, model[0].weight, retain_graph=True)
    Tracker(model, DATA, "2", out=tmp_path).record(0)
    assert torch.equal(torch.autograd.grad(loss, model[0].weight)[0], expected)


def test_lazy_layers_are_refused_until_they_have_run(tmp_path):
    model = nn.Sequential(nn.LazyLinear(8), nn.Tanh())
    model[1].never_run = nn.LazyLinear(3)
    tracker = Tracker(model, DATA, "1", out=tmp_path, forecast=False)
    with pytest.raises(InputError, match=r"LazyLinear has no weights.*Run one batch"):
        tracker.record(0)
    torch.manual_seed(5)
    model(INPUTS)
    torch.manual_seed(5)
    assert torch.equal(model[0].weight, nn.Linear(8, 8).weight)
    tracker.record(0)
    assert tracker.finish().untrained_step == 0


def test_a_layer_that_writes_to_its_own_weights_is_pointed_out_once(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh())

    def shrink(layer, _inputs):
        layer.bias.data.mul_(0.5)

    model[0].register_forward_pre_hook(shrink)
    tracker = Tracker(model, DATA, "1", out=tmp_path)
    with pytest.warns(RepdiagWarning, match="Recording step 0 changed the model's weights"):
        tracker.record(0)
    tracker.record(1)


def test_inputs_from_generators_serve_every_record(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
    parts = [INPUTS * (torch.arange(8) // 4 == k) for k in range(2)]
    data = repdiag.Compositions([iter(part.split(5)) for part in parts], iter(INPUTS.split(5)), IDS)
    tracker = Tracker(model, data, "1", out=tmp_path)
    expected = repdiag.diagnose(model, repdiag.Compositions(parts, INPUTS, IDS), "1").he["1"].value
    assert [tracker.record(step)["he@1"] for step in (0, 1)] == pytest.approx([expected] * 2, rel=1e-4)


def test_a_step_with_nan_is_skipped_and_named(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
    good = model[0].bias.detach().clone()
    tracker = Tracker(model, DATA, "1", out=tmp_path, forecast=False)
    tracker.record(0)
    model[0].bias.data.fill_(torch.nan)
    with pytest.warns(RepdiagWarning, match="Step 5 was not recorded: the model's codes are NaN"):
        assert tracker.record(5) == {}
    with pytest.raises(InputError, match="Step 0 was not recorded"):
        Tracker(model, DATA, "1", out=tmp_path).record(0)
    model[0].bias.data.copy_(good)
    tracker.record(6)
    run = tracker.finish()
    assert run.steps == (0, 6)
    assert "These steps could not be recorded: 5." in words_of(run.evaluation()).warnings
