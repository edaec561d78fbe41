"""A site's layout: as the user states it, and by default."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import nn

from repdiag.core.errors import InputError
from repdiag.instrument.sites import SEQUENCE_LAYERS, Site

LayoutOption = str | Mapping[str, str] | None
Layout = tuple[tuple[str, ...], ...]  # for each axis, what it holds; two things if it is folded
_AXIS = r"rows|positions|features|\(rows (?:positions|features)\)|\((?:positions|features) rows\)"
_CHANNELS_FIRST = ("conv", "pooling", "batchnorm", "instancenorm")  # modules of torch.nn
_KEEP_LAYOUT = ("activation", "dropout", "container")


def parse_layout(text: Any) -> Layout:
    tidy = " ".join(text.split()) if isinstance(text, str) else ""
    if not re.fullmatch(rf"(?:{_AXIS})(?: (?:{_AXIS}))*", tidy) or tidy.count("rows") != 1:
        raise InputError(
            f"layout cannot be {text!r:.80}. Name each axis as rows (once), positions or features, as in "
            "'rows features positions'. Write a folded axis as '(rows positions)'."
        )
    return tuple(tuple(axis.strip("()").split()) for axis in re.findall(_AXIS, tidy))


def format_layout(layout: Layout) -> str:
    return " ".join(axis[0] if len(axis) == 1 else f"({' '.join(axis)})" for axis in layout)


class Default(NamedTuple):
    """Where the features of [rows, ...] are, when neither the user nor the inputs' length shows it."""

    last: bool  # on the last axis, and not on the second
    confirmed: bool  # by a layer's kind or size
    doubtful: bool = False


def default_features(shape: Sequence[int], site: Site) -> Default:
    """As the layer that made the tensor defines it; otherwise last in a sequence and second in a map.

    A module of the user's may turn the axes around. There, the nearest layers' sizes can overrule that.
    """
    layer, direct = _defining_layer(site)
    if layer is not None and direct:
        return Default(not _is_channels_first(layer), True)
    if layer is not None and _is_channels_first(layer) and len(shape) == 3:
        size = _sizes(layer)[0]
        second, last = shape[1] in size, shape[-1] in size
        return Default(last and not second, second or last, second and last)
    channels, widths = next(
        (sizes for scope in site.lineage[::-1] if any(sizes := _sizes(scope))), (set(), set())
    )
    second = shape[1] in channels
    if len(shape) == 3:
        last = shape[-1] in channels | widths
        return Default(
            last or not second, second or last, second == last and (second or bool(channels and not widths))
        )
    if shape[-1] in widths and not second:
        return Default(shape[1] not in widths, True, shape[1] in widths)
    second = second or (shape[1] in widths and not channels)  # a layer norm for channels, say
    return Default(False, second, bool(widths and not channels and not second))  # attention's heads, say


def _defining_layer(site: Site) -> tuple[nn.Module | None, bool]:
    """The last layer that fixes a layout, at or before the site, and whether only torch's code followed."""
    within = list(site.module.modules())
    if isinstance(site.module, SEQUENCE_LAYERS):
        return site.module, _kind(site.module) is not None
    modules = [] if site.is_input and len(within) > 1 else within
    if len(site.lineage) > 1 and isinstance(parent := site.lineage[-2], nn.Sequential):
        siblings = list(parent)
        earlier = siblings[: next(k for k, module in enumerate(siblings) if module is site.module)]
        modules = [inner for module in earlier for inner in module.modules()] + modules
    for layer in reversed(modules):
        if _is_channels_first(layer) or _is_features_last(layer):
            return layer, all(_kind(module) for module in modules if layer in module.modules())
        if _kind(layer) not in _KEEP_LAYOUT:
            break
    return None, False


def _kind(module: nn.Module) -> str | None:
    """The part of torch.nn that the module's forward method comes from."""
    package, _, kind = getattr(type(module).forward, "__module__", "").rpartition(".")
    return kind if package == "torch.nn.modules" else None


def _is_channels_first(module: nn.Module) -> bool:
    return isinstance(module, nn.GroupNorm) or any(
        base.__module__.removeprefix("torch.nn.modules.") in _CHANNELS_FIRST for base in type(module).__mro__
    )


def _is_features_last(module: nn.Module) -> bool:
    normalizes_last = isinstance(module, nn.LayerNorm | nn.RMSNorm) and len(module.normalized_shape) == 1
    return normalizes_last or isinstance(module, nn.Linear | nn.Embedding)


def _sizes(scope: nn.Module) -> tuple[set[int], set[int]]:
    """What the layers in `scope` put on the second axis, and on the last."""

    def sizes(*names: str) -> set[int]:
        values = [vars(module).get(name) for module in scope.modules() for name in names]
        values = [value[0] if isinstance(value, tuple) and len(value) == 1 else value for value in values]
        return {value for value in values if isinstance(value, int)}

    return (
        sizes("out_channels", "num_features", "num_channels"),
        sizes("out_features", "normalized_shape", "embedding_dim", "hidden_size"),
    )
