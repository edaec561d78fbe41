"""`patch`: replace a site's activation while the caller runs the model."""

import contextlib
import traceback
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError
from repdiag.instrument.hooks import hooked
from repdiag.instrument.sites import Site, resolve


def one_site(model: nn.Module, site: str) -> Site:
    found, *others = resolve(model, site)
    if others:
        raise InputError(f"site must name one activation, but {site!r} names several.")
    return found


@contextlib.contextmanager
def patch(model: nn.Module, site: str, edit: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Inside a `with` block, the site's activation becomes `edit(activation)`.

        with repdiag.patch(model, "encoder.2", lambda codes: codes + direction):
            logits = model(x)

    site: a name as for `capture`. For a module that runs several times in a pass, "relu@1" is the second
        call and "relu@*" every call.
    edit: gets the tensor as the model lays it out, and returns one of the same shape. Gradients flow
        through it, and the result goes to the activation's device and type.

    The model's mode is left alone, and afterwards the model is as it was.
    """
    target, training, edits = one_site(model, site), torch.is_grad_enabled(), 0
    if not callable(edit):
        raise InputError("edit must be a function of the activation, such as lambda codes: new_codes.")
    if isinstance(target.call, int) and target.call < 0:
        raise InputError(
            f"{site!r} counts from the end, which is not known until the pass is over. Count from 0."
        )

    def replace(_: Site, call: int, tensor: Tensor) -> Tensor | None:
        nonlocal edits
        if call and target.call is None:
            raise InputError(
                f"The site {site!r} runs more than once in a pass. Patch '{site}@0' for its first call, or "
                f"'{site}@*' for each."
            )
        if isinstance(target.call, int) and call != target.call:
            return None
        if (training or torch.is_grad_enabled()) and _is_checkpointed():
            raise InputError(
                f"The site {site!r} is in a checkpointed block, which the backward pass would run again "
                "without the patch. Turn checkpointing off, patch outside the block, or put "
                "torch.no_grad() around patch."
            )
        new = edit(tensor.clone())  # an edit in place must not reach other readers of the tensor
        if not isinstance(new, Tensor) or new.shape != tensor.shape:
            found = tuple(new.shape) if isinstance(new, Tensor) else type(new).__name__
            raise InputError(
                f"edit must return a tensor of shape {tuple(tensor.shape)}, but returned {found}."
            )
        edits += 1
        return new.to(tensor)

    with hooked(model, [target], replace):
        yield
    if not edits:
        raise InputError(
            f"Nothing was patched: {site!r} did not run inside the block. "
            "repdiag.list_sites(model, inputs) shows the sites that run."
        )


def _is_checkpointed() -> bool:
    frames = traceback.walk_stack(None)
    return any(frame.f_globals.get("__name__") == "torch.utils.checkpoint" for frame, _ in frames)
