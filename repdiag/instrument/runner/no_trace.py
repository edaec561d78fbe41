"""Run a model so that neither it nor any random stream shows afterwards that it ran."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy

from repdiag.instrument.hooks import evaluating
from repdiag.instrument.precision import full_float32
from repdiag.instrument.randomness import devices_of, forked_streams

# A buffer with more values is not copied. It is a table or, if it holds integers, a layer's packed weights.
_MOST_FLOATS = 1 << 24
_MOST_INTEGERS = 1 << 20
_TORCHS_ATTRIBUTES = frozenset(vars(nn.Module()))  # which every module has


@contextlib.contextmanager
def leaving_no_trace(model: nn.Module, inputs: Any) -> Iterator[None]:
    """Eval mode without gradients or TF32. Then modes, buffers, caches and random streams are as before."""
    modules = list(model.modules())
    classes = {base for kind in set(map(type, modules)) for base in kind.__mro__}
    is_sharded = any(kind.__module__.startswith("torch.distributed.fsdp") for kind in classes)
    states = [] if is_sharded else list(map(_ModuleState, modules))  # FSDP swaps tensors as it sees fit
    generators = [generator for state in states for generator in state.held(torch.Generator).values()]
    if isinstance(getattr(inputs, "generator", None), torch.Generator):  # a DataLoader's
        generators.append(inputs.generator)
    with contextlib.ExitStack() as undo:
        for generator in generators:
            undo.callback(generator.set_state, generator.get_state())
        for state in states:
            undo.callback(state.restore)
        # Weights that autocast cached without their gradients would be used by the caller's next pass.
        undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        with evaluating(model), full_float32(), forked_streams(devices_of(model)):
            yield


class _ModuleState:
    """What a forward pass may change in one module, even in eval mode.

    It may write into a buffer, as a quantization observer does. It may also put another tensor in the place
    of a buffer or an attribute, as a cache does.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._attributes = dict(vars(module))
        self._buffers = dict(module._buffers.items())
        self._tensors = self.held(Tensor)
        self._is_lazy = isinstance(module, LazyModuleMixin)  # its first pass builds it for good
        writable = list(self._tensors.values())
        if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
            writable.append(module.weight)  # each lookup renormalizes it in place
        self._copies = [(tensor, tensor.detach().clone()) for tensor in writable if _is_copied(tensor)]

    def restore(self) -> None:
        if self._is_lazy:
            return
        now = self.held(Tensor)
        if now.keys() != self._tensors.keys() or any(now[name] is not self._tensors[name] for name in now):
            # The other attributes go back too, since one may say how long the cache is.
            vars(self._module).clear()
            vars(self._module).update(self._attributes)
            for name in now.keys() - self._buffers.keys():
                self._module._buffers.pop(name, None)
            self._module._buffers.update(self._buffers)
        for tensor, before in self._copies:
            # Through .data, so that a backward pass that is still to come does not take it for a change
            if tensor.shape != before.shape:
                tensor.data = before
            elif not torch.equal(tensor, before):
                tensor.data.copy_(before)

    def held(self, kind: type) -> dict[str, Any]:
        """The module's buffers and plain attributes that are of this kind."""
        held = {**vars(self._module), **dict(self._module._buffers.items())}
        names = held.keys() - _TORCHS_ATTRIBUTES
        return {name: held[name] for name in names if issubclass(type(held[name]), kind)}


def _is_copied(tensor: Tensor) -> bool:
    if is_lazy(tensor) or tensor.is_meta or tensor.is_nested or tensor.layout != torch.strided:
        return False
    if tensor.grad_fn is not None:  # derived from the weights, which stay as they are
        return False
    return tensor.numel() <= (_MOST_FLOATS if tensor.is_floating_point() else _MOST_INTEGERS)
