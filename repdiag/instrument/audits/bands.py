"""Bands of spatial frequency, and noise that is confined to one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.fft

from repdiag.core.errors import InputError
from repdiag.diagnostics.spectrum import NYQUIST, above, radius


class Bands(NamedTuple):
    """Rings of the Fourier plane. They cover all of it but the mean: the last one takes in the corners."""

    edges: np.ndarray  # [bands + 1], from 0 to NYQUIST. A band includes its upper edge.
    masks: np.ndarray  # [bands, h, w]

    @property
    def frequency(self) -> np.ndarray:
        """The mean frequency in each band."""
        return np.array([radius(mask.shape)[mask].mean() for mask in self.masks])

    def noises(self, white: np.ndarray) -> Iterator[np.ndarray]:
        """Each band of [..., h, w] white noise, scaled to a mean square of 1 in every image and channel."""
        transform = scipy.fft.rfft2(white)
        for mask in self.masks:
            noise = scipy.fft.irfft2(transform * mask[:, : transform.shape[-1]], mask.shape)
            yield noise / np.sqrt(np.square(noise).mean(axis=(-2, -1), keepdims=True))


def make_bands(size: tuple[int, int], count: int, cutoff: float) -> Bands:
    """`count` bands of equal width, cut at `cutoff`. An empty one joins a neighbour on its side of that."""
    texture = above(cutoff, size, "cutoff")
    if cutoff >= NYQUIST or (~texture).sum() == 1:
        raise InputError(
            f"cutoff must be at least {1 / max(size):.4g}, the lowest frequency in images of size {size}, "
            f"and below {NYQUIST} cycles per pixel, but is {cutoff!r}."
        )
    edges, beyond = [0.0], [radius(size) > 0]
    for edge in np.union1d(np.linspace(0, NYQUIST, count + 1)[1:-1], [cutoff]):
        rest = above(edge, size, "cutoff")
        leaves_room = edge > cutoff or rest.sum() > texture.sum()
        if edge == cutoff or (rest.sum() < beyond[-1].sum() and leaves_room):
            edges.append(float(edge))
            beyond.append(rest)
    return Bands(np.array([*edges, NYQUIST]), np.diff([*beyond, np.zeros(size, bool)], axis=0))
