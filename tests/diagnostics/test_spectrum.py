import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from repdiag import InputError, RepdiagWarning, spectrum

pytestmark = pytest.mark.filterwarnings("error::repdiag.core.errors.RepdiagWarning")
NOISE = np.random.default_rng(0).normal(size=(200, 28, 28))


def grating(size, axis, cycles):
    return np.cos(2 * np.pi * cycles * np.indices(size)[axis] / size[axis])[None]


def pure(images, **options):
    with pytest.warns(RepdiagWarning, match="no slope"):
        result = spectrum(images, **options)
    assert result.slope is None
    return result


@pytest.mark.parametrize("size", [(28, 56), (56, 28), (27, 27)])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("cycles", [3, 7, 11])
def test_a_grating_peaks_at_its_frequency(size, axis, cycles):
    result = pure(5 + grating(size, axis, cycles))
    assert result.frequency[result.power.argmax()] == pytest.approx(cycles / size[axis])
    assert result.texture_share == pytest.approx(float(cycles / size[axis] > 0.25))
    assert (result.size, result.cutoff, result.distance) == (size, 0.25, None)


def test_texture_share_is_a_share_of_power():
    images = grating((32, 32), 0, 2) + 2 * grating((32, 32), 1, 12)
    assert pure(images).texture_share == pytest.approx(0.8)
    assert pure(images, cutoff=0.4).texture_share == pytest.approx(0)


def test_white_noise_is_flat_at_its_variance():
    result = spectrum(3 * NOISE)
    np.testing.assert_allclose(result.power, 9, rtol=0.2)
    assert result.texture_share == pytest.approx(1 - np.pi / 16, abs=0.015)
    assert abs(result.slope) < 0.05


def test_slope_and_distance_of_a_power_law():
    radius = np.hypot(*np.meshgrid(np.fft.fftfreq(28), np.fft.fftfreq(28)))
    radius[0, 0] = 1
    smooth = np.fft.ifft2(np.fft.fft2(NOISE) / radius).real
    result = spectrum(smooth, reference=NOISE)
    assert result.slope == pytest.approx(-2, abs=0.15)
    assert result.distance > 3
    assert spectrum(NOISE, reference=smooth).distance == pytest.approx(result.distance)
    assert spectrum(NOISE, reference=255 * NOISE + 9).distance == pytest.approx(0, abs=1e-9)


def test_channels_types_and_blocks_give_the_same_spectrum(monkeypatch):
    pixels = (NOISE * 30 + 128).clip(0, 255).astype(np.uint8)
    expected = spectrum(pixels.astype(float)).power
    monkeypatch.setattr("repdiag.diagnostics.spectrum._PIXELS_AT_ONCE", 5000)
    np.testing.assert_allclose(spectrum(pixels).power, expected)
    np.testing.assert_allclose(
        spectrum(torch.tensor(pixels).bfloat16().reshape(100, 2, 28, 28)).power, expected
    )


def test_warns_of_blank_images():
    with pytest.warns(RepdiagWarning, match="2 of 202 in images are blank"):
        result = spectrum(np.concatenate([NOISE, np.full((2, 28, 28), 0.1)]))
    assert result.texture_share == pytest.approx(spectrum(NOISE).texture_share)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": NOISE[0]}, r"images has shape \(28, 28\)"),
        ({"images": np.ones((5, 28, 28, 3))}, "channels"),
        ({"images": np.full((5, 28, 28), 0.1)}, "all blank"),
        ({"images": NOISE * np.nan}, "NaN"),
        ({"cutoff": 7}, "cutoff must lie between 0 and 0.707"),
        ({"cutoff": 0}, "cutoff"),
        ({"cutoff": float("nan")}, "cutoff"),
        ({"reference": NOISE[:, 1:]}, r"\(27, 28\).*\(28, 28\)"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        spectrum(**{"images": NOISE} | change)


def test_views():
    result = spectrum(NOISE)
    assert (result.to_frame()["power"] == result.plot(Figure().subplots()).lines[0].get_ydata()).all()


@pytest.mark.parametrize(("tokens", "features", "shared"), [(65, 384, 0), (197, 192, 1)])
def test_tokens_are_pointed_out(tokens, features, shared):
    rng = np.random.default_rng(0)
    codes = rng.normal(size=(4, tokens, features)) + shared * rng.normal(size=features)
    with pytest.warns(RepdiagWarning, match=r"looks like \[n, tokens, features\]"):
        spectrum(codes)
    assert spectrum(codes[:, None]).warnings == spectrum(codes.cumsum(axis=2)).warnings == ()
