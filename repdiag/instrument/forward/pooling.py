"""Reduce a sequence or a feature map to one vector for each row."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from repdiag.core.errors import InputError, require_choice
from repdiag.instrument.forward.reading import Reading

Pool = str | Callable[[Tensor, Tensor | None], Tensor] | None


def check_pool(pool: Pool) -> None:
    if pool is not None and not callable(pool):
        require_choice("pool", pool, ("mean", "max", "first", "last"))


def pooled(codes: Tensor, reading: Reading, pool: Pool) -> Tensor:
    """`codes`, with its rows first, reduced over the positions that count."""
    if pool is None:
        return codes
    if isinstance(pool, str):
        return reduced(codes, reading.positions, reading.mask, pool)
    mask = reading.plain_mask
    result = pool(codes, None if mask is None else mask.to(codes.device))
    if not isinstance(result, Tensor) or result.shape[:1] != codes.shape[:1]:
        found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise InputError(f"pool must return a tensor with {len(codes)} rows, but returned {found}.")
    return result


def reduced(codes: Tensor, positions: tuple[int, ...], mask: Tensor | None, pool: str) -> Tensor:
    """[rows, features], over the `positions` axes where `mask` is true. Keeps a float's type."""
    if not positions:
        return codes.flatten(1) if codes.ndim > 2 else codes
    front = tuple(range(1, len(positions) + 1))
    codes = (codes if codes.is_floating_point() else codes.float()).movedim(positions, front)
    outer = codes.shape[: len(front) + 1]
    sequence = codes.reshape(len(codes), math.prod(outer[1:]), -1)
    if mask is None:
        mask = torch.ones(sequence.shape[:2], dtype=torch.bool, device=codes.device)
    else:
        mask = mask.to(codes.device).movedim(positions, front)
        mask = mask.reshape(mask.shape[: len(outer)]).expand(outer).flatten(1)
    if pool in ("first", "last"):
        order = torch.arange(mask.shape[1], 0, -1, device=mask.device)
        position = (mask * (order if pool == "first" else order.flip(0))).argmax(dim=1)
        return sequence[torch.arange(len(mask), device=mask.device), position]
    if pool == "max":
        return sequence.masked_fill(~mask[..., None], -torch.inf).amax(dim=1)
    wide = torch.promote_types(sequence.dtype, torch.float32)  # a float16 sum can overflow
    total = (sequence * mask[..., None].to(sequence.dtype)).sum(dim=1, dtype=wide)
    if total.sum().isnan():  # padding may hold NaN, and overwriting it is several times slower
        total = torch.where(mask[..., None], sequence, 0).sum(dim=1, dtype=wide)
    return (total / mask.sum(dim=1, keepdim=True)).to(sequence.dtype)
