"""A copy of a model as it might have been before training."""

import copy

import torch
from torch import nn

from repdiag.core.errors import InputError
from repdiag.instrument.forward.calling import is_hugging_face
from repdiag.instrument.sites import unwrap


def reinitialized(model: nn.Module) -> nn.Module:
    """The same architecture with fresh weights, the same at each call. `model` itself is not changed."""
    model = unwrap(model)
    first = next(model.parameters(), None)
    if first is None:
        raise InputError('untrained="reset" needs a model with parameters. Leave untrained out.')
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        if hasattr(type(model), "config_class") and is_hugging_face(model):
            return type(model)(copy.deepcopy(model.config)).to(first.device, first.dtype)
        fresh = copy.deepcopy(model).cpu()
        for parameter in fresh.parameters():
            if parameter.is_floating_point():
                parameter.fill_(torch.nan)  # shows up any that no layer knows how to reset
        for module in reversed(list(fresh.modules())):  # children first, as in a constructor
            if reset := getattr(module, "reset_parameters", getattr(module, "_reset_parameters", None)):
                reset()
    if stale := [name for name, parameter in fresh.named_parameters() if parameter.isnan().any()]:
        raise InputError(
            f'untrained="reset" cannot initialize {stale[0]!r}, whose module has no reset_parameters. '
            "Build a fresh model and pass that as untrained."
        )
    return fresh.to(first.device)
