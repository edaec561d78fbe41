"""Whether a model's weights have changed, told from hashes. A cast to another float type is no change."""

import hashlib
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from repdiag.instrument.sites import unwrap
from repdiag.runs.manifest import Weights
from repdiag.runs.serialization import fingerprint
from repdiag.workflows.tracking.distributed import is_sharded

_SAMPLED = 64  # values of each parameter
# How many values are summed at once: few enough for a CPU's cache, or enough to keep a GPU busy
_CPU_CHUNK, _GPU_CHUNK = 2**16, 2**22
_HALF_TYPES = (torch.bfloat16, torch.float16)
_INTEGERS_BY_BYTES = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def hash_weights(model: nn.Module, *, for_casts: bool = True) -> Weights | None:
    """Hashes of all the model's weights, or None if they are not at hand, as in a sharded model.

    for_casts: whether the model may be cast before it is compared. Without that it takes a third of the time.
    """
    if is_sharded(model):
        return None
    model = unwrap(model)
    tensors, samples = [], {}
    for index, parameter in enumerate(model.parameters()):
        if _is_readable(parameter):
            tensors.append(parameter.detach())
            if type(parameter) is nn.Parameter:  # as in run format 2, whose runs are compared by the sample
                samples[str(index)] = _sample(parameter.detach()).numpy()
    if not tensors:
        return None
    rounded_to = _HALF_TYPES if for_casts else ()
    return Weights(
        sample=fingerprint(samples),
        exact=_hash_values(tensors),
        types=_hash_text([tensor.dtype for tensor in tensors]),
        rounded=tuple(_hash_values(tensors, dtype) for dtype in rounded_to),
        buffers=_hash_values(_saved_buffers(model)),
    )


def known_to_match(first: Weights | None, second: Weights | None) -> bool:
    """Whether both are known, and the parameters have the same values."""
    if first is None or second is None:
        return False
    if first.exact is None or second.exact is None:
        return first.sample == second.sample
    if first.types == second.types:
        return first.exact == second.exact
    # One is a cast of the other if they are equal in the coarser type.
    return not set(first.rounded).isdisjoint(second.rounded)


def known_to_differ(first: Weights | None, second: Weights | None) -> bool:
    """Whether both are known, and some parameter's value differs."""
    return first is not None and second is not None and not known_to_match(first, second)


def buffers_differ(first: Weights | None, second: Weights | None) -> bool:
    """Whether the buffers are known to have changed. Across a cast, that cannot be told."""
    if first is None or second is None:
        return False
    return first.types == second.types and first.buffers != second.buffers


def has_changed(model: nn.Module, since: Weights | None) -> bool:
    """Whether the model's parameters or buffers are known not to be those of `since`."""
    now = hash_weights(model, for_casts=False)
    if since is not None and now is not None and since.types != now.types:
        now = hash_weights(model)
    return known_to_differ(since, now) or buffers_differ(since, now)


def _is_readable(tensor: Tensor) -> bool:
    """Whether it holds plain floats: not values that are sharded, packed, offloaded or not yet made."""
    wraps_other_tensors = hasattr(tensor, "__tensor_flatten__")
    if wraps_other_tensors or nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return False
    return tensor.is_floating_point() and tensor.layout == torch.strided


def _saved_buffers(model: nn.Module) -> list[Tensor]:
    """Those that a checkpoint holds. The others are caches."""
    buffers = []
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            if name not in module._non_persistent_buffers_set and _is_readable(buffer):
                buffers.append(buffer.detach())
    return buffers


def _sample(tensor: Tensor) -> Tensor:
    stride = max(1, tensor.numel() // _SAMPLED)
    return tensor.flatten()[::stride].cpu().double()


def _hash_values(tensors: Iterable[Tensor], dtype: torch.dtype | None = None) -> str:
    """A hash of every value, as `dtype` if that is given. Only one number leaves each tensor's device."""
    sums = [_sum_of_bits(tensor.flatten(), dtype or tensor.dtype) for tensor in tensors]
    return _hash_text([int(total) for total in sums])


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
        stop = start + len(bits)
        factors = torch.arange(2 * start + 1, 2 * stop + 1, 2, device=values.device)
        total += factors.mul_(bits).sum()
    return total


def _hash_text(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
