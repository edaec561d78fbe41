"""From `Compositions` to `Codes`."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.arrays import to_numpy
from repdiag.core.codes import Codes
from repdiag.core.columns import as_ids, as_table
from repdiag.core.errors import InputError, warn
from repdiag.instrument.compositions.context import encode_spans
from repdiag.instrument.compositions.data import Compositions, row_columns
from repdiag.instrument.compositions.part_sites import PartSites
from repdiag.instrument.input_forms import as_texts, is_padding_mask, may_be_shared
from repdiag.instrument.runner import Head, ModelRunner, Pool, RunOptions, WithoutChoice
from repdiag.instrument.sites import Sites


def encode_compositions(
    model: nn.Module,
    data: Compositions,
    sites: Sites,
    options: RunOptions,
    pool: Pool,
    *,
    with_heads: bool = False,
) -> tuple[Codes, Sequence[Head]]:
    """The codes of the wholes and of the parts at each site. Each distinct part is run once.

    with_heads: whether to read the model's heads too, as it runs on the wholes.
    """
    by_role = PartSites(model, sites, data.part_site)
    with_heads = with_heads and len(data) > 0
    whole_options = by_role.options(options, for_parts=False)
    runner = ModelRunner(model, data.whole, by_role.requests, whole_options)
    parts: Any
    if data.spans is None and data.whole_spans is None:
        whole, heads = runner.codes_and_heads(pool, with_heads=with_heads)
    else:  # a text then runs once for each of its spans, and once more if its answer is wanted
        texts, span_options = as_texts(data.whole) or [], whole_options if data.spans is None else options
        parts, whole = encode_spans(model, texts, data.spans, data.whole_spans, by_role, span_options, pool)
        wants_answers = with_heads and data.heldout is not None
        heads = runner.codes_and_heads(pool, with_heads=True)[1] if wants_answers else ()
    if data.spans is None and data.parts is None:
        parts = one_hot_parts(data)
    elif data.spans is None:
        parts = _encode_alone(model, data.parts or (), by_role, options, pool)
        if data.part_site is not None:
            parts = {site: parts[by_role.source(site)] for site in whole}
    if options.tokenizer is not None:
        warn(_tokenized_alike(model, data, options))
    return data._codes(parts, whole), heads


def one_hot_parts(data: Compositions) -> list[np.ndarray]:
    """What stands in for parts that cannot be shown alone: for each slot, [n, values] one-hots of its ids."""
    ids = as_ids(as_table(data.groups, "groups"), "groups").astype(str)
    return [column[:, None] == np.unique(column) for column in ids.T]


def _tokenized_alike(model: nn.Module, data: Compositions, options: RunOptions) -> Iterator[str]:
    """A warning for each slot in which distinct texts get the same tokens, and so the same code."""
    for name, texts in _texts_by_slot(data).items():
        distinct = [text for text in dict.fromkeys(map(str.strip, texts)) if text]
        if len(distinct) < 2:
            continue
        tokens = ModelRunner(model, distinct, options=RunOptions(tokenizer=options.tokenizer)).tokens()
        by_ids = defaultdict(list)
        for text, own in zip(distinct, tokens, strict=True):
            by_ids[tuple(own.ids)].append(text)
        if alike := [group for group in by_ids.values() if len(group) > 1]:
            yield (
                f"The tokenizer gives {sum(map(len, alike))} of the {len(distinct)} texts of {name} the same "
                f"tokens as another, such as {alike[0][0]!r:.60} and {alike[0][1]!r:.60}, so the model "
                "cannot tell them apart. They may be unknown words, or differ only in case."
            )


def _texts_by_slot(data: Compositions) -> dict[str, list[str]]:
    """Each part's texts; or the whole's, where the parts are only labels."""
    wholes = as_texts(data.whole) or []
    if data.parts is not None:
        return {f"part {slot}": as_texts(part) or [] for slot, part in enumerate(data.parts)}
    if data.spans is None:
        return {"the whole": wholes}
    slots = {}
    for slot, spans in enumerate(data.spans.swapaxes(0, 1)):
        slots[f"part {slot}"] = [text[start:stop] for text, (start, stop) in zip(wholes, spans, strict=True)]
    return slots


def _encode_alone(
    model: nn.Module, parts: Sequence[Any], sites: PartSites, options: RunOptions, pool: Pool
) -> dict[str, list[Tensor]]:
    """{site: each part's codes}, for parts that are inputs of their own."""
    options = sites.options(options, for_parts=True)
    masks = options.mask.values() if isinstance(options.mask, Mapping) else [options.mask]
    if not all(isinstance(mask, str | WithoutChoice | None) for mask in masks):
        raise InputError(
            "mask cannot serve both parts and whole. Give each as a mapping with its own attention_mask, "
            "or with a mask under another name that mask={site: name} refers to."
        )

    def encode(block: Any) -> dict[str, Tensor]:
        has_rows_second = ModelRunner(model, block, options=options).takes_rows_second and not as_texts(block)
        distinct, rows = (block, slice(None)) if has_rows_second else _distinct_rows(block)
        codes = ModelRunner(model, distinct, sites.part_requests, options).codes(pool)
        return {site: tensor[rows] for site, tensor in codes.items()}

    texts = [as_texts(part) or [] for part in parts]
    if all(texts):  # together, so that a word in two slots is still run once
        joined = encode(list(itertools.chain(*texts)))
        return {site: list(codes.chunk(len(parts))) for site, codes in joined.items()}
    by_part = [encode(part) for part in parts]
    common_sites = [site for site in by_part[0] if all(site in codes for codes in by_part)]
    return {site: [codes[site] for codes in by_part] for site in common_sites}


def _distinct_rows(block: Any) -> tuple[Any, Tensor | slice]:
    """The distinct rows of `block`, and the index that makes all its rows from those."""
    columns = row_columns(block)
    names = map(str, block) if isinstance(block, Mapping) else ()
    may_serve_all_rows = any(may_be_shared(name) and not is_padding_mask(name) for name in names)
    if may_serve_all_rows or len(set(map(len, columns))) != 1:  # then rows cannot be picked out
        return block, slice(None)
    first_row_with: dict[tuple[Any, ...], int] = {}
    fingerprints = zip(*map(_fingerprints, columns), strict=True)
    first_rows = [first_row_with.setdefault(key, row) for row, key in enumerate(fingerprints)]
    distinct, index = np.unique(first_rows, return_inverse=True)
    return _take(block, distinct), torch.from_numpy(index)


def _take(block: Any, rows: np.ndarray) -> Any:
    if isinstance(block, Mapping):
        return {key: _take(value, rows) for key, value in block.items()}
    block = as_texts(block) or block
    if isinstance(block, tuple):
        return tuple(_take(value, rows) for value in block)
    if isinstance(block, list):
        return [block[row] for row in rows]
    by_position = getattr(block, "iloc", block)
    return by_position[rows] if getattr(block, "ndim", 0) else block


def _fingerprints(column: Any) -> Iterator[str | bytes]:
    for row in column.to_numpy() if hasattr(column, "iloc") else column:
        yield row if isinstance(row, str) else hashlib.blake2b(to_numpy(row, "parts").tobytes()).digest()
