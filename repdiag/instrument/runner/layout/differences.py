"""How far a row in its batch is from the same row alone, and how much of that rounding explains."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from repdiag.instrument.runner.heads import MASKED_LOGIT
from repdiag.instrument.runner.inputs.batch import span
from repdiag.instrument.runner.layout.site_layout import SiteLayout
from repdiag.instrument.runner.layout.site_mask import mask_for_function, site_mask
from repdiag.instrument.runner.pooling import Pool, reduce_positions

# Rounding errors add up over layers, so only this share of a float type's digits must agree.
_SHARE_OF_DIGITS = 0.6

Window = tuple[slice, ...]  # an index that cuts a row's padding off


class RowInBatch(NamedTuple):
    """One row of a site's tensor, as its batch gave it."""

    tensor: Tensor  # [1, ...], on the CPU
    layout: SiteLayout
    row: int  # its place in the batch


def beyond_rounding(difference: float, rounding: float, dtype: torch.dtype) -> float:
    """`difference`, or 0 if the model's `rounding` or that of the tensor's own type explains it."""
    allowed = max(rounding, _spacing(dtype)) ** _SHARE_OF_DIGITS
    return difference if difference > allowed else 0.0


def code_difference(in_batch: RowInBatch, single: Tensor, pool: Pool) -> float:
    """Between a row's code from its batch and from its own pass, relative to the size of the latter."""
    window = _window(in_batch, single.shape)
    if window is None:
        return math.inf
    scale = _size(single)
    if isinstance(pool, str):
        return _relative_difference(*_pooled_both_ways(in_batch, single, window, pool), scale)
    difference = _relative_difference(in_batch.tensor[window], single, scale)
    if pool is not None and in_batch.tensor.shape != single.shape:
        difference = max(difference, _taken_from_padding(pool, in_batch, window, scale))
    return difference


def output_difference(in_batch: Tensor, single: Tensor) -> float:
    """The same for two outputs of one shape. Masked logits are left out, or they would set the size."""
    is_masked = (single <= MASKED_LOGIT) & (in_batch <= MASKED_LOGIT)
    in_batch, single = in_batch.masked_fill(is_masked, 0), single.masked_fill(is_masked, 0)
    return _relative_difference(in_batch, single, _size(single))


def _window(in_batch: RowInBatch, shape_alone: torch.Size) -> Window | None:
    """The part of a padded row that its single pass should equal. None if their sizes rule that out."""
    padded_shape, real = in_batch.tensor.shape, in_batch.layout.real
    if len(shape_alone) != len(padded_shape):
        return None
    window = []
    for axis, size in enumerate(shape_alone):
        kept = range(size)
        if axis in real and size < padded_shape[axis]:
            kept = span(real[axis][in_batch.row])
        if size > padded_shape[axis] or len(kept) != size:
            return None
        window.append(slice(kept.start, kept.stop))
    return tuple(window)


def _pooled_both_ways(
    in_batch: RowInBatch, single: Tensor, window: Window, pool: str
) -> tuple[Tensor, Tensor]:
    """The row's pooled code from its batch, and from its own pass."""
    padded_mask = mask_alone = site_mask(in_batch.layout).mask
    if padded_mask is not None:
        padded_mask = padded_mask[in_batch.row, None]
        cut = [
            part if size > 1 else slice(None) for part, size in zip(window, padded_mask.shape, strict=True)
        ]
        mask_alone = padded_mask[tuple(cut)]
    positions = in_batch.layout.positions
    return (
        reduce_positions(_as_double(in_batch.tensor), positions, padded_mask, pool),
        reduce_positions(_as_double(single), positions, mask_alone, pool),
    )


def _taken_from_padding(
    pool: Callable[..., Tensor], in_batch: RowInBatch, window: Window, scale: Tensor
) -> float:
    """How much the user's own pool takes from a row's padding on the right."""
    mask = mask_for_function(in_batch.layout)
    cuts = [part for axis, part in enumerate(window) if axis in in_batch.layout.real]
    if mask is None or len(cuts) != 1 or cuts[0].start:
        return 0.0
    mask = mask[in_batch.row, None]
    try:
        padded = pool(in_batch.tensor.clone(), mask.clone())
        bare = pool(in_batch.tensor[window].clone(), mask[:, cuts[0]].clone())
    except Exception:  # the function need not take any other shape than the batch's
        return 0.0
    if padded.shape != bare.shape:
        return 0.0
    return _relative_difference(padded, bare, scale.maximum(_as_double(bare).abs().mean()))


def _relative_difference(first: Tensor, second: Tensor, scale: Tensor) -> float:
    """Their root mean square difference over `scale`. NaNs and infinities agree where both have them."""
    if first.shape != second.shape:
        return math.inf
    first, second = _as_double(first), _as_double(second)
    plain = float(_root_mean_square(first - second) / scale)
    if math.isfinite(plain):
        return plain
    same = (first == second) | (first.isnan() & second.isnan())
    if same.all():
        return 0.0
    elsewhere = float(_root_mean_square(torch.where(same, 0, first - second)) / scale)
    return math.inf if math.isnan(elsewhere) else elsewhere


def _size(tensor: Tensor) -> Tensor:
    return _root_mean_square(_as_double(tensor).nan_to_num(0, 0, 0))


def _root_mean_square(tensor: Tensor) -> Tensor:
    return tensor.square().mean().sqrt()


def _as_double(tensor: Tensor) -> Tensor:
    return (tensor.abs() if tensor.is_complex() else tensor).double()


def _spacing(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if dtype.is_floating_point else 0.0


def coarsest_spacing(model: nn.Module) -> float:
    """The spacing of the coarsest float type in which the model computes; float32's at least."""
    dtypes, devices = {torch.float32}, set()
    for parameter in model.parameters():
        dtypes.add(parameter.dtype)
        devices.add(parameter.device.type)
    for device in devices:
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            dtypes.add(torch.get_autocast_dtype(device))
    return max(map(_spacing, dtypes))
