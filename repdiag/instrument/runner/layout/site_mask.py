"""Which of a site's positions count: those that the user chose, or else all but the padding."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from repdiag.instrument.nested import NoTensor
from repdiag.instrument.runner.inputs.batch import MAIN
from repdiag.instrument.runner.layout.axes import SequenceAxis, joint_mask
from repdiag.instrument.runner.layout.site_layout import SiteLayout

_STATE_MASK = "State the site's own as mask={site: mask}, or as {site: None} to pool every position."


class SiteMask(NamedTuple):
    """The positions at which a site is pooled."""

    mask: Tensor | None  # broadcasts to the site's tensor with the rows first; None means everywhere
    warnings: tuple[str, ...] = ()


def site_mask(layout: SiteLayout) -> SiteMask:
    """The mask for pooling a site. Raises NoTensor if the batch is padded and the site's padding unknown."""
    batch = layout.batch
    if not layout.positions:
        return SiteMask(None)
    entry = layout.site.entry(batch.site_masks)
    if entry is not None:
        stated = batch.site_masks[entry]
        return SiteMask(None if stated is None else _spread(stated, layout))

    main_axes = [axis for axis in layout.positions if axis in layout.main_axes]
    if batch.mask is not None and not main_axes:
        users_padding = _may_follow_main(layout) and batch.padding[MAIN].source == "mask"
        if batch.mask_is_choice or users_padding:
            return _users_mask_on_other_positions(batch.mask, layout)

    warnings = _padding_warnings(layout)
    masks = {axis: layout.real[axis] for axis in layout.positions if axis in layout.real}
    if batch.mask is not None:
        for axis in main_axes:
            masks[axis] = batch.mask[:, : layout.shape[axis]]
    return SiteMask(_joined(masks, layout), warnings)


def is_users_choice(layout: SiteLayout) -> bool:
    """Whether the user chose the site's positions, so that its mask does more than leave out padding."""
    return layout.batch.mask_is_choice or layout.site.entry(layout.batch.site_masks) is not None


def mask_source(layout: SiteLayout) -> str:
    """Where the site's mask comes from, for `list_sites`. Empty if it has none."""
    if site_mask(layout).mask is None:
        return ""
    if is_users_choice(layout):
        return "mask"
    if layout.packed_lengths is not None:
        return "packed lengths"
    sources = []
    for axis, (sequence, downsample) in layout.sequence_axes.items():
        if sequence is None or axis not in layout.positions:
            continue
        if source := layout.batch.padding[sequence].source:
            sources.append(f"{source}, downsampled" if downsample else source)
    return " and ".join(dict.fromkeys(sources))


def mask_for_function(layout: SiteLayout) -> Tensor | None:
    """[rows, positions] for a user's own pool: the site's mask if it has one, and otherwise the inputs'."""
    batch = layout.batch
    entry = layout.site.entry(batch.site_masks)
    if entry is not None:
        return batch.site_masks[entry]
    if batch.mask is None and layout.packed_lengths is None and not batch.is_padded:
        return None
    if batch.mask is not None and layout.main_axes:
        return batch.mask[:, : layout.shape[layout.main_axes[0]]]
    if batch.mask_is_choice:
        return batch.mask
    return next(iter(layout.real.values()), batch.mask)


def _users_mask_on_other_positions(mask: Tensor, layout: SiteLayout) -> SiteMask:
    """The user's mask at a site that does not follow the main sequence, such as an image's pixels."""
    warnings: tuple[str, ...] = ()
    if layout.packed_lengths is None and _fits_by_size_alone(mask, layout):
        warnings = (f"mask was used, but the positions are not those of the main input. {_STATE_MASK}",)
    return SiteMask(_spread(mask, layout), warnings)


def _fits_by_size_alone(mask: Tensor, layout: SiteLayout) -> bool:
    """Whether `mask` fits both the main sequence and this site, which is known not to follow it."""
    main = layout.batch.padding.get(MAIN)
    if main is None or MAIN in layout.unmeasured:
        return False
    sizes = {mask.shape[1], *(layout.shape[axis] for axis in layout.positions)}
    is_sites_own_padding = any(torch.equal(mask, real) for real in layout.real.values())
    return sizes == {main.width} and not is_sites_own_padding


def _may_follow_main(layout: SiteLayout) -> bool:
    """Whether only its length in a single row says that the site lacks the main sequence's padding."""
    main = layout.batch.padding.get(MAIN)
    if main is None or not main.is_padded or layout.real or not _fits_by_size_alone(main.real, layout):
        return False
    # Another input, such as an image, would explain positions that are not the sequence's.
    with_positions = {key for key, value in layout.batch.values.items() if getattr(value, "ndim", 0) > 1}
    return bool(main.same_length) or with_positions <= set(main.axes)


def _padding_warnings(layout: SiteLayout) -> tuple[str, ...]:
    """What is doubtful about the site's padding. Raises NoTensor where it is unknown."""
    batch = layout.batch
    if layout.packed_lengths is not None:
        return ()
    warnings = []
    for sequence, _ in layout.sequence_axes.values():
        if sequence is not None and batch.padding[sequence].suspicion and batch.mask is None:
            warnings.append(f"every position was pooled, but {batch.padding[sequence].suspicion}. Pass mask.")
    if not batch.is_padded:
        return tuple(warnings)

    padded = {name: padding for name, padding in batch.padding.items() if padding.is_padded}
    unchecked = []
    if not layout.measured_axes:
        unchecked = [padded[name] for name in layout.unmeasured if name in padded]
    unexplained = set(layout.positions) & set(layout.sequence_axes) - set(layout.real)
    if unexplained or (unchecked and not layout.sequence_axes):
        culprit = (unchecked or list(padded.values()))[0]
        raise _mismatch(culprit.real, layout)
    if unchecked:
        warnings.append(
            f"the positions are taken to be those of {unchecked[0].source}, unchecked, because the "
            f"model does not run on a row without its padding. {_STATE_MASK}"
        )
    elif _may_follow_main(layout):
        warnings.append(
            f"{batch.padding[MAIN].source} was not used: there are as many positions as it has, but their "
            f"number does not change with the input's length. {_STATE_MASK}"
        )
    return tuple(warnings)


def _spread(mask: Tensor, layout: SiteLayout) -> Tensor | None:
    """The user's [rows, positions] over all the axes of positions together, or else over each."""
    shape, positions = layout.shape, layout.positions
    width = mask.shape[1]
    if layout.packed_lengths is not None and width >= shape[1]:
        return _joined({1: mask[:, : shape[1]] & layout.real[1]}, layout)
    if width == math.prod(shape[axis] for axis in positions):
        return mask.reshape([size if axis in (0, *positions) else 1 for axis, size in enumerate(shape)])
    for axis in positions:
        sequence, downsample = layout.sequence_axes.get(axis, SequenceAxis(None))
        if sequence is None or downsample or layout.batch.padding[sequence].width != width:
            raise _mismatch(mask, layout)
    return _joined({axis: mask[:, : shape[axis]] for axis in positions}, layout)


def _joined(masks: Mapping[int, Tensor], layout: SiteLayout) -> Tensor | None:
    for mask in masks.values():
        if not mask.any(dim=1).all():
            raise NoTensor(f"At the site {layout.site.name!r}, the mask leaves a row with no position.")
    return joint_mask(masks, len(layout.shape))


def _mismatch(mask: Tensor, layout: SiteLayout) -> NoTensor:
    return NoTensor(
        f"The site {layout.site.name!r} has shape {layout.shape}, whose positions are not those of the "
        f"mask's {tuple(mask.shape)}. {_STATE_MASK} If the positions are on another axis, give layout."
    )
