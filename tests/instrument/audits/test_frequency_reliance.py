import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from torch import nn

from repdiag import InputError, RepdiagWarning, frequency_reliance

pytestmark = pytest.mark.filterwarnings("error::repdiag.core.errors.RepdiagWarning")
LABELS = torch.arange(40) % 2
COARSE, FINE = (torch.cos(2 * torch.pi * f * torch.arange(20)).expand(10, 20) for f in (0.1, 0.4))
IMAGES = (3 + (2 * LABELS - 1)[:, None, None] * (COARSE + FINE))[:, None]


def reader(pattern):
    """Says class 1 if the pattern is clearly there, else class 0."""
    layer = nn.utils.skip_init(nn.Linear, 200, 2)
    layer.weight.data = torch.stack([torch.zeros(200), pattern.flatten()])
    layer.bias.data = torch.tensor([10.0, 0.0])
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(200), nn.Dropout(0.99), layer)


@pytest.mark.parametrize(
    ("pattern", "low", "high"), [(COARSE, (0.5, 1, 1), (1, 0.5, 0.5)), (FINE, (0.5, 0.5, 1), (1, 1, 0.5))]
)
def test_finds_the_band_that_a_classifier_reads(pattern, low, high):
    result = frequency_reliance(reader(pattern), IMAGES, LABELS, cutoffs=[0.05, 0.25, 0.45], batch_size=7)
    assert (result.low_pass, result.high_pass, result.unfiltered) == (low, high, 1)
    assert result.cutoffs == (0.05, 0.25, 0.45)


def test_both_filters_keep_the_mean():
    def brightness(batch):
        return torch.stack([torch.full((len(batch),), 0.5), batch.mean((1, 2))], dim=1)

    result = frequency_reliance(brightness, LABELS[:, None, None] + FINE, LABELS)
    assert set(result.low_pass + result.high_pass) == {1}


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float16, torch.float64])
def test_a_callable_gets_the_type_and_shape_given_and_may_write_to_them(dtype):
    images, model, seen = (IMAGES * 40).to(dtype), reader(COARSE / 40).eval(), set()
    before = images.clone()

    def classifier(batch):
        seen.add((batch.dtype, batch.shape, torch.is_grad_enabled()))
        logits = model(batch.float())
        batch.zero_()
        return {"logits": logits}

    result = frequency_reliance(classifier, images, LABELS, cutoffs=[0.25])
    assert (result.low_pass, result.high_pass) == ((1,), (0.5,))
    assert seen == {(dtype, images.shape, False)}
    assert torch.equal(images, before)


def test_modes_and_buffers_survive_even_an_error():
    model = reader(COARSE)
    model[0].eval()
    modes = [module.training for module in model.modules()]
    assert frequency_reliance(model, IMAGES.double().numpy(), LABELS.tolist()).unfiltered == 1
    with pytest.raises(RuntimeError):
        frequency_reliance(model, IMAGES[..., 1:], LABELS)
    assert [module.training for module in model.modules()] == modes
    assert not model[1].running_mean.any()


def test_warns_of_a_classifier_at_chance():
    with pytest.warns(RepdiagWarning, match="scores 50%"):
        frequency_reliance(reader(0 * COARSE), IMAGES, LABELS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "resnet"}, "model must be"),
        ({"model": lambda batch: batch.mean((1, 2, 3))}, r"shape \(40,\)"),
        ({"model": lambda batch: np.full((40, 2), np.nan)}, "NaN"),
        ({"labels": LABELS + 1}, "from 1 to 2"),
        ({"labels": ["a"] * 40}, "indices"),
        ({"labels": LABELS[1:]}, "images has 40, labels has 39"),
        ({"cutoffs": [4]}, "cutoffs must lie"),
        ({"cutoffs": []}, "cutoffs"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        frequency_reliance(**{"model": reader(COARSE), "images": IMAGES, "labels": LABELS} | change)


def test_views():
    result = frequency_reliance(reader(COARSE), IMAGES, LABELS)
    assert list(result.to_frame()["low_pass"]) == list(result.plot(Figure().subplots()).lines[0].get_ydata())


@pytest.mark.cuda
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_module_on_a_gpu(device):
    result = frequency_reliance(reader(COARSE).cuda(), IMAGES.to(device), LABELS, cutoffs=[0.25])
    assert (result.low_pass, result.high_pass) == ((1,), (0.5,))
