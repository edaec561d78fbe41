"""Hand a batch to a model: on its device, in its float type, with the arguments that it takes."""

import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError, warn
from repdiag.instrument.forward.batching import Batch, as_tensor, implied_mask, swap_rows_and_positions
from repdiag.instrument.sites import unwrap

# What tokenizers and data sets add for other readers than the model
_BOOKKEEPING = ("label", "labels", "length", "offset_mapping", "special_tokens_mask")
_OPTIONAL = ("attention_mask", "token_type_ids")
_PER_TOKEN = ("input_ids", "inputs_embeds", "attention_mask", "token_type_ids")


def is_hugging_face(module: nn.Module) -> bool:
    return hasattr(module, "main_input_name") and hasattr(module, "config")


def placed(array: Tensor | np.ndarray, model: nn.Module) -> Tensor:
    """`array` on the model's device and, if it holds floats, in the model's float type.

    It is a copy, since a first layer that works in place would otherwise change the user's inputs.
    """
    tensor = as_tensor(array)
    device = next((held.device for held in _state(model)), None)
    dtype = next((held.dtype for held in _state(model) if held.is_floating_point()), None)
    return tensor.to(device=device, dtype=dtype if tensor.is_floating_point() else None, copy=True)


def _state(model: nn.Module) -> Iterator[Tensor]:
    return itertools.chain(model.parameters(), model.buffers())


class Caller:
    """Calls one model on batches."""

    def __init__(self, model: nn.Module, input_batch_dim: int) -> None:
        self._model = model = unwrap(model)
        self._input_batch_dim = input_batch_dim
        try:
            parameters = list(inspect.signature(model.forward).parameters.values())
        except ValueError:  # TorchScript, which is refused with its own message when hooks are attached
            parameters = []
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._names = [p.name for p in named]
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._required = max(1, sum(p.default is p.empty for p in named))

    def with_mask_named(self, batch: Batch) -> Batch:
        """`batch`, with an attention_mask that it gives by position given by name, so that it is obeyed."""
        count = min(len(batch.args), self._required) if batch.may_hold_labels else len(batch.args)
        if "attention_mask" not in self._names[:count] or count > len(self._names):
            return batch
        first = self._names.index("attention_mask")
        kwargs = dict(zip(self._names[first:], self._without_labels(batch)[first:], strict=False))
        mask = implied_mask(kwargs) if batch.mask is None else batch.mask
        return Batch(batch.rows, batch.args[:first], kwargs, mask)

    def arguments(self, batch: Batch) -> tuple[tuple[Any, ...], dict[str, Any], Tensor | None]:
        """Positional and keyword arguments, and by how many positions each row was moved to the left."""
        values = dict(enumerate(self._without_labels(batch))) | batch.kwargs
        if self._input_batch_dim:
            values = swap_rows_and_positions(values)
        values = {key: self._moved(value) for key, value in values.items()}
        args = tuple(value for key, value in values.items() if isinstance(key, int))
        kwargs = {key: value for key, value in values.items() if not isinstance(key, int)}
        if is_hugging_face(self._model) and len(args) <= len(self._names):
            args, kwargs = (), dict(zip(self._names, args, strict=False)) | kwargs
        if batch.mask is not None:
            free = [name for name in self._names[len(args) :] if name not in kwargs]
            if "attention_mask" in free:
                kwargs["attention_mask"] = self._moved(batch.mask.long())
            elif "src_key_padding_mask" in free:
                kwargs["src_key_padding_mask"] = self._moved(~batch.mask)
        shift = self._undo_left_padding(kwargs)
        for key in kwargs.keys() - set(self._names):
            if key in _BOOKKEEPING or (key in _OPTIONAL and not self._takes_any):
                del kwargs[key]
        if "input_ids" in kwargs and "input_ids" not in self._names and (self._names or not self._takes_any):
            args = (kwargs.pop("input_ids"), *args)
        if not self._takes_any and (unknown := kwargs.keys() - set(self._names)):
            raise InputError(
                f"inputs has {', '.join(map(repr, sorted(unknown)))}, but the model takes only "
                f"{', '.join(map(repr, self._names))}."
            )
        return args, kwargs, shift

    def _without_labels(self, batch: Batch) -> tuple[Any, ...]:
        if not batch.may_hold_labels:
            return batch.args
        rest = batch.args[self._required :]
        if len(self._names) > self._required and any(getattr(item, "ndim", 0) > 1 for item in rest):
            advice = "If the others are inputs too, make each batch a dictionary of keyword arguments."
            warn([f"Only {self._required} of each batch's {len(batch.args)} items reach the model. {advice}"])
        return batch.args[: self._required]

    def _moved(self, value: Any) -> Any:
        return placed(value, self._model) if isinstance(value, Tensor | np.ndarray) else value

    def _undo_left_padding(self, kwargs: dict[str, Any]) -> Tensor | None:
        """Give each row's tokens the positions that they would have alone."""
        mask = kwargs.get("attention_mask")
        if not isinstance(mask, Tensor) or mask.ndim != 2 or "position_ids" in kwargs or mask[:, 0].all():
            return None
        if is_hugging_face(self._model):
            # Moving the padding to the right works however the model numbers positions. Passing
            # position_ids would not: RoBERTa starts at 2, and some models take none.
            shift = mask.long().argmax(dim=1)
            kwargs |= {key: rolled(kwargs[key], -shift) for key in _PER_TOKEN if key in kwargs}
            return shift
        if "position_ids" in self._names:
            kwargs["position_ids"] = (mask.long().cumsum(dim=1) - 1).clamp(min=0)
        elif any(map(is_hugging_face, self._model.modules())):
            advice = "Pad on the right, or pass the Hugging Face model itself."
            warn([f"inputs is padded on the left, which moves the tokens' positions in this model. {advice}"])
        return None


def rolled(tensor: Tensor, shift: Tensor) -> Tensor:
    """Each row of [rows, positions, ...] moved right by its own `shift`, wrapping around."""
    rows, width = tensor.shape[:2]
    source = (torch.arange(width, device=tensor.device) - shift.to(tensor.device)[:, None]) % width
    return tensor[torch.arange(rows, device=tensor.device)[:, None], source]
