"""Reduce a sequence or a feature map to one vector for each row."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError, require_choice
from repdiag.instrument.nested import NoTensor
from repdiag.instrument.sites import Site

Pool = str | Callable[[Tensor, Tensor | None], Tensor] | None
_CHANNELS_FIRST = (nn.Conv1d, nn.ConvTranspose1d, nn.BatchNorm1d, nn.MaxPool1d, nn.AvgPool1d)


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
    """[rows, positions, width], from that or from [rows, channels, positions...]."""
    convolved = _last_layout_is_channels_first(site)
    if mask is None:
        return codes.flatten(2).mT if codes.ndim > 3 or convolved else codes
    fitting = [axis for axis in ((2, 1) if convolved else (1, 2)) if codes.shape[axis] == mask.shape[1]]
    if codes.ndim > 3 or not fitting:
        raise NoTensor(
            f"The site {site.name!r} has shape {tuple(codes.shape)}, which the mask's {tuple(mask.shape)} "
            "does not fit. Pass a function of (codes, mask) as pool."
        )
    return codes.movedim(fitting[0], 1)


def _last_layout_is_channels_first(site: Site) -> bool:
    """Whether the nearest layer that fixes a layout, at or before the site, is a 1-D convolution's kind."""
    modules = list(site.module.modules())
    if len(site.lineage) > 1 and isinstance(parent := site.lineage[-2], nn.Sequential):
        siblings = list(parent)
        earlier = siblings[: next(k for k, module in enumerate(siblings) if module is site.module)]
        modules = [inner for module in earlier for inner in module.modules()] + modules
    for module in reversed(modules):
        if isinstance(module, _CHANNELS_FIRST):
            return True
        if not type(module).__module__.endswith(
            ("modules.activation", "modules.dropout", "modules.container")
        ):
            return False  # a user's own module may have turned the axes around
    return False
