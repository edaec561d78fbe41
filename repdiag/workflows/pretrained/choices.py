"""How a pretrained model is read: its inputs, its sites, its pooling, and what stands for the parts."""

import hashlib
import importlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from repdiag.core.errors import InputError, collecting, require_choice, some
from repdiag.instrument.compositions import Compositions
from repdiag.instrument.pretrained.blocks import block_names, is_causal
from repdiag.instrument.pretrained.images import ImageFiles
from repdiag.instrument.pretrained.load import Pretrained, in_one_line
from repdiag.instrument.pretrained.prompts import ChatTokenizer, OpenEndedTokenizer
from repdiag.instrument.runner import ModelRunner, RunOptions
from repdiag.runs.serialization import fingerprint
from repdiag.stats.table.columns import listing
from repdiag.workflows.pretrained.request import Request
from repdiag.workflows.pretrained.table import Rows

# These take over a second to import. One that cannot be imported says so when it is needed.
_NEEDED_LATER = (
    "repdiag.workflows.pretrained.measuring",
    "repdiag.report.run.page",
    "repdiag.report.explorer.page",
)
_CAUSAL = "a causal model of texts"
_ENCODER_DECODER = "an encoder-decoder"
_POOLS = {
    "mean": "the mean over its positions",
    "max": "the maximum over its positions",
    "first": "that of its first position",
    "last": "that of its last position",
}


@dataclass(frozen=True)
class Choices:
    """The arguments of `repdiag.diagnose` for one model and table.

    Attributes:
        data, sites, pool, options: As for `diagnose`.
        token_ids: Those of each text.
        headline: The site whose HE is the run's.
        sentences: All of this in words.
    """

    data: Compositions
    sites: list[str]
    pool: str
    options: RunOptions
    token_ids: list[list[int]]
    headline: str
    sentences: list[str]

    def config(self, rows: Rows, model: Pretrained) -> dict[str, Any]:
        """These choices for the run's config, with hashes of the table and of what the model is given."""
        inputs = self.data.whole
        if model.tokenizer is None:
            table, given = inputs.fingerprint, {"first image": inputs[0].numpy()}
        else:
            table = hashlib.sha256(rows.content).hexdigest()[:16]
            given = {"ids": np.concatenate(self.token_ids)}
        return {
            "table_fingerprint": table,
            "weights_fingerprint": model.fingerprint(),
            "inputs_fingerprint": fingerprint(given),
            "sites": self.sites,
            "headline": self.headline,
            "pool": self.pool,
            "parts_as": "ids" if self.data.parts is None else "texts",
        }


def choose(request: Request, rows: Rows, model: Pretrained) -> Choices:
    """Make each choice that the request leaves open. None depends on a result. The model runs on two rows."""
    tokenizer = _tokenizer(request, model)
    options = RunOptions(tokenizer=tokenizer, prefix=request.prefix, batch_size=request.batch_size)
    inputs: Any = rows.inputs.tolist()
    if rows.files is not None and model.preprocess is not None:
        with ThreadPoolExecutor(1) as meanwhile:  # Pillow lets Python run while it decodes
            meanwhile.map(importlib.import_module, _NEEDED_LATER)
            inputs = ImageFiles(rows.files, model.preprocess, rows.content)
    fix = "If it needs other inputs, call repdiag.diagnose from Python."
    with in_one_line(f"{request.model} does not run on the table's first rows", fix), collecting():
        sites = _sites(request, model, inputs, options)
        tokens = [] if model.tokenizer is None else ModelRunner(model.body, inputs, options=options).tokens()
        token_ids = [list(row.ids) for row in tokens]
        kind = _kind(model, token_ids, sites[-1])

    pool = request.pool or ("last" if kind == _CAUSAL else "mean")
    headline = request.headline or sites[-1]
    require_choice("--headline", headline, sites)
    reason_for_ids = _reason_for_ids(request, rows, kind)
    part_texts = None if reason_for_ids else [rows.parts[name].tolist() for name in rows.parts]
    data = Compositions(part_texts, inputs, rows.parts, heldout=rows.heldout)

    names = listing(rows.parts)
    about_parts = f"Each value of {names} is run alone, for its part's code (--parts-as texts)."
    if reason_for_ids:
        about_parts = f"One-hots of {names} stand for the parts{reason_for_ids} (--parts-as ids)."
    sentences = [
        f"{request.model} is {kind}.",
        _sites_in_words(request, model, sites, headline),
        f"A row's code is {_POOLS[pool]} (--pool {pool}).",
        about_parts,
    ]
    return Choices(data, sites, pool, options, token_ids, headline, sentences)


def _tokenizer(request: Request, model: Pretrained) -> Any:
    """The codes are those of the very tokens that the model answers."""
    if request.chat:
        return ChatTokenizer(model.tokenizer)
    if request.answer is not None and not model.has_decoder:
        return OpenEndedTokenizer(model.tokenizer)
    return model.tokenizer


def _sites(request: Request, model: Pretrained, inputs: Any, options: RunOptions) -> list[str]:
    """The sites in the order in which they run. A block that runs several times is a site for each."""
    wanted = request.sites or block_names(model.body)
    if not wanted:
        layers = [name for name, layer in model.body.named_modules() if list(layer.parameters(recurse=False))]
        raise InputError(f"The model has no blocks. Name layers with --sites, such as {some(layers, 4)}.")
    first_rows: Any = [inputs[0], inputs[1]]
    if model.tokenizer is None:
        first_rows = torch.stack(first_rows)
    descriptions = ModelRunner(model.body, first_rows, wanted, options).describe()
    sites = [description.site for description in descriptions if description.layout]
    if not sites:
        raise InputError(f"None of the sites {some(wanted)} gives a tensor. Name others with --sites.")
    return sites


def _kind(model: Pretrained, token_ids: list[list[int]], last_site: str) -> str:
    if model.tokenizer is None:
        return "a model of images"
    ordinary = set().union(*token_ids) - set(model.tokenizer.all_special_ids)
    if len(ordinary) < 2:
        raise InputError("The tokenizer knows next to none of the table's words. Choose another model.")
    if model.has_decoder:
        return _ENCODER_DECODER
    # An earlier site, such as the embeddings, would pass for causal in any model
    blocks = block_names(model.body)
    site = f"{blocks[-1]}@-1" if blocks else last_site
    return _CAUSAL if is_causal(model.body, site, list(ordinary)) else "a text encoder"


def _reason_for_ids(request: Request, rows: Rows, kind: str) -> str:
    """Why the parts are not run alone, as the end of a sentence. Empty if they are."""
    if request.parts_as is not None:
        return ", as asked" if request.parts_as == "ids" else ""
    if rows.files is not None:
        return ", which cannot be shown alone"
    texts = rows.inputs.str.normalize("NFC").str.casefold()
    for name in rows.parts:
        if not all(value.casefold() in text for value, text in zip(rows.parts[name], texts, strict=True)):
            return f", since {name} is not always in its row's text"
    if kind == _ENCODER_DECODER:
        return ", since special tokens swamp such a model's code for a lone word"
    if kind == _CAUSAL and not request.prefix:
        return ", since such a model gives a word that stands first a huge code"
    return ""


def _sites_in_words(request: Request, model: Pretrained, sites: list[str], headline: str) -> str:
    if len(sites) == 1:
        return f"The site is {headline} (--sites)."
    which = f"the {len(sites)} asked for" if request.sites else f"its {len(sites)} blocks"
    text = f"The sites are {which}, from {sites[0]} to {sites[-1]} (--sites). The headline is {headline}."
    if model.has_decoder and any(site.startswith("decoder") for site in sites):
        text += " The decoder is read at the first step of its answer."
    return text
