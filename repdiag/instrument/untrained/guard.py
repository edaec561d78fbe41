"""Make sure that a reset copy computes with none of the trained model's weights.

A copy can refer to the original in ways that copying does not follow: through a compiled or wrapped forward
method, a hook, or any other closure. So the weights are watched while the copy runs.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from repdiag.instrument.nested import tensors
from repdiag.instrument.sites import unwrap
from repdiag.instrument.untrained.state import named_tensors, refusal


class WithoutWeightsOf(TorchFunctionMode):
    """A context in which computing with a tensor of `trained`, or with a view of one, is refused."""

    def __init__(self, trained: nn.Module) -> None:
        super().__init__()
        self._names = {_address(tensor): name for name, tensor in named_tensors(unwrap(trained)).items()}
        self._names.pop(None, None)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if next(tensors(result), None) is None:  # a question, such as for a shape, computes nothing
            return result
        for _, tensor in tensors((args, kwargs)):
            if name := self._names.get(_address(tensor)):
                raise refusal(
                    f"gives a copy that still computes with the trained {name!r}. A layer's forward method "
                    "may have been replaced, as by a compiled or wrapped one."
                )
        return result


def _address(tensor: Any) -> int | None:
    """Where the memory that `tensor` is a view of starts. None if it has none of its own."""
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
        return None
    try:
        return tensor.untyped_storage().data_ptr() or None
    except (RuntimeError, ValueError):  # a lazy parameter, or a subclass that wraps other tensors
        return None
