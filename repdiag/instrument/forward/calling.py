"""Hand a batch to a model: on its device, in its float type, with the arguments that it takes."""

import functools
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError, warn
from repdiag.instrument.forward.batch import Batch, as_tensor
from repdiag.instrument.forward.padding import MAIN, Key, rolled
from repdiag.instrument.sites import SEQUENCE_LAYERS, Site, resolve, unwrap

# What tokenizers and data sets add for other readers than the model
_BOOKKEEPING = ("label", "labels", "length", "offset_mapping", "special_tokens_mask")
_OPTIONAL = ("attention_mask", "token_type_ids")
_DECODER_INPUTS = {"decoder_input_ids", "decoder_inputs_embeds", "labels"}
# Arguments that point at positions, and would point elsewhere if the tokens were moved
_POSITIONS = {"position_ids", "logits_to_keep", "mc_token_ids", "cls_index"}


def is_hugging_face(module: nn.Module) -> bool:
    return hasattr(module, "main_input_name") and hasattr(module, "config")


def attends_both_ways(site: Site) -> bool:
    """Whether the Hugging Face model around `site`, such as T5's encoder, says that it is not causal."""
    around = next(filter(is_hugging_face, reversed(site.lineage)), nn.Module())
    flags = [vars(module).get(name) for module in around.modules() for name in ("is_causal", "is_decoder")]
    return False in flags and True not in flags


def placed(array: Tensor | np.ndarray, model: nn.Module) -> Tensor:
    """`array` on the model's device and, if it holds floats, in the model's float type.

    It is a copy, since a first layer that works in place would otherwise change the user's inputs.
    """
    tensor = as_tensor(array)
    device = next((held.device for held in _state(model)), None)
    if device == torch.device("meta") and any(hasattr(module, "_hf_hook") for module in model.modules()):
        device = None  # accelerate has offloaded these weights, and its hooks move the inputs
    dtype = next((held.dtype for held in _state(model) if held.is_floating_point()), None)
    return tensor.to(device=device, dtype=dtype if tensor.is_floating_point() else None, copy=True)


def _state(model: nn.Module) -> Iterator[Tensor]:
    return itertools.chain(model.parameters(), model.buffers())


class Caller:
    """Calls one model on batches."""

    def __init__(self, model: nn.Module, input_batch_dim: int | None) -> None:
        if input_batch_dim not in (None, 0, 1):
            raise InputError(f"input_batch_dim must be 0 or 1, but is {input_batch_dim!r}.")
        self.model = model = unwrap(model)
        self.input_batch_dim = _input_batch_dim(model) if input_batch_dim is None else input_batch_dim
        self.hugging_face = is_hugging_face(model)
        self.is_torchs_own = isinstance(model, SEQUENCE_LAYERS)
        try:
            parameters = list(inspect.signature(model.forward).parameters.values())
        except ValueError:  # TorchScript, which is refused with its own message when hooks are attached
            parameters = []
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._names = [p.name for p in named]
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._required = max(1, sum(p.default is p.empty for p in named))
        annotation = str(named[0].annotation) if named and self._required == 1 else ""
        self._takes_mapping = bool(re.match(r"(<class ')?[\w.]*([dD]ict|Mapping)\b", annotation))
        self._translates = self.hugging_face and getattr(model.config, "is_encoder_decoder", False)
        self._starts_decoder = False

    @functools.cached_property
    def _reads_last_position(self) -> bool:
        """As XLNet's heads do, which therefore need their padding on the left."""
        return any(vars(module).get("summary_type") == "last" for module in self.model.modules())

    @property
    def ignores_padding(self) -> bool:
        """Whether padding on the right should leave the model's answer as it is."""
        masks = "attention_mask" in self._names or not self._names
        return self.hugging_face and masks and not self._reads_last_position

    def name(self, key: Key) -> str:
        return self._names[key] if isinstance(key, int) and key < len(self._names) else str(key)

    def asks_for(self, name: str) -> bool:
        return name in self._names or name.endswith("attention_mask")

    def mask_argument(self, batch: Batch) -> str | None:
        """The argument through which the model can be told of padding, if the batch leaves it free."""
        free = set(self._names) - set(map(self.name, batch.values))
        return next((name for name in ("attention_mask", "src_key_padding_mask") if name in free), None)

    def needs_only(self, sites: Sequence[Site]) -> None:
        """Say that the output is not needed, so that an encoder's sites need no decoder inputs."""
        encoder = self.model.get_encoder() if self._translates else None  # type: ignore[operator]
        self._starts_decoder = all(encoder in site.lineage for site in sites)

    def swapped(self, arrays: Mapping[Key, Any]) -> dict[Key, Any]:
        """Between the model's order of rows and positions and ours. Padding masks keep their rows first."""
        return {
            key: value.swapaxes(0, 1)
            if self.input_batch_dim and getattr(value, "ndim", 0) > 1 and "padding_mask" not in self.name(key)
            else value
            for key, value in arrays.items()
        }

    def without_labels(self, items: Mapping[Key, Any]) -> dict[Key, Any]:
        """Of a loader's batch, as many items as the model requires."""
        rest = list(items.values())[self._required :]
        if len(self._names) > self._required and any(getattr(item, "ndim", 0) > 1 for item in rest):
            advice = "If the others are inputs too, make each batch a dictionary of keyword arguments."
            warn([f"Only {self._required} of each batch's {len(items)} items reach the model. {advice}"])
        return dict(itertools.islice(items.items(), self._required))

    def shift(self, batch: Batch) -> Tensor | None:
        """By how many positions each row is moved to the left, to where its tokens would be alone.

        That works however a Hugging Face model numbers positions. Passing position_ids would not:
        RoBERTa starts at 2, and some models take none.
        """
        if not self.hugging_face or not _padded_on_the_left(batch) or not batch.padding[MAIN].axes:
            return None
        if self._reads_last_position or _POSITIONS & set(map(self.name, batch.values)):
            return None
        return batch.padding[MAIN].real.long().argmax(dim=1)

    def __call__(self, batch: Batch) -> Any:
        args, kwargs = self._arguments(batch)
        try:
            return self.model(*args, **kwargs)
        except InputError:
            raise
        except Exception as error:  # the model's own, with its traceback
            lacks_target = self._translates and not _DECODER_INPUTS & kwargs.keys()
            if lacks_target and isinstance(error, ValueError | TypeError) and "input" in str(error):
                raise InputError(
                    "This encoder-decoder model needs inputs for its decoder too. Pass a mapping that has "
                    "decoder_input_ids and decoder_attention_mask, or pass model.get_encoder() as the model."
                ) from error
            if hasattr(self.model, "range_constraints") and isinstance(error, AssertionError | RuntimeError):
                raise InputError(
                    f"The exported model does not take {_describe(args, kwargs)}. Export it with "
                    "dynamic_shapes for the rows, or pass the model from before torch.export."
                ) from error
            error.add_note(f"repdiag gave the model {_describe(args, kwargs)}.")
            raise

    def _arguments(self, batch: Batch) -> tuple[tuple[Any, ...], dict[str, Any]]:
        values = self._values(batch)
        args = tuple(value for key, value in values.items() if isinstance(key, int))
        kwargs = {key: value for key, value in values.items() if not isinstance(key, int)}
        if self._takes_mapping and not args and self._names[0] not in kwargs:
            return (kwargs,), {}
        if self.hugging_face and len(args) <= len(self._names):
            args, kwargs = (), dict(zip(self._names, args, strict=False)) | kwargs
        for key in kwargs.keys() - set(self._names):
            if key in _BOOKKEEPING or (key in _OPTIONAL and not self._takes_any):
                del kwargs[key]
        if "input_ids" in kwargs and "input_ids" not in self._names and (self._names or not self._takes_any):
            args = (kwargs.pop("input_ids"), *args)
        if not self._takes_any and (unknown := kwargs.keys() - set(self._names)):
            raise InputError(
                f"inputs has {', '.join(map(repr, sorted(unknown)))}, but the model takes only "
                f"{', '.join(map(repr, self._names))}. If that is one dictionary, annotate it as a dict."
            )
        return args, kwargs

    def _values(self, batch: Batch) -> dict[Key, Any]:
        """The batch's own values, and those that follow from its padding."""
        values, given = dict(batch.values), set(map(self.name, batch.values))
        shift, main = self.shift(batch), batch.padding.get(MAIN)
        added: dict[Key, Any] = {}
        if main is not None and main.source == "mask" and (argument := self.mask_argument(batch)):
            real = main.real if shift is None else rolled(main.real, -shift, 1)
            added[argument] = real.long() if argument == "attention_mask" else ~real
        if main is not None and shift is not None:
            for key in main.axes.keys() - batch.shared:
                for axis in main.axes[key]:
                    values[key] = rolled(as_tensor(values[key]), -shift, axis)
        elif main is not None and _padded_on_the_left(batch) and "position_ids" not in given:
            if "position_ids" in self._names:
                added["position_ids"] = (main.real.cumsum(dim=1) - 1).clamp(min=0)
            elif not self.hugging_face and any(map(is_hugging_face, self.model.modules())):
                advice = "Pad on the right, or pass the Hugging Face model itself."
                warn([f"inputs is padded on the left, which moves this model's positions. {advice}"])
        if self._starts_decoder and not _DECODER_INPUTS & given:
            added["decoder_input_ids"] = torch.zeros(len(batch.rows), 1, dtype=torch.long)
        values |= self.swapped({key: value for key, value in values.items() if key not in batch.shared})
        return {
            key: placed(value, self.model) if isinstance(value, Tensor | np.ndarray) else value
            for key, value in (values | added).items()
        }


def _padded_on_the_left(batch: Batch) -> bool:
    return MAIN in batch.padding and not batch.padding[MAIN].real[:, 0].all()


def _input_batch_dim(model: nn.Module) -> int:
    """1 if the model starts with one of torch's layers that has `batch_first=False`."""
    while type(model) is nn.Sequential and len(model):
        model = model[0]
    if not isinstance(model, SEQUENCE_LAYERS):
        return 0
    return resolve(model, ".")[0].declared_batch_dim(3) or 0


def _describe(args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    def brief(value: Any) -> str:
        return f"{value.dtype} {tuple(value.shape)}" if isinstance(value, Tensor) else f"{value!r:.40}"

    return ", ".join([*map(brief, args), *(f"{name}={brief(value)}" for name, value in kwargs.items())])
