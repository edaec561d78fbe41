"""Put back what a forward pass changes in a model and in its data loaders, even in eval mode."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

# Larger buffers are mostly packed weights, of which a second copy might not fit on the device.
_LARGEST_COPIED_BUFFER = 2**22  # values


@contextlib.contextmanager
def modules_restored(model: nn.Module) -> Iterator[None]:
    """After the block, each module has the buffers and attributes that it had before."""
    with contextlib.ExitStack() as undo:
        for module in model.modules():
            # Attributes too, since a cache's buffer and its stated length must agree
            undo.callback(_restore_attributes, module, dict(vars(module)))
            _lend_copies_of_buffers(module, undo)
            if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
                weight = module.weight.data  # each pass rescales the rows that it reads
                undo.callback(weight.copy_, weight.clone())
        yield


@contextlib.contextmanager
def generators_restored(owners: Iterable[object]) -> Iterator[None]:
    """After the block, each torch.Generator that is an attribute of an owner gives what it would have."""
    with contextlib.ExitStack() as undo:
        for owner in owners:
            for value in getattr(owner, "__dict__", {}).values():
                if isinstance(value, torch.Generator):
                    undo.callback(value.set_state, value.get_state())
        yield


@contextlib.contextmanager
def without_autocast_cache() -> Iterator[None]:
    """Inside a user's autocast block, weights that were cast without gradients must not be used again."""
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_enabled)


def _lend_copies_of_buffers(module: nn.Module, undo: contextlib.ExitStack) -> None:
    """The pass works on copies. Writing old values back would upset a backward pass that is still to come."""
    for name, buffer in list(module._buffers.items()):
        undo.callback(module._buffers.__setitem__, name, buffer)
        if buffer is None or nn.parameter.is_lazy(buffer) or buffer.numel() > _LARGEST_COPIED_BUFFER:
            continue
        module._buffers[name] = buffer.detach().clone()


def _restore_attributes(module: nn.Module, attributes: dict[str, Any]) -> None:
    for name in vars(module).keys() - attributes.keys():
        del vars(module)[name]
    vars(module).update(attributes)
