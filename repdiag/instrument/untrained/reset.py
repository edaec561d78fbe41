"""`reinitialized`: the same architecture, with nothing left of what it learned."""

import copy
import operator

import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError
from repdiag.instrument.sites import unwrap
from repdiag.instrument.untrained import layers
from repdiag.instrument.untrained.state import KeptBuffers, erase, named_tensors, refusal, unset


def reinitialized(model: nn.Module, seed: int = 0) -> nn.Module:
    """The same architecture with fresh weights, the same for each `seed`. `model` itself is not changed.

    Whatever training may have set gets a fresh value, or there is no copy.
    """
    model = unwrap(model)
    if next(model.parameters(), None) is None:
        raise InputError('untrained="reset" needs a model with parameters. Leave untrained out.')
    with torch.random.fork_rng(devices=[]), torch.no_grad(), torch.device("cpu"):
        if layers.has_config(model) and _same_layers(model, fresh := layers.from_config(model, seed)):
            return _in_types_of(model, fresh).to(_device_for_all_of(model))
        fresh = _copied(model)
        torch.default_generator.manual_seed(seed)
        erase(fresh)
        modules = list(fresh.modules())[::-1]  # children first, as in a constructor
        for module in modules:
            layers.reset_own(module)
        for module in modules:
            layers.reset_reparametrized(module)
        if unset(fresh) or layers.has_config(fresh):
            layers.reset_by_library(fresh, seed)
        for module in modules:
            layers.reset_normalization(module)
    names, values = unset(fresh), named_tensors(fresh)
    for name in names:
        if isinstance(values[name], nn.Parameter):
            raise refusal(f"cannot initialize {name!r}, which no reset_parameters sets.")
    if names:
        raise KeptBuffers.named(names)
    return _on_devices_of(model, fresh)


def _device_for_all_of(model: nn.Module) -> torch.device:
    """The model's device. For one that is offloaded or spread over several, the CPU: no card may hold it."""
    devices = {parameter.device for parameter in model.parameters()}
    if len(devices) > 1 or torch.device("meta") in devices:
        return torch.device("cpu")
    return devices.pop()


def _on_devices_of(model: nn.Module, copied: nn.Module) -> nn.Module:
    """Each module of a copy on the device that its original is on."""
    pairs = list(zip(model.modules(), copied.modules(), strict=True))
    for original, module in pairs:
        own = [*original.parameters(recurse=False), *original.buffers(recurse=False)]
        if own:
            module._apply(operator.methodcaller("to", own[0].device), recurse=False)
    return copied


def _same_layers(model: nn.Module, fresh: nn.Module) -> bool:
    """False if layers were added, removed or resized after `model` was built from its config."""
    shapes = {name: tensor.shape for name, tensor in named_tensors(fresh).items()}
    kept, built = (
        {name for name, module in each.named_modules() if not isinstance(module, nn.Identity)}
        for each in (model, fresh)
    )
    return built <= kept and all(
        shapes.get(name) == p.shape for name, p in model.named_parameters() if p.is_floating_point()
    )


def _in_types_of(model: nn.Module, fresh: nn.Module) -> nn.Module:
    """Each tensor in its counterpart's float type. A half-precision model keeps some in float32."""
    types = {
        name: tensor.dtype for name, tensor in named_tensors(model).items() if tensor.is_floating_point()
    }
    usual = next(iter(types.values()), torch.float32)
    for name, tensor in named_tensors(fresh).items():
        if tensor.is_floating_point():
            tensor.data = tensor.data.to(types.get(name, usual))
    return fresh


def _copied(model: nn.Module) -> nn.Module:
    # deepcopy refuses a tensor that is part of a graph, such as the weight that weight_norm leaves behind.
    detached = {
        id(value): value.detach().clone()
        for module in model.modules()
        for attribute in vars(module).values()
        for value in (attribute if isinstance(attribute, list) else [attribute])
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        return copy.deepcopy(model, detached).cpu()
    except (AssertionError, RuntimeError, TypeError) as error:  # sharded, offloaded, or holding a handle
        raise refusal(f"cannot copy the model ({error}).") from error
