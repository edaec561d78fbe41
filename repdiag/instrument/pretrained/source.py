"""Where a pretrained model is, and which library reads it. Only its config.json is fetched."""

import contextlib
import importlib.util
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repdiag.core.errors import InputError

_CONFIG = "config.json"
_WHAT_A_MODEL_IS = "Give a hub name, such as timm/resnet18.a1_in1k, or a folder that save_pretrained wrote."


@dataclass(frozen=True)
class Source:
    """A model that has been found, and not yet loaded.

    Attributes:
        name: Its name on the Hugging Face hub, or its folder.
        config: The content of its config.json.
    """

    name: str
    config: dict[str, Any]

    @property
    def library(self) -> str:
        """ "timm" or "transformers", each of which is also the name of an extra."""
        is_timm = "architecture" in self.config and "model_type" not in self.config
        return "timm" if is_timm else "transformers"


def find_model(name: str) -> Source:
    """The folder called `name` or, if there is none, the model of that name on the hub."""
    folder = Path(name).expanduser()
    if folder.exists() or name.startswith((".", "/", "~")):
        name, file = str(folder), folder / _CONFIG
        if not file.is_file():
            raise InputError(f"{folder} is no folder with a {_CONFIG}. {_WHAT_A_MODEL_IS}")
    else:
        file = _download_config(name)
    with in_one_line(f"Cannot read the {_CONFIG} of {name}", "Save the model again."):
        source = Source(name, dict(json.loads(file.read_bytes())))
    _require_extra(source.library, name)
    return source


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
