"""Which spatial frequencies move the code at each site of a model?"""

import math
import numbers
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import scipy.fft
import scipy.special
import torch
from torch import Tensor, nn

from repdiag.core.arrays import ArrayLike, resolution
from repdiag.core.errors import InputError, at_sites, collecting, require_count, require_seed, warn
from repdiag.core.plots import COLOURS, GREY, Axes, plain
from repdiag.core.progress import counted, working
from repdiag.core.result import Result
from repdiag.diagnostics.spectrum import NYQUIST, above, as_images, channel_warnings, radius
from repdiag.instrument.audits.images import check_options
from repdiag.instrument.runner import ModelRunner, Pool
from repdiag.instrument.sites import Sites

X_TITLE = "frequency of the noise (cycles per pixel)"
Y_TITLE = "sensitivity ÷ the site's mean"
_HALF_PRECISION = 1e-4  # a coarser spacing is that of float16 or bfloat16
_TOLERANCE = 0.15  # for the departure from a linear response
_MOST_BEND = 0.5  # a rectified response has up to 4. A deep network's ReLUs give a harmless 0.2.
_NEGLIGIBLE = 0.02  # a side of the cutoff with less of the response may hold only rounding error
_NOT_LINEAR = (
    "minus half the noise does not give about minus half the change, so the figures hold only for this "
    "much noise. If the model takes maxima over flat backgrounds, first add white noise to the images, a "
    "hundred times as strong. Otherwise lower noise."
)

BySite = dict[str, Tensor]  # each site's codes
CodesOf = Callable[[np.ndarray], BySite]  # of images


@dataclass(frozen=True, repr=False, eq=False)
class FrequencySensitivity(Result):
    """How far noise of equal energy in each band of frequencies moves each site's code.

    Attributes:
        texture_share, ci: {site: the share of the area under its sensitivity that lies above `cutoff`}, and
            its 95% interval over images and noise. NaN where there is nothing to measure, as a warning says.
        baseline: the texture share of a site that responds to all frequencies alike, such as the image.
        sensitivity: {site: for each band, the mean squared change of the code ÷ its variance over the
            images}. It grows with the square of `noise`.
        edges, frequency: the bands' limits and their mean frequencies, in cycles per pixel. The last band
            also holds the diagonal frequencies beyond 0.5.
        cutoff, noise: as given.
        size: the images' height and width.
        warnings: reasons to doubt the result.

    Example:
        >>> import torch, repdiag
        >>> images = torch.randn(16, 1, 16, 16, generator=torch.Generator().manual_seed(0))
        >>> result = repdiag.frequency_sensitivity(torch.nn.Identity(), images, ".", bands=4)
        >>> result.sensitivity["."].shape, round(result.texture_share["."], 1)
        ((4,), 0.5)
    """

    texture_share: dict[str, float]
    ci: dict[str, tuple[float, float]] = field(repr=False)
    baseline: float
    sensitivity: dict[str, np.ndarray] = field(repr=False)
    edges: np.ndarray
    frequency: np.ndarray
    cutoff: float
    noise: float
    size: tuple[int, int]
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """A row for each site and band."""
        bands = {"low": self.edges[:-1], "high": self.edges[1:], "frequency": self.frequency}
        frames = []
        for site, curve in self.sensitivity.items():
            shares = {"texture_share": self.texture_share[site], "baseline": self.baseline}
            frames.append(pd.DataFrame({"site": site, **bands, "sensitivity": curve, **shares}))
        return pd.concat(frames, ignore_index=True)

    def _draw(self, ax: Axes) -> None:
        lines = []
        for curve, colour in zip(profiles(self).values(), cycle(COLOURS)):
            lines += ax.plot(self.frequency, curve, "o-", color=colour)
        ax.axvline(self.cutoff, color=GREY, linestyle=":")
        ax.axhline(1, color=GREY, linestyle="--")
        ax.set(xlabel=X_TITLE, ylabel=Y_TITLE)
        ax.legend(lines, map(plain, profiles(self)), title="site (texture share)")


def profiles(result: FrequencySensitivity) -> dict[str, np.ndarray]:
    """{label: curve} for the sites that were measured, each as a multiple of its mean, to share one axis."""
    return {
        f"{site} ({share:.0%})": curve / np.average(curve, weights=np.diff(result.edges))
        for site, curve in result.sensitivity.items()
        if not math.isnan(share := result.texture_share[site])
    }


def frequency_sensitivity(
    model: nn.Module,
    images: ArrayLike,
    sites: Sites,
    *,
    cutoff: float = 0.25,
    bands: int = 8,
    noise: float = 0.001,
    pool: Pool = None,
    seed: int = 0,
    **options: Any,
) -> FrequencySensitivity:
    """Shape against texture, site by site: add noise in one band at a time, and see how far the codes move.

    The model runs in eval mode on its own device, about `bands` + 2 times over the images.

    Args:
        model: a torch module.
        images: [n, h, w] or [n, c, h, w], in the model's units. Noisy copies are floats in the same units,
            neither rounded nor clipped, since either would spill into other bands.
        sites, pool: as for `encode`. Without `pool`, a site's code is its whole feature map.
        cutoff: in cycles per pixel of `images`. Frequencies above it count as texture.
        bands: how many of equal width lie between 0 and 0.5. One that holds `cutoff` is cut there, and one
            that holds no frequency of images this small joins a neighbour.
        noise: its root mean square in every band, as a share of each channel's standard deviation within
            images. The default is faint enough for a linear response, and too faint for half precision.
        seed: fixes the noise.
        **options: the run options of `encode`.

    Returns:
        A `FrequencySensitivity`.

    Example:
        >>> import torch, repdiag
        >>> images = torch.randn(16, 1, 16, 16, generator=torch.Generator().manual_seed(0))
        >>> result = repdiag.frequency_sensitivity(torch.nn.AvgPool2d(4), images, ".")
        >>> result.texture_share["."] < result.baseline  # a blur hardly responds to texture
        True
    """
    require_count(bands, "bands", 2)
    run_options = check_options("frequency_sensitivity", **options)
    require_seed(seed)
    if not isinstance(noise, numbers.Real) or not 0 < float(noise) < math.inf:
        raise InputError(f"noise must be a positive share of the images' contrast, but is {noise!r}.")
    array = as_images(images, "images")
    if len(array) < 2:
        raise InputError(f"images has shape {array.shape}, but a code's variance takes two images or more.")
    size = (array.shape[-2], array.shape[-1])
    edges, masks = _bands(size, bands, cutoff)
    step = run_options.batch_size
    batches = [slice(start, start + step) for start in range(0, len(array), step)]
    floats = np.float64 if array.dtype == np.float64 else np.float32
    amplitude = (noise * _contrast([array[rows] for rows in batches])).astype(floats)
    tested_band = np.arange(len(array)) % len(masks)  # where each image's response is tested for linearity

    def codes(rows: slice, block: np.ndarray, check: bool = False) -> BySite:
        of_block = replace(run_options.for_rows(rows, len(array)), check=check)
        return ModelRunner(model, block, sites, of_block).codes(pool)

    generator, responses = np.random.default_rng(seed), defaultdict[str, _Response](_Response)
    with collecting() as notes, working("Adding noise"):
        if array.dtype.kind != "f":
            _require_same_as_floats(partial(codes, batches[0]), array[batches[0]])
        for rows in counted(batches):
            block = array[rows].astype(floats)
            clean = codes(rows, block, check=run_options.check and rows.start == 0)
            noises = _noises(generator.standard_normal(block.shape, np.float32), masks, amplitude)
            distances = _changes(partial(codes, rows), block, clean, noises, tested_band[rows])
            for site, code in clean.items():
                responses[site].add(code, distances[site])

    widths, texture = np.diff(edges), edges[:-1] >= cutoff
    shares, intervals, curves, doubts = {}, {}, {}, []
    for site, response in responses.items():
        changes, doubt = response.judged(tested_band, texture)
        shares[site], intervals[site] = _share(changes @ (widths * texture), changes @ widths)
        curves[site] = changes.mean(axis=0) / response.variance
        if doubt:
            doubts.append((site, doubt))
    return FrequencySensitivity(
        texture_share=shares,
        ci=intervals,
        baseline=float(widths[texture].sum() / widths.sum()),
        sensitivity=curves,
        edges=edges,
        frequency=np.array([radius(size)[mask].mean() for mask in masks]),
        cutoff=float(cutoff),
        noise=float(noise),
        size=size,
        warnings=warn([*notes, *at_sites(doubts), *channel_warnings(array)]),
    )


def _bands(size: tuple[int, int], count: int, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
    """The edges and [bands, h, w] masks of rings that cover the Fourier plane, apart from the mean.

    They are of equal width, but cut at `cutoff`. An empty one joins a neighbour on its side of that.
    """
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
    return np.array([*edges, NYQUIST]), np.diff([*beyond, np.zeros(size, bool)], axis=0)


def _noises(white: np.ndarray, masks: np.ndarray, amplitude: np.ndarray) -> Iterator[np.ndarray]:
    """Each band of [..., h, w] white noise, with that root mean square in every image and channel."""
    transform = scipy.fft.rfft2(white)
    for mask in masks:
        noise = scipy.fft.irfft2(transform * mask[:, : transform.shape[-1]], mask.shape)
        yield amplitude * (noise / np.sqrt(np.square(noise).mean(axis=(-2, -1), keepdims=True)))


def _changes(
    codes: CodesOf, block: np.ndarray, clean: BySite, noises: Iterator[np.ndarray], tested: np.ndarray
) -> dict[str, np.ndarray]:
    """For each site, [images, bands + 2] squared distances from the `clean` code.

    The last two columns test for linearity, with each image in its `tested` band. One is the distance under
    minus half the noise. The other is that of the line from there to the code under the full noise.
    """
    distances = defaultdict(list)
    minus_half, with_noise = block.copy(), {site: code.clone() for site, code in clean.items()}
    for band, noise in enumerate(noises):
        own = tested == band
        minus_half[own] -= noise[own] / 2
        for site, code in codes(block + noise).items():
            distances[site].append(_squared_distance(clean[site], code))
            with_noise[site][own] = code[own]
    for site, code in codes(minus_half).items():
        on_line = code.double().lerp(with_noise[site].double(), 1 / 3)  # where the noise would be 0
        distances[site] += [_squared_distance(clean[site], code), _squared_distance(clean[site], on_line)]
    return {site: np.stack(columns, axis=1) for site, columns in distances.items()}


class _Response:
    """One site's changes, and its code's running mean and variance. Feature maps are too large to keep."""

    def __init__(self) -> None:
        self.changes: list[np.ndarray] = []  # of each batch
        self.rows, self.mean, self.variance, self.resolution = 0, torch.zeros((), device="cpu"), 0.0, 0.0

    def add(self, code: Tensor, changes: np.ndarray) -> None:
        self.changes.append(changes)
        self.resolution = resolution(code)
        self.rows += len(code)
        values, weight = code.double(), len(code) / self.rows
        mean = values.mean(dim=0)
        within = float((values - mean).square().sum()) / len(code)
        between = float((mean - self.mean).square().sum())
        self.variance = (1 - weight) * (self.variance + weight * between) + weight * within
        self.mean = self.mean + weight * (mean - self.mean)

    def judged(self, tested: np.ndarray, texture: np.ndarray) -> tuple[np.ndarray, str]:
        """The [images, bands] changes, which are NaN if they measure nothing, and any doubt about them."""
        changes = np.concatenate(self.changes)
        full, half, bend = changes[:, :-2], changes[:, -2], changes[:, -1]
        rounding = self.resolution**2 * (self.variance + float(self.mean.square().sum()))
        if not (math.isfinite(self.variance) and np.isfinite(full).all()):
            reason = "the code has NaN or infinite values, so there is no figure."
        elif self.variance <= rounding:
            reason = "the code is the same for every image, to within rounding, so there is no figure."
        elif full.mean(axis=0).max() <= rounding:
            reason = (
                "no band moves the code by more than its rounding, so there is no figure. "
                "Raise noise, use a model in float32, or leave out pool."
            )
        elif _is_linear(full[np.arange(len(full)), tested], half, bend, texture[tested]):
            return full, ""
        elif self.resolution > _HALF_PRECISION:
            reason = "half precision rounds the response, so there is no figure. Use float32, or raise noise."
        else:
            return full, _NOT_LINEAR
        return np.full(full.shape, np.nan), reason


def _contrast(blocks: list[np.ndarray]) -> np.ndarray:
    """Each channel's standard deviation within an image, so that rescaling the images rescales the noise."""
    variances = [block.var(axis=(-2, -1), dtype=np.float64, keepdims=True) for block in blocks]
    if not any(np.any(block != block[..., :1, :1]) for block in blocks):
        raise InputError("images are all blank, so they give the noise no scale.")
    return np.sqrt(np.concatenate(variances).mean(axis=0))


def _require_same_as_floats(codes: CodesOf, block: np.ndarray) -> None:
    """Some models divide by 255 only if they get bytes."""
    advice = "Noisy images must be floats, so convert and scale them as the model would."
    floats = codes(block.astype(np.float32))
    try:
        given = codes(block)
    except RuntimeError as error:
        raise InputError(f"images is {block.dtype}, which the model does not take. {advice}") from error
    for site, code in given.items():
        if _squared_distance(code, floats[site]).sum() > 1e-4 * float(code.double().square().sum()):
            raise InputError(f"images is {block.dtype}; the same values as floats change {site!r}. {advice}")


def _squared_distance(before: Tensor, after: Tensor) -> np.ndarray:
    """For each row."""
    step = after.to(torch.promote_types(before.dtype, torch.float32)) - before
    return step.square_().reshape(len(step), -1).sum(dim=1).double().numpy()


def _share(part: np.ndarray, whole: np.ndarray) -> tuple[float, tuple[float, float]]:
    """A ratio of sums over the images, with the delta method's interval."""
    share, rows = float(part.sum() / whole.sum()), len(whole)
    error = (part - share * whole).std(ddof=1) / whole.mean() / math.sqrt(rows)
    margin = float(scipy.special.stdtrit(rows - 1, 0.975) * error)
    low, high = np.clip([share - margin, share + margin], 0, 1).tolist()
    return share, (low, high)


def _is_linear(full: np.ndarray, half: np.ndarray, bend: np.ndarray, texture: np.ndarray) -> bool:
    """Each side of the cutoff is judged alone: the weaker can double while their sum hardly changes.

    full, half, bend: each image's squared change under noise, under minus half of it, and from the line
        between those two codes.
    """
    expected = np.bincount(texture, full)
    scale = np.maximum(expected, _NEGLIGIBLE * expected.sum())
    in_size = abs(np.bincount(texture, 4 * half) - expected) <= _TOLERANCE * scale
    return bool(in_size.all() and (np.bincount(texture, 9 * bend) <= _MOST_BEND * scale).all())
