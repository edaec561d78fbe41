"""Choosing a device, and making it repeat itself without disturbing the caller."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from repdiag.core.errors import InputError, warn
from repdiag.instrument.randomness import forked_torch

_CUBLAS = "CUBLAS_WORKSPACE_CONFIG"
_TOLERANCE = {False: 0.02, True: 0.1}  # by bf16. CUDA's convolutions round to TF32 even without it.
_NOT_ON_MPS = (
    "Training on the CPU and not on MPS, where some versions of torch crash or give wrong gradients in batch "
    "norm. Choose --device cpu to silence this, or --device mps to try it."
)


def resolve_device(name: str, *, bf16: bool = False) -> torch.device:
    """The device for a `device` option. A GPU must first pass a trial, and `auto` says why it skips one."""
    is_automatic = name == "auto"
    if is_automatic:
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if name == "cpu" and torch.backends.mps.is_available():
            warn([_NOT_ON_MPS])  # without a trial: a fault in Metal can end the process
    if name == "cpu":
        return torch.device(name)
    advice = "Use --device cpu or --device auto."
    if not (torch.cuda if name == "cuda" else torch.backends.mps).is_available():
        raise InputError(
            f"device is {name!r}, but torch {torch.__version__} finds no {name.upper()} device here. {advice}"
        )
    fault = fault_of(torch.device(name), bf16)
    if fault and is_automatic:
        warn([f"Running on the CPU, because the CUDA device {fault}."])
        return torch.device("cpu")
    if fault:
        raise InputError(f"device is {name!r}, but that device {fault}. {advice}")
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def fault_of(device: torch.device, bf16: bool = False) -> str | None:
    """What is wrong with training on `device`, as the end of a sentence; None if it agrees with the CPU."""
    expected = _trial(torch.device("cpu"), False)
    try:
        with deterministic(device):
            actual = _trial(device, bf16)
    except (RuntimeError, TypeError, AssertionError) as error:  # torch raises each, for what it lacks
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        return f"fails a trial step with torch {torch.__version__} ({reason:.200})"
    for name, right in expected.items():
        if not (actual[name] - right).norm() <= _TOLERANCE[bf16] * right.norm():
            return f"gets {name} wrong with torch {torch.__version__}"
    return None


def _trial(device: torch.device, bf16: bool) -> dict[str, Tensor]:
    """The operations that the tasks need and that devices are known to lack or to get wrong."""
    generator = torch.Generator().manual_seed(0)
    draw = functools.partial(torch.randn, generator=generator, dtype=torch.float32, device="cpu")
    with torch.inference_mode(False), torch.enable_grad():
        images, kernel, target = (
            draw(shape).to(device).contiguous(memory_format=torch.channels_last)
            for shape in ((8, 4, 8, 8), (16, 4, 3, 3), (8, 16, 6, 6))
        )
        scale = (1 + 0.1 * draw(16)).to(device).requires_grad_()
        with torch.autocast(device.type, torch.bfloat16) if bf16 else contextlib.nullcontext():
            maps = F.conv2d(images, kernel.requires_grad_())
            maps = F.batch_norm(maps, None, None, scale, torch.zeros_like(scale), training=True)
        gradients = torch.autograd.grad((maps.float().tanh() * target).sum(), (kernel, scale))
    rows = target.permute(0, 2, 3, 1).reshape(-1, 16)
    results = {
        "a convolution with batch norm": maps,
        "the gradient through batch norm": gradients[0],
        "the gradient of batch norm's scale": gradients[1],
        "the solution of a linear system": torch.linalg.solve_ex(rows.T @ rows, rows[:16]).result,
    }
    return {name: result.detach().cpu().float() for name, result in results.items()}


@contextlib.contextmanager
def deterministic(device: torch.device) -> Iterator[None]:
    """On CUDA, use kernels that repeat their results, and restore the caller's settings on the way out.

    An operation that has no such kernel gives torch's warning, and does not end the run.
    """
    with contextlib.ExitStack() as restore:
        if device.type == "cuda":
            mode = torch.get_deterministic_debug_mode()
            restore.callback(torch.set_deterministic_debug_mode, mode)
            torch.set_deterministic_debug_mode(max(mode, 1))
            for owner, name in (
                (torch.backends.cudnn, "benchmark"),  # it would choose among kernels by timing them
                (torch.utils.deterministic, "fill_uninitialized_memory"),  # a kernel for each new tensor
            ):
                restore.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, False)
            # In this mode the fused kernels for attention would only warn of their backward pass.
            restore.enter_context(sdpa_kernel(SDPBackend.MATH))
            if _CUBLAS not in os.environ:
                restore.callback(os.environ.pop, _CUBLAS, None)
                os.environ[_CUBLAS] = ":4096:8"
        yield


def derive_seed(*keys: object) -> int:
    """A seed that depends on all the keys, so that no two uses of a run's seed share random numbers."""
    return int.from_bytes(hashlib.sha256(repr(keys).encode()).digest()[:8], "little") >> 1


def seeded(device: torch.device, *keys: object) -> contextlib.AbstractContextManager[None]:
    """Seed torch's generators for the CPU and `device` from `keys`; restore their state on the way out."""
    return forked_torch([device], derive_seed(*keys))
