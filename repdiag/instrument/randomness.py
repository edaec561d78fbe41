"""Use the global random generators without changing what they give the caller next."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn


@contextlib.contextmanager
def forked_streams(model: nn.Module, seed: int | None = None) -> Iterator[None]:
    """The generators that `model` may draw from start from `seed`, if any, and are then put back."""
    parameters = model.parameters() if torch.cuda.is_initialized() else ()
    gpus = sorted({parameter.device.index for parameter in parameters if parameter.is_cuda})
    with torch.random.fork_rng(devices=gpus), forked_python_and_numpy(seed):
        if seed is not None:
            for generator in [torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)]:
                generator.manual_seed(seed)
        yield


@contextlib.contextmanager
def forked_python_and_numpy(seed: int | None = None) -> Iterator[None]:
    """The same for Python's and NumPy's alone."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed)
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
