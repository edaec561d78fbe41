"""From `Compositions` to `Codes`."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.arrays import to_numpy
from repdiag.core.codes import Codes
from repdiag.core.columns import as_ids, as_table
from repdiag.core.errors import InputError
from repdiag.instrument.compositions.context import encode_spans
from repdiag.instrument.compositions.data import Compositions, row_columns
from repdiag.instrument.compositions.part_sites import PartSites
from repdiag.instrument.encode import encode
from repdiag.instrument.forward.padding import is_padding_mask, may_be_shared
from repdiag.instrument.forward.texts import as_texts
from repdiag.instrument.sites import Sites


def encode_compositions(model: nn.Module, data: Compositions, sites: Sites, **options: Any) -> Codes:
    """The codes of the wholes and of the parts at each site. Each distinct part is run once."""
    pairs = PartSites(model, sites, data.part_site)
    texts = as_texts(data.whole) if data.spans is not None or data.whole_spans is not None else None
    if texts and data.spans is not None:
        return data._codes(*encode_spans(model, texts, data.spans, data.whole_spans, pairs, options))
    of_whole = pairs.options(options, for_parts=False)
    if texts:
        whole = encode_spans(model, texts, None, data.whole_spans, pairs, of_whole)[1]
    else:
        whole = encode(model, data.whole, pairs.requests, **of_whole)
    if data.parts is None:
        ids = as_ids(as_table(data.groups, "groups"), "groups").astype(str)
        return data._codes([column[:, None] == np.unique(column) for column in ids.T], whole)
    parts = _encode_alone(model, data.parts, pairs.part_requests, pairs.options(options, for_parts=True))
    if data.part_site is not None:
        parts = {site: parts[pairs.source(site)] for site in whole}
    return data._codes(parts, whole)


def _encode_alone(
    model: nn.Module, parts: Sequence[Any], sites: Sites, options: dict[str, Any]
) -> dict[str, list[Tensor]]:
    mask = options.get("mask")
    if not all(
        isinstance(item, str | None) for item in (mask.values() if isinstance(mask, Mapping) else [mask])
    ):
        raise InputError(
            "mask cannot serve both parts and whole. Give each as a mapping with its own attention_mask, "
            "or with a mask under another name that mask={site: name} refers to."
        )
    texts = [as_texts(part) for part in parts]
    if all(texts):  # together, so that a word in two slots is still run once
        joined = _encode_distinct(model, [t for part in texts for t in part or ()], sites, options)
        return {site: list(codes.chunk(len(texts))) for site, codes in joined.items()}
    each = [_encode_distinct(model, part, sites, options) for part in parts]
    return {site: [codes[site] for codes in each] for site in each[0] if all(site in c for c in each)}


def _encode_distinct(
    model: nn.Module, block: Any, sites: Sites, options: dict[str, Any]
) -> dict[str, Tensor]:
    columns = row_columns(block)
    # Distinct rows cannot be picked out of a block in which something may serve them all.
    shared = isinstance(block, Mapping) and any(
        may_be_shared(name) and not is_padding_mask(name) for name in map(str, block)
    )
    if shared or len(set(map(len, columns))) != 1:
        return encode(model, block, sites, **options)
    first_seen: dict[tuple[Any, ...], int] = {}
    keys = zip(*(map(_fingerprint, column) for column in columns), strict=True)
    firsts, index = np.unique(
        [first_seen.setdefault(key, row) for row, key in enumerate(keys)], return_inverse=True
    )
    codes = encode(model, _take(block, firsts), sites, **options)
    return {site: distinct[torch.from_numpy(index)] for site, distinct in codes.items()}


def _take(block: Any, rows: np.ndarray) -> Any:
    if isinstance(block, Mapping):
        return {key: _take(value, rows) for key, value in block.items()}
    block = as_texts(block) or block
    if isinstance(block, tuple):
        return tuple(_take(value, rows) for value in block)
    if isinstance(block, list):
        return [block[row] for row in rows]
    return block[rows] if getattr(block, "ndim", 0) else block


def _fingerprint(row: Any) -> str | bytes:
    return row if isinstance(row, str) else hashlib.blake2b(to_numpy(row, "parts").tobytes()).digest()
