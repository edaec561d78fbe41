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
    if layer is not None and _is_channels_first(layer) and len(shape) == 3:
        return _after_convolution(shape, _channel_counts(layer))
    channels, widths = _nearest_sizes(site)
    if len(shape) == 3:
        return _in_sequence(shape, channels, widths)
    return _in_feature_map(shape, channels, widths)


def _after_convolution(shape: Sequence[int], channels: set[int]) -> FeatureAxis:
    """For three axes that a convolution made, and that the user's code may have swapped."""
    second_fits = shape[1] in channels
    last_fits = shape[-1] in channels
    return FeatureAxis(
        is_last=last_fits and not second_fits,
        confirmed=second_fits or last_fits,
        doubtful=second_fits and last_fits,
    )


def _in_sequence(shape: Sequence[int], channels: set[int], widths: set[int]) -> FeatureAxis:
    """For three axes: the last, unless only the second fits."""
    second_fits = shape[1] in channels
    last_fits = shape[-1] in channels | widths
    if second_fits != last_fits:
        return FeatureAxis(is_last=last_fits, confirmed=True)
    if second_fits:
        return FeatureAxis(is_last=True, confirmed=True, doubtful=True)
    among_convolutions = bool(channels) and not widths
    return FeatureAxis(is_last=True, confirmed=False, doubtful=among_convolutions)


def _in_feature_map(shape: Sequence[int], channels: set[int], widths: set[int]) -> FeatureAxis:
    """For four axes or more: the second, unless only the last fits."""
    if shape[1] in channels:
        return FeatureAxis(is_last=False, confirmed=True)
    if shape[-1] in widths:
        both_fit = shape[1] in widths
        return FeatureAxis(is_last=not both_fit, confirmed=True, doubtful=both_fit)
    if shape[1] in widths and not channels:  # a layer norm for channels, say
        return FeatureAxis(is_last=False, confirmed=True)
    may_be_attention_heads = bool(widths) and not channels
    return FeatureAxis(is_last=False, confirmed=False, doubtful=may_be_attention_heads)


def _defining_layer(site: Site) -> tuple[nn.Module | None, bool]:
    """The last layer that fixes a layout, at or before the site, and whether only torch's code followed."""
    if isinstance(site.module, SEQUENCE_LAYERS):
        return site.module, _torch_kind(site.module) is not None
    modules = _modules_up_to(site)
    for layer in reversed(modules):
        if _is_channels_first(layer) or _is_features_last(layer):
            enclosing = [module for module in modules if layer in module.modules()]
            return layer, all(_torch_kind(module) for module in enclosing)
        if _torch_kind(layer) not in _KEEP_LAYOUT:
            break
    return None, False


def _modules_up_to(site: Site) -> list[nn.Module]:
    """The modules that are known to run before the site: earlier ones in a Sequential, then its own."""
    modules: list[nn.Module] = []
    parent = site.lineage[-2] if len(site.lineage) > 1 else None
    if isinstance(parent, nn.Sequential):
        for sibling in parent:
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


def _nearest_sizes(site: Site) -> tuple[set[int], set[int]]:
    """The channel counts and the widths in the smallest module around the site that has any."""
    for scope in reversed(site.lineage):
        channels, widths = _channel_counts(scope), _widths(scope)
        if channels or widths:
            return channels, widths
    return set(), set()


def _channel_counts(scope: nn.Module) -> set[int]:
    """The sizes that the layers in `scope` put on the second axis."""
    return _sizes_named(scope, ("out_channels", "num_features", "num_channels"))


def _widths(scope: nn.Module) -> set[int]:
    """The sizes that the layers in `scope` put on the last axis."""
    return _sizes_named(scope, ("out_features", "normalized_shape", "embedding_dim", "hidden_size"))


def _sizes_named(scope: nn.Module, names: Sequence[str]) -> set[int]:
    sizes = set()
    for module in scope.modules():
        for name in names:
            size = vars(module).get(name)
            if isinstance(size, tuple) and len(size) == 1:
                (size,) = size
            if isinstance(size, int):
                sizes.add(size)
    return sizes
