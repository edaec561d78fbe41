"""Loading a pretrained model, with what turns a text or an image into its input."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from repdiag.core.errors import InputError, some, warn
from repdiag.instrument.pretrained.source import Source, in_one_line

_CHECK_THE_FILES = "Check that its files are complete, and that the library is new enough for it."
_USE_PYTHON = "If you trust that code, load the model yourself and call repdiag.diagnose."


@dataclass(frozen=True)
class Pretrained:
    """A loaded model, in eval mode.

    Attributes:
        body: The part whose sites are read: the model without its head, as transformers' AutoModel gives it.
        whole: The model with its head, which a language model needs to generate.
        tokenizer: For a model of texts.
        preprocess: For a model of images: from an RGB image to its [channels, height, width] input.
    """

    body: nn.Module
    whole: nn.Module
    tokenizer: Any = None
    preprocess: Callable[[Image], Tensor] | None = None

    @property
    def has_decoder(self) -> bool:
        """Whether it is an encoder-decoder."""
        return self.tokenizer is not None and hasattr(self.body, "decoder") and hasattr(self.body, "encoder")

    @property
    def can_generate(self) -> bool:
        model: Any = self.whole
        return self.tokenizer is not None and model.can_generate()

    def fingerprint(self) -> str:
        """A short hash of the weights, by which a retrained model in the same folder is told apart."""
        digest = hashlib.sha256()
        for name, tensor in self.whole.state_dict().items():
            digest.update(name.encode())
            digest.update(tensor.detach().float().cpu().contiguous().numpy().reshape(-1).data)
        return digest.hexdigest()[:16]


def load_pretrained(source: Source, *, for_images: bool, device: torch.device) -> Pretrained:
    """Load the model onto `device`. It computes in float32, whatever type it was saved in."""
    load = _from_timm if source.library == "timm" else _from_transformers
    with in_one_line(f"Cannot load {source.name}", _CHECK_THE_FILES), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # for a layer that the files lack and no site reads
        pretrained = load(source, for_images)
    with in_one_line(f"Cannot put {source.name} on {device}", "Use --device cpu."):
        pretrained.whole.eval().to(device)
    if pretrained.has_decoder:
        config: Any = pretrained.body.config
        config.decoder_start_token_id = _start_token(pretrained.whole)
        start_decoder(pretrained.body)
    return pretrained


def _start_token(model: Any) -> int:
    """The token with which `generate` starts an encoder-decoder's decoder."""
    configs = [getattr(model, "generation_config", None), model.config]
    configs.append(getattr(model.config, "decoder", None))
    for config in configs:
        for name in ("decoder_start_token_id", "bos_token_id"):
            token = getattr(config, name, None)
            if token is not None:
                return token
    return getattr(model.config, "pad_token_id", None) or 0  # as T5 has it


def start_decoder(body: nn.Module) -> None:
    """Let an encoder-decoder run on its source alone: its decoder then takes the first step of an answer."""
    config: Any = body.config
    start = config.decoder_start_token_id

    def add_start(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        if kwargs.get("decoder_input_ids") is None and kwargs.get("input_ids") is not None:
            kwargs["decoder_input_ids"] = torch.full_like(kwargs["input_ids"][:, :1], start)
        return args, kwargs

    body.register_forward_pre_hook(add_start, with_kwargs=True)


def _from_timm(source: Source, for_images: bool) -> Pretrained:
    import timm

    if not for_images:
        raise InputError(f"{source.name} is a model of images. Name a column of image files with --image.")
    scheme = "local-dir" if os.path.isdir(source.name) else "hf-hub"
    model = timm.create_model(f"{scheme}:{source.name}", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return Pretrained(model, model, preprocess=_in_its_colours(transform, model))


def _from_transformers(source: Source, for_images: bool) -> Pretrained:
    import transformers

    _require_library_code(source)
    with _without_chatter():
        model, loading = _model_class(source).from_pretrained(
            source.name, trust_remote_code=False, output_loading_info=True, dtype=torch.float32
        )
        _require_weights(source, loading["missing_keys"])
        body = _body(model, source, for_images)
        if for_images:
            processor = transformers.AutoImageProcessor.from_pretrained(source.name, trust_remote_code=False)

            def transform(image: Image) -> Tensor:
                return processor(image, do_convert_rgb=False, return_tensors="pt")["pixel_values"][0]

            return Pretrained(body, model, preprocess=_in_its_colours(transform, body))

        fix = "Save the tokenizer in the same folder."
        with in_one_line(f"Cannot load the tokenizer of {source.name}", fix):
            tokenizer = transformers.AutoTokenizer.from_pretrained(source.name, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:  # what the library makes up without the files
        raise InputError(f"{source.name} has no tokenizer's vocabulary. {fix}")
    return Pretrained(body, model, tokenizer=tokenizer)


def _in_its_colours(transform: Callable[[Image], Tensor], model: nn.Module) -> Callable[[Image], Tensor]:
    """`transform`, on grey images if the model's first convolution takes one channel."""
    first = next((module for module in model.modules() if isinstance(module, nn.Conv2d)), None)
    if first is None or first.in_channels != 1:
        return transform
    return lambda image: transform(image.convert("L"))


def _require_library_code(source: Source) -> None:
    """Refuse a model that only its own code can build, or that names a kernel to fetch from the hub."""
    import transformers

    kind = source.config.get("model_type")
    has_own_code = "auto_map" in source.config
    is_known = isinstance(kind, str) and kind in transformers.CONFIG_MAPPING
    if (has_own_code and not is_known) or _names_a_kernel(source.config):
        raise InputError(f"{source.name} needs code of its own, which repdiag never runs. {_USE_PYTHON}")
    if not is_known:
        raise InputError(
            f"{source.name} has the model_type {kind!r}, which transformers {transformers.__version__} "
            "does not know. Run `pip install --upgrade transformers`."
        )
    if has_own_code:
        warn([f"{source.name} comes with code of its own, which was not run: this is transformers' {kind}."])


def _names_a_kernel(config: dict[str, Any]) -> bool:
    for key, value in config.items():
        if "_implementation" in key and "/" in str(value):
            return True
        if isinstance(value, dict) and _names_a_kernel(value):
            return True
    return False


def _model_class(source: Source) -> Any:
    """The library's class that the model was saved from, so that its head is loaded too."""
    import transformers

    for name in source.config.get("architectures") or ():
        saved_from = getattr(transformers, name, None)
        if isinstance(saved_from, type) and issubclass(saved_from, transformers.PreTrainedModel):
            return saved_from
    return transformers.AutoModel


def _require_weights(source: Source, missing: list[str]) -> None:
    """transformers fills what the files lack with random numbers. Only a pooler comes after every block."""
    needed = sorted(name for name in missing if "pooler" not in name)
    if needed:
        raise InputError(
            f"The files of {source.name} lack the weights {some(needed, 2)}, which would be random. "
            "Save the whole model again, or load it yourself and call repdiag.diagnose."
        )


def _body(model: Any, source: Source, for_images: bool) -> nn.Module:
    """The model without its head. Of one with two towers, such as CLIP, the tower for this kind of input."""
    body = model.base_model
    if hasattr(body, "vision_model") and hasattr(body, "text_model"):
        return body.vision_model if for_images else body.text_model
    takes = body.main_input_name
    if takes == ("pixel_values" if for_images else "input_ids"):
        return body
    fixes = {
        "pixel_values": "is a model of images. Name a column of image files with --image",
        "input_ids": "is a model of texts. Name a column of texts with --text",
    }
    other = f"takes {takes}, and neither texts nor images. Call repdiag.diagnose from Python"
    raise InputError(f"{source.name} {fixes.get(takes, other)}.")


@contextlib.contextmanager
def _without_chatter() -> Iterator[None]:
    """Silence transformers' report on the weights, which `_require_weights` reads instead."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
