"""What a Tracker needs to know about training in several processes."""

import torch
from torch import nn

from repdiag.core.errors import InputError
from repdiag.instrument.sites import unwrap


def is_other_rank() -> bool:
    """Whether this process is one of a group, and not its first."""
    distributed = torch.distributed
    return distributed.is_available() and distributed.is_initialized() and distributed.get_rank() != 0


def is_sharded(model: nn.Module) -> bool:
    """Whether a forward pass takes every rank, as under either version of FSDP."""
    return any(_gathers_weights(module) for module in model.modules())


def require_gathered_weights(model: nn.Module) -> None:
    """Refuse a model whose weights are whole only during a pass of some FSDP module around it."""
    root = unwrap(model)
    if getattr(root, "_is_fsdp_managed_module", False) and not _gathers_weights(root):
        raise InputError(
            "The Tracker's model is inside a module that FSDP has sharded, so it cannot run by itself. "
            "Give the Tracker that outermost module: what FullyShardedDataParallel returns, or what you "
            "pass to fully_shard. If a trainer does the sharding, diagnose its saved checkpoints instead."
        )


def _gathers_weights(module: nn.Module) -> bool:
    is_first_version = hasattr(module, "_fsdp_wrapped_module")
    return is_first_version or hasattr(module, "_get_fsdp_state")
