"""Fresh values from the library that a model comes from: transformers, peft or timm."""

import copy
import re
import sys
from collections.abc import Iterator

import torch
from torch import nn

from repdiag.instrument.untrained.state import named_tensors, refusal, unset

# What peft puts into the path of a layer that it wraps
_ADAPTER_SEGMENT = re.compile(r"\.(base_layer|original_module|modules_to_save\.[^.]+)(?=\.)")


def has_config(module: nn.Module) -> bool:
    """Whether `module` is a Hugging Face model that can be built again from its config."""
    return hasattr(type(module), "config_class") and hasattr(module, "main_input_name")


def from_config(model: nn.Module, seed: int) -> nn.Module:
    """A new Hugging Face model of the same class and config."""

    def build(seed: int) -> nn.Module:
        torch.default_generator.manual_seed(seed)
        try:
            return type(model)(copy.deepcopy(model.config))
        except TypeError as error:
            raise refusal(f"cannot build a {type(model).__name__} from its config alone: {error}.") from error

    fresh = build(seed)
    if not type(model).__module__.startswith("transformers."):  # its constructor may load trained weights
        other = named_tensors(build(seed + 1))
        for name, weight in named_tensors(fresh).items():
            drawn = isinstance(fresh.get_submodule(name.rpartition(".")[0]), nn.Linear | nn.Conv2d)
            if drawn and weight.ndim > 1 and torch.equal(weight, other[name]) and len(weight.unique()) > 2:
                raise refusal(f"finds that {type(model).__name__} loads {name!r} and does not draw it.")
    return fresh


def reset_by_library(model: nn.Module, seed: int) -> None:
    """Give each library model inside `model` the values that its own constructor would."""
    for own_seed, inner in enumerate(_outermost(model), start=seed):
        if has_config(inner):
            _take_values(inner, from_config(inner, own_seed))
        elif unset(inner):
            _reset_timm(inner)
    for layer in model.modules():
        if hasattr(type(layer), "reset_lora_parameters"):
            for adapter in layer.r:  # type: ignore[union-attr]
                layer.reset_lora_parameters(adapter, True)  # type: ignore[operator]


def _outermost(module: nn.Module) -> Iterator[nn.Module]:
    if has_config(module) or any(base.__module__.startswith("timm.") for base in type(module).__mro__):
        yield module
    else:
        for child in module.children():
            yield from _outermost(child)


def _reset_timm(model: nn.Module) -> None:
    timm = sys.modules["timm"]
    if timm.is_model(name := getattr(model, "pretrained_cfg", {}).get("architecture", "")):
        _take_values(model, timm.create_model(name))
    if unset(model) and hasattr(model, "init_weights"):  # it was built by hand, or in other sizes
        model.init_weights()  # type: ignore[operator]


def _take_values(model: nn.Module, fresh: nn.Module) -> None:
    values = named_tensors(fresh)
    for name, tensor in named_tensors(model).items():
        value = values.get(_ADAPTER_SEGMENT.sub("", name))
        if value is not None and value.shape == tensor.shape:
            tensor.copy_(value)
