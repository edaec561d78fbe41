"""Which spatial frequencies move the code at each site of a model?"""

import math
import numbers
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import scipy.special
import torch
from torch import Tensor, nn

from repdiag.core.arrays import ArrayLike, resolution
from repdiag.core.errors import InputError, at_sites, collecting, require_count, require_seed, warn
from repdiag.core.plots import COLOURS, GREY, plain
from repdiag.core.result import Result
from repdiag.diagnostics.spectrum import as_images, channel_warnings
from repdiag.instrument.audits.bands import make_bands
from repdiag.instrument.audits.images import image_options
from repdiag.instrument.capture import BatchDim
from repdiag.instrument.runner import LayoutOption, MaskOption, ModelRunner, Pool, Tokenizer
from repdiag.instrument.sites import Sites

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

X_TITLE = "frequency of the noise (cycles per pixel)"
Y_TITLE = "sensitivity ÷ the site's mean"
_HALF_PRECISION = 1e-4  # a coarser spacing is that of float16 or bfloat16
_ROUNDED = "half precision rounds the response, so there is no figure. Use float32, or raise noise."
_TOLERANCE = 0.15  # for the departure from a linear response
_MOST_BEND = 0.5  # a rectified response has up to 4. A deep network's ReLUs give a harmless 0.2.
_NEGLIGIBLE = 0.02  # a side of the cutoff with less of the response may hold only rounding error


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

    def to_frame(self) -> "pd.DataFrame":
        """A row for each site and band."""
        import pandas as pd

        bands = {"low": self.edges[:-1], "high": self.edges[1:], "frequency": self.frequency}
        frames = [
            pd.DataFrame({"site": site, **bands, "sensitivity": curve}).assign(
                texture_share=self.texture_share[site], baseline=self.baseline
            )
            for site, curve in self.sensitivity.items()
        ]
        return pd.concat(frames, ignore_index=True)

    def _draw(self, ax: "Axes") -> None:
        lines = [
            ax.plot(self.frequency, curve, "o-", color=COLOURS[k % len(COLOURS)])[0]
            for k, curve in enumerate(profiles(self).values())
        ]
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
    mask: MaskOption = None,
    layout: LayoutOption = None,
    tokenizer: Tokenizer | None = None,
    prefix: str = "",
    batch_size: int = 64,
    batch_dim: BatchDim = None,
    input_batch_dim: int | None = None,
    check: bool = True,
    seed: int = 0,
) -> FrequencySensitivity:
    """Shape against texture, site by site: add noise in one band at a time, and see how far the codes move.

    The model runs in eval mode on its own device, about `bands` + 2 times over the images.

    Args:
        model: a torch module.
        images: [n, h, w] or [n, c, h, w], in the model's units. Noisy copies are floats in the same units,
            neither rounded nor clipped, since either would spill into other bands.
        sites, pool: as for `encode`. Without `pool`, a site's code is its whole feature map.
        mask, layout, tokenizer, prefix, batch_size, batch_dim, input_batch_dim, check: as for `encode`.
        cutoff: in cycles per pixel of `images`. Frequencies above it count as texture.
        bands: how many of equal width lie between 0 and 0.5. One that holds `cutoff` is cut there, and one
            that holds no frequency of images this small joins a neighbour.
        noise: its root mean square in every band, as a share of each channel's standard deviation within
            images. The default is faint enough for a linear response, and too faint for half precision.
        seed: fixes the noise.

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
    options = image_options(
        "frequency_sensitivity",
        mask=mask,
        layout=layout,
        tokenizer=tokenizer,
        prefix=prefix,
        batch_size=batch_size,
        batch_dim=batch_dim,
        input_batch_dim=input_batch_dim,
    )
    require_seed(seed)
    if not isinstance(noise, numbers.Real) or not 0 < float(noise) < math.inf:
        raise InputError(f"noise must be a positive share of the images' contrast, but is {noise!r}.")
    array = as_images(images, "images")
    if len(array) < 2:
        raise InputError(f"images has shape {array.shape}, but a code's variance takes two images or more.")
    size = (array.shape[-2], array.shape[-1])
    rings = make_bands(size, bands, cutoff)
    blocks = [array[start : start + batch_size] for start in range(0, len(array), batch_size)]
    floats = np.float64 if array.dtype == np.float64 else np.float32
    amplitude = (noise * _contrast(blocks)).astype(floats)

    def block_codes(number: int, block: np.ndarray, check: bool = False) -> dict[str, Tensor]:
        rows = slice(number * batch_size, (number + 1) * batch_size)
        of_block = replace(options.for_rows(rows, len(array)), check=check)
        return ModelRunner(model, block, sites, of_block).codes(pool)

    generator, responses = np.random.default_rng(seed), defaultdict[str, _Response](_Response)
    # One more pass has minus half the noise, with each image in one of the bands.
    halved_band = np.arange(len(array)) % len(rings.masks)
    with collecting() as notes:
        if array.dtype.kind != "f":
            _require_same_as_floats(partial(block_codes, 0), blocks[0])
        for k, block in enumerate(blocks):
            codes = partial(block_codes, k)
            block = block.astype(floats)
            clean, halved = codes(block, check=check and k == 0), block.copy()
            changes, added_to = [], {site: code.clone() for site, code in clean.items()}
            for band, unit in enumerate(rings.noises(generator.standard_normal(block.shape, np.float32))):
                added, own = amplitude * unit, halved_band[k * batch_size :][: len(block)] == band
                halved[own] -= added[own] / 2
                changes.append(_squared_change(clean, noisy := codes(block + added)))
                for site, code in noisy.items():
                    added_to[site][own] = code[own]
            taken_from = codes(halved)
            # If the response is linear, the clean code lies a third of the way from one to the other.
            between = {site: taken_from[site].double().lerp(added_to[site].double(), 1 / 3) for site in clean}
            changes += [_squared_change(clean, taken_from), _squared_change(clean, between)]
            for site, code in clean.items():
                responses[site].add(code, np.stack([change[site] for change in changes], axis=1))

    widths, texture = np.diff(rings.edges), rings.edges[:-1] >= cutoff
    shares, intervals, curves = {}, {}, {}
    doubts = []
    for site, response in responses.items():
        full, checks = np.split(np.concatenate(response.changes), [-2], axis=1)
        doubt = response.unmeasurable(full)
        is_measurable = doubt is None
        if is_measurable:
            doubt = _nonlinear(full[np.arange(len(full)), halved_band], *checks.T, texture[halved_band])
        if is_measurable and doubt is not None and response.resolution > _HALF_PRECISION:
            is_measurable, doubt = False, _ROUNDED
        if is_measurable:
            shares[site], intervals[site] = _share(full @ (widths * texture), full @ widths)
            curves[site] = full.mean(axis=0) / response.variance
        else:
            shares[site], intervals[site] = math.nan, (math.nan, math.nan)
            curves[site] = np.full(len(widths), math.nan)
        if doubt is not None:
            doubts.append((site, doubt))
    notes += [*at_sites(doubts), *channel_warnings(array)]
    return FrequencySensitivity(
        texture_share=shares,
        ci=intervals,
        baseline=float(widths[texture].sum() / widths.sum()),
        sensitivity=curves,
        edges=rings.edges,
        frequency=rings.frequency,
        cutoff=float(cutoff),
        noise=float(noise),
        size=size,
        warnings=warn(notes),
    )


class _Response:
    """One site's sums over the batches. Whole feature maps are too large to keep for every image."""

    def __init__(self) -> None:
        self.changes: list[np.ndarray] = []  # [rows, passes] for each batch
        self.rows, self.mean, self.variance, self.resolution = 0, torch.zeros((), device="cpu"), 0.0, 0.0

    def add(self, code: Tensor, changes: np.ndarray) -> None:
        self.changes.append(changes)
        self.resolution = resolution(code)
        self.rows += len(code)
        values, weight = code.double(), len(code) / self.rows
        step = (mean := values.mean(dim=0)) - self.mean
        within, between = float((values - mean).square().sum()) / len(code), float(step.square().sum())
        self.variance = (1 - weight) * (self.variance + weight * between) + weight * within
        self.mean = self.mean + weight * step

    def unmeasurable(self, changes: np.ndarray) -> str | None:
        if not (math.isfinite(self.variance) and np.isfinite(changes).all()):
            return "the code has NaN or infinite values, so there is no figure."
        rounding = self.resolution**2 * (self.variance + float(self.mean.square().sum()))
        if self.variance <= rounding:
            return "the code is the same for every image, to within rounding, so there is no figure."
        if changes.mean(axis=0).max() <= rounding:
            return (
                "no band moves the code by more than its rounding, so there is no figure. "
                "Raise noise, use a model in float32, or leave out pool."
            )
        return None


def _contrast(blocks: list[np.ndarray]) -> np.ndarray:
    """Each channel's standard deviation within an image, so that rescaling the images rescales the noise."""
    variances = [block.var(axis=(-2, -1), dtype=np.float64, keepdims=True) for block in blocks]
    if not any(np.any(block != block[..., :1, :1]) for block in blocks):
        raise InputError("images are all blank, so they give the noise no scale.")
    return np.sqrt(np.concatenate(variances).mean(axis=0))


def _require_same_as_floats(codes: Callable[[np.ndarray], dict[str, Tensor]], block: np.ndarray) -> None:
    """Some models divide by 255 only if they get bytes."""
    advice = "Noisy images must be floats, so convert and scale them as the model would."
    floats = codes(block.astype(np.float32))
    try:
        given = codes(block)
    except RuntimeError as error:
        raise InputError(f"images is {block.dtype}, which the model does not take. {advice}") from error
    for site, change in _squared_change(given, floats).items():
        if change.sum() > 1e-4 * float(given[site].double().square().sum()):
            raise InputError(
                f"images is {block.dtype}, and the same values as floats give another code at {site!r}. "
                + advice
            )


def _squared_change(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """For each site, each row's squared distance."""
    changes = {}
    for site, code in before.items():
        step = after[site].to(torch.promote_types(code.dtype, torch.float32)) - code
        changes[site] = step.square_().reshape(len(step), -1).sum(dim=1).double().numpy()
    return changes


def _share(part: np.ndarray, whole: np.ndarray) -> tuple[float, tuple[float, float]]:
    """A ratio of sums over the images, with the delta method's interval."""
    share, rows = float(part.sum() / whole.sum()), len(whole)
    error = (part - share * whole).std(ddof=1) / whole.mean() / math.sqrt(rows)
    margin = float(scipy.special.stdtrit(rows - 1, 0.975) * error)
    return share, (max(0.0, share - margin), min(1.0, share + margin))


def _nonlinear(full: np.ndarray, half: np.ndarray, bend: np.ndarray, texture: np.ndarray) -> str | None:
    """Each side of the cutoff is judged alone: the weaker can double while their sum hardly changes.

    full, half, bend: each image's squared change under noise, under minus half of it, and from the line
        between those two codes.
    """
    expected = np.bincount(texture, full)
    scale = np.maximum(expected, _NEGLIGIBLE * expected.sum())
    in_size = abs(np.bincount(texture, 4 * half) - expected) <= _TOLERANCE * scale
    if in_size.all() and (np.bincount(texture, 9 * bend) <= _MOST_BEND * scale).all():
        return None
    return (
        "minus half the noise does not give about minus half the change, so the figures hold only for this "
        "much noise. If the model takes maxima over flat backgrounds, first add white noise to the images, a "
        "hundred times as strong. Otherwise lower noise."
    )
