"""Stepping out of a caller's autocast, and out of TF32."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


def without_autocast(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """A context in which tensors on `device` keep their own types. Some devices have no autocast."""
    if torch.amp.is_autocast_available(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


@contextlib.contextmanager
def full_float32() -> Iterator[None]:
    """A context in which float32 keeps all its digits. By default CUDA's convolutions keep three, as TF32."""
    backends: Any = torch.backends
    with contextlib.ExitStack() as restore:
        try:
            convolutions, products = backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()
        except RuntimeError:  # torch refuses to read a precision that was set through its newer interface
            for kernel in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
                restore.callback(setattr, kernel, "fp32_precision", kernel.fp32_precision)
                kernel.fp32_precision = "ieee"
        else:
            restore.callback(setattr, backends.cudnn, "allow_tf32", convolutions)
            backends.cudnn.allow_tf32 = False
            if products != "highest":
                restore.callback(torch.set_float32_matmul_precision, products)
                torch.set_float32_matmul_precision("highest")
        yield
