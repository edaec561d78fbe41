"""What can be told of a pretrained model's structure: its blocks, and whether it is causal."""

import torch
from torch import nn

from repdiag.instrument.runner import ModelRunner, RunOptions


def block_names(module: nn.Module, path: str = "") -> list[str]:
    """The names of a model's blocks, such as "encoder.layer.3" or "layer2.1".

    A block is a member of a stack that has layers of its own, and is not itself a stack.
    """
    names = []
    for name, child in module.named_children():
        if _is_stack(module) and not _is_stack(child) and _has_layers(child):
            names.append(path + name)
        else:
            names += block_names(child, f"{path}{name}.")
    return names


def is_causal(model: nn.Module, site: str, token_ids: list[int]) -> bool:
    """Whether the first token's code at `site` stays the same when the next token changes.

    Not every model declares this, so it is tried, with the least and the greatest of `token_ids`.
    """
    one, other = min(token_ids), max(token_ids)
    inputs = {"input_ids": torch.tensor([[one, one, one], [one, other, other]])}
    (codes,) = ModelRunner(model, inputs, site, RunOptions(check=False)).codes("first").values()
    return torch.allclose(codes[0], codes[1], rtol=1e-5, atol=1e-6)


def _is_stack(module: nn.Module) -> bool:
    """Image models group their blocks in stages, which both libraries call so."""
    is_container = isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict)
    return is_container or type(module).__name__.endswith("Stage")


def _has_layers(module: nn.Module) -> bool:
    return any(next(child.parameters(), None) is not None for child in module.children())
