"""The layout of a site's tensor: what the user or the layer states, else what was measured, else a guess.

The guess puts the features last, as in [rows, tokens, width], or second, as in [rows, channels, h, w].
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError
from repdiag.instrument.nested import NoTensor
from repdiag.instrument.runner.layout.axes import RowAxis, TensorLayout, mask_of_lengths
from repdiag.instrument.runner.options import RunOptions, parse_layout
from repdiag.instrument.sites import SEQUENCE_LAYERS, Site

# Modules of torch.nn
_CHANNELS_FIRST = ("conv", "pooling", "batchnorm", "instancenorm")
_KEEP_LAYOUT = ("activation", "dropout", "container")
# The attributes in which layers keep the size of the second axis, and of the last
_CHANNELS = ("out_channels", "num_features", "num_channels")
_WIDTHS = ("out_features", "normalized_shape", "embedding_dim", "hidden_size")


@dataclass(frozen=True, eq=False)
class SiteLayout(TensorLayout):
    """How to read one call of a site. If its tensor has no rows, reading it raises NoTensor."""

    options: RunOptions
    site: Site
    call: int  # how often the site ran earlier in this pass
    dtype: torch.dtype
    packed_lengths: Tensor | None  # [rows], if the model has a packed sequence here

    @property
    def rows_in_doubt(self) -> bool:
        """Whether the pass of a single row would show more about where the rows are."""
        if self.site.value_in(self.options.layout) is not None or self._stated_batch_dim is not None:
            return False
        candidates = self.row_candidates
        if not candidates:
            return not self.rows_vary
        is_clear = len(candidates) == 1 and (self.rows_vary or candidates[0].axis == 0)
        return len(self.batch) > 1 and not is_clear and not candidates[0].folded

    @cached_property
    def row_axis(self) -> RowAxis:
        shape, rows = self.history[-1].shape, len(self.batch)
        if (stated := self.site.value_in(self.options.layout)) is not None:
            return self._row_axis_in(stated)
        axis = self._stated_batch_dim
        if axis is None and self.row_candidates:
            return self.row_candidates[0]
        if axis is not None and -len(shape) <= axis < len(shape) and shape[axis] == rows:
            return RowAxis(axis % len(shape))
        raise NoTensor(
            f"The site {self.site.name!r} has shape {shape} for a batch of {rows} rows, which is not "
            "one code for each row. It may serve all rows, or only some tokens, as an expert does. "
            "If the rows are on another axis, give layout, batch_dim or input_batch_dim. "
            "If inputs is a list of single examples, stack them: a list is read as batches."
        )

    @property
    def positions(self) -> tuple[int, ...]:
        """The axes that pooling reduces."""
        return self._positions_and_doubts[0]

    @property
    def doubts(self) -> list[str]:
        """A warning, if `positions` is a guess that could as well be wrong."""
        return self._positions_and_doubts[1]

    @cached_property
    def real(self) -> dict[int, Tensor]:
        if self.packed_lengths is None:
            return super().real
        return {1: mask_of_lengths(self.packed_lengths, self.shape[1])}

    @property
    def mask_entry(self) -> str | None:
        """The name or pattern under which the `mask` option has an entry for this site, if any."""
        return self.site.entry(self.batch.site_masks)

    @property
    def notation(self) -> str:
        """The layout as a user would state it, in the model's own order of axes."""
        words = ["positions" if axis in self.positions else "features" for axis in range(1, len(self.shape))]
        place, folded, interleaved = self.row_axis
        if folded:
            words[place] = f"({words[place]} rows)" if interleaved else f"(rows {words[place]})"
        else:
            words.insert(place, "rows")
        return " ".join(words)

    @property
    def _stated_batch_dim(self) -> int | None:
        """The rows' axis according to the user, or to the layer of torch's that made the tensor."""
        site, ndim = self.site, len(self.history[-1].shape)
        if (stated := site.value_in(self.options.batch_dim)) is not None:
            return stated
        if self.packed_lengths is not None:
            return site.packed_batch_dim
        if isinstance(site.module, SEQUENCE_LAYERS) and site.declared_batch_dim(ndim) == 1:
            return 1  # if the rows are elsewhere, the layer is reading them as time steps
        return None

    def _row_axis_in(self, stated: str) -> RowAxis:
        """Where the user's layout has the rows, or an error if the tensor cannot have them there."""
        shape, rows, axes = self.history[-1].shape, len(self.batch), parse_layout(stated)
        axis = next(axis for axis, words in enumerate(axes) if "rows" in words)
        folded = len(axes[axis]) > 1
        if len(axes) == len(shape) and (shape[axis] % rows == 0 if folded else shape[axis] == rows):
            return RowAxis(axis, folded, interleaved=axes[axis][0] != "rows")
        raise InputError(
            f"layout is {stated!r}, but the site {self.site.name!r} has shape {shape} for "
            f"a batch of {rows} rows. For sites that differ, give layout as {{site: layout}}."
        )

    @cached_property
    def _positions_and_doubts(self) -> tuple[tuple[int, ...], list[str]]:
        """The first rule that applies: a stated layout, the tensor's form, a measurement, or a guess."""
        if (stated := self.site.value_in(self.options.layout)) is not None:
            words = [word for axis in parse_layout(stated) for word in axis if word != "rows"]
            return tuple(axis for axis, word in enumerate(words, start=1) if word == "positions"), []
        ndim, folded, measured = len(self.shape), self.row_axis.folded, tuple(self.measured_axes)
        holds_tokens = ndim == 2 and self.row_axis == RowAxis(0) and not self.dtype.is_floating_point
        if self.packed_lengths is not None or holds_tokens:
            return (1,), []
        if ndim <= 2 and not folded:  # plain codes, unless they are one masked number for each position
            has_mask = self.batch.mask is not None or self.mask_entry is not None
            follows_a_sequence = bool(measured) and self.measured_axes[1].sequence is not None
            return (measured if has_mask and follows_a_sequence else ()), []
        if ndim <= 3 and (measured or folded):
            return measured or (1,), []

        features = _guess_feature_axis(self.shape[1:] if folded else self.shape, self.site)
        feature_axis = ndim - 1 if features.is_last else 1 + folded
        others = tuple(axis for axis in range(1, ndim) if axis != feature_axis)
        if measured:  # a feature map is pooled over its fixed axes too, such as a spectrogram's frequencies
            is_feature_map = features == FeatureAxis(is_last=False, confirmed=True)
            return (others if is_feature_map and feature_axis not in measured else measured), []
        if features.doubtful or (folded and not features.confirmed):
            return others, [
                "the features could be on the second axis or on the last, or on several, and the "
                f"{'last' if features.is_last else 'second'} was taken. State the axes with layout=."
            ]
        return others, []


class FeatureAxis(NamedTuple):
    """A guess at the axis that holds the features."""

    is_last: bool  # or else it is the second
    confirmed: bool  # by a layer's kind or size
    doubtful: bool = False  # the other axis fits as well


def _guess_feature_axis(shape: Sequence[int], site: Site) -> FeatureAxis:
    """The axis that the layer which made the tensor defines, or else the one that nearby layers' sizes fit.

    `shape` has the rows first. Sizes come second because a module of the user's may turn the axes around.
    """
    layer, only_torch_followed = _defining_layer(site)
    if layer is not None and only_torch_followed:
        return FeatureAxis(is_last=not _is_channels_first(layer), confirmed=True)
    second, last = shape[1], shape[-1]
    if layer is not None and _is_channels_first(layer) and len(shape) == 3:
        channels = _sizes(layer, _CHANNELS)
        return _by_fit(second in channels, last in channels, usually_last=False, unusual=False)

    for scope in reversed(site.lineage):  # the smallest module around the site that has any sizes
        channels, widths = _sizes(scope, _CHANNELS), _sizes(scope, _WIDTHS)
        if channels or widths:
            break
    if len(shape) == 3:
        among_convolutions = bool(channels) and not widths
        last_fits = last in channels | widths
        return _by_fit(second in channels, last_fits, usually_last=True, unusual=among_convolutions)
    if second in channels:
        return FeatureAxis(is_last=False, confirmed=True)
    second_fits = second in widths and (last in widths or not channels)  # a layer norm for channels, say
    may_be_attention_heads = bool(widths) and not channels
    return _by_fit(second_fits, last in widths, usually_last=False, unusual=may_be_attention_heads)


def _by_fit(second_fits: bool, last_fits: bool, *, usually_last: bool, unusual: bool) -> FeatureAxis:
    """The one axis that fits. Otherwise the usual one: in doubt if both fit, or if the site is `unusual`."""
    if second_fits != last_fits:
        return FeatureAxis(is_last=last_fits, confirmed=True)
    return FeatureAxis(is_last=usually_last, confirmed=second_fits, doubtful=second_fits or unusual)


def _defining_layer(site: Site) -> tuple[nn.Module | None, bool]:
    """The last layer that fixes a layout, at or before the site, and whether only torch's code followed."""
    if isinstance(site.module, SEQUENCE_LAYERS):
        return site.module, _torch_kind(site.module) is not None
    modules = _modules_up_to(site)
    for layer in reversed(modules):
        if _is_channels_first(layer) or _is_features_last(layer):
            users_own = [module for module in modules if _torch_kind(module) is None]
            return layer, not any(layer in module.modules() for module in users_own)
        if _torch_kind(layer) not in _KEEP_LAYOUT:
            break
    return None, False


def _modules_up_to(site: Site) -> list[nn.Module]:
    """The modules that are known to run before the site: earlier ones in a Sequential, then its own."""
    modules: list[nn.Module] = []
    if len(site.lineage) > 1 and isinstance(site.lineage[-2], nn.Sequential):
        for sibling in site.lineage[-2]:
            if sibling is site.module:
                break
            modules += sibling.modules()
    own = list(site.module.modules())
    if not site.is_input or len(own) == 1:  # a single layer's input has the layout of its output
        modules += own
    return modules


def _torch_kind(module: nn.Module) -> str | None:
    """The part of torch.nn that the module's forward method comes from, such as "conv"."""
    package, _, kind = getattr(type(module).forward, "__module__", "").rpartition(".")
    return kind if package == "torch.nn.modules" else None


def _is_channels_first(module: nn.Module) -> bool:
    kinds = {base.__module__.removeprefix("torch.nn.modules.") for base in type(module).__mro__}
    return isinstance(module, nn.GroupNorm) or not kinds.isdisjoint(_CHANNELS_FIRST)


def _is_features_last(module: nn.Module) -> bool:
    if isinstance(module, nn.LayerNorm | nn.RMSNorm):
        return len(module.normalized_shape) == 1
    return isinstance(module, nn.Linear | nn.Embedding)


def _sizes(scope: nn.Module, attributes: Sequence[str]) -> set[int]:
    """The sizes that the layers in `scope` keep in these attributes."""
    sizes = set()
    for module in scope.modules():
        for size in map(vars(module).get, attributes):
            if isinstance(size, tuple) and len(size) == 1:
                (size,) = size
            if isinstance(size, int):
                sizes.add(size)
    return sizes
