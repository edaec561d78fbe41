"""Keep a Tracker's passes from changing the training around them."""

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
from repdiag.instrument.sites import unwrap
from repdiag.runs.training.devices import seeded
from repdiag.workflows.tracking.distributed import is_sharded, require_gathered_weights
from repdiag.workflows.tracking.restoring import generators_restored, modules_restored, without_autocast_cache


@contextlib.contextmanager
def apart_from_training(model: nn.Module, data: Compositions) -> Iterator[None]:
    """A block in which `model` can be run on `data` without a trace. Where it cannot, it is refused."""
    require_gathered_weights(model)
    inputs = [data.whole, *(data.parts or ())]
    data_sets = [getattr(block, "dataset", None) for block in inputs]
    with contextlib.ExitStack() as stack:
        stack.enter_context(_own_random_numbers(model))
        stack.enter_context(generators_restored([*inputs, *data_sets, *model.modules()]))
        stack.enter_context(without_autocast_cache())
        if not is_sharded(model):  # FSDP sets its modules up in their first pass, and that must stay
            stack.enter_context(modules_restored(unwrap(model)))
        for layer in lazy_layers(model):
            stack.enter_context(layer.register_forward_pre_hook(_refuse_lazy_layer, prepend=True))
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
