"""Which axis of a site's codes holds the features, as far as the layers around it tell."""

import torch
from torch import nn

from repdiag.core.errors import warn
from repdiag.instrument.sites import Site

_CHANNELS_FIRST = (
    *(nn.Conv1d, nn.ConvTranspose1d, nn.MaxPool1d, nn.AvgPool1d),
    *(nn.BatchNorm1d, nn.InstanceNorm1d, nn.GroupNorm),
)


def features_are_last(shape: torch.Size, site: Site) -> bool:
    """Whether `shape` is [rows, positions..., width], and not [rows, channels, positions...].

    Sequences usually are and feature maps usually are not. The widths of the nearest layers can overrule
    that, and where they fit either reading there is a warning.
    """
    usual = len(shape) == 3
    if usual and follows_convolution(site):
        return False
    channels, widths = _nearest_sizes(site)
    if usual:
        suggested, contested = shape[1] in channels, shape[-1] in channels | widths
    else:
        suggested, contested = shape[-1] in widths and shape[1] not in channels, shape[1] in widths
    if suggested and contested:
        warn(
            [
                f"At {site.name!r}, the features could be on the second axis or on the last, and the "
                f"{'last' if usual else 'second'} was taken. To choose, pass a function as pool."
            ]
        )
    return not usual if suggested and not contested else usual


def follows_convolution(site: Site) -> bool:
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


def _nearest_sizes(site: Site) -> tuple[set[int], set[int]]:
    """What layers put on the second axis and on the last, within the site or its nearest parent with any."""
    for scope in reversed(site.lineage):
        channels = _sizes(scope, "out_channels", "num_features", "num_channels")
        widths = _sizes(scope, "out_features", "normalized_shape", "embedding_dim", "hidden_size")
        if channels or widths:
            return channels, widths
    return set(), set()


def _sizes(scope: nn.Module, *names: str) -> set[int]:
    values = [getattr(module, name, None) for module in scope.modules() for name in names]
    values = [value[-1] if isinstance(value, tuple) and value else value for value in values]
    return {value for value in values if isinstance(value, int)}
