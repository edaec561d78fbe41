"""`reinitialized`: the same architecture, with nothing left of what it learned.

What `reset_parameters` leaves out gets fresh values by its kind of layer, or from the model's library.
"""

import copy
import itertools
import operator
import re
import sys
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils import parametrize
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from repdiag.core.errors import InputError
from repdiag.instrument.randomness import devices_of, forked_python_and_numpy, forked_torch
from repdiag.instrument.sites import unwrap
from repdiag.instrument.untrained.state import KeptBuffers, erase, named_tensors, refusal, unset

_POWER_ITERATIONS = 15  # as in torch's own spectral_norm
_IDENTITY_STATISTICS = {"running_mean": 0, "running_var": 1, "weight": 1, "bias": 0}
# What peft puts into the path of a layer that it wraps
_ADAPTER_SEGMENT = re.compile(r"\.(base_layer|original_module|modules_to_save\.[^.]+)(?=\.)")


def reinitialized(model: nn.Module, seed: int = 0) -> nn.Module:
    """The same architecture with fresh weights, the same for each `seed`. `model` itself is not changed.

    Whatever training may have set gets a fresh value, or there is no copy.
    """
    model = unwrap(model)
    if next(model.parameters(), None) is None:
        raise InputError('untrained="reset" needs a model with parameters. Leave untrained out.')
    with forked_torch([]), forked_python_and_numpy(int(seed)), torch.no_grad(), torch.device("cpu"):
        if _has_config(model) and _same_layers(model, fresh := _from_config(model, seed)):
            return _in_types_of(model, fresh).to(_device_for_all_of(model))
        fresh = _copied(model)
        torch.default_generator.manual_seed(seed)
        erase(fresh)
        modules = list(fresh.modules())[::-1]  # children first, as in a constructor
        for module in modules:
            _reset_own(module)
        for module in modules:
            _reset_reparametrized(module)
        if unset(fresh) or _has_config(fresh):
            _reset_by_library(fresh, seed)
        for module in modules:
            _reset_normalization(module)
    names, values = unset(fresh), named_tensors(fresh)
    for name in names:
        if isinstance(values[name], nn.Parameter):
            raise refusal(f"cannot initialize {name!r}, which no reset_parameters sets.")
    if names:
        raise KeptBuffers.named(names)
    return _on_devices_of(model, fresh)


def _device_for_all_of(model: nn.Module) -> torch.device:
    """The model's device. For one that is offloaded or spread over several, the CPU: no card may hold it."""
    devices = devices_of(model)
    return torch.device("cpu") if len(devices) > 1 or torch.device("meta") in devices else devices.pop()


def _on_devices_of(model: nn.Module, copied: nn.Module) -> nn.Module:
    """Each module of a copy on the device that its original is on."""
    for original, module in zip(model.modules(), copied.modules(), strict=True):
        own = [*original.parameters(recurse=False), *original.buffers(recurse=False)]
        if own:
            module._apply(operator.methodcaller("to", own[0].device), recurse=False)
    return copied


def _same_layers(model: nn.Module, fresh: nn.Module) -> bool:
    """False if layers were added, removed or resized after `model` was built from its config."""
    shapes = {name: tensor.shape for name, tensor in named_tensors(fresh).items()}
    kept = {name for name, module in model.named_modules() if not isinstance(module, nn.Identity)}
    built = {name for name, module in fresh.named_modules() if not isinstance(module, nn.Identity)}
    weights = [(name, weight) for name, weight in model.named_parameters() if weight.is_floating_point()]
    return built <= kept and all(shapes.get(name) == weight.shape for name, weight in weights)


def _in_types_of(model: nn.Module, fresh: nn.Module) -> nn.Module:
    """Each tensor in its counterpart's float type. A half-precision model keeps some in float32."""
    types = {name: own.dtype for name, own in named_tensors(model).items() if own.is_floating_point()}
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


def _reset_own(module: nn.Module) -> None:
    """Call the module's own reset. A frozen batch norm, which has none, becomes the identity."""
    if reset := getattr(module, "reset_parameters", getattr(module, "_reset_parameters", None)):
        reset()
    elif {"running_mean", "running_var"} <= module._buffers.keys():
        for name, value in _IDENTITY_STATISTICS.items():
            if isinstance(tensor := getattr(module, name, None), Tensor):
                tensor.fill_(value)


def _reset_reparametrized(module: nn.Module) -> None:
    """Under weight_norm, spectral_norm or the like: draw the plain weight, and derive what is stored."""
    if parametrize.is_parametrized(module) and unset(module):
        _reset_parametrized(module)
    for hook in module._forward_pre_hooks.values():  # the older functions of the same names
        if not isinstance(hook, WeightNorm | SpectralNorm):
            continue
        stored = getattr(module, hook.name + ("_v" if isinstance(hook, WeightNorm) else "_orig"))
        setattr(module, hook.name, stored.data)
        _reset_own(module)
        if isinstance(hook, WeightNorm):
            getattr(module, f"{hook.name}_g").copy_(torch.norm_except_dim(stored, 2, hook.dim))
        else:
            _randomize(getattr(module, f"{hook.name}_u"), getattr(module, f"{hook.name}_v"))
            for _ in range(_POWER_ITERATIONS):
                hook.compute_weight(module, do_power_iteration=True)


def _reset_parametrized(module: nn.Module) -> None:
    chains = dict(module.get_submodule("parametrizations").named_children())
    with parametrize.cached():  # so that the reset fills the tensors that are read back
        weights = {name: getattr(module, name).fill_(torch.nan) for name in chains}
        _reset_own(module)
    for name, weight in weights.items():
        if not weight.isnan().any():  # a recurrent layer's reset fills what is stored instead
            setattr(module, name, weight)
        for step in chains[name].children():
            if hasattr(step, "_power_method"):
                _randomize(*step.buffers())
                step.train()  # in which each use of the weight is one iteration
                for _ in range(_POWER_ITERATIONS):
                    getattr(module, name)


def _randomize(*vectors: Tensor) -> None:
    for vector in vectors:
        vector.copy_(normalize(torch.randn_like(vector), dim=0))


def _reset_normalization(module: nn.Module) -> None:
    """Give a hand-written RMS or layer norm the gain and bias with which it does nothing but normalize.

    A gain starts at 1 in some and at 0 in others, which multiply by 1 + gain. So each choice is tried.
    """
    vectors = list(module.parameters())
    if any(module.children()) or len(vectors) not in (1, 2) or not all(v.isnan().any() for v in vectors):
        return
    width = max(vector.numel() for vector in vectors)
    signs = (-1) ** torch.arange(width).to(vectors[0].dtype)
    for values in itertools.product((1, 0), repeat=len(vectors)):
        for vector, value in zip(vectors, values, strict=True):
            vector.fill_(value)
        if any(_normalizes(module, signs.reshape(shape)) for shape in ((1, 1, width), (1, width, 1, 1))):
            return
    for vector in vectors:
        vector.fill_(torch.nan)


def _normalizes(module: nn.Module, signs: Tensor) -> bool:
    try:
        # The tolerance allows for an odd width, and for a variance that is divided by n − 1.
        return all(torch.allclose(module.forward(scale * signs), signs, 0, 0.45) for scale in (3, 30))
    except Exception:  # it is some other kind of layer, which may fail in any way
        return False


def _has_config(module: nn.Module) -> bool:
    """Whether `module` is a Hugging Face model that can be built again from its config."""
    return hasattr(type(module), "config_class") and hasattr(module, "main_input_name")


def _from_config(model: nn.Module, seed: int) -> nn.Module:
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


def _reset_by_library(model: nn.Module, seed: int) -> None:
    """Give each library model inside `model` the values that its own constructor would."""
    for own_seed, inner in enumerate(_outermost(model), start=seed):
        if _has_config(inner):
            _take_values(inner, _from_config(inner, own_seed))
        elif unset(inner):
            _reset_timm(inner)
    for layer in model.modules():
        if hasattr(type(layer), "reset_lora_parameters"):
            for adapter in layer.r:  # type: ignore[union-attr]
                layer.reset_lora_parameters(adapter, True)  # type: ignore[operator]


def _outermost(module: nn.Module) -> Iterator[nn.Module]:
    if _has_config(module) or any(base.__module__.startswith("timm.") for base in type(module).__mro__):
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
