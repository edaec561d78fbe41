"""`patch`: replace a site's activation while the caller runs the model."""

import contextlib
import traceback
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError, warn
from repdiag.instrument.hooks import hooked
from repdiag.instrument.sites import Site, resolve


def one_site(model: nn.Module, site: str) -> Site:
    """The site to patch, or an error if `site` names several."""
    target, *others = resolve(model, site)
    if others:
        raise InputError(f"site must name one activation, but {site!r} names several.")
    # TransformerLens 4 gives this name to the input of the layer that follows, which is only a branch.
    if target.name.endswith("hook_resid_mid") and "hook_in" in dict(target.lineage[-2].named_children()):
        warn(
            [
                f"{site!r} is only the input of the block's MLP branch, so a patch there does not reach the "
                "residual stream. For that, patch hook_attn_out or hook_resid_post."
            ]
        )
    return target


@contextlib.contextmanager
def patch(model: nn.Module, site: str, edit: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Inside a `with` block, the site's activation becomes `edit(activation)`.

    You run the model yourself, and its mode is left alone. Other hooks on the module, such as those of
    `capture`, see the new value. Afterwards the model is as it was.

    Args:
        model: a torch module.
        site: a name as for `capture`. For a module that runs several times in a pass, "relu@1" is the second
            call and "relu@*" every call.
        edit: gets a copy of the tensor as the model lays it out, and returns one of the same shape.
            Gradients flow through it. The model gets a copy of the result, on the activation's device and
            in its type.

    Returns:
        A context manager.

    Example:
        >>> import torch, repdiag
        >>> model = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.ReLU())
        >>> with repdiag.patch(model, "0", torch.ones_like):
        ...     print(model(torch.randn(1, 4)).tolist())
        [[1.0, 1.0]]
    """
    target = one_site(model, site)
    training = torch.is_grad_enabled()
    edits = 0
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
            returned = tuple(new.shape) if isinstance(new, Tensor) else type(new).__name__
            raise InputError(
                f"edit must return a tensor of shape {tuple(tensor.shape)}, but returned {returned}."
            )
        edits += 1
        return new.to(tensor, copy=True)  # or a later layer that works in place would overwrite it

    with hooked(model, [target], replace, first=True):
        yield
    if not edits:
        raise InputError(
            f"Nothing was patched: {site!r} did not run inside the block. "
            "repdiag.list_sites(model, inputs) shows the sites that run."
        )


def _is_checkpointed() -> bool:
    frames = traceback.walk_stack(None)
    return any(frame.f_globals.get("__name__") == "torch.utils.checkpoint" for frame, _ in frames)
