"""Tell the features that a model returns beside its logits from further heads."""

import contextlib
from typing import Any

from torch import Tensor, nn

from repdiag.core.context import setting
from repdiag.instrument.hooks import IN_EXTRA_PASS, hooked
from repdiag.instrument.nested import Route, tensors
from repdiag.instrument.randomness import forked_python_and_numpy, forked_torch
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import Batch
from repdiag.instrument.sites import ROOT, resolve


def feature_routes(adapter: TorchAdapter, row: Batch) -> set[Route]:
    """Where the output holds features: what a linear layer has read, or a recurrent layer has made.

    It runs one row. If the model refuses that, no features are known.
    """
    model = adapter.model
    layers = _watched_layers(model)
    if not layers:
        return set()
    features: dict[int, Tensor] = {}  # held, so that no other tensor gets the same id

    def note(layer: nn.Module, inputs: Any, output: Any) -> None:
        for _, tensor in tensors(inputs if isinstance(layer, nn.Linear) else output):
            features[id(_source(tensor))] = _source(tensor)

    with contextlib.ExitStack() as undo:
        undo.enter_context(hooked(model, resolve(model, ROOT), lambda *_: None))  # runs compiled code eagerly
        undo.enter_context(setting(IN_EXTRA_PASS, True))
        undo.enter_context(forked_torch(model))
        undo.enter_context(forked_python_and_numpy())
        for layer in layers:
            undo.enter_context(layer.register_forward_hook(note))
        try:
            output = adapter.call(row)
        except Exception:  # a model may need its batch size
            return set()
    return {route for route, tensor in tensors(output) if id(_source(tensor)) in features}


def _watched_layers(model: nn.Module) -> list[nn.Module]:
    """The linear and recurrent layers, but for those in torch's fused layer, which a hook would unfuse."""
    fused: set[nn.Module] = set()
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            fused.update(module.modules())
    kinds = (nn.Linear, nn.RNNBase, nn.RNNCellBase)
    return [module for module in model.modules() if isinstance(module, kinds) and module not in fused]


def _source(tensor: Any) -> Tensor:
    """The tensor that this one is a view of, or else itself."""
    base = getattr(tensor, "_base", None)
    return tensor if base is None else base
