"""Reduce a sequence or a feature map to one vector for each row."""

from collections.abc import Callable

import torch
from torch import Tensor

from repdiag.core.errors import InputError, require_choice
from repdiag.instrument.forward.layout import features_are_last, follows_convolution
from repdiag.instrument.nested import NoTensor
from repdiag.instrument.sites import Site

Pool = str | Callable[[Tensor, Tensor | None], Tensor] | None


def check_pool(pool: Pool) -> None:
    if pool is not None and not callable(pool):
        require_choice("pool", pool, ("mean", "max", "first", "last"))


def pooled(codes: Tensor, mask: Tensor | None, pool: Pool, site: Site) -> Tensor:
    """`codes`, with its rows first, reduced over the positions where `mask` is true. Keeps a float's type."""
    mask = None if mask is None else mask.to(codes.device)
    if callable(pool):
        result = pool(codes, mask)
        if not isinstance(result, Tensor) or result.shape[:1] != codes.shape[:1]:
            found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise InputError(f"pool must return a tensor with {len(codes)} rows, but returned {found}.")
        return result
    if pool is None or codes.ndim == 1 or (codes.ndim == 2 and codes.is_floating_point()):
        return codes
    sequence = _as_sequence(codes if codes.is_floating_point() else codes.float()[..., None], mask, site)
    if mask is None:
        mask = torch.ones(sequence.shape[:2], dtype=torch.bool, device=codes.device)
    if pool in ("first", "last"):
        order = torch.arange(mask.shape[1], 0, -1, device=mask.device)
        position = (mask * (order if pool == "first" else order.flip(0))).argmax(dim=1)
        return sequence[torch.arange(len(mask), device=mask.device), position]
    # Padding is overwritten rather than multiplied by zero, since it may hold NaN.
    if pool == "max":
        return sequence.masked_fill(~mask[..., None], -torch.inf).amax(dim=1)
    wide = torch.promote_types(sequence.dtype, torch.float32)  # a float16 sum can overflow
    total = torch.where(mask[..., None], sequence, 0).sum(dim=1, dtype=wide)
    return (total / mask.sum(dim=1, keepdim=True)).to(sequence.dtype)


def _as_sequence(codes: Tensor, mask: Tensor | None, site: Site) -> Tensor:
    """[rows, positions, width], from [rows, positions..., width] or [rows, channels, positions...]."""
    if mask is None:
        return codes.flatten(1, -2) if features_are_last(codes.shape, site) else codes.flatten(2).mT
    axes = (2, 1) if follows_convolution(site) else (1, 2)
    fitting = [axis for axis in axes if codes.shape[axis] == mask.shape[1]]
    if codes.ndim > 3 or not fitting:
        raise NoTensor(
            f"The site {site.name!r} has shape {tuple(codes.shape)}, which the mask's {tuple(mask.shape)} "
            "does not fit. Pass a function of (codes, mask) as pool."
        )
    return codes.movedim(fitting[0], 1)
