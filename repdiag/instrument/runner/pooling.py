"""Reduce a sequence or a feature map to one vector for each row.

The first of three rules that applies decides which of a site's positions are pooled:

1. The `mask` option has an entry for the site.
2. The `mask` option chooses positions, and the site does not follow the main sequence, as pixels do not.
3. Each axis leaves out the padding of the sequence that it follows. On the main one, a choice is obeyed.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from repdiag.core.errors import InputError, require_choice
from repdiag.instrument.nested import NoTensor
from repdiag.instrument.precision import without_autocast
from repdiag.instrument.runner.inputs.batch import MAIN
from repdiag.instrument.runner.layout.axes import SequenceAxis
from repdiag.instrument.runner.layout.site_layout import SiteLayout

Pool = str | Callable[[Tensor, Tensor | None], Tensor] | None
_STATE_MASK = "State the site's own as mask={site: mask}, or as {site: None} to pool every position."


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


class SiteMask(NamedTuple):
    """The positions at which a site is pooled."""

    mask: Tensor | None  # broadcasts to the site's tensor with the rows first; None means everywhere
    warnings: list[str]


def site_mask(layout: SiteLayout) -> SiteMask:
    """The mask for pooling a site. Raises NoTensor if the batch is padded and the site's padding unknown."""
    batch = layout.batch
    if not layout.positions:
        return SiteMask(None, [])
    if layout.mask_entry is not None:
        own = batch.site_masks[layout.mask_entry]
        return SiteMask(None if own is None else _spread(own, layout), [])

    main_axes = [axis for axis in layout.positions if axis in layout.main_axes]
    if batch.mask is not None and not main_axes:
        is_users_padding = _may_hide_main_padding(layout) and batch.padding[MAIN].source == "mask"
        if batch.mask_is_choice or is_users_padding:
            doubt = f"mask was used, but the positions are not those of the main input. {_STATE_MASK}"
            is_sites_padding = any(torch.equal(batch.mask, real) for real in layout.real.values())
            is_doubtful = _has_main_width(layout) and not is_sites_padding
            return SiteMask(_spread(batch.mask, layout), [doubt] if is_doubtful else [])

    masks = {axis: layout.real[axis] for axis in layout.positions if axis in layout.real}
    if batch.mask is not None:
        masks |= {axis: batch.mask[:, : layout.shape[axis]] for axis in main_axes}
    warnings = _padding_warnings(layout) if layout.packed_lengths is None else []
    return SiteMask(_joined(masks, layout), warnings)


def is_users_choice(layout: SiteLayout) -> bool:
    """Whether the user chose the site's positions, so that its mask does more than leave out padding."""
    return layout.batch.mask_is_choice or layout.mask_entry is not None


def mask_source(layout: SiteLayout) -> str:
    """Where the site's mask comes from, for `list_sites`. Empty if it has none."""
    if site_mask(layout).mask is None:
        return ""
    if is_users_choice(layout):
        return "mask"
    if layout.packed_lengths is not None:
        return "packed lengths"
    sources = []
    for axis, (sequence, strides) in layout.sequence_axes.items():
        if sequence is not None and axis in layout.positions:
            source = layout.batch.padding[sequence].source
            sources.append(f"{source}, downsampled" if source and strides else source)
    return " and ".join(dict.fromkeys(filter(None, sources)))


def mask_for_function(layout: SiteLayout) -> Tensor | None:
    """[rows, positions] for a user's own pool: the site's mask if it has one, and otherwise the inputs'."""
    batch = layout.batch
    if layout.mask_entry is not None:
        return batch.site_masks[layout.mask_entry]
    if batch.mask is not None and layout.main_axes:
        return batch.mask[:, : layout.shape[layout.main_axes[0]]]
    has_padding = batch.mask is not None or batch.is_padded or layout.packed_lengths is not None
    if has_padding and layout.real and not batch.mask_is_choice:
        return next(iter(layout.real.values()))
    return batch.mask


def _has_main_width(layout: SiteLayout) -> bool:
    """Whether the site has as many positions as the main sequence, though it was seen not to follow it."""
    main = layout.batch.padding.get(MAIN)
    if main is None or MAIN in layout.unmeasured or layout.packed_lengths is not None:
        return False
    return all(layout.shape[axis] == main.width for axis in layout.positions)


def _may_hide_main_padding(layout: SiteLayout) -> bool:
    """Whether the site may hold the main sequence after all, in a model that pads it to a fixed width."""
    if layout.real or not _has_main_width(layout):
        return False
    main = layout.batch.padding[MAIN]
    # Another input, such as an image, would explain positions that are not the sequence's.
    others = [value for name, value in layout.batch.values.items() if name not in main.axes]
    has_other_input = not main.same_length and any(getattr(value, "ndim", 0) > 1 for value in others)
    return main.is_padded and not has_other_input


def _padding_warnings(layout: SiteLayout) -> list[str]:
    """What is doubtful about the site's padding. Raises NoTensor where it is unknown."""
    batch, warnings = layout.batch, []
    for sequence, _ in layout.sequence_axes.values():
        if sequence is not None and batch.padding[sequence].suspicion and batch.mask is None:
            warnings.append(f"every position was pooled, but {batch.padding[sequence].suspicion}. Pass mask.")

    padded = [padding for padding in batch.padding.values() if padding.is_padded]
    unexplained_axes = (set(layout.positions) & set(layout.sequence_axes)) - set(layout.real)
    if padded and unexplained_axes:
        raise _mismatch(padded[0].real, layout)
    if unchecked := layout.unchecked_padding:
        if not layout.sequence_axes:
            raise _mismatch(unchecked.real, layout)
        warnings.append(
            f"the positions are taken to be those of {unchecked.source}, unchecked, because the "
            f"model does not run on a row without its padding. {_STATE_MASK}"
        )
    elif _may_hide_main_padding(layout):
        warnings.append(
            f"{batch.padding[MAIN].source} was not used: there are as many positions as it has, but their "
            f"number does not change with the input's length. {_STATE_MASK}"
        )
    return warnings


def _spread(mask: Tensor, layout: SiteLayout) -> Tensor | None:
    """The user's [rows, positions] over all the axes of positions together, or else over each."""
    shape, positions, width = layout.shape, layout.positions, mask.shape[1]
    if layout.packed_lengths is not None and width >= shape[1]:
        return _joined({1: mask[:, : shape[1]] & layout.real[1]}, layout)
    if width == math.prod(shape[axis] for axis in positions):
        return mask.reshape([size if axis in (0, *positions) else 1 for axis, size in enumerate(shape)])
    as_wide = [SequenceAxis(name) for name, padding in layout.batch.padding.items() if padding.width == width]
    if any(layout.sequence_axes.get(axis) not in as_wide for axis in positions):
        raise _mismatch(mask, layout)
    return _joined({axis: mask[:, : shape[axis]] for axis in positions}, layout)


def _joined(masks: dict[int, Tensor], layout: SiteLayout) -> Tensor | None:
    if not all(mask.any(dim=1).all() for mask in masks.values()):
        raise NoTensor(f"At the site {layout.site.name!r}, the mask leaves a row with no position.")
    return layout.joint_mask(masks) if masks else None


def _mismatch(mask: Tensor, layout: SiteLayout) -> NoTensor:
    return NoTensor(
        f"The site {layout.site.name!r} has shape {layout.shape}, whose positions are not those of the "
        f"mask's {tuple(mask.shape)}. {_STATE_MASK} If the positions are on another axis, give layout."
    )
