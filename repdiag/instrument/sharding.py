"""Gradients that enter a sharded model part of the way through a block."""

from torch import Tensor

from repdiag.instrument.sites import Site


def gathered_for_backward(tensor: Tensor, site: Site) -> Tensor:
    """`tensor`, after telling each FSDP2 block around `site` that a backward pass may start from it.

    FSDP2 frees a block's weights after its forward pass, and gathers them again when a gradient reaches the
    block's output. A loss on a site inside the block never passes through that output.
    """
    if tensor.requires_grad:
        for module in site.lineage:
            if hasattr(type(module), "_get_fsdp_state"):
                module._get_fsdp_state()._register_pre_backward_hook(tensor)  # type: ignore[operator]
    return tensor
