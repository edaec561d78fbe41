"""Finding and loading a pretrained model, with what turns a text or an image into its input."""

import contextlib
import hashlib
import importlib.util
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from repdiag.core.errors import InputError, some, warn
from repdiag.instrument.randomness import forked_torch

_CONFIG = "config.json"
_WHAT_A_MODEL_IS = "Give a hub name, such as timm/resnet18.a1_in1k, or a folder that save_pretrained wrote."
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


def load_pretrained(name: str, *, for_images: bool, device: torch.device) -> Pretrained:
    """Load the model onto `device`. It computes in float32, whatever type it was saved in.

    name: its folder or, if there is no such folder, its name on the Hugging Face hub.
    """
    name, config = _find(name)
    is_timm = "architecture" in config and "model_type" not in config
    _require_extra("timm" if is_timm else "transformers", name)
    # The seed is for a layer that the files lack and no site reads
    with in_one_line(f"Cannot load {name}", _CHECK_THE_FILES), forked_torch([], seed=0):
        pretrained = _from_timm(name, for_images) if is_timm else _from_transformers(name, config, for_images)
    with in_one_line(f"Cannot put {name} on {device}", "Use --device cpu."):
        pretrained.whole.eval().to(device)
    if pretrained.has_decoder:
        body: Any = pretrained.body
        body.config.decoder_start_token_id = _start_token(pretrained.whole)
        start_decoder(body)
    return pretrained


@contextlib.contextmanager
def in_one_line(problem: str, fix: str) -> Iterator[None]:
    """Turn a library's error, of whichever of its many types, into "problem (its first sentence). fix"."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(". ")
        raise InputError(f"{problem} ({type(error).__name__}: {cause:.200}). {fix}") from error


def _find(name: str) -> tuple[str, dict[str, Any]]:
    """The name that the libraries know the model by, and its config.json. Only that file is fetched."""
    folder = Path(name).expanduser()
    if folder.exists() or name.startswith((".", "/", "~")):
        name, file = str(folder), folder / _CONFIG
        if not file.is_file():
            raise InputError(f"{folder} is no folder with a {_CONFIG}. {_WHAT_A_MODEL_IS}")
    else:
        file = _download_config(name)
    with in_one_line(f"Cannot read the {_CONFIG} of {name}", "Save the model again."):
        return name, dict(json.loads(file.read_bytes()))


def _download_config(name: str) -> Path:
    if importlib.util.find_spec("huggingface_hub") is None:  # both libraries bring it
        _require_extra("timm" if name.startswith("timm/") else "transformers", name)
    from huggingface_hub import hf_hub_download

    fix = f"{_WHAT_A_MODEL_IS} For a private or gated model, run `hf auth login` first."
    with in_one_line(f"{name} is no folder, and the Hugging Face hub did not give its {_CONFIG}", fix):
        return Path(hf_hub_download(name, _CONFIG))


def _require_extra(library: str, name: str) -> None:
    if importlib.util.find_spec(library) is None:
        raise InputError(f"{name} needs the extra `{library}`. Run `pip install {library}`.")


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


def _from_timm(name: str, for_images: bool) -> Pretrained:
    import timm

    if not for_images:
        raise InputError(f"{name} is a model of images. Name a column of image files with --image.")
    scheme = "local-dir" if os.path.isdir(name) else "hf-hub"
    model = timm.create_model(f"{scheme}:{name}", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return Pretrained(model, model, preprocess=_in_its_colours(transform, model))


def _from_transformers(name: str, config: dict[str, Any], for_images: bool) -> Pretrained:
    import transformers

    _require_library_code(name, config)
    with _without_chatter():
        model, loading = _model_class(config).from_pretrained(
            name, trust_remote_code=False, output_loading_info=True, dtype=torch.float32
        )
        _require_weights(name, loading["missing_keys"])
        body = _body(model, name, for_images)
        if for_images:
            processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)

            def transform(image: Image) -> Tensor:
                return processor(image, do_convert_rgb=False, return_tensors="pt")["pixel_values"][0]

            return Pretrained(body, model, preprocess=_in_its_colours(transform, body))

        fix = "Save the tokenizer in the same folder."
        with in_one_line(f"Cannot load the tokenizer of {name}", fix):
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:  # what the library makes up without the files
        raise InputError(f"{name} has no tokenizer's vocabulary. {fix}")
    return Pretrained(body, model, tokenizer=tokenizer)


def _in_its_colours(transform: Callable[[Image], Tensor], model: nn.Module) -> Callable[[Image], Tensor]:
    """`transform`, on grey images if the model's first convolution takes one channel."""
    first = next((module for module in model.modules() if isinstance(module, nn.Conv2d)), None)
    if first is None or first.in_channels != 1:
        return transform
    return lambda image: transform(image.convert("L"))


def _require_library_code(name: str, config: dict[str, Any]) -> None:
    """Refuse a model that only its own code can build, or that names a kernel to fetch from the hub."""
    import transformers

    kind = config.get("model_type")
    has_own_code = "auto_map" in config
    is_known = isinstance(kind, str) and kind in transformers.CONFIG_MAPPING
    if (has_own_code and not is_known) or _names_a_kernel(config):
        raise InputError(f"{name} needs code of its own, which repdiag never runs. {_USE_PYTHON}")
    if not is_known:
        raise InputError(
            f"{name} has the model_type {kind!r}, which transformers {transformers.__version__} "
            "does not know. Run `pip install --upgrade transformers`."
        )
    if has_own_code:
        warn([f"{name} comes with code of its own, which was not run: this is transformers' {kind}."])


def _names_a_kernel(config: dict[str, Any]) -> bool:
    for key, value in config.items():
        if "_implementation" in key and "/" in str(value):
            return True
        if isinstance(value, dict) and _names_a_kernel(value):
            return True
    return False


def _model_class(config: dict[str, Any]) -> Any:
    """The library's class that the model was saved from, so that its head is loaded too."""
    import transformers

    for architecture in config.get("architectures") or ():
        saved_from = getattr(transformers, architecture, None)
        if isinstance(saved_from, type) and issubclass(saved_from, transformers.PreTrainedModel):
            return saved_from
    return transformers.AutoModel


def _require_weights(name: str, missing: list[str]) -> None:
    """transformers fills what the files lack with random numbers. Only a pooler comes after every block."""
    needed = sorted(weight for weight in missing if "pooler" not in weight)
    if needed:
        raise InputError(
            f"The files of {name} lack the weights {some(needed, 2)}, which would be random. "
            "Save the whole model again, or load it yourself and call repdiag.diagnose."
        )


def _body(model: Any, name: str, for_images: bool) -> nn.Module:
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
    raise InputError(f"{name} {fixes.get(takes, other)}.")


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
