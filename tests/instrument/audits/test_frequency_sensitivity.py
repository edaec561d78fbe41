import math

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from torch import nn

from repdiag import InputError, RepdiagWarning, frequency_sensitivity

pytestmark = pytest.mark.filterwarnings("error::repdiag.RepdiagWarning")
IMAGES = torch.randn(40, 1, 16, 16, generator=torch.Generator().manual_seed(0))
BLUR = np.outer([1, 2, 1], [1, 2, 1]) / 16
LAPLACIAN = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]])


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


def convolution(kernel):
    layer = nn.Conv2d(1, 1, kernel.shape, padding="same", padding_mode="circular", bias=False)
    layer.weight.data = torch.tensor(kernel, dtype=torch.float32)[None, None]
    return layer


def gabor(frequency):
    y, x = np.mgrid[-7:8, -7:8]
    return np.exp(-(x**2 + y**2) / 32) * np.sin(2 * np.pi * frequency * x)


@pytest.mark.parametrize("frequency", [0.1, 0.22, 0.35])
def test_a_network_of_one_filter_peaks_in_that_filters_band(frequency):
    model = nn.Sequential(convolution(gabor(frequency)), nn.ReLU(), nn.AvgPool2d(2))
    result = frequency_sensitivity(model, IMAGES.reshape(10, 1, 32, 32), ["0", "1"])
    for site, curve in result.sensitivity.items():
        assert result.edges[curve.argmax()] < frequency <= result.edges[curve.argmax() + 1]
        assert (result.texture_share[site] > result.baseline) == (frequency > 0.25)


@pytest.mark.parametrize("size", [(16, 16), (9, 30)])
def test_each_layer_of_linear_filters_has_its_analytic_value(size):
    images = np.random.default_rng(0).normal(3, 2, (150, 1, *size))
    model = nn.Sequential(convolution(BLUR), convolution(LAPLACIAN))
    result = frequency_sensitivity(model, images, ["0", "1"], noise=0.01)
    down, across = np.meshgrid(*map(np.fft.fftfreq, size), indexing="ij")
    blur = (np.cos(np.pi * down) * np.cos(np.pi * across)) ** 2
    laplacian = 4 - 2 * np.cos(2 * np.pi * down) - 2 * np.cos(2 * np.pi * across)
    band = np.ceil(np.hypot(down, across) * 16 - 1e-9).clip(max=8)
    for site, gain in (("0", blur**2), ("1", (blur * laplacian) ** 2)):
        # The images are white, so the code's variance is theirs times the mean gain.
        expected = np.array([gain[band == k].mean() for k in range(1, 9)]) * 0.01**2 / gain.mean()
        assert result.sensitivity[site] == pytest.approx(expected, rel=0.06)
        assert result.texture_share[site] == pytest.approx(expected[4:].sum() / expected.sum(), rel=0.04)


@pytest.mark.parametrize(
    ("size", "cutoff", "bands"),
    [((16, 16), 0.25, 8), ((5, 5), 0.25, 8), ((6, 21), 0.3, 5), ((8, 8), 0.2, 40)],
)
def test_an_indifferent_model_gets_the_baseline_whatever_the_bands(size, cutoff, bands):
    images = np.random.default_rng(0).random((6, *size))
    result = frequency_sensitivity(nn.Identity(), images, ".", cutoff=cutoff, bands=bands)
    assert result.texture_share["."] == pytest.approx(1 - 2 * cutoff) == result.baseline
    assert result.sensitivity["."] == pytest.approx(result.sensitivity["."][0])
    assert cutoff in result.edges
    assert (result.edges[:-1] < result.frequency).all()


@pytest.mark.parametrize(("cycles", "share"), [((0, 6), 0), ((0, 7), 1), ((10, 10), 1), ((1, 0), 0)])
def test_a_cutoff_within_a_band_divides_it_and_no_frequency_is_left_out(cycles, share):
    wave = Apply(lambda x: torch.view_as_real(torch.fft.fft2(x)[:, cycles[0], cycles[1]]))
    images = np.random.default_rng(0).random((8, 20, 20))
    result = frequency_sensitivity(wave, images, ".", cutoff=0.3, bands=4)
    assert result.texture_share["."] == pytest.approx(share, abs=1e-9)


def test_the_interval_covers_the_share_of_a_one_number_code():
    pixel, images = Apply(lambda x: x[:, 0, :1]), IMAGES[:, 0, :8, :8]
    intervals = [frequency_sensitivity(pixel, images, ".", bands=2, seed=s).ci["."] for s in range(60)]
    assert 52 <= sum(low < 0.5 < high for low, high in intervals) < 60


def test_units_and_batches_change_nothing():
    pixels = np.random.default_rng(0).integers(0, 256, (9, 2, 12, 12), np.uint8)
    scale = torch.tensor([255.0, 50.0])[:, None, None]
    network = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Tanh())
    as_bytes = frequency_sensitivity(nn.Sequential(Apply(lambda x: x / scale - 1), network), pixels, ".")
    normalised = frequency_sensitivity(network, torch.tensor(pixels) / scale - 1, ".", batch_size=4)
    assert as_bytes.sensitivity["."] == pytest.approx(normalised.sensitivity["."], rel=1e-2)


def test_a_model_that_scales_only_bytes_is_refused():
    model = Apply(lambda x: x / 255 if x.dtype == torch.uint8 else x)
    with pytest.raises(InputError, match="same values as floats"):
        frequency_sensitivity(model, (IMAGES.sigmoid() * 255).byte(), ".")


def test_the_model_the_images_and_the_random_state_are_left_alone():
    model = nn.Sequential(nn.ELU(inplace=True), nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout())
    images, state = IMAGES.clone(), torch.get_rng_state()
    first, again, other = (frequency_sensitivity(model, images, "*", seed=seed) for seed in (0, 0, 1))
    assert first.texture_share == again.texture_share != other.texture_share
    assert model.training
    assert model[2].num_batches_tracked == 0
    assert torch.equal(images, IMAGES)
    assert torch.equal(state, torch.get_rng_state())
    assert first.to_frame().groupby("site").size().to_dict() == dict.fromkeys("0123", 8)
    assert len(first.plot(Figure().subplots()).get_legend().texts) == 4


@pytest.mark.parametrize(
    ("last", "options", "reason"),
    [
        (Apply(lambda x: 0 * x + 0.1), {}, "same for every image"),
        (Apply(lambda x: x / 0), {}, "NaN or infinite"),
        (convolution(BLUR), {"pool": "mean"}, "more than its rounding"),  # no band holds the mean
    ],
)
def test_a_site_with_nothing_to_measure_gets_no_figure(last, options, reason):
    with pytest.warns(RepdiagWarning, match=f"At '1', .*{reason}"):
        result = frequency_sensitivity(nn.Sequential(nn.ReLU(), last), IMAGES.abs() + 5, "1", **options)
    assert math.isnan(result.texture_share["1"])
    assert np.isnan(result.sensitivity["1"]).all()


def test_noise_beyond_the_linear_range_is_reported():
    model = nn.Sequential(convolution(LAPLACIAN), nn.Tanh())
    assert not frequency_sensitivity(model, IMAGES, "*").warnings
    with pytest.warns(RepdiagWarning, match="At '1', minus half the noise"):
        frequency_sensitivity(model, IMAGES, "*", noise=1)


def test_a_kink_is_reported_and_the_advice_removes_it():
    generator = torch.Generator().manual_seed(0)
    images = torch.zeros(32, 1, 28, 28)
    images[..., 8:20, 8:20] = torch.rand(32, 1, 12, 12, generator=generator)
    model = nn.Sequential(nn.MaxPool2d(2), nn.AvgPool2d(7))
    with pytest.warns(RepdiagWarning, match="flat backgrounds"):
        flat = frequency_sensitivity(model, images, "1")
    dither = 100 * flat.noise * images.std() * torch.randn(images.shape, generator=generator)
    result = frequency_sensitivity(model, images + dither, "1")
    assert not result.warnings
    assert result.texture_share["1"] < flat.texture_share["1"] / 2


def test_many_channels_on_the_last_axis_are_reported():
    images = IMAGES.expand(-1, 8, -1, -1).permute(0, 2, 3, 1)
    with pytest.warns(RepdiagWarning, match="If the channels come last"):
        frequency_sensitivity(Apply(lambda x: 2 * x), images, ".")


def test_bytes_that_the_model_cannot_take_are_explained():
    with pytest.raises(InputError, match="uint8, which the model does not take"):
        frequency_sensitivity(convolution(BLUR), IMAGES.abs().to(torch.uint8), ".")


def test_a_nonlinear_weak_side_is_reported_although_the_sum_is_linear():
    def code(x):
        transform = torch.fft.fft2(x)[:, 0, 0]
        return torch.stack([transform[:, 1].real, 0.1 * transform[:, 6].abs() ** 2], dim=1)

    coarse = IMAGES[..., :1] * torch.cos(torch.arange(16) * torch.pi / 8)
    with pytest.warns(RepdiagWarning, match="half the noise"):
        frequency_sensitivity(Apply(code), coarse, ".", noise=0.5, bands=2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_warns_until_the_noise_is_above_its_rounding(dtype):
    exact = frequency_sensitivity(convolution(BLUR), IMAGES, ".").texture_share
    model = convolution(BLUR).to(dtype)
    with pytest.warns(RepdiagWarning, match="float32"):
        frequency_sensitivity(model, IMAGES, ".")
    result = frequency_sensitivity(model, IMAGES.to(dtype), ".", noise=0.2)
    assert result.texture_share == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": IMAGES[:1]}, "two images"),
        ({"images": torch.ones(4, 8, 8)}, "blank"),
        ({"images": torch.rand(4, 8, 8, 3)}, "channels"),
        ({"cutoff": 0.5}, "below 0.5"),
        ({"cutoff": 0.05}, "at least 0.0625"),
        ({"cutoff": 8}, "cycles per image"),
        ({"noise": 0}, "noise"),
        ({"bands": 1}, "bands"),
        ({"seed": -1}, "seed"),
        ({"batch_size": 0}, "batch_size"),
        ({"sites": "missing"}, "missing"),
        ({"model": torch.relu}, "Module"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(InputError, match=message):
        frequency_sensitivity(**{"model": nn.Identity(), "images": IMAGES, "sites": "."} | changes)
