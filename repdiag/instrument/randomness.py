"""Use the global random generators without changing what they give the caller next."""

import contextlib
import random
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import nn


def devices_of(model: nn.Module) -> set[torch.device]:
    return {parameter.device for parameter in model.parameters()}


@contextlib.contextmanager
def forked_streams(devices: Iterable[torch.device], seed: int | None = None) -> Iterator[None]:
    """`forked_torch` and `forked_python_and_numpy` together."""
    with forked_torch(devices, seed), forked_python_and_numpy(seed):
        yield


@contextlib.contextmanager
def forked_torch(devices: Iterable[torch.device], seed: int | None = None) -> Iterator[None]:
    """Torch's generators for the CPU and for `devices` start from `seed`, if any, and are then put back."""
    generators = [torch.default_generator]
    for device in devices:
        if device.type == "cuda":
            torch.cuda.init()
            generators.append(torch.cuda.default_generators[device.index or 0])
        elif device.type == "mps":
            generators.append(torch.mps._get_default_mps_generator())
    states = [generator.get_state() for generator in generators]
    try:
        if seed is not None:
            for generator in generators:
                generator.manual_seed(seed)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


@contextlib.contextmanager
def forked_python_and_numpy(seed: int | None = None) -> Iterator[None]:
    """The same for Python's and NumPy's generators."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed % 2**32)
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
