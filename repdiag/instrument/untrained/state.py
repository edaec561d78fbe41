"""Which of a model's tensors training may have changed, and which of those still await a fresh value.

Each is first overwritten with NaN. So no trained value survives unnoticed: a NaN shows what was not reset.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from repdiag.core.errors import InputError, some
from repdiag.instrument.nested import tensors
from repdiag.instrument.sites import unwrap

_MASKED = -1e4  # at or below this, a value shuts a position out of attention
_CHANNELS = 4
_DECIMALS = 4


class KeptBuffers(InputError):
    """A reset copy would hold buffers that training may have set, so it would be no untrained control."""

    @classmethod
    def named(cls, names: list[str]) -> "KeptBuffers":
        return cls(
            f"a reset copy would have kept the buffers {some(list(map(repr, names)), 3)}, which training may "
            "have set, and no reset_parameters does. Pass a fresh model as untrained. If they are constants, "
            "register them with persistent=False."
        )


def refusal(reason: str) -> InputError:
    return InputError(f'untrained="reset" {reason} Build a fresh model and pass that as untrained.')


def named_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers, under each of their names."""
    parameters: dict[str, Tensor] = dict(model.named_parameters(remove_duplicate=False))
    return parameters | dict(model.named_buffers(remove_duplicate=False))


def erase(model: nn.Module) -> None:
    """Fill each parameter with NaN, and each buffer of the state dict that is not plainly a constant."""
    known = named_tensors(model)
    for name, value in model.state_dict().items():
        if name not in known and isinstance(value, Tensor) and value.numel():
            raise refusal(f"cannot reach {name!r}, which is neither a parameter nor a buffer.")
    for name, parameter in model.named_parameters():
        if not (parameter.is_floating_point() or parameter.is_complex()):
            if parameter.ndim > 1:
                raise refusal(f"cannot initialize {name!r}, which is quantized to {parameter.dtype}.")
            continue
        parameter.fill_(torch.nan)
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            if name in module._non_persistent_buffers_set or _is_constant(buffer, module):
                continue
            if not (buffer.is_floating_point() or buffer.is_complex()):  # it cannot hold NaN
                raise KeptBuffers.named([name])
            buffer.fill_(torch.nan)


def unset(model: nn.Module) -> list[str]:
    """The names of the tensors that are still erased."""
    return [
        name for name, tensor in named_tensors(model).items() if not tensor.is_sparse and tensor.isnan().any()
    ]


def _is_constant(buffer: Tensor, owner: nn.Module) -> bool:
    """True for what training does not make: indices, masks, a few typed numbers, and tables of positions.

    Pruning does make masks, so one in a weight's shape counts only if it is banded, as a causal one is.
    """
    values = buffer.to_dense()
    is_binary = (values == 0) | (values == 1)
    if values.ndim > 1 and is_binary.all() and any(values.shape == own.shape for own in owner.parameters()):
        return torch.equal(values[1:, 1:], values[:-1, :-1])
    if not (values.is_floating_point() or values.is_complex()):
        return True
    values = values.squeeze()
    if values.is_complex():
        values = torch.view_as_real(values)
    if ((values == 0) | (values == 1) | (values <= _MASKED)).all():
        return True
    precision = torch.finfo(values.dtype).eps
    values = values.double()
    if values.numel() <= _CHANNELS:  # such as ImageNet's mean colour
        return precision < 10**-_DECIMALS and values.allclose(values.round(decimals=_DECIMALS), 1e-7, 0)
    if values.ndim == 1:  # a rotary embedding's frequencies
        steps = values.log().diff()
        return bool(values[0] == 1 and (steps - steps.mean()).abs().max() < max(1e-5, 4 * precision))
    return _is_sinusoidal(values.flatten(1), max(1e-2, 4 * precision))


def _is_sinusoidal(table: Tensor, tolerance: float) -> bool:
    """Whether each column is a wave over the rows, which holds when x[t − 1] + x[t + 1] = c · x[t]."""
    if len(table) < 5 or abs(table.abs().max() - 1) > tolerance:
        return False
    middle, around = table[1:-1], table[:-2] + table[2:]
    factor = (middle * around).sum(dim=0) / middle.square().sum(dim=0).clamp(min=1e-30)
    return bool((around - factor * middle).abs().max() < tolerance)


class WithoutWeightsOf(TorchFunctionMode):
    """A context in which computing with a tensor of `trained`, or with a view of one, is refused.

    A copy can refer to the original in ways that copying does not follow: through a compiled or wrapped
    forward method, a hook, or any other closure. So the weights are watched while the copy runs.
    """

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
