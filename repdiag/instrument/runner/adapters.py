"""What a family of models needs in order to be run: plain torch, Hugging Face or TransformerLens.

An adapter turns a `Batch` into a call of the model, and answers the runner's questions about the model.
`TorchAdapter` assumes nothing but a forward method. The others override what their library does otherwise.
"""

import functools
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError, warn
from repdiag.instrument.runner.inputs.batch import MAIN, Batch, Key, as_tensor, rolled
from repdiag.instrument.runner.inputs.placement import Placement
from repdiag.instrument.sites import ROOT, SEQUENCE_LAYERS, Site, hook_points, lineages, resolve

# What tokenizers and data sets add for other readers than the model
_BOOKKEEPING = ("label", "labels", "length", "offset_mapping", "special_tokens_mask")
# What tokenizers add, and a model need not take
_OPTIONAL = ("attention_mask", "token_type_ids")
_DECODER_INPUTS = {"decoder_input_ids", "decoder_inputs_embeds", "labels"}
# Arguments that point at positions, and would point elsewhere if the tokens were moved
_POINTING_AT_POSITIONS = {"position_ids", "logits_to_keep", "mc_token_ids", "cls_index"}
_TARGET = re.compile(r"(tgt|trg|target|dec|decoder)s?(_|$)")  # a sequence-to-sequence model's second argument
_MAPPING_ANNOTATION = re.compile(r"(<class ')?[\w.]*([dD]ict|Mapping)\b")


def adapter_for(model: nn.Module, input_batch_dim: int | None) -> "TorchAdapter":
    """The adapter for the family of `model`, which must be unwrapped."""
    if hook_points(model):
        return LensAdapter(model, input_batch_dim)
    if _is_hugging_face(model):
        return HuggingFaceAdapter(model, input_batch_dim)
    return TorchAdapter(model, input_batch_dim)


class TorchAdapter:
    """Runs any torch module, going by the signature of its forward method."""

    ignores_padding = False  # whether padding on the right should leave the model's answer as it is
    takes_longer_rows = False  # whether a row may be made longer than its batch, to find a site's axes
    attention_window = 1  # the multiple to which the model pads its inputs itself
    decides = True  # whether one pass gives the model's answer, which it does not for one that generates

    def __init__(self, model: nn.Module, input_batch_dim: int | None) -> None:
        self.model = model
        self.placement = Placement(model)
        self.input_batch_dim = _declared_batch_dim(model) if input_batch_dim is None else input_batch_dim
        self.is_torch_sequence_layer = isinstance(model, SEQUENCE_LAYERS)
        try:
            parameters = list(inspect.signature(model.forward).parameters.values())
        except ValueError:  # TorchScript
            parameters = []
        named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        self._names = [one.name for one in named]
        self._takes_any_keyword = any(one.kind is one.VAR_KEYWORD for one in parameters)
        self._required = max(1, sum(one.default is one.empty for one in named))
        first_annotation = str(named[0].annotation) if named else ""
        self._takes_one_mapping = self._required == 1 and bool(_MAPPING_ANNOTATION.match(first_annotation))
        self._target = self._names[1] if self._required == 2 and _TARGET.match(self._names[1]) else None
        self._decoder_is_unread = False
        if self._target and _encoders(model):
            self.decides = False

    @property
    def pad_id(self) -> int | None:
        """The model's own padding token, if it names one."""
        return getattr(getattr(self.model, "config", None), "pad_token_id", None)

    def all_sites(self) -> list[str]:
        """The names and patterns that `list_sites` shows by default."""
        return ["**", ROOT] if len(lineages(self.model)) > 1 else [ROOT]

    def argument_name(self, key: Key) -> str:
        """The name of the argument that an input given by position or by keyword goes to."""
        if isinstance(key, int) and key < len(self._names):
            return self._names[key]
        return str(key)

    def sequence_prefix(self, name: str) -> str:
        """The word by which an argument may belong to a sequence: "decoder" for decoder_input_ids."""
        return name.split("_")[0]

    def is_per_token(self, name: str) -> bool:
        """Whether an argument that is as long as a sequence has an entry for each of its tokens."""
        return name in ("token_type_ids", "position_ids", "labels")

    def asks_for(self, name: str) -> bool:
        return name in self._names or name.endswith("attention_mask")

    def free_mask_argument(self, batch: Batch) -> str | None:
        """The argument through which the model can be told of padding, if the batch leaves it free."""
        for name in ("attention_mask", "src_key_padding_mask"):
            if name in self._names and name not in self._given_names(batch):
                return name
        return None

    def swap_rows(self, values: Mapping[Key, Any]) -> dict[Key, Any]:
        """Between the model's order of rows and positions and ours. Padding masks keep their rows first."""
        swapped = dict(values)
        for key, value in values.items():
            has_positions = getattr(value, "ndim", 0) > 1
            if self.input_batch_dim and has_positions and "padding_mask" not in self.argument_name(key):
                swapped[key] = value.swapaxes(0, 1)
        return swapped

    def without_labels(self, items: tuple[Any, ...]) -> tuple[Any, ...]:
        """Of a loader's batch, such as (images, labels), as many items as the model requires."""
        rest = items[self._required :]
        takes_more = len(self._names) > self._required
        if takes_more and any(getattr(item, "ndim", 0) > 1 for item in rest):
            advice = "If the others are inputs too, make each batch a dictionary of keyword arguments."
            warn([f"Only {self._required} of each batch's {len(items)} items reach the model. {advice}"])
        return items[: self._required]

    def skip_output(self, sites: Sequence[Site]) -> None:
        """Note that only `sites` will be read, so that inputs which cannot reach them may be missing."""
        encoders = _encoders(self.model) if self._target else set()
        self._decoder_is_unread = bool(sites) and all(encoders.intersection(site.lineage) for site in sites)

    def left_shift(self, batch: Batch) -> Tensor | None:
        """[rows]: by how many positions each row is moved to the left for the pass. None if none is."""
        return None

    def call(self, batch: Batch) -> Any:
        """The model's output for `batch`."""
        args, kwargs = self._arguments(self._values(batch))
        try:
            return self.model(*args, **kwargs)
        except InputError:
            raise
        except Exception as error:  # the model's own, with its traceback
            if cause := self._explain(error, args, kwargs):
                raise InputError(cause) from error
            error.add_note(f"repdiag gave the model {_describe(args, kwargs)}.")
            raise

    def can_generate(self) -> bool:
        """Whether the model has the `generate` of transformers."""
        return False

    def _given_names(self, batch: Batch) -> set[str]:
        return {self.argument_name(key) for key in batch.values}

    def _values(self, batch: Batch) -> dict[Key, Any]:
        """The model's own copies of the batch's values, and of those that follow from its padding."""
        values = dict(batch.values)
        shift = self.left_shift(batch)
        if shift is not None:
            for key, axes in batch.padding[MAIN].axes.items():
                for axis in () if key in batch.shared else axes:
                    values[key] = rolled(as_tensor(values[key]), -shift, axis)
        if self._target and self._decoder_is_unread and self._target not in self._given_names(batch):
            source = as_tensor(next(iter(values.values())))
            values[self._target] = torch.zeros_like(source[:, :1])  # one token, which no site sees
        values |= self.swap_rows({key: value for key, value in values.items() if key not in batch.shared})
        values |= self._added_values(batch, shift)
        return {key: self.placement.copy_of(value, self.argument_name(key)) for key, value in values.items()}

    def _added_values(self, batch: Batch, shift: Tensor | None) -> dict[Key, Any]:
        """The padding mask and the positions, where the model takes them and the inputs lack them."""
        added: dict[Key, Any] = {}
        main = batch.padding.get(MAIN)
        if main is None:
            return added
        mask_argument = self.free_mask_argument(batch)
        if main.source == "mask" and mask_argument is not None:
            real = main.real if shift is None else rolled(main.real, -shift, 1)
            added[mask_argument] = real.long() if mask_argument == "attention_mask" else ~real
        if shift is None and batch.is_padded_on_the_left and "position_ids" not in self._given_names(batch):
            if "position_ids" in self._names:
                added["position_ids"] = (main.real.cumsum(dim=1) - 1).clamp(min=0)
            elif not _is_hugging_face(self.model) and any(map(_is_hugging_face, self.model.modules())):
                advice = "Pad on the right, or pass the Hugging Face model itself."
                warn([f"inputs is padded on the left, which moves this model's positions. {advice}"])
        return added

    def _arguments(self, values: Mapping[Key, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments, without what the model has no use for."""
        args = tuple(value for key, value in values.items() if isinstance(key, int))
        kwargs = {key: value for key, value in values.items() if not isinstance(key, int)}
        if self._takes_one_mapping and not args and self._names[0] not in kwargs:
            return (kwargs,), {}
        for name in kwargs.keys() - set(self._names):
            if name in _BOOKKEEPING or (name in _OPTIONAL and not self._takes_any_keyword):
                del kwargs[name]
        passes_keywords_on = self._takes_any_keyword and not self._names
        if "input_ids" in kwargs and "input_ids" not in self._names and not passes_keywords_on:
            args = (kwargs.pop("input_ids"), *args)
        unknown = sorted(kwargs.keys() - set(self._names))
        if unknown and not self._takes_any_keyword:
            raise InputError(
                f"inputs has {', '.join(map(repr, unknown))}, but the model takes only "
                f"{', '.join(map(repr, self._names))}. If that is one dictionary, annotate it as a dict."
            )
        return args, kwargs

    def _explain(self, error: Exception, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        """The cause of the model's `error` and its fix, if they are known."""
        if self._target and isinstance(error, TypeError) and repr(self._target) in str(error):
            return (
                f"The model needs {self._target} too. Pass a mapping that has it, or name only sites in its "
                "encoder: a module called encoder, or an nn.TransformerEncoder."
            )
        is_exported = hasattr(self.model, "range_constraints")
        if is_exported and isinstance(error, AssertionError | RuntimeError):
            return (
                f"The exported model does not take {_describe(args, kwargs)}. Export it with "
                "dynamic_shapes for the rows, or pass the model from before torch.export."
            )
        return None


class HuggingFaceAdapter(TorchAdapter):
    """Runs a model of the transformers library, or a wrapper that passes for one, as peft's do."""

    takes_longer_rows = True

    def __init__(self, model: nn.Module, input_batch_dim: int | None) -> None:
        super().__init__(model, input_batch_dim)
        config = getattr(model, "config", None)
        self._has_decoder = getattr(config, "is_encoder_decoder", False)
        generates = hasattr(model, "can_generate") and model.can_generate()  # type: ignore[operator]
        self.decides = not generates and not (
            self._has_decoder and getattr(model, "base_model", None) is model
        )
        is_block_sparse = getattr(config, "attention_type", None) == "block_sparse"
        window = getattr(config, "block_size" if is_block_sparse else "attention_window", None)
        self.attention_window = int(np.max(window or 1))
        takes_mask = "attention_mask" in self._names or not self._names
        self.ignores_padding = takes_mask and not self._reads_last_position

    @functools.cached_property
    def _reads_last_position(self) -> bool:
        """True for XLNet's heads, which therefore need their padding on the left."""
        return any(vars(module).get("summary_type") == "last" for module in self.model.modules())

    def sequence_prefix(self, name: str) -> str:
        if self._has_decoder and name == "labels":
            return "decoder"
        return super().sequence_prefix(name)

    def is_per_token(self, name: str) -> bool:
        return True

    def skip_output(self, sites: Sequence[Site]) -> None:
        if self._has_decoder:
            encoder = self.model.get_encoder()  # type: ignore[operator]
            self._decoder_is_unread = all(encoder in site.lineage for site in sites)

    def left_shift(self, batch: Batch) -> Tensor | None:
        """Left padding goes to the right, so that the tokens stand where they would alone.

        That works however a model numbers its positions. Passing position_ids would not: RoBERTa starts
        at 2, and some models take none.
        """
        if not batch.is_padded_on_the_left or not batch.padding[MAIN].axes:
            return None
        if self._reads_last_position or _POINTING_AT_POSITIONS & self._given_names(batch):
            return None
        return batch.padding[MAIN].real.long().argmax(dim=1)

    def can_generate(self) -> bool:
        return self.model.can_generate()  # type: ignore[operator]

    def _added_values(self, batch: Batch, shift: Tensor | None) -> dict[Key, Any]:
        added = super()._added_values(batch, shift)
        if self._decoder_is_unread and not _DECODER_INPUTS & self._given_names(batch):
            added["decoder_input_ids"] = torch.zeros(len(batch), 1, dtype=torch.long, device="cpu")
        return added

    def _arguments(self, values: Mapping[Key, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """All by keyword where the names are known, since the library's decorators look for them there."""
        if sum(isinstance(key, int) for key in values) <= len(self._names):
            values = {self.argument_name(key): value for key, value in values.items()}
        return super()._arguments(values)

    def _explain(self, error: Exception, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        lacks_target = self._has_decoder and not _DECODER_INPUTS & kwargs.keys()
        if lacks_target and isinstance(error, ValueError | TypeError) and "input" in str(error):
            return (
                "This encoder-decoder model needs inputs for its decoder too. Pass a mapping that has "
                "decoder_input_ids and decoder_attention_mask, or pass model.get_encoder() as the model."
            )
        caches = [name for name, value in kwargs.items() if hasattr(value, "get_seq_length")]
        if caches and "size" in str(error).lower():
            return (
                f"{caches[0]} goes whole to every batch, and does not fit this one. Pass the prompt's tokens "
                "as part of each row, or its text as prefix."
            )
        return super()._explain(error, args, kwargs)


class LensAdapter(HuggingFaceAdapter):
    """Runs a TransformerLens model. It treats padding as the Hugging Face model that it stands for does."""

    def __init__(self, model: nn.Module, input_batch_dim: int | None) -> None:
        super().__init__(model, input_batch_dim)
        self.decides = False

    def all_sites(self) -> list[str]:
        return [*hook_points(self.model), ROOT]

    def skip_output(self, sites: Sequence[Site]) -> None:
        """It makes up its decoder's inputs itself."""

    def can_generate(self) -> bool:
        return False


def _is_hugging_face(module: nn.Module) -> bool:
    return hasattr(module, "main_input_name") and hasattr(module, "config")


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


def _describe(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """A call's arguments, for a message."""

    def brief(value: Any) -> str:
        return f"{value.dtype} {tuple(value.shape)}" if isinstance(value, Tensor) else f"{value!r:.40}"

    keywords = [f"{name}={brief(value)}" for name, value in kwargs.items()]
    return ", ".join([*map(brief, args), *keywords])
