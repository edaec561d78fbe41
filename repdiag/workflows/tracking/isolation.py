"""Keep a Tracker's passes from changing the training around them, or from waiting for its other processes.

The model runner puts back modes, buffers and generators. What is here arises only in a training.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from torch import nn

from repdiag.core.errors import InputError
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.randomness import devices_of, forked_python_and_numpy, forked_torch
from repdiag.instrument.sites import unwrap
from repdiag.runs.training.devices import derive_seed


@contextlib.contextmanager
def apart_from_training(model: nn.Module) -> Iterator[None]:
    """A block in which `model` can be run without a trace. Where it cannot, it is refused."""
    root = unwrap(model)
    if getattr(root, "_is_fsdp_managed_module", False) and not _gathers_weights(root):
        raise InputError(
            "The Tracker's model is inside a module that FSDP has sharded, so it cannot run by itself. "
            "Give the Tracker that outermost module: what FullyShardedDataParallel returns, or what you "
            "pass to fully_shard. If a trainer does the sharding, diagnose its saved checkpoints instead."
        )
    with _own_random_numbers(model), contextlib.ExitStack() as hooks:
        for layer in filter(is_lazy, model.modules()):
            hooks.enter_context(layer.register_forward_pre_hook(_refuse_lazy_layer, prepend=True))
        yield


def repeatable(data: Compositions, model: nn.Module) -> Compositions:
    """`data`, with any inputs that can be read only once, such as a generator's, kept in a list."""
    blocks = [data.whole, *(data.parts or ())]
    if not any(isinstance(block, Iterator) for block in blocks):
        return data
    with _own_random_numbers(model):
        whole, *parts = [list(block) if isinstance(block, Iterator) else block for block in blocks]
    return dataclasses.replace(data, whole=whole, parts=parts or None)


def is_lazy(layer: nn.Module) -> bool:
    """Whether the layer will make its weights when it first runs."""
    return any(map(nn.parameter.is_lazy, [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]))


def is_sharded(model: nn.Module) -> bool:
    """Whether a forward pass takes every rank, as under either version of FSDP."""
    return any(map(_gathers_weights, model.modules()))


def is_other_rank() -> bool:
    """Whether this process is one of a group, and not its first."""
    distributed = torch.distributed
    return distributed.is_available() and distributed.is_initialized() and distributed.get_rank() != 0


def _gathers_weights(module: nn.Module) -> bool:
    return hasattr(module, "_fsdp_wrapped_module") or hasattr(module, "_get_fsdp_state")


@contextlib.contextmanager
def _own_random_numbers(model: nn.Module) -> Iterator[None]:
    """The same random numbers at each step, for a data set or a layer that draws some; then the loop's."""
    with forked_python_and_numpy(seed=0), forked_torch(devices_of(model), derive_seed("tracker")):
        yield


def _refuse_lazy_layer(layer: nn.Module, _inputs: Any) -> NoReturn:
    raise InputError(
        f"The model's {type(layer).__name__} has no weights until it first runs, so recording it would "
        "change those that the training starts from. Run one batch through the model first."
    )
