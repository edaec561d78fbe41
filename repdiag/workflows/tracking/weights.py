"""Whether a model has been trained between two moments, told from a hash of its weights."""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from repdiag.instrument.sites import unwrap
from repdiag.runs.manifest import Weights
from repdiag.runs.serialization import fingerprint
from repdiag.workflows.tracking.isolation import is_sharded

# How many values are summed at once: few enough for a CPU's cache, or enough to keep a GPU busy
_CPU_CHUNK, _GPU_CHUNK = 2**16, 2**22
_SAMPLED = 64  # values of each parameter
_INTEGERS_BY_BYTES = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def hash_weights(model: nn.Module, *, buffers: bool = False) -> Weights:
    """The hash of the parameters, or of the buffers, after a cast to each of the two 16-bit float types.

    Whatever a trainer casts the model to, one of the two stays the same. A third hash is of a sample of the
    parameters, which is all that a run of format 2 holds. There are none for a sharded model.
    """
    tensors = _tensors(model, buffers)
    if not tensors:
        return ()
    sample = {}
    for index, parameter in enumerate(unwrap(model).parameters()):
        if not buffers and type(parameter) is nn.Parameter and _is_readable(parameter):
            stride = max(1, parameter.numel() // _SAMPLED)
            sample[str(index)] = parameter.detach().flatten()[::stride].cpu().double().numpy()
    return _hash(tensors, torch.bfloat16), _hash(tensors, torch.float16), fingerprint(sample)


def hash_exactly(model: nn.Module) -> str:
    """The hash of every bit of the parameters and the buffers."""
    return _hash(_tensors(model, buffers=False) + _tensors(model, buffers=True))


def same_weights(first: Weights, second: Weights) -> bool:
    if len(first) == 1 or len(second) == 1:  # only the sample is known
        return first[-1:] == second[-1:]
    return not set(first[:2]).isdisjoint(second[:2])


def other_weights(first: Weights, second: Weights) -> bool:
    """Weights that are not known are neither the same as others, nor different."""
    return bool(first and second) and not same_weights(first, second)


def _tensors(model: nn.Module, buffers: bool) -> list[Tensor]:
    """The parameters, or the buffers that a checkpoint holds, as far as they are plain floats."""
    if is_sharded(model):
        return []
    model = unwrap(model)
    if not buffers:
        return list(filter(_is_readable, model.parameters()))
    saved = []
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            if name not in module._non_persistent_buffers_set and _is_readable(buffer):
                saved.append(buffer)
    return saved


def _is_readable(tensor: Tensor) -> bool:
    """Whether it holds plain floats: not values that are sharded, packed, offloaded or not yet made."""
    wraps_other_tensors = hasattr(tensor, "__tensor_flatten__")
    if wraps_other_tensors or nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return False
    return tensor.is_floating_point() and tensor.layout == torch.strided


def _hash(tensors: Sequence[Tensor], dtype: torch.dtype | None = None) -> str:
    """A hash of every value, as `dtype` if that is given. Only one number leaves each tensor's device."""
    sums = [_sum_of_bits(tensor.detach().flatten(), dtype or tensor.dtype) for tensor in tensors]
    return hashlib.sha256(repr(list(map(int, sums))).encode()).hexdigest()[:16]


def _sum_of_bits(values: Tensor, dtype: torch.dtype) -> Tensor:
    """The bits of each value, read as an integer and multiplied by 2 × its position + 1, summed.

    Integer sums are the same on every device. The factors are odd, so overflow loses no single change.
    """
    size = _CPU_CHUNK if values.is_cpu else _GPU_CHUNK
    total = torch.zeros((), dtype=torch.int64, device=values.device)
    for start in range(0, len(values), size):
        bits = values[start : start + size].to(dtype).view(_INTEGERS_BY_BYTES[dtype.itemsize])
        if dtype.itemsize == 8:  # two changes of the top bit would cancel, so it is copied into the low half
            bits = bits ^ ((bits >> 32) & 0xFFFFFFFF)
        factors = torch.arange(2 * start + 1, 2 * (start + len(bits)) + 1, 2, device=values.device)
        total += factors.mul_(bits).sum()
    return total
