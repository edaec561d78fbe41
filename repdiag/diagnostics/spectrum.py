"""Power spectra of images: how much of their contrast is fine texture, and how much is coarse shape."""

import numbers
from dataclasses import dataclass

import numpy as np
import pandas as pd

from repdiag.core.arrays import ArrayLike, as_numbers
from repdiag.core.errors import InputError, warn
from repdiag.core.plots import COLOURS, GREY, Axes
from repdiag.core.result import Result

NYQUIST = 0.5
_SMALLEST_SIDE = 5  # a shorter last axis is almost surely channels
_PIXELS_AT_ONCE = 1 << 21
_EMPTY_RING = 1e-12  # as a share of the mean power; below this a ring holds only rounding error


@dataclass(frozen=True, repr=False, eq=False)
class Spectrum(Result):
    """The mean power spectrum of a set of images, in rings of equal frequency.

    Attributes:
        frequency: [rings] in cycles per pixel.
        power: [rings] the mean in each. White noise has its variance as power in every ring.
        texture_share: The share of the 2-D power above `cutoff`.
        slope: Of log power on log frequency, up to 0.5 cycles per pixel. None if a ring there is empty.
        distance: The root-mean-square gap to the reference's rings in decibels, at equal contrast.
        cutoff, size: Compare texture shares only where both are equal.
        warnings: Reasons to doubt the figures.

    Example:
        >>> import numpy as np, repdiag
        >>> noise = np.random.default_rng(0).normal(size=(64, 32, 32))
        >>> repdiag.spectrum(2 * noise).power.mean().round().item()
        4.0
    """

    frequency: np.ndarray
    power: np.ndarray
    texture_share: float
    slope: float | None
    distance: float | None
    cutoff: float
    size: tuple[int, int]
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """A row for each frequency, with its mean power."""
        return pd.DataFrame({"frequency": self.frequency, "power": self.power})

    def _draw(self, ax: Axes) -> None:
        ax.loglog(self.frequency, self.power, color=COLOURS[0])
        ax.axvline(self.cutoff, color=GREY, linestyle=":")
        ax.set(xlabel="frequency (cycles per pixel)", ylabel="mean power")


def spectrum(images: ArrayLike, cutoff: float = 0.25, reference: ArrayLike | None = None) -> Spectrum:
    """The power spectrum of `images`, averaged over images and channels after each one's mean is removed.

    Args:
        images: [n, h, w] or [n, c, h, w].
        cutoff: In cycles per pixel. Power above it counts as texture, and the rest as shape.
        reference: Other images of the same height and width, for `distance`.

    Returns:
        A `Spectrum`.

    Example:
        >>> import numpy as np, repdiag
        >>> noise = np.random.default_rng(0).normal(size=(64, 32, 32))
        >>> round(repdiag.spectrum(noise).texture_share, 1)
        0.8
    """
    array = as_images(images, "images")
    size = (array.shape[-2], array.shape[-1])
    texture = above(cutoff, size, "cutoff")
    plane, notes = _power(array, "images")
    notes += channel_warnings(array)
    frequency, power = _rings(plane)
    if array.ndim == 3 and _like_tokens(plane):
        notes.append(
            f"images (shape {array.shape}) looks like [n, tokens, features]: neighbours along the last axis "
            "are unrelated, so its frequencies mean nothing. Lay patch tokens out as [n, features, h, w], "
            "without any class token. If these are images, pass them as [n, 1, h, w]."
        )

    slope = None
    fitted = frequency <= NYQUIST  # rings beyond it hold only the corners of the plane
    empty = int((power[fitted] < _EMPTY_RING * plane.mean()).sum())
    if empty:
        notes.append(f"{empty} of {fitted.sum()} frequency rings hold no power, so there is no slope.")
    else:
        slope = float(np.polyfit(np.log(frequency[fitted]), np.log(power[fitted]), 1)[0])

    distance = None
    if reference is not None:
        other = as_images(reference, "reference")
        if other.shape[-2:] != size:
            raise InputError(
                f"reference has images of size {other.shape[-2:]}, but images has {size}. "
                "Spectra compare only at one size: crop or resize one of the sets."
            )
        other_plane, other_notes = _power(other, "reference")
        notes += other_notes
        distance = float(np.sqrt(np.mean((_decibels(plane) - _decibels(other_plane)) ** 2)))

    share = float(plane[texture].sum() / plane.sum())
    return Spectrum(frequency, power, share, slope, distance, float(cutoff), size, warn(notes))


def as_images(value: ArrayLike, name: str) -> np.ndarray:
    """Finite numbers of shape [n, h, w] or [n, c, h, w]."""
    array = as_numbers(value, name)
    if array.ndim not in (3, 4) or min(array.shape[-2:]) < _SMALLEST_SIDE:
        raise InputError(
            f"{name} has shape {array.shape}; it must be [n, h, w] or [n, c, h, w], with h and w at least "
            f"{_SMALLEST_SIDE}. Move a last axis of channels before h, and give a single image a first axis."
        )
    return array


def channel_warnings(images: np.ndarray) -> list[str]:
    """For square images with their channels last, where there are enough of those to pass for a width."""
    if images.ndim < 4 or not images.shape[1] == images.shape[2] != images.shape[3]:
        return []
    return [
        f"images has shape {images.shape}, which is read as [n, c, h, w]. If the channels come last, the "
        "figures are wrong: move them before h, and wrap a model that expects them last so that it moves "
        "them back."
    ]


def above(cutoff: float, size: tuple[int, int], name: str) -> np.ndarray:
    """Which entries of an image's 2-D Fourier transform lie above `cutoff` cycles per pixel."""
    distance = radius(size) - 1e-12  # a frequency at the cutoff must not cross it by rounding
    if not isinstance(cutoff, numbers.Real) or not 0 < float(cutoff) < distance.max():
        raise InputError(
            f"{name} must lie between 0 and {distance.max():.3f} cycles per pixel for images of size {size}, "
            f"but is {cutoff!r}. Divide cycles per image by the image's width."
        )
    return distance > float(cutoff)


def _like_tokens(plane: np.ndarray) -> bool:
    """Whether the last axis has no order, in an array that is unlike a picture of noise."""
    # The autocorrelation along each axis, by the Wiener–Khinchin theorem
    down, across = (np.fft.fft(plane.sum(axis=axis)).real / plane.sum() for axis in (1, 0))
    ratio = max(plane.shape) / min(plane.shape)
    return bool(np.abs(across[1:3]).max() < 0.2 and (ratio > 2 or (ratio > 1 and down[1] > 0.2)))


def radius(size: tuple[int, ...]) -> np.ndarray:
    return np.hypot(np.fft.fftfreq(size[0])[:, None], np.fft.fftfreq(size[1]))


def _power(images: np.ndarray, name: str) -> tuple[np.ndarray, list[str]]:
    """The mean 2-D power [h, w], and warnings."""
    total, blank = np.zeros(images.shape[-2:]), 0
    step = max(1, _PIXELS_AT_ONCE // images[0].size)
    for start in range(0, len(images), step):
        block = images[start : start + step].astype(np.float64)
        block = block.reshape(len(block), -1, *total.shape)
        blank += int((np.ptp(block, axis=(2, 3)) == 0).all(axis=1).sum())
        block -= block.mean(axis=(2, 3), keepdims=True)
        total += (np.abs(np.fft.fft2(block)) ** 2).sum(axis=(0, 1))
    if blank == len(images):
        raise InputError(f"{name} (shape {images.shape}) are all blank, so they have no spectrum.")
    notes = [f"{blank} of {len(images)} in {name} are blank; the spectrum describes only the others."]
    return total / images.size, notes if blank else []


def _rings(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Frequency and mean power of each ring, spaced by the longer axis's resolution, without the mean's."""
    longest = max(plane.shape)
    ring = np.rint(radius(plane.shape) * longest).astype(int).ravel()
    counts = np.bincount(ring)
    kept = np.flatnonzero(counts)[1:]
    return kept / longest, np.bincount(ring, plane.ravel())[kept] / counts[kept]


def _decibels(plane: np.ndarray) -> np.ndarray:
    return 10 * np.log10(np.maximum(_rings(plane)[1] / plane.mean(), _EMPTY_RING))
