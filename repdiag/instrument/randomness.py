"""Use the global random generators without changing what they give the caller next."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn


def forked_torch(model: nn.Module) -> contextlib.AbstractContextManager[None]:
    """torch's generators for the CPU and for the model's GPUs get their states back after the block."""
    parameters = model.parameters() if torch.cuda.is_initialized() else ()
    return torch.random.fork_rng(devices=sorted({p.device.index for p in parameters if p.is_cuda}))


@contextlib.contextmanager
def forked_python_and_numpy(seed: int | None = None) -> Iterator[None]:
    """The same for Python's and NumPy's, which start from `seed` if it is given."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed)
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
