"""Reduce a sequence or a feature map to one vector for each row."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from repdiag.core.errors import InputError, require_choice
from repdiag.instrument.precision import without_autocast
from repdiag.instrument.runner.layout.site_layout import SiteLayout
from repdiag.instrument.runner.layout.site_mask import mask_for_function, site_mask

Pool = str | Callable[[Tensor, Tensor | None], Tensor] | None


def require_pool(pool: Pool) -> None:
    if pool is not None and not callable(pool):
        require_choice("pool", pool, ("mean", "max", "first", "last"))


def pooled(tensor: Tensor, layout: SiteLayout, pool: Pool) -> tuple[Tensor, list[str]]:
    """A site's `tensor`, which has its rows first, reduced over the positions that count; and warnings."""
    if pool is None:
        return tensor, []
    if isinstance(pool, str):
        mask, warnings = site_mask(layout)
        return reduce_positions(tensor, layout.positions, mask, pool), [*layout.doubts, *warnings]
    mask = mask_for_function(layout)
    if mask is not None:
        mask = mask.to(tensor.device, copy=True)
    codes = pool(tensor.clone(), mask)  # copies, since the function may work in place
    if not isinstance(codes, Tensor) or codes.shape[:1] != tensor.shape[:1]:
        returned = tuple(codes.shape) if isinstance(codes, Tensor) else type(codes).__name__
        raise InputError(f"pool must return a tensor with {len(tensor)} rows, but returned {returned}.")
    return codes, []


def reduce_positions(tensor: Tensor, positions: tuple[int, ...], mask: Tensor | None, pool: str) -> Tensor:
    """[rows, features]: `tensor` reduced over the `positions` axes where `mask` is true."""
    if not positions:
        return tensor.flatten(1) if tensor.ndim > 2 else tensor
    if not tensor.is_floating_point():
        tensor = tensor.float()
    if mask is None and pool in ("mean", "max"):
        return (tensor.mean(positions) if pool == "mean" else tensor.amax(positions)).reshape(len(tensor), -1)

    after_rows = tuple(range(1, len(positions) + 1))
    tensor = tensor.movedim(positions, after_rows)
    grid = tensor.shape[: len(positions) + 1]
    sequence = tensor.reshape(len(tensor), math.prod(grid[1:]), -1)
    if mask is None:
        return sequence[:, 0 if pool == "first" else -1]
    mask = mask.to(tensor.device).movedim(positions, after_rows)
    counted = mask.reshape(mask.shape[: len(grid)]).expand(grid).flatten(1)
    if pool == "mean":
        return _masked_mean(sequence, counted)
    if pool == "max":
        return sequence.masked_fill(~counted[..., None], -torch.inf).amax(dim=1)
    so_far = counted.cumsum(dim=1)
    chosen = (so_far.clamp(max=1) if pool == "first" else so_far).argmax(dim=1)
    return sequence[torch.arange(len(sequence), device=tensor.device), chosen]


def _masked_mean(sequence: Tensor, counted: Tensor) -> Tensor:
    wide = sequence.to(torch.promote_types(sequence.dtype, torch.float32))  # a float16 sum can overflow
    with without_autocast(sequence.device):
        total = counted[:, None].to(wide.dtype).bmm(wide)[:, 0]
    if total.sum().isnan():  # padding may hold NaN, and overwriting it is several times slower
        total = torch.where(counted[..., None], wide, 0).sum(dim=1)
    return (total / counted.sum(dim=1, keepdim=True)).to(sequence.dtype)
