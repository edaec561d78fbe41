"""What can be told about a user's inputs without a model: are they texts, arrays, or a loader?"""

from typing import Any

import numpy as np
from torch import Tensor
from torch.utils import data

from repdiag.core.errors import InputError

_SHUFFLING_SAMPLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
_TEXT_KINDS = ("U", "O", "T")  # of NumPy types


def as_texts(value: Any) -> list[str] | None:
    """`value` as a list of strings, or None if it is something else."""
    if isinstance(value, str):
        return [value]
    kind = getattr(getattr(value, "dtype", None), "kind", "")
    if hasattr(value, "tolist") and kind in _TEXT_KINDS:
        value = value.tolist()
    if not isinstance(value, list | tuple) or not any(isinstance(item, str) for item in value):
        return None
    for row, item in enumerate(value):
        if not isinstance(item, str):
            raise InputError(f"inputs holds {len(value)} texts, but row {row} is {item!r:.60}.")
    return list(value)


def has_rows(value: Any) -> bool:
    """Whether `value` is a tensor or an array with at least one axis."""
    return isinstance(value, Tensor | np.ndarray) and value.ndim > 0


def may_be_shared(name: str) -> bool:
    """Whether an input of this name may serve all rows, as a causal mask does."""
    return "mask" in name or "position" in name


def is_padding_mask(name: str) -> bool:
    """Whether an input of this name marks padding, as Hugging Face and torch name their arguments."""
    return name.endswith(("padding_mask", "attention_mask"))


def require_order(inputs: Any, name: str) -> None:
    """An error if `inputs` is a DataLoader that shuffles or drops rows."""
    if not isinstance(inputs, data.DataLoader):
        return
    batch_sampler = inputs.sampler if inputs.batch_sampler is None else inputs.batch_sampler
    sampler = getattr(batch_sampler, "sampler", batch_sampler)
    shuffles = isinstance(sampler, _SHUFFLING_SAMPLERS) or getattr(sampler, "shuffle", False) is True
    if shuffles or getattr(batch_sampler, "drop_last", False):
        raise InputError(
            f"{name} shuffles or drops rows, so the codes would not line up with any groups or labels. Pass "
            "its data set, or a DataLoader that keeps the order. If order is no matter, pass a list of it."
        )
