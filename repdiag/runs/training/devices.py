"""Choosing a device, and seeding it without disturbing the caller."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from repdiag.core.errors import InputError


def resolve_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, present in available.items() if present)
    if not available[name]:
        raise InputError(
            f"device is {name!r}, but torch {torch.__version__} finds no {name.upper()} device here. "
            "Use --device cpu or --device auto."
        )
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def derive_seed(*keys: object) -> int:
    """A seed that depends on all the keys, so that no two uses of a run's seed share random numbers."""
    return int.from_bytes(hashlib.sha256(repr(keys).encode()).digest()[:8], "little") >> 1


@contextlib.contextmanager
def seeded(device: torch.device, *keys: object) -> Iterator[None]:
    """Seed torch's generators for the CPU and `device` from `keys`; restore their state on the way out."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        torch.cuda.init()
        generators.append(torch.cuda.default_generators[device.index or 0])
    elif device.type == "mps":
        generators.append(torch.mps._get_default_mps_generator())
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(derive_seed(*keys))
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def adamw(parameters: Iterable[torch.Tensor], lr: float, **options: Any) -> torch.optim.AdamW:
    """AdamW, by default without weight decay, as one fused kernel where the device has it."""
    tensors = list(parameters)
    fused = tensors[0].device.type in ("cpu", "cuda")
    return torch.optim.AdamW(tensors, lr, fused=fused, **{"weight_decay": 0.0, **options})
