"""What a family of models needs in order to be run: plain torch, Hugging Face or TransformerLens.

An adapter turns a `Batch` into a call of the model, and answers the runner's questions about the model.
`TorchAdapter` assumes nothing but a forward method. The other overrides what its library does otherwise.
"""

import copy
import inspect
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError, warn
from repdiag.instrument.nested import mapped
from repdiag.instrument.runner.inputs.batch import MAIN, Batch, as_tensor, rolled
from repdiag.instrument.sites import ROOT, SEQUENCE_LAYERS, Site, hook_points, resolve

# What tokenizers and data sets add for other readers than the model
_BOOKKEEPING = ("label", "labels", "length", "offset_mapping", "special_tokens_mask")
# What tokenizers add, and a model need not take
_OPTIONAL = ("attention_mask", "token_type_ids")
# Arguments that point at positions, and would point elsewhere if the tokens were moved
_POINTING_AT_POSITIONS = {"position_ids", "logits_to_keep", "mc_token_ids", "cls_index"}
_TARGET = re.compile(r"(tgt|trg|target|dec|decoder)s?(_|$)")  # a sequence-to-sequence model's second argument
_MAPPING_ANNOTATION = re.compile(r"(<class ')?[\w.]*([dD]ict|Mapping)\b")
_Arguments = tuple[list[Any], dict[str, Any]]


def adapter_for(model: nn.Module, input_batch_dim: int | None) -> "TorchAdapter":
    """The adapter for the family of `model`, which must be unwrapped."""
    family = HuggingFaceAdapter if hook_points(model) or _is_hugging_face(model) else TorchAdapter
    return family(model, input_batch_dim)


class TorchAdapter:
    """Runs any torch module, going by the signature of its forward method."""

    ignores_padding = False  # whether padding on the right should leave the model's answer as it is
    takes_longer_rows = False  # whether a row may be made longer than its batch, to find a site's axes
    attention_window = 1  # the multiple to which the model pads its inputs itself
    generates = False  # whether the model has the `generate` of transformers
    _in_place_of_target: tuple[str, ...] = ()  # other inputs that a decoder can start from

    def __init__(self, model: nn.Module, input_batch_dim: int | None) -> None:
        self.model = model
        self.device, self._dtype = _placement(model)
        self.input_batch_dim = _declared_batch_dim(model) if input_batch_dim is None else input_batch_dim
        self.is_torch_sequence_layer = isinstance(model, SEQUENCE_LAYERS)
        try:
            parameters = list(inspect.signature(model.forward).parameters.values())
        except ValueError:  # TorchScript
            parameters = []
        named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        self.names = [one.name for one in named]
        self._takes_any_keyword = any(one.kind is one.VAR_KEYWORD for one in parameters)
        self._required = max(1, sum(one.default is one.empty for one in named))
        first_annotation = str(named[0].annotation) if named else ""
        self._takes_one_mapping = self._required == 1 and bool(_MAPPING_ANNOTATION.match(first_annotation))
        self._target = self.names[1] if self._required == 2 and _TARGET.match(self.names[1]) else ""
        self._encoders = _encoders(model) if self._target else set()  # the modules that never see the target
        self._decoder_is_unread = False
        self.decides = not self._encoders  # whether one pass gives the model's answer, unlike generation

    def argument_name(self, key: int | str) -> str:
        """The name of the argument that an input given by position or by keyword goes to."""
        return self.names[key] if isinstance(key, int) and key < len(self.names) else str(key)

    def sequence_prefix(self, name: str) -> str:
        """The word by which an argument may belong to a sequence: "decoder" for decoder_input_ids."""
        return name.split("_")[0]

    def is_per_token(self, name: str) -> bool:
        """Whether an argument that is as long as a sequence has an entry for each of its tokens."""
        return name in ("token_type_ids", "position_ids", "labels")

    def free_mask_argument(self, batch: Batch) -> str | None:
        """The argument through which the model can be told of padding, if the batch leaves it free."""
        for name in ("attention_mask", "src_key_padding_mask"):
            if name in self.names and name not in batch.values:
                return name
        return None

    def swap_rows(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Between the model's order of rows and positions and ours. Padding masks keep their rows first."""
        swapped = dict(values)
        for name, value in values.items():
            if self.input_batch_dim and getattr(value, "ndim", 0) > 1 and "padding_mask" not in name:
                swapped[name] = value.swapaxes(0, 1)
        return swapped

    def without_labels(self, items: tuple[Any, ...]) -> tuple[Any, ...]:
        """Of a loader's batch, such as (images, labels), as many items as the model requires."""
        takes_more = len(self.names) > self._required
        if takes_more and any(getattr(item, "ndim", 0) > 1 for item in items[self._required :]):
            advice = "If the others are inputs too, make each batch a dictionary of keyword arguments."
            warn([f"Only {self._required} of each batch's {len(items)} items reach the model. {advice}"])
        return items[: self._required]

    def skip_output(self, sites: Sequence[Site]) -> None:
        """Note that only `sites` will be read, so that inputs which cannot reach them may be missing."""
        self._decoder_is_unread = bool(sites) and all(self._encoders & set(site.lineage) for site in sites)

    def left_shift(self, batch: Batch) -> Tensor | None:
        """[rows]: by how many positions each row is moved to the left for the pass. None if none is."""
        return None

    def call(self, batch: Batch) -> Any:
        """The model's output for `batch`."""
        values = self.copies(self._values(batch))
        args, kwargs = self._arguments(dict(values), batch.positional)
        try:
            return self.model(*args, **kwargs)
        except InputError:
            raise
        except Exception as error:  # the model's own, with its traceback
            if cause := self._explain(error, values):
                raise InputError(cause) from error
            error.add_note(f"repdiag gave the model {_describe(values)}.")
            raise

    def copies(self, values: dict[str, Any]) -> dict[str, Any]:
        """Copies on the model's device and in its float type. It may overwrite them, or add to a cache."""

        def copied(route: tuple[Any, ...], value: Any) -> Any:
            if isinstance(value, Tensor | np.ndarray):
                tensor = as_tensor(value)
                return tensor.to(self.device, self._dtype if tensor.is_floating_point() else None, copy=True)
            try:
                return value if callable(value) else copy.deepcopy(value)
            except (RuntimeError, TypeError) as error:
                raise InputError(
                    f"The input {route[0]!r}, a {type(value).__name__}, cannot be copied, so a pass might "
                    f"change it. If it holds tensors, make them under torch.no_grad(). ({error!s:.80})"
                ) from error

        return mapped(values, copied)

    def _values(self, batch: Batch) -> dict[str, Any]:
        """The batch's values, and any missing mask or positions that the model takes."""
        values, shift, main = dict(batch.values), self.left_shift(batch), batch.padding.get(MAIN)
        if main is not None and shift is not None:
            for name in main.axes.keys() - batch.shared:
                for axis in main.axes[name]:
                    values[name] = rolled(as_tensor(values[name]), -shift, axis)
        if self._decoder_is_unread and self._lacks_target(values):
            values[self._target] = self._blank_target(batch)
        values |= self.swap_rows({name: values[name] for name in values.keys() - batch.shared})
        if main is None:
            return values
        if main.source == "mask" and (argument := self.free_mask_argument(batch)):
            real = main.real if shift is None else rolled(main.real, -shift, 1)
            values[argument] = real.long() if argument == "attention_mask" else ~real
        if shift is None and batch.is_padded_on_the_left and "position_ids" not in values:
            if "position_ids" in self.names:
                values["position_ids"] = (main.real.cumsum(dim=1) - 1).clamp(min=0)
            elif not _is_hugging_face(self.model) and any(map(_is_hugging_face, self.model.modules())):
                advice = "Pad on the right, or pass the Hugging Face model itself."
                warn([f"inputs is padded on the left, which moves this model's positions. {advice}"])
        return values

    def _arguments(self, kwargs: dict[str, Any], positional: Sequence[str]) -> _Arguments:
        """The positional and the keyword arguments, without what the model has no use for."""
        args = [kwargs.pop(name) for name in positional]
        if self._takes_one_mapping and not args and self.names[0] not in kwargs:
            return [kwargs], {}
        for name in kwargs.keys() - set(self.names):
            if name in _BOOKKEEPING or (name in _OPTIONAL and not self._takes_any_keyword):
                del kwargs[name]
        passes_keywords_on = self._takes_any_keyword and not self.names
        if "input_ids" in kwargs and "input_ids" not in self.names and not passes_keywords_on:
            args.insert(0, kwargs.pop("input_ids"))
        unknown = sorted(kwargs.keys() - set(self.names))
        if unknown and not self._takes_any_keyword:
            raise InputError(
                f"inputs has {', '.join(map(repr, unknown))}, but the model takes only "
                f"{', '.join(map(repr, self.names))}. If that is one dictionary, annotate it as a dict."
            )
        return args, kwargs

    def _lacks_target(self, values: Mapping[str, Any]) -> bool:
        return bool(self._target) and values.keys().isdisjoint({self._target, *self._in_place_of_target})

    def _blank_target(self, batch: Batch) -> Tensor:
        """One token for the decoder, which no site sees: an id, or else of the source's kind."""
        if self._target.endswith("_ids"):
            return torch.zeros(len(batch), 1, dtype=torch.long, device="cpu")
        return torch.zeros_like(as_tensor(next(iter(batch.values.values()))[:, :1]))

    def _explain(self, error: Exception, values: Mapping[str, Any]) -> str | None:
        """The cause of the model's `error` and its fix, if they are known."""
        blames_inputs = isinstance(error, TypeError | ValueError) and re.search("input|argument", str(error))
        if blames_inputs and self._lacks_target(values):
            return (
                f"The model needs {self._target} too. Pass a mapping that has it and its mask, or name only "
                "sites in the encoder: a module called encoder, an nn.TransformerEncoder or get_encoder()."
            )
        caches = [name for name, value in values.items() if hasattr(value, "get_seq_length")]
        if caches and "size" in str(error).lower():
            return (
                f"{caches[0]} goes whole to every batch, and does not fit this one. Pass the prompt's tokens "
                "as part of each row, or its text as prefix."
            )
        is_exported = hasattr(self.model, "range_constraints")
        if is_exported and isinstance(error, AssertionError | RuntimeError):
            return (
                f"The exported model does not take {_describe(values)}. Export it with "
                "dynamic_shapes for the rows, or pass the model from before torch.export."
            )
        return None


class HuggingFaceAdapter(TorchAdapter):
    """Runs a model of the transformers library, or a wrapper of peft or TransformerLens around one."""

    takes_longer_rows = True
    _in_place_of_target = ("decoder_inputs_embeds", "labels")

    def __init__(self, model: Any, input_batch_dim: int | None) -> None:
        super().__init__(model, input_batch_dim)
        config, is_lens = getattr(model, "config", None), bool(hook_points(model))
        self._has_decoder = getattr(config, "is_encoder_decoder", False)
        self._target = "decoder_input_ids" if self._has_decoder else self._target
        needs_target = self._has_decoder and hasattr(model, "get_encoder") and not is_lens  # it makes its own
        self._encoders = {model.get_encoder()} if needs_target else set()
        self.generates = not is_lens and hasattr(model, "can_generate") and model.can_generate()
        is_bare_pair = self._has_decoder and getattr(model, "base_model", None) is model
        self.decides = not (is_lens or self.generates or is_bare_pair)
        is_block_sparse = getattr(config, "attention_type", None) == "block_sparse"
        window = getattr(config, "block_size" if is_block_sparse else "attention_window", None)
        self.attention_window = int(np.max(window or 1))
        # XLNet's heads read the last position, and so need their padding on the left.
        self._reads_last_position = any(vars(part).get("summary_type") == "last" for part in model.modules())
        takes_mask = "attention_mask" in self.names or not self.names
        self.ignores_padding = takes_mask and not self._reads_last_position

    def sequence_prefix(self, name: str) -> str:
        return "decoder" if self._has_decoder and name == "labels" else super().sequence_prefix(name)

    def is_per_token(self, name: str) -> bool:
        return True

    def left_shift(self, batch: Batch) -> Tensor | None:
        """Left padding goes to the right, so that the tokens stand where they would alone.

        That works however a model numbers its positions. Passing position_ids would not: RoBERTa starts
        at 2, and some models take none.
        """
        if not batch.is_padded_on_the_left or not batch.padding[MAIN].axes:
            return None
        if self._reads_last_position or _POINTING_AT_POSITIONS & batch.values.keys():
            return None
        return batch.padding[MAIN].real.long().argmax(dim=1)

    def _arguments(self, kwargs: dict[str, Any], positional: Sequence[str]) -> _Arguments:
        """All by keyword where the names are known, since the library's decorators look for them there."""
        return super()._arguments(kwargs, () if len(positional) <= len(self.names) else positional)


def _is_hugging_face(module: nn.Module) -> bool:
    return hasattr(module, "main_input_name") and hasattr(module, "config")


def _placement(model: nn.Module) -> tuple[torch.device | None, torch.dtype | None]:
    """The device and the float type in which `model` takes its inputs. None where it has no say."""
    device = dtype = None
    for tensor in itertools.chain(model.parameters(), model.buffers()):
        device = device or tensor.device
        if tensor.is_floating_point():
            dtype = tensor.dtype
            break
    if device == torch.device("meta") and any(hasattr(module, "_hf_hook") for module in model.modules()):
        return None, dtype  # accelerate has offloaded these weights, and its hooks move the inputs
    return device, dtype


def _encoders(model: nn.Module) -> set[nn.Module]:
    encoders = set()
    for name, module in model.named_modules():
        if name.rpartition(".")[2] in ("encoder", "enc") or isinstance(module, nn.TransformerEncoder):
            encoders.add(module)
    return encoders


def _declared_batch_dim(model: nn.Module) -> int:
    """1 if the model starts with one of torch's layers that has `batch_first=False`, and otherwise 0."""
    while type(model) is nn.Sequential and len(model):
        model = model[0]
    if not isinstance(model, SEQUENCE_LAYERS):
        return 0
    return resolve(model, ROOT)[0].declared_batch_dim(3) or 0


def _describe(values: Mapping[str, Any]) -> str:
    """A call's arguments, for a message."""
    described = []
    for name, value in values.items():
        brief = f"{value.dtype} {tuple(value.shape)}" if isinstance(value, Tensor) else f"{value!r:.40}"
        described.append(f"{brief} as {name}")
    return ", ".join(described)
