"""Which of a model's tensors training may have changed, and which of those still await a fresh value.

Each is first overwritten with NaN. So no trained value survives unnoticed: a NaN shows what was not reset.
"""

import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError

_MASKED = -1e4  # at or below this, a value shuts a position out of attention
_CHANNELS = 4
_DECIMALS = 4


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
            if name not in module._non_persistent_buffers_set and not _is_constant(buffer):
                buffer.fill_(torch.nan)


def unset(model: nn.Module) -> list[str]:
    """The names of the tensors that are still erased."""
    return [
        name for name, tensor in named_tensors(model).items() if not tensor.is_sparse and tensor.isnan().any()
    ]


def _is_constant(buffer: Tensor) -> bool:
    """True for what training does not make: indices, masks, a few typed numbers, and tables of positions."""
    if not (buffer.is_floating_point() or buffer.is_complex()):
        return True
    values = buffer.to_dense().squeeze()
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
