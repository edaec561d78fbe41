"""The state of a training process, which a Tracker reads or borrows and never changes."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn

from repdiag.instrument.randomness import forked_python_and_numpy
from repdiag.instrument.sites import unwrap
from repdiag.runs.serialization import fingerprint
from repdiag.runs.training.devices import seeded

_SAMPLED = 64  # values of each parameter


@contextlib.contextmanager
def own_random_numbers(model: nn.Module) -> Iterator[None]:
    """The same random numbers at each step, for a data set or a layer that draws some; then the loop's."""
    with forked_python_and_numpy(seed=0), contextlib.ExitStack() as stack:
        for device in {torch.device("cpu"), *(parameter.device for parameter in model.parameters())}:
            stack.enter_context(seeded(device, "tracker"))
        yield


def weights_fingerprint(model: nn.Module) -> str | None:
    """A hash of a few values of each parameter, which shows whether it was trained in between.

    None if they are not at hand, as in a sharded model.
    """
    if is_sharded(model):
        return None
    samples = {
        str(index): p.detach().flatten()[:: max(1, p.numel() // _SAMPLED)].cpu()
        for index, p in enumerate(unwrap(model).parameters())
        if type(p) is nn.Parameter and p.is_floating_point() and not p.is_meta
    }
    return fingerprint({key: values.double().numpy() for key, values in samples.items()}) if samples else None


def known_to_differ(first: str | None, second: str | None) -> bool:
    return None not in (first, second) and first != second


def is_sharded(model: nn.Module) -> bool:
    """Whether a forward pass takes every rank, as under either version of FSDP."""
    marks = ("_get_fsdp_state", "_fsdp_wrapped_module")
    return any(hasattr(module, mark) for module in model.modules() for mark in marks)


def is_other_rank() -> bool:
    distributed = torch.distributed
    return distributed.is_available() and distributed.is_initialized() and distributed.get_rank() != 0
