"""Give a model its own copy of each input, on its device and in its float type."""

import copy
import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError
from repdiag.instrument.nested import children, rebuilt
from repdiag.instrument.runner.inputs.batch import as_tensor


class Placement:
    """Where one model takes its inputs. `device` and `dtype` are None if it has no say in them."""

    def __init__(self, model: nn.Module) -> None:
        self.device: torch.device | None = None
        self.dtype: torch.dtype | None = None
        for tensor in itertools.chain(model.parameters(), model.buffers()):
            self.device = self.device or tensor.device
            if tensor.is_floating_point():
                self.dtype = tensor.dtype
                break
        is_meta = self.device == torch.device("meta")
        if is_meta and any(hasattr(module, "_hf_hook") for module in model.modules()):
            self.device = None  # accelerate has offloaded these weights, and its hooks move the inputs

    def copy_of(self, value: Any, name: str) -> Any:
        """A copy of one input, which the model may overwrite or, like a key-value cache, add to."""
        if isinstance(value, Tensor | np.ndarray):
            tensor = as_tensor(value)
            dtype = self.dtype if tensor.is_floating_point() else None
            return tensor.to(device=self.device, dtype=dtype, copy=True)
        if items := children(value):
            return rebuilt(value, {key: self.copy_of(item, name) for key, item in items.items()})
        if callable(value):
            return value
        try:
            return copy.deepcopy(value)
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"The input {name!r}, a {type(value).__name__}, cannot be copied, so a pass might change it. "
                f"If it holds tensors, make them under torch.no_grad(). ({error!s:.80})"
            ) from error
