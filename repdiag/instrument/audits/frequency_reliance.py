"""Which spatial frequencies does a classifier need?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.fft
import torch

from repdiag.core.arrays import ArrayLike, as_numbers, same_rows
from repdiag.core.columns import as_column
from repdiag.core.errors import InputError, require_callable, warn
from repdiag.core.plots import COLOURS, GREY, Axes
from repdiag.core.progress import counted, working
from repdiag.core.result import Result
from repdiag.diagnostics.spectrum import above, as_images, channel_warnings
from repdiag.instrument.audits.images import ask, check_options, decisions

CUTOFFS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.35, 0.5)


@dataclass(frozen=True, repr=False, eq=False)
class FrequencyReliance(Result):
    """A classifier's accuracy on filtered images.

    Attributes:
        cutoffs: in cycles per pixel.
        low_pass, high_pass: the accuracy with only the frequencies up to, or above, each of `cutoffs`.
        unfiltered: the accuracy on the images as given.
        baseline: the commonest class's share.
        warnings: reasons to doubt the result.

    Example:
        >>> import torch, repdiag
        >>> labels = torch.tensor([0, 1] * 10)
        >>> images = labels[:, None, None] * torch.ones(20, 8, 8)
        >>> def by_brightness(batch):
        ...     return torch.stack([1 - batch, batch], dim=1).mean(dim=(2, 3))
        >>> reliance = repdiag.frequency_reliance(by_brightness, images, labels)
        >>> reliance.unfiltered, reliance.baseline
        (1.0, 0.5)
    """

    cutoffs: tuple[float, ...]
    low_pass: tuple[float, ...]
    high_pass: tuple[float, ...]
    unfiltered: float
    baseline: float
    warnings: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """A row for each cutoff."""
        curves = {"cutoff": self.cutoffs, "low_pass": self.low_pass, "high_pass": self.high_pass}
        return pd.DataFrame(curves).assign(unfiltered=self.unfiltered, baseline=self.baseline)

    def _draw(self, ax: Axes) -> None:
        curves = self.to_frame().sort_values("cutoff")
        ax.plot(curves["cutoff"], curves["low_pass"], "o-", color=COLOURS[0], label="low-pass")
        ax.plot(curves["cutoff"], curves["high_pass"], "s-", color=COLOURS[1], label="high-pass")
        ax.axhline(self.unfiltered, color=GREY, linestyle="--", label="unfiltered")
        ax.axhline(self.baseline, color=GREY, linestyle=":", label="commonest class")
        ax.set(xlabel="cutoff (cycles per pixel)", ylabel="accuracy", ylim=(-0.02, 1.02))
        ax.legend()


def frequency_reliance(
    model: Callable[[torch.Tensor], Any],
    images: ArrayLike,
    labels: ArrayLike,
    *,
    cutoffs: Sequence[float] = CUTOFFS,
    batch_size: int = 256,
    **options: Any,
) -> FrequencyReliance:
    """The accuracy of `model` on low-passed and high-passed copies of `images`.

    The filters are sharp, and both keep each image's mean. Floats are not clipped afterwards; integer images
    are rounded and clipped to their type.

    Args:
        model: a module, or any callable from a tensor of images to logits [batch, classes]. A module
            runs in eval mode on its own device, and is left as it was. A callable gets the images' device
            and type.
        images: [n, h, w] or [n, c, h, w], as the model expects them.
        labels: [n] indices of the right logits.
        cutoffs: in cycles per pixel.
        batch_size: the most images in one call.
        **options: the other run options of `encode`. No site is read, so those about sites have no effect.

    Returns:
        A `FrequencyReliance`.

    Example:
        >>> import torch, repdiag
        >>> labels = torch.tensor([0, 1] * 10)
        >>> images = torch.randn(20, 8, 8) + 9 * labels[:, None, None]
        >>> def by_brightness(batch):
        ...     return torch.stack([9 - batch, batch], dim=1).mean(dim=(2, 3))
        >>> repdiag.frequency_reliance(by_brightness, images, labels, cutoffs=[0.2]).low_pass
        (1.0,)
    """
    require_callable(model, "model")
    check_options("frequency_reliance", batch_size=batch_size, **options)
    array, truth = as_images(images, "images"), as_column(labels, "labels")
    rows = same_rows({"images": array, "labels": truth})
    if truth.dtype.kind not in "biuf" or (truth < 0).any() or (truth % 1 != 0).any():
        raise InputError(f"labels ({truth.dtype}) must be indices of logits: 0, 1, 2 and so on.")
    levels = tuple(as_numbers(cutoffs, "cutoffs").ravel().tolist())
    high = np.array([above(cutoff, array.shape[-2:], "cutoffs") for cutoff in levels])
    bands = np.concatenate([~high, high])
    bands[:, 0, 0] = True  # without its mean an image is also darker, which is another change
    form = (images.device, images.dtype) if isinstance(images, torch.Tensor) else ("cpu", None)
    classes, class_sizes = np.unique(truth, return_counts=True)

    hits = np.zeros(1 + len(bands))
    with working("Filtering images"):
        for start in counted(range(0, rows, batch_size)):
            block, wanted = array[start : start + batch_size], truth[start : start + batch_size]
            transform = scipy.fft.rfft2(block)
            for k, band in enumerate([None, *bands]):
                shown = block if band is None else _filtered(block, transform, band)
                output = ask(model, torch.from_numpy(shown.copy()).to(*form))
                hits[k] += np.sum(decisions(output, len(block), classes, logits_only=True) == wanted)

    unfiltered, *filtered = (hits / rows).tolist()
    baseline = float(class_sizes.max() / rows)
    notes = channel_warnings(array)
    if unfiltered <= baseline + 2 * np.sqrt(baseline * (1 - baseline) / rows):
        notes.append(
            f"On unfiltered images the classifier scores {unfiltered:.0%}, not clearly above the commonest "
            f"class ({baseline:.0%}), so the curves say little. Check the labels and the images' scaling."
        )
    low_pass, high_pass = tuple(filtered[: len(levels)]), tuple(filtered[len(levels) :])
    return FrequencyReliance(levels, low_pass, high_pass, unfiltered, baseline, warn(notes))


def _filtered(images: np.ndarray, transform: np.ndarray, band: np.ndarray) -> np.ndarray:
    """One band of the images, in their own type. `transform` is their real Fourier transform."""
    filtered, dtype = scipy.fft.irfft2(transform * band[:, : transform.shape[-1]], band.shape), images.dtype
    if dtype.kind == "f":
        return filtered.astype(dtype, copy=False)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.rint(filtered).clip(low, high).astype(dtype)
