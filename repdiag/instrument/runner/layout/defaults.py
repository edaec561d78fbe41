"""Where a site's features are, when neither the user nor a change in the inputs' length shows it.

They are on the last axis, as in [rows, tokens, width], or on the second, as in [rows, channels, h, w].
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

from repdiag.instrument.sites import SEQUENCE_LAYERS, Site

# Modules of torch.nn
_CHANNELS_FIRST = ("conv", "pooling", "batchnorm", "instancenorm")
_KEEP_LAYOUT = ("activation", "dropout", "container")
# The attributes in which layers keep the size of the second axis, and of the last
_CHANNELS = ("out_channels", "num_features", "num_channels")
_WIDTHS = ("out_features", "normalized_shape", "embedding_dim", "hidden_size")


class FeatureAxis(NamedTuple):
    """A guess at the axis that holds the features."""

    is_last: bool  # or else it is the second
    confirmed: bool  # by a layer's kind or size
    doubtful: bool = False  # the other axis fits as well


def guess_feature_axis(shape: Sequence[int], site: Site) -> FeatureAxis:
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
