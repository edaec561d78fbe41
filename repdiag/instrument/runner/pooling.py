"""Reduce a sequence or a feature map to one vector for each row."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from repdiag.core.errors import InputError, require_choice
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
        doubts = [layout.doubt] if layout.doubt else []
        return reduce_positions(tensor, layout.positions, mask, pool), [*doubts, *warnings]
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
    sequence, counted = _as_sequence(tensor, positions, mask)
    if pool == "mean":
        return _masked_mean(sequence, counted)
    if pool == "max":
        return sequence.masked_fill(~counted[..., None], -torch.inf).amax(dim=1)
    ranks = torch.arange(1, counted.shape[1] + 1, device=tensor.device)
    if pool == "first":
        ranks = ranks.flip(0)
    chosen = (counted * ranks).argmax(dim=1)
    return sequence[torch.arange(len(sequence), device=tensor.device), chosen]


def _as_sequence(tensor: Tensor, positions: tuple[int, ...], mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """`tensor` as [rows, positions, features] floats, and `mask` as [rows, positions]."""
    if not tensor.is_floating_point():
        tensor = tensor.float()
    after_rows = tuple(range(1, len(positions) + 1))
    tensor = tensor.movedim(positions, after_rows)
    grid = tensor.shape[: len(positions) + 1]
    sequence = tensor.reshape(len(tensor), math.prod(grid[1:]), -1)
    if mask is None:
        return sequence, torch.ones(sequence.shape[:2], dtype=torch.bool, device=tensor.device)
    mask = mask.to(tensor.device).movedim(positions, after_rows)
    return sequence, mask.reshape(mask.shape[: len(grid)]).expand(grid).flatten(1)


def _masked_mean(sequence: Tensor, counted: Tensor) -> Tensor:
    wide = torch.promote_types(sequence.dtype, torch.float32)  # a float16 sum can overflow
    total = (sequence * counted[..., None].to(sequence.dtype)).sum(dim=1, dtype=wide)
    if total.sum().isnan():  # padding may hold NaN, and overwriting it is several times slower
        total = torch.where(counted[..., None], sequence, 0).sum(dim=1, dtype=wide)
    return (total / counted.sum(dim=1, keepdim=True)).to(sequence.dtype)
