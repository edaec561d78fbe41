"""Keep a Tracker's passes from changing the training around them.

The model runner puts back modes, buffers and generators. What is here arises only in a training.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from torch import nn

from repdiag.core.errors import InputError
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.randomness import forked_python_and_numpy
from repdiag.runs.training.devices import seeded
from repdiag.workflows.tracking.distributed import require_gathered_weights


@contextlib.contextmanager
def apart_from_training(model: nn.Module) -> Iterator[None]:
    """A block in which `model` can be run without a trace. Where it cannot, it is refused."""
    require_gathered_weights(model)
    with _own_random_numbers(model), contextlib.ExitStack() as hooks:
        for layer in lazy_layers(model):
            hooks.enter_context(layer.register_forward_pre_hook(_refuse_lazy_layer, prepend=True))
        yield


def lazy_layers(model: nn.Module) -> list[nn.Module]:
    """The layers that will make their weights when they first run."""
    layers = []
    for module in model.modules():
        tensors = itertools.chain(module.parameters(recurse=False), module.buffers(recurse=False))
        if any(nn.parameter.is_lazy(tensor) for tensor in tensors):
            layers.append(module)
    return layers


def repeatable(data: Compositions, model: nn.Module) -> Compositions:
    """`data`, with any inputs that can be read only once, such as a generator's, kept in a list."""
    blocks = [data.whole, *(data.parts or ())]
    if not any(isinstance(block, Iterator) for block in blocks):
        return data
    with _own_random_numbers(model):
        whole, *parts = [list(block) if isinstance(block, Iterator) else block for block in blocks]
    return dataclasses.replace(data, whole=whole, parts=parts or None)


@contextlib.contextmanager
def _own_random_numbers(model: nn.Module) -> Iterator[None]:
    """The same random numbers at each step, for a data set or a layer that draws some; then the loop's."""
    devices = {torch.device("cpu"), *(parameter.device for parameter in model.parameters())}
    with forked_python_and_numpy(seed=0), contextlib.ExitStack() as generators:
        for device in devices:
            generators.enter_context(seeded(device, "tracker"))
        yield


def _refuse_lazy_layer(layer: nn.Module, _inputs: Any) -> NoReturn:
    raise InputError(
        f"The model's {type(layer).__name__} has no weights until it first runs, so recording it would "
        "change those that the training starts from. Run one batch through the model first."
    )
